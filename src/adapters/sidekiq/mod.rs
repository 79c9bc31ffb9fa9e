//! Sidekiq's queues, and middleware for rusty-sidekiq.
//!
//! The gate keeps these Redis keys beside Sidekiq's, under its namespace:
//!
//! | Redis key | what it holds | it expires |
//! |---|---|---|
//! | `jobgate-fleet:NAME` | Nothing. It marks this Redis as the fleet's queue. | never |
//! | `jobgate-front:QUEUE` | The last job that was pushed to the front. Its position says how many wait there. | after a day |
//! | `jobgate-handed-back:NAME:GROUP` | The number of the last job that was handed back, so that none goes twice. | never |
//! | `jobgate-put-back:ATTEMPT` | That a job was put back, so that repeating the attempt adds no second copy. | after 20 minutes, or a week if the reply was lost |
//! | `jobgate-returned:STAMP:JID` | When that job was put back. It is behind newer jobs, and must not be taken for lost. | after a day |

mod hand_back;
mod locate;
mod middleware;
mod readable;
mod typed;
mod wire;

use std::{
    collections::{BTreeMap, HashSet},
    sync::Arc,
    time::Duration,
};

use async_trait::async_trait;
use moka::future::Cache;
use serde::Serialize;
use tokio::sync::Mutex;

use self::locate::{Finding, Watch};
use super::{
    connection::Connection,
    delivery::{self, FRONT_REMEMBERED, MOST_AT_FRONT, UNHEARD_REMEMBERED},
};
use crate::{BoxError, Error, Job, Presence, PushError, PushedCopy, Queue, redis::Link};

/// A larger job goes to the back, because each push to the front copies the jobs that wait there.
const LARGEST_AT_FRONT: usize = 64 << 10;

/// For how many seconds `locate` knows that a copy was put back, and so is further back than its stamp says.
const RETURN_REMEMBERED: u64 = 24 * 3600;

/// What `locate` knows of a queue is dropped when it has not been asked for this long.
const WATCH_IDLE: Duration = Duration::from_secs(600);

/// Sidekiq's Redis, as the gate's [`Queue`]. It writes what Sidekiq 6, 7 and 8 and rusty-sidekiq read.
///
/// ```no_run
/// use jobgate::{Gate, Rule, Sidekiq};
///
/// # async fn example() -> Result<(), jobgate::BoxError> {
/// let gate = Gate::builder("redis://localhost:6380")
///     .queue(Sidekiq::new("redis://localhost:6379")?)
///     .rule(Rule::worker("Report").limit(8))
///     .connect()
///     .await?;
/// gate.enqueue(Sidekiq::job("Report", "default", (2024, "Q1"))?).await?;
/// # Ok(()) }
/// ```
#[derive(Debug)]
pub struct Sidekiq {
    link: Connection,
    /// Empty, or the namespace and a colon.
    prefix: String,
    /// By the queue's key. The `Arc` keeps the code that drops a cache from being compiled again in the application.
    watches: Arc<Cache<String, Arc<Mutex<Watch>>>>,
}

impl Sidekiq {
    /// Sidekiq's Redis, by a URL as for [`Gate::builder`](crate::Gate::builder). It connects on first use,
    /// keeps a pool of up to 16 connections, and tests each one before it pushes on it.
    pub fn new(url: &str) -> Result<Self, Error> {
        let link = Link::new("queue URL", url)?;
        if link.is_cluster() {
            return Err(Error::setting(
                "queue URL",
                "Sidekiq does not run on a Cluster; only the state Redis can be one",
            ));
        }
        Ok(Self::on(Connection::own(link)))
    }

    /// Sidekiq's Redis, by the application's own pool, from which each call borrows a connection.
    pub fn from_pool(pool: deadpool_redis::Pool) -> Self {
        Self::on(Connection::own(Link::from_pool(pool)))
    }

