//! The leases that this process has, and their renewal.

use std::{
    collections::HashMap,
    sync::{Arc, Mutex, MutexGuard, PoisonError},
    time::Duration,
};

use tokio::time::{Instant, sleep, sleep_until};
use tokio_util::sync::CancellationToken;

use super::{Session, survive};
use crate::{
    protocol::{call::op::Release, ids::LeaseId},
    telemetry,
};

const RENEWALS_PER_CALL: usize = 256;
/// A lease whose job is not running is renewed this many times more while its calls do not get through,
/// which is two leases. Then it is left to be reaped, or its slots might never come back.
const IDLE_RENEWALS: u32 = 6;

#[derive(PartialEq)]
enum Stage {
    /// It was granted by a slow call, and the job starts only if Redis grants it again.
    Reserved,
    Running,
    /// The job has ended, and its release is on its way.
    Ending,
}

struct Held {
    stage: Stage,
    lost: CancellationToken,
    /// When the last call that extended it was begun.
    renewed: Instant,
    idle_renewals: u32,
}

impl Held {
    fn new(stage: Stage, renewed: Instant) -> Self {
        Self { stage, lost: CancellationToken::new(), renewed, idle_renewals: 0 }
    }

    fn lose(&self, group: &str) {
        if self.stage != Stage::Reserved && !self.lost.is_cancelled() {
            self.lost.cancel();
            telemetry::lease_lost(group);
        }
    }
}

#[derive(Default)]
pub(super) struct Leases(Mutex<HashMap<LeaseId, Held>>);

impl Leases {
    /// The application's logging and metrics are called under this lock, and may panic.
    fn lock(&self) -> MutexGuard<'_, HashMap<LeaseId, Held>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn reserve(&self, lease: LeaseId, renewed: Instant) {
        self.lock().insert(lease, Held::new(Stage::Reserved, renewed));
    }

    /// A job may run under this lease. The token is cancelled if that is lost.
    pub fn occupy(&self, lease: LeaseId, renewed: Instant) -> CancellationToken {
        self.lock().entry(lease).insert_entry(Held::new(Stage::Running, renewed)).get().lost.clone()
    }

    pub fn leave(&self, lease: &LeaseId) {
        self.lock().get_mut(lease).into_iter().for_each(|held| held.stage = Stage::Ending);
    }

    /// Redis has answered a release.
    pub fn released(&self, group: &str, release: &Release, was_reaped: bool) {
        self.lock().remove(&release.lease()).filter(|_| was_reaped).inspect(|held| held.lose(group));
    }

    fn to_renew(&self) -> Vec<LeaseId> {
        let mut leases = self.lock();
        // The answer to a release may yet say that the lease was lost, and the job's `Lease` must hear of it.
        leases.retain(|_, held| held.idle_renewals < IDLE_RENEWALS || held.stage == Stage::Ending);
        leases.iter().filter(|(_, held)| held.idle_renewals < IDLE_RENEWALS).map(|(lease, _)| lease.clone()).collect()
    }
}

pub(super) async fn keep_leases(session: Arc<Session>) {
    while !survive(&session.group, async { _ = tokio::join!(renew(&session), watch(&session)) }).await {}
}

async fn renew(session: &Session) {
    let lease = session.caller.lease;
    let mut wait = lease / 3;
    loop {
        sleep(wait).await;
        let began = Instant::now();
        wait = lease / 3;
        for chunk in session.leases.to_renew().chunks(RENEWALS_PER_CALL) {
            match session.store.renew(lease, chunk).await {
                Ok(lost) => renewed(session, chunk, &lost, began),
                Err(_) => {
                    wait = began.elapsed() + (lease / 10).min(Duration::from_millis(250));
                    break;
                }
            }
        }
        wait = wait.saturating_sub(began.elapsed());
    }
}

fn renewed(session: &Session, names: &[LeaseId], lost: &[usize], began: Instant) {
    let mut leases = session.leases.lock();
    for (position, name) in names.iter().enumerate() {
        let Some(held) = leases.get_mut(name) else { continue };
        held.idle_renewals += u32::from(held.stage != Stage::Running);
        if !lost.contains(&position) {
            held.renewed = began;
        } else if held.stage == Stage::Running && held.renewed < began {
            held.lose(&session.group);
        }
    }
}

/// Tells a job whose process cannot reach Redis, as it cannot know whether others can.
async fn watch(session: &Session) {
    let lease = session.caller.lease;
    loop {
        let now = Instant::now();
        let mut next = now + lease / 2;
        for held in session.leases.lock().values().filter(|held| held.stage == Stage::Running) {
            if held.renewed + lease <= now {
                held.lose(&session.group);
            } else {
                next = next.min(held.renewed + lease);
            }
        }
        sleep_until(next).await;
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::protocol::{
        call::op::Ending,
        ids::{HolderId, LaneId, RecordId},
    };

    #[test]
    fn a_lease_that_is_no_longer_renewed_still_learns_from_its_release_that_it_was_reaped() {
        let (leases, lease) =
            (Leases::default(), LeaseId { job: RecordId("#1".into()), holder: HolderId::new("s", 1) });
        let lost = leases.occupy(lease.clone(), Instant::now());
        leases.leave(&lease);
        leases.lock().get_mut(&lease).unwrap().idle_renewals = IDLE_RENEWALS;
        assert!(leases.to_renew().is_empty());
        leases.released("G", &Release::new(lease, LaneId::default(), Ending::Finished), true);
        assert!(lost.is_cancelled());
        assert!(leases.lock().is_empty());
    }
}
