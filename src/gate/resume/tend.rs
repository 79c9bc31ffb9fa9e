//! Tending one group: its leases, its tickets and its void marks.

use std::{sync::Arc, time::Duration};

use futures_util::future::try_join_all;
use tokio::time::{Instant, sleep};

use super::{
    PASS,
    fleet::Fleet,
    mover::{self, Mover},
};
use crate::{
    Error, Presence, PushedCopy,
    gate::{core::Core, session::Session, session::outlet::Outlet},
    store::{
        inspect::{Index, Record},
        op::Op,
        outcome::{Beat, Tended},
    },
};

/// An idle group is looked at this often, which leaves room for its other chores within a command a second.
const IDLE_PASS: Duration = Duration::from_millis(1250);

/// A group that has jobs or a timer is called this often though nothing is due, which keeps our idea
/// of its clock true.
const LONGEST_SILENCE: Duration = Duration::from_secs(60);

/// The least time between two turns, which bounds the traffic if something stays due.
const LEAST_PAUSE: Duration = Duration::from_millis(20);

/// How many tickets are put to the queue at once. An adapter may read the queue for each batch.
const TICKETS_PER_LOOK: usize = 1000;

/// The Lua decides when a ticket of unknown whereabouts is given up. This spares asking it early.
const WORTH_GIVING_UP: u64 = 3600 * 1000;

pub(super) async fn for_ever(fleet: Arc<Fleet>, group: String, delay: Duration) {
    sleep(delay).await;
    let (core, session) = (fleet.core.clone(), fleet.core.session(&group));
    let (mut tended, mut failing) = (None::<Instant>, false);
    let (mut looked, mut mover) = (Instant::now(), Mover::default());
    loop {
        let turn = async {
            let glance = fleet.lookout.glance(&core, &group, Duration::ZERO).await?;
            if glance.is_overwritten {
                declare_again(&core, &session).await?;
            }
            let pass = if glance.is_idle { IDLE_PASS } else { PASS };
            let overdue = tended.is_none_or(|at| at.elapsed() > LONGEST_SILENCE);
            match glance.due_in {
                Some(wait) if !overdue && !wait.is_zero() => return Ok(wait.min(pass)),
                None if !overdue || glance.is_idle => return Ok(pass),
                _ => tended = Some(Instant::now()),
            }
            if glance.is_idle && glance.due_in > Some(IDLE_PASS) {
                return session.call::<Beat>(Op::Beat).await.map(|_| pass);
            }
            let beat: Beat = session.call(Op::Beat).await?;
            if beat.moves {
                mover.start(&session).await;
            }
            // A fast rate makes a group due all the time. Its tickets are no more urgent for that.
            if overdue || looked.elapsed() >= Duration::from_millis(beat.lease / 5).min(PASS) {
                looked = Instant::now();
                look_after_copies(&core, &session, beat.lease, beat.ours).await?;
            }
            Ok::<_, Error>(if beat.ours || beat.dead_leases { LEAST_PAUSE } else { PASS })
        };
        let result = turn.await;
        if let (Err(error), false) = (&result, failing) {
            log!(warn, group, %error, "the resume loop cannot tend a group, and will keep trying");
        }
        failing = result.is_err();
        if failing {
            fleet.duty.failed();
        }
        sleep(result.unwrap_or(PASS / 4)).await;
    }
}

/// Has the group choose its rules again, if this process has any for it.
async fn declare_again(core: &Core, session: &Session) -> Result<(), Error> {
    let plan = core.plan.load_full();
    let worker = plan.groups.get(&session.group).and_then(|rules| rules.workers.first());
    match worker.and_then(|(worker, ..)| session.declaration_of(worker)) {
        Some(declaration) => session.run(declaration).await,
        None => Ok(()),
    }
}