    /// Sidekiq's Redis, by a client in another language. `relay` sends commands, each a list of words, at most
    /// once. It gives the list of their replies, or `NotPushed` if none of them can have had any effect.
    /// `address` says where that client connects, and has no password.
    #[doc(hidden)] // It is for the Ruby gem.
    pub fn relayed<F>(address: &str, relay: impl Fn(Vec<Vec<Vec<u8>>>) -> F + Send + Sync + 'static) -> Self
    where
        F: Future<Output = Result<serde_json::Value, PushError>> + Send + 'static,
    {
        Self::on(Connection::Relayed {
            address: address.into(),
            relay: Arc::new(move |commands| Box::pin(relay(commands))),
        })
    }

    fn on(link: Connection) -> Self {
        let watches = Arc::new(Cache::builder().time_to_idle(WATCH_IDLE).build());
        Self { link, prefix: String::new(), watches }
    }

    /// The namespace that Sidekiq's keys are under, without its colon.
    #[must_use]
    pub fn namespace(self, namespace: &str) -> Self {
        Self { prefix: if namespace.is_empty() { String::new() } else { format!("{namespace}:") }, ..self }
    }

    /// A new job. Arguments that are not a sequence, such as a struct, become its one argument.
    pub fn job(worker: &str, queue: &str, args: impl Serialize) -> Result<Job, Error> {
        let args = serde_json::to_string(&args).map_err(|error| Error::InvalidJob(error.to_string()))?;
        let args = if args.starts_with('[') { args } else { format!("[{args}]") };
        let (class, queue) = (serde_json::Value::from(worker), serde_json::Value::from(queue));
        Self::parse(format!(r#"{{"class":{class},"queue":{queue},"args":{args}}}"#))
    }

    /// A job from Sidekiq's JSON, which needs `class` and `args`. Unknown fields and big integers
    /// keep their text. With `at` in the future, it is scheduled. An ActiveJob has its own class
    /// as worker, and its own arguments.
    ///
    /// rusty-sidekiq loses a job that it fetches and cannot read, so the gate tries each job on its parser first:
    ///
    /// | the job has | what the gate does |
    /// |---|---|
    /// | no `jid`, `queue`, `created_at` or `retry` | It fills the field in, as Sidekiq's client would. |
    /// | `"retry": null`, `"retry_count": 2.0`, `false` for `retry_count` or `retry_queue`, or a repeated field | It rewrites the field in a form that means the same to Ruby. |
    /// | `args` nested more than 126 deep, or with half of a surrogate pair, or with a number such as `1e999` | It refuses the job. |
    /// | a field of the wrong type, such as `"retry_count": "2"` | It refuses the job. |
    pub fn parse(json: impl Into<Vec<u8>>) -> Result<Job, Error> {
        wire::parse(json.into().into())
    }

    /// The job, scheduled to be queued after `delay`. Its limits apply when it is due.
    pub fn delay(job: Job, delay: Duration) -> Result<Job, Error> {
        wire::delay(&job, delay)
    }

    fn key(&self, name: &str) -> String {
        [&self.prefix, name].concat()
    }

    fn queue_key(&self, queue: &str) -> String {
        [&self.prefix, "queue:", queue].concat()
    }

    fn front_key(&self, queue: &str) -> String {
        [&self.prefix, "jobgate-front:", queue].concat()
    }

    fn mark_key(&self, fleet: &str) -> String {
        [&self.prefix, "jobgate-fleet:", fleet].concat()
    }

    fn returned_key(&self, id: &str, stamp: u64) -> String {
        format!("{}jobgate-returned:{stamp}:{id}", self.prefix)
    }

    /// Pushes the jobs, of which at most `to_front` go to the front of each queue.
    async fn push_jobs(&self, jobs: &[Job], to_front: usize) -> Result<(), PushError> {
        let (mut queues, mut pipeline) = (BTreeMap::<&str, Vec<Vec<u8>>>::new(), redis::pipe());
        for (index, job) in jobs.iter().enumerate() {
            match wire::for_push(job).map_err(|problem| PushError::Undeliverable(index, problem))? {
                (json, Some(at)) => drop(pipeline.zadd(self.key("schedule"), json, at)),
                (json, None) => queues.entry(job.queue()).or_default().push(json),
            }
        }
        let mut to_list = Vec::new();
        for (queue, entries) in queues {
            let small = entries.iter().take(to_front).take_while(|entry| entry.len() <= LARGEST_AT_FRONT);
            let (front, back) = entries.split_at(small.count());
            if front.is_empty() {
                to_list.push(queue);
            } else {
                let keys = [self.queue_key(queue), self.key("queues"), self.front_key(queue)];
                pipeline.cmd("EVAL").arg(include_str!("push_front.lua")).arg(keys.len()).arg(&keys);
                pipeline.arg((queue, MOST_AT_FRONT, FRONT_REMEMBERED)).arg(front);
            }
            if !back.is_empty() {
                pipeline.lpush(self.queue_key(queue), back);
            }
        }
        let pushes = pipeline.len();
        if !to_list.is_empty() {
            pipeline.sadd(self.key("queues"), to_list);
        }
        delivery::send(&self.link, &pipeline, pushes).await
    }

    async fn locate_in(&self, queue: &str, copies: &[&PushedCopy]) -> Result<Vec<Presence>, BoxError> {
        let keys = [self.queue_key(queue), self.front_key(queue)];
        let watch = self.watches.get_with_by_ref(&keys[0], async { Arc::default() }).await;
        let findings = watch.lock().await.look(&self.link, &keys, copies).await?;

        let doubted =
            copies.iter().zip(&findings).filter(|(_, found)| matches!(found, Finding::GoneUnlessReturnedSince(_)));
        let keys = Vec::from_iter(doubted.map(|(copy, _)| self.returned_key(&copy.id, copy.stamp)));
        let returns: Vec<Option<u64>> =
            if keys.is_empty() { Vec::new() } else { self.link.command(redis::cmd("MGET").arg(keys)).await? };
        let mut returns = returns.into_iter();
        let presence = |finding| match finding {
            Finding::GoneUnlessReturnedSince(time) if returns.next().flatten() >= Some(time) => Presence::Present,
            Finding::Gone | Finding::GoneUnlessReturnedSince(_) => Presence::Gone,
            Finding::Present => Presence::Present,
            Finding::Unknown => Presence::Unknown,
        };
        Ok(findings.into_iter().map(presence).collect())
    }
}

#[async_trait]
impl Queue for Sidekiq {
    fn runner(&self) -> String {
        format!("sidekiq:{}", self.prefix).trim_end_matches(':').into()
    }

    async fn push(&self, jobs: &[Job]) -> Result<(), PushError> {
        self.push_jobs(jobs, 0).await
    }

    async fn push_front(&self, jobs: &[Job]) -> Result<(), PushError> {
        self.push_jobs(jobs, MOST_AT_FRONT).await
    }

    async fn put_back(&self, job: &Job, attempt: &str) -> Result<(), PushError> {
        let (json, due) = wire::for_push(job).map_err(|problem| PushError::Undeliverable(0, problem))?;
        let record = self.key(&format!("jobgate-put-back:{attempt}"));
        let returned = self.returned_key(job.id(), job.stamp().unwrap_or_default());
        let target = if due.is_some() { self.key("schedule") } else { self.queue_key(job.queue()) };
        let (keys, mut script) = ([&record, &returned, &self.key("queues"), &target], redis::pipe());
        script.cmd("EVAL").arg(include_str!("put_back.lua")).arg(keys.len()).arg(&keys);
        script.arg((UNHEARD_REMEMBERED, RETURN_REMEMBERED, job.queue(), json, due));
        delivery::send_once(&self.link, &script, record).await
    }

    async fn locate(&self, copies: &[PushedCopy]) -> Result<Vec<Presence>, BoxError> {
        let mut presences = vec![Presence::Unknown; copies.len()];
        for queue in copies.iter().map(|copy| &copy.queue).collect::<HashSet<_>>() {
            let (its_copies, its_presences): (Vec<_>, Vec<_>) =
                copies.iter().zip(&mut presences).filter(|(copy, _)| copy.queue == *queue).unzip();
            for (presence, found) in its_presences.into_iter().zip(self.locate_in(queue, &its_copies).await?) {
                *presence = found;
            }
        }
        Ok(presences)
    }

    async fn mark(&self, fleet: &str) -> Result<bool, BoxError> {
        self.link.command::<()>(redis::cmd("SETNX").arg((self.mark_key(fleet), ""))).await?;
        Ok(true)
    }

    async fn has_mark(&self, fleet: &str) -> Result<bool, BoxError> {
        Ok(self.link.command(redis::cmd("EXISTS").arg(self.mark_key(fleet))).await?)
    }

    fn address(&self) -> String {
        self.link.address()
    }

    async fn depth(&self, queue: &str) -> Result<Option<u64>, BoxError> {
        Ok(Some(self.link.command(redis::cmd("LLEN").arg(self.queue_key(queue))).await?))
    }
}
