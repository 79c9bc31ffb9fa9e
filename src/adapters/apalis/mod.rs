//! apalis-redis's queues, and a layer for apalis's workers.
//!
//! The gate keeps `jobgate-fleet:NAME`, `QUEUE:jobgate-front` and `QUEUE:jobgate-put-back:ATTEMPT` in apalis's Redis.
//! They have the same purposes and lifetimes as the Sidekiq adapter's Redis keys.

pub(crate) mod extract;
pub(crate) mod layer;
mod wire;

use std::sync::LazyLock;

use apalis::prelude::Task;
use apalis_redis::{Config, ConnectionLike, RedisStorage};
use async_trait::async_trait;
use serde::Serialize;

use super::{
    connection::Connection,
    delivery::{self, FRONT_REMEMBERED, MOST_AT_FRONT, UNHEARD_REMEMBERED},
};
use crate::{BoxError, Error, Job, Presence, PushError, PushedCopy, Queue, redis::Link};

const PUSH: &str = include_str!("push.lua");
static PUSH_HASH: LazyLock<String> = LazyLock::new(|| redis::Script::new(PUSH).get_hash().into());

/// apalis's Redis, as the gate's [`Queue`]. One serves every queue and task type in that Redis.
/// It writes arguments as JSON, which is `RedisStorage`'s own codec.
///
/// ```no_run
/// use apalis_redis::RedisStorage;
/// use jobgate::{Apalis, Gate, Rule};
///
/// # async fn example(reports: RedisStorage<u32>) -> Result<(), jobgate::BoxError> {
/// let gate = Gate::builder("redis://localhost:6380")
///     .queue(Apalis::new("redis://localhost:6379")?)
///     .rule(Rule::worker("Report").limit(8))
///     .connect()
///     .await?;
/// gate.enqueue(Apalis::job("Report", &reports, 2024)?).await?;
/// # Ok(()) }
/// ```
#[derive(Debug)]
pub struct Apalis(Connection);

impl Apalis {
    /// apalis's Redis, by a URL as for [`Gate::builder`](crate::Gate::builder). It connects on first use.
    pub fn new(url: &str) -> Result<Self, Error> {
        let link = Link::new("queue URL", url)?;
        if link.is_cluster() {
            return Err(Error::setting("queue URL", "apalis's Redis cannot be a Cluster; only the state Redis can"));
        }
        Ok(Self(Connection::own(link)))
    }

    /// apalis's Redis, by the application's own pool, from which each call borrows a connection.
    pub fn from_pool(pool: deadpool_redis::Pool) -> Self {
        Self(Connection::own(Link::from_pool(pool)))
    }

    /// A new job of `worker`, for `storage`'s queue.
    pub fn job<Args: Serialize, Conn>(
        worker: &str,
        storage: &RedisStorage<Args, Conn>,
        args: Args,
    ) -> Result<Job, Error>
    where
        Conn: ConnectionLike + Clone + Send + Sync + 'static,
    {
        Self::job_from_task(worker, storage, &Task::new(args))
    }

    /// As [`job`](Self::job), with the task's id, metadata, attempts and time to run.
    ///
    /// A task with an idempotency key is refused, as apalis can tell a duplicate only when it is
    /// pushed. Push it to the storage, and the server layer limits it.
    pub fn job_from_task<Args: Serialize, Conn>(
        worker: &str,
        storage: &RedisStorage<Args, Conn>,
        task: &Task<Args>,
    ) -> Result<Job, Error>
    where
        Conn: ConnectionLike + Clone + Send + Sync + 'static,
    {
        if task.idempotency_key().is_some() {
            return Err(Error::InvalidJob("it has an idempotency key, so push it to the storage itself".into()));
        }
        wire::job(worker, storage.get_config().queue.as_ref(), task)
    }
}

/// The names of a queue's keys.
fn keys(queue: &str) -> Config {
    Config::default().queue(queue)
}

fn mark_key(fleet: &str) -> String {
    format!("jobgate-fleet:{fleet}")
}

fn metadata_key(keys: &Config, id: &str) -> String {
    format!("{}:{id}", keys.job_meta_hash())
}

