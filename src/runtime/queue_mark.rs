//! Keeping a fleet to one job queue for each runner, so that no job goes to another application's.
//!
//! The queue has a mark, and the registry has the mark's name and the queue's addresses. A queue with the mark is
//! the fleet's, at whatever address. One without it has restarted empty if it is at a known address, and if no
//! resume loop has marked some other queue meanwhile.

use std::{sync::Arc, time::Duration};

use tokio::time::{Instant, sleep, timeout};

use super::{core::Core, session::job_queue::JobQueue};
use crate::{Error, protocol::fleet::queue::QueueRecord, text::Word};

/// A queue that is away holds up a start for this long at most, unless it may be another application's.
const LONGEST_AT_START: Duration = Duration::from_secs(1);

/// The same for a pass.
const LONGEST_IN_PASS: Duration = Duration::from_millis(250);

/// A resume loop that is alive marks the queue within this time.
const LOOP_MARKS_IN: Duration = Duration::from_secs(3);

const LOOK_EVERY: Duration = Duration::from_millis(100);

#[derive(Clone, Copy, PartialEq)]
enum Checker {
    /// A process that is starting. Only one with rules makes its queue the fleet's, as another may be an operator's.
    Starting {
        has_rules: bool,
    },
    ResumeLoop,
}

impl Core {
    /// Refuses a queue that is not the fleet's.
    pub async fn check_queue_mark(self: &Arc<Self>, has_rules: bool) -> Result<(), Error> {
        let core = self.clone();
        let checking = self.runtime.spawn(async move { core.check_mark(Checker::Starting { has_rules }).await });
        checking.await.map_err(|error| Error::Unavailable(error.to_string()))?
    }

    /// Marks the queue again, in case it has restarted empty. It fails only if the queue is not the fleet's.
    pub async fn mark_queue(self: &Arc<Self>) -> Result<(), Error> {
        let core = self.clone();
        let marking = self.runtime.spawn(async move { core.check_mark(Checker::ResumeLoop).await });
        match timeout(LONGEST_IN_PASS, marking).await {
            Ok(Ok(Err(error @ Error::Setting { .. }))) => Err(error),
            _ => Ok(()),
        }
    }

    async fn check_mark(&self, checker: Checker) -> Result<(), Error> {
        let Some(job_queue) = &self.job_queue else { return Ok(()) };
        let (runner, address, mut asked_at) = (job_queue.runner(), job_queue.address(), None::<Instant>);
        loop {
            let stored = self.store.queue_of(&runner).await?;
            let record = match stored.record.clone() {
                Some(record) => record,
                None if checker == (Checker::Starting { has_rules: false }) => return Ok(()),
                None => {
                    // A queue that cannot be marked may be at a mistyped address, which must not become the fleet's.
                    let record = QueueRecord::new(&address);
                    if !mark(job_queue, &record).await || self.store.replace_queue(&stored, &record).await? {
                        return Ok(());
                    }
                    continue;
                }
            };
            let (is_known, is_loop) = (record.has(&address), checker == Checker::ResumeLoop);
            let is_marked = match (is_known, job_queue.has_mark(&record.name)) {
                (true, _) if is_loop => false,
                (true, looking) => match timeout(LONGEST_AT_START, looking).await {
                    Ok(Ok(is_marked)) => is_marked,
                    _ => return Ok(()),
                },
                (false, looking) => looking.await.map_err(|error| {
                    Error::QueueFailed(format!("cannot tell whether the queue at {address} is this fleet's: {error}"))
                })?,
            };
            if !is_marked && !is_loop {
                match asked_at {
                    None if self.store.since_last_pass().await?.is_some_and(|since| since < LOOP_MARKS_IN) => {
                        let asking = QueueRecord { mark_wanted: true, ..record };
                        asked_at = self.store.replace_queue(&stored, &asking).await?.then(Instant::now);
                        continue;
                    }
                    Some(_) if !record.mark_wanted => return Err(refusal(&runner, &address, &record)),
                    Some(at) if at.elapsed() < LOOP_MARKS_IN => {
                        sleep(LOOK_EVERY).await;
                        continue;
                    }
                    _ => {}
                }
            }
            if !is_marked && !is_known {
                return Err(refusal(&runner, &address, &record));
            }
            if !mark(job_queue, &record).await {
                return Ok(());
            }
            let record = QueueRecord { mark_wanted: record.mark_wanted && !is_loop, ..record.with_address(&address) };
            if self.store.replace_queue(&stored, &record).await? {
                return Ok(());
            }
        }
    }
}

/// Returns whether the queue now has the mark.
async fn mark(job_queue: &JobQueue, record: &QueueRecord) -> bool {
    let marked = timeout(LONGEST_AT_START, job_queue.mark(&record.name)).await.unwrap_or_else(|late| Err(late.into()));
    marked.inspect_err(|error| log!(debug, %error, "cannot mark the job queue")).unwrap_or(false)
}

fn refusal(runner: &str, address: &str, record: &QueueRecord) -> Error {
    let (runner, address, known) = (Word(runner), Word(address), record.addresses.join(" or "));
    let problem = format!(
        "the queue at {address} is not this fleet's, which was reached at {known}, so jobs would end up in the wrong \
        one. If this is another application, give it a prefix or a state Redis of its own. If the fleet is moving \
        here, stop its old processes and run `jobgate move-queue {runner} {address}`"
    );
    Error::setting("queue", problem)
}
