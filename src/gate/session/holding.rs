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
    gate::{session::lease::Lease, telemetry},
    store::{
        ids::{Hold, HolderId},
        op::{Op, Outcome, Word},
    },
};

const RENEWALS_PER_CALL: usize = 256;

/// One holder. Its places are kept as sets of bits.
struct Held {
    lost: CancellationToken,
    /// When the last call that extended the lease was begun.
    renewed: Instant,
    /// Granted by a slow call: the jobs start only if Redis says that the holder still stands.
    reserved: u32,
    running: u32,
    /// The jobs have ended, and their releases are on their way.
    ending: u32,
    released: u32,
}

impl Held {
    fn new(renewed: Instant) -> Self {
        Self { lost: CancellationToken::new(), renewed, reserved: 0, running: 0, ending: 0, released: 0 }
    }

    fn lose(&self, group: &str) {
        if !self.lost.is_cancelled() {
            self.lost.cancel();
            (0..(self.running | self.ending).count_ones()).for_each(|_| telemetry::lease_lost(group));
        }
    }
}

#[derive(Default)]
pub(super) struct Holders(Mutex<HashMap<HolderId, Held>>);

impl Holders {
    fn lock(&self) -> MutexGuard<'_, HashMap<HolderId, Held>> {
        self.0.lock().expect("no panic holds this lock")
    }

    /// Keeps track of a place until its job starts, or it is released.
    pub fn reserve(&self, hold: &Hold, renewed: Instant) {
        self.lock().entry(hold.holder.clone()).or_insert_with(|| Held::new(renewed)).reserved |= 1 << hold.place;
    }

    pub fn released(&self, group: &str, hold: &Hold, outcome: Outcome) {
        let mut holders = self.lock();
        let Some(held) = holders.get_mut(&hold.holder) else { return };
        let place = 1 << hold.place;
        if held.ending & place != 0 && outcome == Outcome::Word(Word::Lost) {
            held.lose(group);
        }
        (held.reserved, held.ending, held.released) =
            (held.reserved & !place, held.ending & !place, held.released | place);
        if held.reserved | held.running | held.ending == 0 {
            holders.remove(&hold.holder);
        }
    }
}

/// A running job's slots. However the job ends, dropping this gives them back.
pub(in crate::gate) struct Holding {
    session: Arc<Session>,
    hold: Option<Hold>,
    lease: Lease,
}

impl Holding {
    pub(super) fn new(session: Arc<Session>, hold: Hold, renewed: Instant) -> Self {
        let mut holders = session.holders.lock();
        let held = holders.entry(hold.holder.clone()).or_insert_with(|| Held::new(renewed));
        held.reserved &= !(1 << hold.place);
        // Redis has just vouched for the holder, whatever the jobs that it already has were told.
        if held.lost.is_cancelled() {
            held.lost = CancellationToken::new();
        }
        (held.running, held.renewed) = (held.running | 1 << hold.place, held.renewed.max(renewed));
        let lease = Lease(Some(held.lost.clone()));
        drop(holders);
        Self { session, hold: Some(hold), lease }
    }

    pub fn lease(&self) -> Lease {
        self.lease.clone()
    }

    /// Whether Redis keeps the job's entry, to recover it.
    pub fn is_kept(&self) -> bool {
        self.hold.as_ref().is_some_and(|hold| hold.kept)
    }

    fn end(&mut self) -> Option<Op> {
        let hold = self.hold.take()?;
        if let Some(held) = self.session.holders.lock().get_mut(&hold.holder) {
            (held.running, held.ending) = (held.running & !(1 << hold.place), held.ending | 1 << hold.place);
        }
        Some(Op::Release(hold))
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
                    Some(held) if !lost.contains(&position) => {
                        held.renewed = began;
                        // A release that a failover lost would otherwise be renewed with the jobs beside it.
                        // While calls fail, such notes would only pile up.
                        if held.released != 0 && !session.outage.is_on() {
                            let places = (0..u32::BITS as u8).filter(|place| held.released & 1 << place != 0);
                            session.tell(Op::ReleaseAgain(holder.clone(), places.collect()));
                        }
                    }
                    Some(held) if held.running != 0 => held.lose(&session.group),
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
        for held in session.holders.lock().values().filter(|held| held.running != 0) {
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
    use crate::store::ids::Seats;

    #[test]
    fn a_release_is_remembered_while_a_place_beside_it_is_reserved() {
        let (holders, mut seats) = (Holders::default(), Seats::new("s", 1));
        let (first, second) = (seats.hold(0, false), seats.hold(31, false));
        holders.reserve(&first, Instant::now());
        holders.reserve(&second, Instant::now());
        holders.released("G", &second, Outcome::Word(Word::Done));
        assert_eq!(holders.lock()[&first.holder].released, 1 << 31);
        holders.released("G", &first, Outcome::Word(Word::Done));
        assert!(holders.lock().is_empty());
    }
}
