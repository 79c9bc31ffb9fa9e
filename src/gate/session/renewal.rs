//! The holders that this process has, and the renewal of their leases.

use std::{
    collections::HashMap,
    sync::{Arc, Mutex, MutexGuard, PoisonError},
    time::Duration,
};

use tokio::time::{Instant, sleep, sleep_until};
use tokio_util::sync::CancellationToken;

use super::{Session, survive};
use crate::{
    gate::telemetry,
    store::{
        ids::{HolderId, Place},
        op::Op,
        outcome::Vacated,
    },
};

const RENEWALS_PER_CALL: usize = 256;

/// A holder with no running job is renewed this many times more while its calls do not get through,
/// which is two leases. Then it is left to be reaped, or its slots might never come back.
const IDLE_RENEWALS: u32 = 6;

/// One holder. Its places are kept as sets of bits.
struct Holder {
    lost: CancellationToken,
    /// When the last call that extended the lease was begun.
    renewed: Instant,
    /// How often it has been renewed since it last had a running job.
    idle_renewals: u32,
    /// Granted by a slow call: the jobs start only if Redis says that the holder still stands.
    reserved: u32,
    running: u32,
    /// The jobs have ended, and their releases are on their way.
    ending: u32,
    released: u32,
}

impl Holder {
    fn new(renewed: Instant) -> Self {
        let lost = CancellationToken::new();
        Self { lost, renewed, idle_renewals: 0, reserved: 0, running: 0, ending: 0, released: 0 }
    }

    fn is_renewed(&self) -> bool {
        self.running != 0 || self.idle_renewals < IDLE_RENEWALS
    }

    fn lose(&self, group: &str) {
        if !self.lost.is_cancelled() {
            self.lost.cancel();
            (0..(self.running | self.ending).count_ones()).for_each(|_| telemetry::lease_lost(group));
        }
    }
}

#[derive(Default)]
pub(super) struct Holders(Mutex<HashMap<HolderId, Holder>>);

impl Holders {
    /// The application's logging and metrics are called under this lock, and may panic.
    fn lock(&self) -> MutexGuard<'_, HashMap<HolderId, Holder>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Keeps track of a place until its job starts, or it is released.
    pub fn reserve(&self, place: &Place, renewed: Instant) {
        self.lock().entry(place.holder.clone()).or_insert_with(|| Holder::new(renewed)).reserved |= 1 << place.index;
    }

    /// A job may run in this place. The token is cancelled if its lease is lost.
    pub fn occupy(&self, place: &Place, renewed: Instant) -> CancellationToken {
        let mut holders = self.lock();
        let holder = holders.entry(place.holder.clone()).or_insert_with(|| Holder::new(renewed));
        holder.reserved &= !(1 << place.index);
        // Redis has just vouched for the holder, whatever the jobs that it already has were told.
        if holder.lost.is_cancelled() {
            holder.lost = CancellationToken::new();
        }
        holder.running |= 1 << place.index;
        (holder.renewed, holder.idle_renewals) = (holder.renewed.max(renewed), 0);
        holder.lost.clone()
    }

    /// The job in this place has ended.
    pub fn leave(&self, place: &Place) {
        if let Some(holder) = self.lock().get_mut(&place.holder) {
            holder.running &= !(1 << place.index);
            holder.ending |= 1 << place.index;
        }
    }

    /// Redis has freed this place.
    pub fn vacated(&self, group: &str, place: &Place, result: Vacated) {
        let mut holders = self.lock();
        let Some(holder) = holders.get_mut(&place.holder) else { return };
        let bit = 1 << place.index;
        if holder.ending & bit != 0 && result == Vacated::Lost {
            holder.lose(group);
        }
        (holder.reserved, holder.ending) = (holder.reserved & !bit, holder.ending & !bit);
        holder.released |= bit;
        if holder.reserved | holder.running | holder.ending == 0 {
            holders.remove(&place.holder);
        }
    }

    /// After a panic, which may have lost releases: those on their way are sent again with the renewals.
    pub fn doubt_releases(&self) {
        for holder in self.lock().values_mut() {
            holder.released |= std::mem::take(&mut holder.ending);
        }
    }

    fn to_renew(&self) -> Vec<HolderId> {
        let mut holders = self.lock();
        // The answer to a release may yet say that the lease was lost, and the job's `Lease` must hear of it.
        holders.retain(|_, holder| holder.is_renewed() || holder.ending != 0);
        holders.iter().filter(|(_, holder)| holder.is_renewed()).map(|(name, _)| name.clone()).collect()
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
        for chunk in session.holders.to_renew().chunks(RENEWALS_PER_CALL) {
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

fn renewed(session: &Session, names: &[HolderId], lost: &[usize], began: Instant) {
    let mut holders = session.holders.lock();
    for (position, name) in names.iter().enumerate() {
        let Some(holder) = holders.get_mut(name) else { continue };
        holder.idle_renewals += u32::from(holder.running == 0);
        if !lost.contains(&position) {
            holder.renewed = began;
            // A release that a failover lost would otherwise be renewed with the jobs beside it.
            // While calls fail, such notes would only pile up.
            if holder.released != 0 && !session.outage.is_on() {
                let places = (0..u32::BITS as u8).filter(|place| holder.released & 1 << place != 0);
                session.tell(Op::ReleaseAgain(name.clone(), places.collect()));
            }
        } else if holder.running != 0 {
            holder.lose(&session.group);
        }
    }
}

/// Tells a holder that cannot reach Redis, as it cannot know whether others can.
async fn watch(session: &Session) {
    let lease = session.caller.lease;
    loop {
        let now = Instant::now();
        let mut next = now + lease / 2;
        for holder in session.holders.lock().values().filter(|holder| holder.running != 0) {
            if holder.renewed + lease <= now {
                holder.lose(&session.group);
            } else {
                next = next.min(holder.renewed + lease);
            }
        }
        sleep_until(next).await;
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::store::ids::Places;

    #[test]
    fn a_release_is_remembered_while_a_place_beside_it_is_reserved() {
        let (holders, mut places) = (Holders::default(), Places::new("s", 1));
        let (first, second) = (places.place(0, false), places.place(31, false));
        holders.reserve(&first, Instant::now());
        holders.reserve(&second, Instant::now());
        holders.vacated("G", &second, Vacated::Done);
        assert_eq!(holders.lock()[&first.holder].released, 1 << 31);
        holders.vacated("G", &first, Vacated::Done);
        assert!(holders.lock().is_empty());
    }

    #[test]
    fn a_holder_that_is_no_longer_renewed_still_learns_from_its_release_that_it_was_reaped() {
        let (holders, place) = (Holders::default(), Places::new("s", 1).place(0, true));
        let lost = holders.occupy(&place, Instant::now());
        holders.leave(&place);
        holders.lock().get_mut(&place.holder).unwrap().idle_renewals = IDLE_RENEWALS;
        assert!(holders.to_renew().is_empty());
        holders.vacated("G", &place, Vacated::Lost);
        assert!(lost.is_cancelled());
        assert!(holders.lock().is_empty());
    }
}