pub(super) async fn to_the_end(core: Arc<Core>, group: String) -> Result<(), Error> {
    let session = core.session(&group);
    loop {
        let beat: Beat = session.call(Op::Beat).await?;
        if !beat.dead_leases {
            look_after_copies(&core, &session, beat.lease, beat.ours).await?;
            return mover::round(&session).await.and(session.flush().await);
        }
        sleep(session.store.due_in().await?.unwrap_or_default().clamp(LEAST_PAUSE, PASS)).await;
    }
}

async fn look_after_copies(core: &Core, session: &Session, lease: u64, ours: bool) -> Result<(), Error> {
    let Some(outlet) = core.outlet.as_ref().filter(|_| ours) else { return Ok(()) };
    let now = session.store.clock.now();
    let old = now.saturating_sub((lease / 2).min(5000)) * 1000;
    let (mut from, mut tickets) = (0, Vec::new());
    loop {
        let page = session.store.records(Index::Ready, from, Some(old)).await?;
        let last = page.last().map(|ticket| ticket.score);
        tickets.extend(page);
        if last.is_none() || tickets.len() >= TICKETS_PER_LOOK {
            settle(session, outlet, std::mem::take(&mut tickets), now).await?;
        }
        let Some(last) = last else { break };
        from = last;
    }
    // Each mark that is looked at is either dropped or put off.
    for index in [Index::Strays, Index::Voids] {
        for _ in 0..100 {
            let marks = session.store.records(index, 0, Some(now)).await?;
            match index {
                _ if marks.is_empty() => break,
                Index::Strays => settle_strays(session, outlet, marks, now).await?,
                _ => settle(session, outlet, marks, now).await?,
            }
        }
    }
    Ok(())
}

/// Asks the queue about the records' copies.
async fn locate(outlet: &Outlet, records: &[Record], now: u64) -> Result<Vec<Presence>, Error> {
    let pushed = |record: &Record| {
        let copy = record.landed.as_ref().unwrap_or(&record.name);
        let pushed_by = record.void.or(record.confirmed).unwrap_or(now);
        PushedCopy { id: copy.job_id().into(), queue: record.queue.clone(), stamp: copy.stamp(), pushed_by }
    };
    let located = outlet.locate(&Vec::from_iter(records.iter().map(pushed))).await;
    let mut presences = located.map_err(|error| Error::Unavailable(format!("the job queue failed: {error}")))?;
    presences.resize(records.len(), Presence::Unknown);
    Ok(presences)
}

async fn settle_strays(session: &Session, outlet: &Outlet, marks: Vec<Record>, now: u64) -> Result<(), Error> {
    let presences = locate(outlet, &marks, now).await?;
    let verdicts = marks.into_iter().zip(presences).map(|(mark, presence)| session.run(Op::Stray(mark.name, presence)));
    try_join_all(verdicts).await.map(drop)
}

/// Asks the queue about the records' copies, and tells Redis what follows. Unconfirmed tickets are
/// asked about too: sending them again is no use until the queue answers.
async fn settle(session: &Session, outlet: &Outlet, records: Vec<Record>, now: u64) -> Result<(), Error> {
    if records.is_empty() {
        return Ok(());
    }
    let presences = locate(outlet, &records, now).await?;
    let (mut resends, mut verdicts) = (Vec::new(), Vec::new());
    for (record, presence) in records.into_iter().zip(presences) {
        let Some(as_of) = record.void.or(record.confirmed) else {
            resends.push(Op::Resend(record.name));
            continue;
        };
        let news = record.void.is_some()
            || record.gone.is_some()
            || presence == Presence::Gone
            || presence == Presence::Unknown && now.saturating_sub(as_of) > WORTH_GIVING_UP;
        verdicts.extend(news.then_some(Op::Located { name: record.name, presence, as_of }));
    }
    // Recovered jobs go to the front of their lanes, so the newest goes first.
    let mut left = Vec::from_iter(verdicts.into_iter().rev().chain(resends));
    while !left.is_empty() {
        let answers = try_join_all(left.iter().map(|op| session.call::<Tended>(op.clone()))).await?;
        let mut again = answers.iter().map(|answer| *answer == Tended::Again);
        left.retain(|_| again.next().unwrap_or_default());
    }
    Ok(())
}
