//! Giving every parked job back to its runner, for a fleet that stops using the gate.
//!
//! The usual hand-over pushes a job again when in doubt, and counts on the gate in a consumer to discard the second
//! copy. These consumers have no gate. So a job is first set aside, where no scheduler gives it a slot, and gets a
//! number there that only grows. The queue ignores the numbers that it has had, and then the gate forgets the job.
//! Every run begins with the jobs that an earlier one has left set aside.

use std::time::{Duration, SystemTime};

use futures_util::future::join_all;
use tokio::time::{Instant, sleep};

use super::inspect::jobs::Lanes;
use crate::{
    Error, Gate, Job,
    admin::controls::scope::Target,
    protocol::{
        call::{op::Op, outcome::Outcome},
        ids::{CopyId, LaneId},
        reports::jobs::{Index, Record, out_of_reach},
    },
    runtime::session::Session,
};

/// Why a job is set aside while it is on its way.
const REASON: &str = "being_handed_back";

/// How many jobs one call sets aside, or forgets.
const STEP_JOBS: u64 = 64;

/// How long a lane's next chunk may take to load, and how often it is asked for meanwhile.
const CHUNK_PATIENCE: Duration = Duration::from_secs(30);
const CHUNK_PAUSE: Duration = Duration::from_millis(10);

/// A runner's queue that can take jobs exactly once.
pub(crate) trait Recipient {
    fn runner(&self) -> String;

    /// Whether it could push the job.
    fn accepts(&self, job: &Job) -> bool;

    /// Pushes in order the jobs whose numbers are higher than any that it has had of this group.
    async fn push_numbered(&self, group: &str, jobs: &[(u64, Job)]) -> Result<(), Error>;
}

/// One group's hand-back.
struct Handing<'a, R> {
    target: Target,
    recipient: &'a R,
    /// The number of the last job set aside that has been looked at.
    cursor: u64,
    done: u64,
}

impl Gate {
    /// Returns how many jobs went. A lane gives no more jobs than it had, so consumers that park them again do not
    /// keep this going.
    pub(crate) async fn hand_back(&self, recipient: &impl Recipient) -> Result<u64, Error> {
        let mut done = 0;
        for group in self.core.read_view().await?.groups.iter() {
            let target = Target { session: self.core.session(group), members: Vec::new(), worker: None, key: None };
            let mut handing = Handing { target, recipient, cursor: 0, done: 0 };
            handing.run().await?;
            if handing.done > 0 {
                let note = self.note(format!("hand back parked jobs: {} done", handing.done));
                handing.target.session.run(Op::Record { limit: handing.target.limit(), note }).await?;
            }
            done += handing.done;
        }
        Ok(done)
    }

    /// Parks the ready jobs whose copies have older arguments, whether or not those are still in their queues.
    pub(crate) async fn park_replaced(&self) -> Result<(), Error> {
        for group in self.core.read_view().await?.groups.iter() {
            let session = self.core.session(group);
            for mut record in ready_jobs(&session, |record| record.replaced).await? {
                if let Some(copy) = record.copies.pop() {
                    session.run(Op::CheckCopy { copy }).await?;
                }
            }
        }
        Ok(())
    }

    /// Whether a job in the queue is a copy that must not run. If it is not, the job's other copies become void.
    pub(crate) async fn is_void(&self, job: &Job) -> Result<bool, Error> {
        let (view, Some(stamp)) = (self.core.view.load_full(), job.stamp()) else { return Ok(false) };
        let home = view.workers.get(job.worker()).map(String::as_str);
        let check = |group: &str| self.core.session(group).call(Op::CheckCopy { copy: CopyId::new(stamp, job.id()) });
        let outcomes = join_all(home.into_iter().chain(view.former_groups(job.worker())).map(check)).await;
        Ok(outcomes.into_iter().collect::<Result<Vec<_>, _>>()?.contains(&Outcome::Void))
    }
}

