//! Sidekiq's queues, and middleware for rusty-sidekiq.

mod middleware;
mod wire;

use std::collections::{BTreeMap, HashSet};

use async_trait::async_trait;
use serde::Serialize;

use crate::{BoxError, Error, Job, Presence, PushError, PushedCopy, Queue, link::Link};

/// How many of a queue's oldest entries `locate` reads. For a queue no longer, it is exact.
const OLDEST: usize = 256;

/// In a longer queue, a copy is gone once all of those entries are this many milliseconds newer
/// than it, which allows for the producers' clocks.
const CLOCK_MARGIN: u64 = 5000;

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
    link: Link,
    /// Empty, or the namespace and a colon.
    prefix: String,
}

impl Sidekiq {
    /// Sidekiq's Redis, by a URL as for [`Gate::builder`](crate::Gate::builder). It connects on first use.
    pub fn new(url: &str) -> Result<Self, Error> {
        let link = Link::new("queue URL", url)?;
        if link.is_cluster() {
            return Err(Error::setting(
                "queue URL",
                "Sidekiq does not run on a Cluster; only the state Redis can be one",
            ));
        }
        Ok(Self { link, prefix: String::new() })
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
    pub fn parse(json: impl Into<Vec<u8>>) -> Result<Job, Error> {
        wire::parse(json.into().into())
    }

    fn key(&self, queue: &str) -> String {
        [&self.prefix, "queue:", queue].concat()
    }

    /// A queue's oldest entries, and the time before which every other entry has left it.
    async fn oldest(&self, queue: &str) -> Result<(Vec<wire::Queued>, Option<u64>), BoxError> {
        let mut read = redis::pipe();
        read.cmd("TIME").lrange(self.key(queue), -(OLDEST as isize), -1);
        let ((seconds, _), entries): ((u64, u64), Vec<Vec<u8>>) = self.link.pipeline(&read).await?;
        let queued: Vec<wire::Queued> = entries.iter().filter_map(|entry| serde_json::from_slice(entry).ok()).collect();
        if entries.len() < OLDEST {
            return Ok((queued, Some(u64::MAX)));
        }
        // A time ahead of Redis's own is from a wrong clock, and says nothing.
        let oldest = queued.iter().filter_map(|entry| entry.enqueued_at).map(wire::millis).min();
        let reached =
            oldest.filter(|oldest| *oldest < (seconds + 1) * 1000).map(|oldest| oldest.saturating_sub(CLOCK_MARGIN));
        Ok((queued, reached))
    }
}

#[async_trait]
impl Queue for Sidekiq {
    fn runner(&self) -> String {
        format!("sidekiq:{}", self.prefix).trim_end_matches(':').into()
    }

    async fn push(&self, jobs: &[Job]) -> Result<(), PushError> {
        let (mut queues, mut pipeline) = (BTreeMap::<&str, Vec<Vec<u8>>>::new(), redis::pipe());
        for (index, job) in jobs.iter().enumerate() {
            match wire::for_push(job).map_err(|problem| PushError::Undeliverable(index, problem))? {
                (json, Some(at)) => drop(pipeline.zadd(format!("{}schedule", self.prefix), json, at)),
                (json, None) => queues.entry(job.queue()).or_default().push(json),
            }
        }
        for (queue, entries) in queues {
            pipeline.sadd(format!("{}queues", self.prefix), queue).lpush(self.key(queue), entries);
        }
        self.link.freshen().await;
        Ok(self.link.pipeline(&pipeline).await.map_err(BoxError::from)?)
    }

    async fn locate(&self, copies: &[PushedCopy]) -> Result<Vec<Presence>, BoxError> {
        let mut presences = vec![Presence::Unknown; copies.len()];
        for queue in copies.iter().map(|copy| &copy.queue).collect::<HashSet<_>>() {
            let (entries, reached) = self.oldest(queue).await?;
            let seen: HashSet<_> =
                entries.iter().map(|entry| (&entry.jid, entry.enqueued_at.and_then(wire::stamp_in))).collect();
            for (copy, presence) in copies.iter().zip(&mut presences).filter(|(copy, _)| copy.queue == *queue) {
                *presence = match reached {
                    _ if seen.contains(&(&copy.id, Some(copy.stamp))) => Presence::Present,
                    Some(reached) if copy.pushed_by < reached => Presence::Gone,
                    Some(_) => Presence::Present,
                    None => Presence::Unknown,
                };
            }
        }
        Ok(presences)
    }

    async fn depth(&self, queue: &str) -> Result<Option<u64>, BoxError> {
        Ok(Some(self.link.command(redis::cmd("LLEN").arg(self.key(queue))).await?))
    }
}
