//! Looking after one group: its leases and its ready jobs.

use std::{sync::Arc, time::Duration};

use futures_util::future::try_join_all;
use tokio::time::{Instant, sleep};

use super::{PASS, fleet::Fleet};
use crate::{
    Error, Presence, PushedCopy,
    protocol::{
        call::{
            op::Op,
            outcome::{Outcome, Visit},
        },
        reports::jobs::{Index, Record},
    },
    runtime::{
        chores::{self, Rounds},
        core::Core,
        session::{Session, job_queue::JobQueue},
    },
};

/// An idle group is looked at this often, which leaves room for its other chores within a command a second.
const IDLE_PASS: Duration = Duration::from_millis(1250);

/// A group that has jobs or a timer is called this often though nothing is due, which keeps our idea
/// of its clock true.
const LONGEST_SILENCE: Duration = Duration::from_secs(60);

/// The least time between two turns, which bounds the traffic if something stays due.
const LEAST_PAUSE: Duration = Duration::from_millis(20);

/// How many ready jobs are put to the queue at once. An adapter may read the queue for each batch.
const JOBS_PER_LOOK: usize = 1000;

pub(super) async fn for_ever(fleet: Arc<Fleet>, group: String, delay: Duration) {
    sleep(delay).await;
    let (core, session) = (fleet.core.clone(), fleet.core.session(&group));
    let (mut tended, mut failing) = (None::<Instant>, false);
    let (mut looked, mut rounds) = (Instant::now(), Rounds::default());
    loop {
        let turn = async {
            let glance = fleet.summaries.glance(&core, &group, Duration::ZERO).await?;
            let pass = if glance.is_idle { IDLE_PASS } else { PASS };
            let overdue = tended.is_none_or(|at| at.elapsed() > LONGEST_SILENCE);
            match glance.due_in {
                Some(wait) if !overdue && !wait.is_zero() => return Ok(wait.min(pass)),
                None if !overdue || glance.is_idle => return Ok(pass),
                _ => tended = Some(Instant::now()),
            }
            if glance.is_idle && glance.due_in > Some(IDLE_PASS) {
                return visit(&session).await.map(|_| pass);
            }
            let visited = visit(&session).await?;
            if visited.chores {
                rounds.start(&session).await;
            }
            // A fast rate makes a group due all the time. Its ready jobs are no more urgent for that.
            if overdue || looked.elapsed() >= Duration::from_millis(visited.lease / 5).min(PASS) {
                looked = Instant::now();
                look_after_copies(&core, &session, visited.lease, visited.ours).await?;
            }
            Ok::<_, Error>(if visited.ours || visited.dead_leases { LEAST_PAUSE } else { PASS })
        };
        let result = turn.await;
        if let (Err(error), false) = (&result, failing) {
            log!(warn, group, %error, "the resume loop cannot tend a group, and will keep trying");
        }
        failing = result.is_err();
        if failing {
            fleet.leader.failed();
        }
        sleep(result.unwrap_or(PASS / 4)).await;
    }
}

async fn visit(session: &Session) -> Result<Visit, Error> {
    match session.call(Op::Visit).await? {
        Outcome::Visited(visit) => Ok(visit),
        other => Err(other.into_error()),
    }
}

pub(super) async fn to_the_end(core: Arc<Core>, group: String) -> Result<(), Error> {
    let session = core.session(&group);
    loop {
        let visited = visit(&session).await?;
        if !visited.dead_leases {
            look_after_copies(&core, &session, visited.lease, visited.ours).await?;
            return chores::round(&session).await.and(session.flush().await);
        }
        sleep(session.store.due_in().await?.unwrap_or_default().clamp(LEAST_PAUSE, PASS)).await;
    }
}

async fn look_after_copies(core: &Core, session: &Session, lease: u64, ours: bool) -> Result<(), Error> {
    let Some(job_queue) = core.job_queue.as_ref().filter(|_| ours) else { return Ok(()) };
    let now = session.store.clock.now();
    let old = now.saturating_sub((lease / 2).min(5000)) * 1000;
    let (mut from, mut jobs) = (0, Vec::new());
    loop {
        let page = session.store.records(Index::Ready, from, Some(old)).await?;
        let last = page.last().map(|job| job.score);
        jobs.extend(page);
        if last.is_none() || jobs.len() >= JOBS_PER_LOOK {
            settle(session, job_queue, std::mem::take(&mut jobs), lease).await?;
        }
        let Some(last) = last else { break };
        from = last;
    }
    Ok(())
}

/// Asks the queue about ready jobs, and tells Redis of those that may be missing. Jobs whose pushes are unconfirmed
/// are asked about too: sending them again is no use until the queue answers.
async fn settle(session: &Session, job_queue: &JobQueue, mut records: Vec<Record>, lease: u64) -> Result<(), Error> {
    records.retain(|record| !record.copies.is_empty());
    if records.is_empty() {
        return Ok(());
    }
    let now = session.store.clock.now();
    let pushed = |record: &Record| {
        let (copy, queue) =
            (record.landed.as_ref().unwrap_or(&record.copies[0]), record.queue.clone().unwrap_or_default());
        PushedCopy { id: copy.job_id().into(), queue, stamp: copy.stamp(), pushed_by: record.confirmed.unwrap_or(now) }
    };
    let presences = job_queue.locate(&Vec::from_iter(records.iter().map(pushed))).await?;
    let news = records.into_iter().zip(presences).filter(|(record, presence)| match presence {
        Presence::Present => record.confirmed.is_none() || record.gone.is_some(),
        Presence::Gone => true,
        Presence::Unknown => record.confirmed.is_none() || now >= record.sent + (lease << (record.copies.len() - 1)),
    });
    let located =
        |(record, presence): (Record, _)| Op::Located { job: record.name, presence, confirmed: record.confirmed };
    let mut left = Vec::from_iter(news.map(located));
    while !left.is_empty() {
        let answers = try_join_all(left.iter().map(|op| session.call(op.clone()))).await?;
        let mut again = answers.iter().map(|answer| *answer == Outcome::Again);
        left.retain(|_| again.next().unwrap_or_default());
    }
    Ok(())
}