async fn ready_jobs(session: &Session, is_wanted: fn(&Record) -> bool) -> Result<Vec<Record>, Error> {
    let (mut found, mut from) = (Vec::new(), 0);
    loop {
        let page = session.store.records(Index::Ready, from, None).await?;
        let Some(last) = page.last() else { return Ok(found) };
        from = last.score;
        found.extend(page.into_iter().filter(is_wanted));
    }
}

impl<R: Recipient> Handing<'_, R> {
    async fn run(&mut self) -> Result<(), Error> {
        self.deliver().await?;
        let (mut pages, mut lanes) = (Lanes::of(&self.target), Vec::new());
        while let Some(page) = pages.next_page().await? {
            lanes.extend(page);
        }
        // Lanes take turns, so that the queue does not have one tenant's whole backlog ahead of all others.
        while !lanes.is_empty() {
            for (lane, left) in &mut lanes {
                let taken = self.take(lane, STEP_JOBS.min(*left)).await?;
                *left = if taken == 0 { 0 } else { *left - taken };
                self.deliver().await?;
            }
            lanes.retain(|(_, left)| *left > 0);
        }
        self.set_aside_unconfirmed().await
    }

    /// Ready jobs are in their queues already, unless their pushes have failed. Nothing can tell whether such a push
    /// arrived after all and the job has run, so the operator decides.
    async fn set_aside_unconfirmed(&self) -> Result<(), Error> {
        let session = &self.target.session;
        for Record { id: job, mut copies, .. } in ready_jobs(session, |record| record.confirmed.is_none()).await? {
            let Some(copy) = copies.pop() else { continue };
            session.run(Op::Reject { copy, reason: "never_claimed", detail: String::new() }).await?;
            log!(warn, group = session.group, job, "a ready job may not have reached its queue, and is set aside");
        }
        Ok(())
    }

    /// Sets a lane's first jobs aside, and returns how many.
    async fn take(&self, lane: &LaneId, count: u64) -> Result<u64, Error> {
        let (runner, began) = (self.recipient.runner(), Instant::now());
        while began.elapsed() < CHUNK_PATIENCE {
            let take = Op::HandBack { lane: lane.clone(), count, runner: runner.clone(), reason: REASON };
            match self.target.session.call(take).await? {
                Outcome::Cleared(taken) => return Ok(taken),
                Outcome::Again => sleep(CHUNK_PAUSE).await,
                other => return Err(other.into_error()),
            }
        }
        Err(out_of_reach(lane, "its next chunk does not load, and `jobgate why` says why").into())
    }

    /// Pushes and forgets the jobs that this run, or any other, has set aside.
    async fn deliver(&mut self) -> Result<(), Error> {
        let session = &self.target.session;
        loop {
            let page = session.store.records_with_entries(Index::Aside, self.cursor).await?;
            let Some(last) = page.last() else { return Ok(()) };
            let (records, jobs): (Vec<_>, Vec<_>) = page
                .iter()
                .filter_map(|record| Some(((record.name.clone(), record.score), (record.score, self.job(record)?))))
                .unzip();
            self.recipient.push_numbered(&session.group, &jobs).await?;
            for jobs in records.chunks(STEP_JOBS as usize) {
                session.run(Op::HandedBack { jobs: jobs.into() }).await?;
            }
            (self.cursor, self.done) = (last.score, self.done + jobs.len() as u64);
        }
    }

    /// The job to push, if it is being handed back. One that the queue would refuse stays set aside.
    fn job(&self, record: &Record) -> Option<Job> {
        let entry = record.entry.as_ref().filter(|_| record.reason.as_deref() == Some(REASON))?;
        let (job, _) = entry.open(record.lane.as_ref()?.worker())?;
        let wait = record.arrived.checked_sub(self.target.session.store.clock.now()).map(Duration::from_millis);
        Some(job.with_scheduled_at(wait.map(|wait| SystemTime::now() + wait))).filter(|job| self.recipient.accepts(job))
    }
}
