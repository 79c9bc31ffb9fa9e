//! Noticing that the state Redis has lost what this process has seen in it.

use std::{
    sync::{Mutex, MutexGuard, atomic::Ordering},
    time::Instant,
};

use crate::{
    protocol::{Store, group::GroupStore},
    redis::Failure,
};

/// The registry's version, which only grows, and the version with which it began, which never changes.
type Edition = (Option<u64>, Option<u64>);

#[derive(Default)]
pub(in crate::protocol) struct Continuity(Mutex<Seen>);

#[derive(Default)]
struct Seen {
    registry: Edition,
    loss: Option<Instant>,
}

impl Continuity {
    fn lock(&self) -> MutexGuard<'_, Seen> {
        self.0.lock().expect("no panic holds this lock")
    }

    fn report(&self, part: &str) {
        self.lock().loss = Some(Instant::now());
        log!(
            error,
            part,
            "the state Redis was wiped or rolled back, so parked jobs, flags and controls may be gone. \
            `jobgate doctor` checks what is left"
        );
    }
}

impl Store {
    /// The registry's version. A loss is reported if it does not follow from the last.
    pub async fn registry_version(&self) -> Result<Option<u64>, Failure> {
        // Only what was seen before this read began must be older than it.
        let before = self.continuity.lock().registry;
        let found: Edition =
            self.link.command(redis::cmd("HMGET").arg((self.registry_key(), "version", "born"))).await?;
        let lost = before.0.is_some() && (found.0 < before.0 || found.1 != before.1);
        let is_first_to_see = {
            let mut seen = self.continuity.lock();
            seen.registry == before && std::mem::replace(&mut seen.registry, found) != found
        };
        if lost && is_first_to_see {
            self.continuity.report("the registry");
        }
        Ok(found.0)
    }

    /// When this process last found that state had been lost.
    pub fn last_loss(&self) -> Option<Instant> {
        self.continuity.lock().loss
    }
}

impl GroupStore {
    /// Takes the group's count of calls from a reply. It only grows, and one call is in flight at a time.
    pub(in crate::protocol) fn follow_calls(&self, calls: u64) {
        if calls < self.calls.swap(calls, Ordering::Relaxed) {
            self.store.continuity.report(&self.key("*"));
        }
    }

    /// The same for a process that only reads. Call this before a read, and give the count that the read
    /// found to what it returns: reads overlap, so only a count from before one began must be no higher.
    pub(in crate::protocol) fn follow_read(&self) -> impl FnOnce(u64) {
        let before = self.calls_read.load(Ordering::Relaxed);
        move |calls| {
            let is_first_to_see =
                self.calls_read.compare_exchange(before, calls, Ordering::Relaxed, Ordering::Relaxed).is_ok();
            if calls < before && is_first_to_see {
                self.store.continuity.report(&self.key("*"));
            }
        }
    }
}
