//! Sidekiq's part in taking back every parked job.

use futures_util::future::try_join_all;

use super::{Sidekiq, wire};
use crate::{Error, Gate, Job, Queue, admin::hand_back::Recipient, redis::Failure};

/// How many of a queue's jobs are read at once.
const PAGE: usize = 200;

struct Returning<'a> {
    sidekiq: &'a Sidekiq,
    /// The name of the fleet's mark. Each fleet's groups count for themselves.
    fleet: String,
}

fn queue_failed(failure: impl ToString) -> Error {
    Error::QueueFailed(failure.to_string())
}

impl Sidekiq {
    /// Moves every parked job of the gate's fleet to its queue, whatever its limits and controls, so that consumers
    /// without the gate can run it. Returns how many went. It fails if this is not the fleet's queue.
    ///
    /// Each lane's jobs keep their order, and a job that is not yet due goes to the scheduled set. Void and spare copies
    /// are taken out of the queues, because such a consumer would run them. Jobs that are set aside stay.
    ///
    /// Build the gate without a queue, so that it resumes no job itself. A consumer that still has the gate parks
    /// the jobs again, and may then start them out of order.
    ///
    /// After an error, or if the future is dropped, a few jobs may be listed as set aside. Do not replay those: a new
    /// call takes them and the rest, and pushes none twice.
    pub async fn hand_back(&self, gate: &Gate) -> Result<u64, Error> {
        let fleet = match gate.core.store.queue_of(&Queue::runner(self)).await?.record {
            Some(record) if self.has_mark(&record.name).await.map_err(queue_failed)? => record.name,
            _ => {
                let problem = format!("the Redis at {} is not this fleet's job queue", self.address());
                return Err(Error::setting("queue", problem));
            }
        };
        gate.park_replaced().await?;
        for queue in self.ask::<Vec<String>>(redis::cmd("SMEMBERS").arg(self.key("queues"))).await? {
            self.remove_void_copies(gate, &self.queue_key(&queue)).await?;
        }
        gate.hand_back(&Returning { sidekiq: self, fleet }).await
    }

    async fn ask<T: redis::FromRedisValue>(&self, command: &redis::Cmd) -> Result<T, Error> {
        self.link.command(command).await.map_err(|failure: Failure| queue_failed(failure))
    }

    /// It reads from the end at which jobs are pushed, so that pushes and fetches make it miss none.
    async fn remove_void_copies(&self, gate: &Gate, queue: &str) -> Result<(), Error> {
        let (mut from, mut end) = (0, self.ask::<usize>(redis::cmd("LLEN").arg(queue)).await?);
        // Producers that outpace the reading must not keep it going.
        end *= 2;
        while from < end {
            let page: Vec<Vec<u8>> = self.ask(redis::cmd("LRANGE").arg((queue, from, from + PAGE - 1))).await?;
            let jobs = Vec::from_iter(page.iter().filter_map(|text| Some((text, Self::parse(text.clone()).ok()?))));
            let voids = try_join_all(jobs.iter().map(|(_, job)| gate.is_void(job))).await?;
            from = if page.len() < PAGE { end } else { from + PAGE };
            for ((text, _), _) in jobs.iter().zip(voids).filter(|(_, is_void)| *is_void) {
                self.ask::<()>(redis::cmd("LREM").arg((queue, 1, *text))).await?;
                // The later jobs have moved up, also if another hand-back has removed this one.
                from -= usize::from(page.len() == PAGE);
            }
        }
        Ok(())
    }
}

impl Recipient for Returning<'_> {
    fn runner(&self) -> String {
        Queue::runner(self.sidekiq)
    }

    fn accepts(&self, job: &Job) -> bool {
        wire::for_push(job).is_ok()
    }

    async fn push_numbered(&self, group: &str, jobs: &[(u64, Job)]) -> Result<(), Error> {
        let Self { sidekiq, fleet } = self;
        let mut keys = vec![sidekiq.key(&format!("jobgate-handed-back:{fleet}:{group}")), sidekiq.key("queues")];
        let mut arguments = Vec::new();
        for (number, job) in jobs {
            let (json, due) = wire::for_push(job).map_err(Error::InvalidJob)?;
            keys.push(if due.is_some() { sidekiq.key("schedule") } else { sidekiq.queue_key(job.queue()) });
            arguments.push((number, job.queue(), due.map(|due| due.to_string()).unwrap_or_default(), json));
        }
        sidekiq
            .ask(redis::cmd("EVAL").arg(include_str!("hand_back.lua")).arg(keys.len()).arg(keys).arg(arguments))
            .await
    }
}
