//! Redis's clock, as last seen.

use std::{sync::Mutex, time::Instant};

/// The time in Redis's last reply plus what has passed here since, so never this host's wall
/// clock, and a little behind Redis rather than ahead.
pub(crate) struct Clock(Mutex<(u64, Instant)>);

impl Default for Clock {
    fn default() -> Self {
        Self::at(0)
    }
}

impl Clock {
    pub fn at(now: u64) -> Self {
        Self(Mutex::new((now, Instant::now())))
    }

    pub fn saw(&self, now: u64) {
        *self.0.lock().expect("no panic holds this lock") = (now, Instant::now());
    }

    /// Unix time in milliseconds.
    pub fn now(&self) -> u64 {
        let (seen, at) = *self.0.lock().expect("no panic holds this lock");
        seen + at.elapsed().as_millis() as u64
    }
}