/// One call of the script for each job. `record` is the key of a put-back's attempt.
fn pushes(jobs: &[Job], most_at_front: usize, record: Option<&str>) -> Result<redis::Pipeline, PushError> {
    let mut pipeline = redis::pipe();
    for (index, job) in jobs.iter().enumerate() {
        let task = wire::for_push(job).map_err(|problem| PushError::Undeliverable(index, problem))?;
        let keys = keys(job.queue());
        // The first call loads the script for the others.
        let (command, script) = if index == 0 { ("EVAL", PUSH) } else { ("EVALSHA", PUSH_HASH.as_str()) };
        pipeline.cmd(command).arg(script).arg(6 + usize::from(record.is_some()));
        pipeline.arg((keys.job_data_hash(), metadata_key(&keys, &task.id)));
        pipeline.arg((keys.active_jobs_list(), keys.scheduled_jobs_set(), keys.signal_list()));
        pipeline.arg((format!("{}:jobgate-front", job.queue()), record));
        pipeline.arg((task.id, task.args, task.due.unwrap_or_default()));
        pipeline.arg((most_at_front, FRONT_REMEMBERED, UNHEARD_REMEMBERED)).arg(task.metadata);
    }
    Ok(pipeline)
}

#[async_trait]
impl Queue for Apalis {
    fn runner(&self) -> String {
        "apalis".into()
    }

    async fn push(&self, jobs: &[Job]) -> Result<(), PushError> {
        delivery::send(&self.0, &pushes(jobs, 0, None)?, jobs.len()).await
    }

    async fn push_front(&self, jobs: &[Job]) -> Result<(), PushError> {
        let mut pipeline = pushes(jobs, MOST_AT_FRONT, None)?;
        // A fetch in between could make room at the front for a job whose predecessor went to the back.
        if jobs.len() > 1 {
            pipeline.atomic();
        }
        delivery::send(&self.0, &pipeline, jobs.len()).await
    }

    async fn put_back(&self, job: &Job, attempt: &str) -> Result<(), PushError> {
        let record = format!("{}:jobgate-put-back:{attempt}", job.queue());
        delivery::send_once(&self.0, &pushes(std::slice::from_ref(job), 0, Some(&record))?, record).await
    }

    async fn locate(&self, copies: &[PushedCopy]) -> Result<Vec<Presence>, BoxError> {
        if copies.is_empty() {
            return Ok(Vec::new());
        }
        let mut read = redis::pipe();
        for copy in copies {
            let (keys, id) = (keys(&copy.queue), wire::copy_id(&copy.id, copy.stamp));
            read.hget(metadata_key(&keys, &id), "status").sismember(keys.dead_jobs_set(), id);
            read.exists(keys.active_jobs_list());
        }
        let replies: Vec<redis::Value> = self.0.pipeline(&read).await?;
        let presence = |reply: &[redis::Value]| {
            let (status, dead, backlog): (Option<String>, bool, bool) =
                redis::from_redis_value(redis::Value::Array(reply.to_vec()))?;
            Ok(match status.as_deref() {
                None | Some("Done" | "Killed") => Presence::Gone,
                _ if dead => Presence::Gone,
                _ if backlog => Presence::Present,
                // A worker has fetched it and may yet give it back, or the queue was emptied by hand.
                _ => Presence::Unknown,
            })
        };
        replies.chunks(3).map(presence).collect()
    }

    async fn mark(&self, fleet: &str) -> Result<bool, BoxError> {
        self.0.command::<()>(redis::cmd("SET").arg((mark_key(fleet), "", "NX"))).await?;
        Ok(true)
    }

    async fn has_mark(&self, fleet: &str) -> Result<bool, BoxError> {
        Ok(self.0.command(redis::cmd("EXISTS").arg(mark_key(fleet))).await?)
    }

    fn address(&self) -> String {
        self.0.address()
    }

    async fn depth(&self, queue: &str) -> Result<Option<u64>, BoxError> {
        let (keys, mut read) = (keys(queue), redis::pipe());
        read.llen(keys.active_jobs_list()).zcount(keys.scheduled_jobs_set(), 0, wire::now());
        let (active, due): (u64, u64) = self.0.pipeline(&read).await?;
        Ok(Some(active + due))
    }
}
