//! The slots that this process holds, and the renewal of their leases.

use std::{
    collections::HashMap,
    sync::{Arc, Mutex, MutexGuard},
    time::Duration,
};

use tokio::time::{Instant, sleep, sleep_until};
use tokio_util::sync::CancellationToken;

use super::Session;
use crate::{
    gate::{lease::Lease, telemetry},
    store::{
        ids::{HolderId, LaneId},
        op::{Op, Outcome, Word},
    },
};

const RENEWALS_PER_CALL: usize = 256;

struct Held {
    lost: CancellationToken,
    /// When the last call that extended the lease was begun.
    renewed: Instant,
    /// The job has ended, and its release is on its way.
    ending: bool,
}

impl Held {
    fn lose(&self, group: &str) {
        if !self.lost.is_cancelled() {
            self.lost.cancel();
            telemetry::lease_lost(group);
        }
    }
}

#[derive(Default)]
pub(super) struct Holders(Mutex<HashMap<HolderId, Held>>);

impl Holders {
    fn lock(&self) -> MutexGuard<'_, HashMap<HolderId, Held>> {
        self.0.lock().expect("no panic holds this lock")
    }

    pub fn released(&self, group: &str, holder: &HolderId, outcome: Outcome) {
        let held = self.lock().remove(holder);
        if let (Some(held), Outcome::Word(Word::Lost)) = (held, outcome) {
            held.lose(group);
        }
    }
}

/// A running job's slots. However the job ends, dropping this gives them back.
pub(in crate::gate) struct Holding {
    session: Arc<Session>,
    holder: Option<HolderId>,
    /// Its lane, unless Redis has to look that up.
    lane: Option<LaneId>,
    lost: CancellationToken,
}

impl Holding {
    pub(super) fn new(session: Arc<Session>, holder: HolderId, lane: Option<LaneId>, renewed: Instant) -> Self {
        let lost = CancellationToken::new();
        session.holders.lock().insert(holder.clone(), Held { lost: lost.clone(), renewed, ending: false });
        Self { session, holder: Some(holder), lane, lost }
    }

    pub fn lease(&self) -> Lease {
        Lease(Some(self.lost.clone()))
    }

    /// Whether Redis may be keeping the job's entry, to recover it.
    pub fn may_be_kept(&self) -> bool {
        self.lane.is_none()
    }

    fn end(&mut self) -> Option<Op> {
        let holder = self.holder.take()?;
        self.session.holders.lock().get_mut(&holder)?.ending = true;
        Some(Op::Release(holder, self.lane.take()))
    }

    /// Waits until Redis has the release, or has failed once; it is then sent until it arrives.
    pub async fn release(mut self) {
        if let Some(release) = self.end() {
            let _ = self.session.send(release).await;
        }
    }
}

impl Drop for Holding {
    fn drop(&mut self) {
        if let Some(release) = self.end() {
            self.session.tell(release);
        }
    }
}

pub(super) async fn keep_leases(session: Arc<Session>) {
    tokio::join!(renew(&session), watch(&session));
}

async fn renew(session: &Session) {
    let lease = session.caller.lease;
    let mut wait = lease / 3;
    loop {
        sleep(wait).await;
        let (began, mut failed) = (Instant::now(), false);
        let holders: Vec<_> = session.holders.lock().keys().cloned().collect();
        for chunk in holders.chunks(RENEWALS_PER_CALL) {
            let Ok(lost) = session.store.renew(lease, chunk).await else {
                failed = true;
                break;
            };
            let mut held = session.holders.lock();
            for (position, holder) in chunk.iter().enumerate() {
                match held.get_mut(holder) {
                    Some(held) if !lost.contains(&position) => held.renewed = began,
                    Some(held) if !held.ending => held.lose(&session.group),
                    _ => {}
                }
            }
        }
        wait = if failed {
            (lease / 10).min(Duration::from_millis(250))
        } else {
            (lease / 3).saturating_sub(began.elapsed())
        };
    }
}

/// Tells a holder that cannot reach Redis, as it cannot know whether others can.
async fn watch(session: &Session) {
    let lease = session.caller.lease;
    loop {
        let now = Instant::now();
        let mut next = now + lease / 2;
        for held in session.holders.lock().values().filter(|held| !held.ending) {
            if held.renewed + lease <= now {
                held.lose(&session.group);
            } else {
                next = next.min(held.renewed + lease);
            }
        }
        sleep_until(next).await;
    }
}
