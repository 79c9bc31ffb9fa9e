//! Where operations gather, and when that is reason to call.
//!
//! A call costs Redis and this process about as much as ten jobs in it do. An idle process, or one
//! with a single caller, sends at once. One whose callers keep arriving during its calls expects
//! that many again, and gives them until a millisecond after its last call to come.

use std::{
    sync::{Mutex, MutexGuard},
    time::Duration,
};

use tokio::{sync::Notify, time::Instant};

use super::{BATCH, Pending};

/// Timers round this up to the next millisecond.
const PACE: Duration = Duration::from_micros(800);

#[derive(Default)]
pub(super) struct Inbox {
    /// The operations, and how many it takes to wake the batcher.
    state: Mutex<(Vec<Pending>, usize)>,
    enough: Notify,
}

impl Inbox {
    fn lock(&self) -> MutexGuard<'_, (Vec<Pending>, usize)> {
        self.state.lock().expect("no panic holds this lock")
    }

    pub fn add(&self, pending: Pending) {
        let mut state = self.lock();
        state.0.push(pending);
        if state.0.len() == state.1 {
            drop(state);
            self.enough.notify_one();
        }
    }

    pub fn take(&self) -> Vec<Pending> {
        let mut state = self.lock();
        state.1 = 0;
        std::mem::take(&mut state.0)
    }

    /// Completes once it holds this many, and now and then earlier.
    pub async fn holds(&self, count: usize) {
        {
            let mut state = self.lock();
            if state.0.len() >= count {
                return;
            }
            state.1 = count;
        }
        self.enough.notified().await;
    }
}

/// How many callers the next call is worth waiting for, and until when.
pub(super) struct Pace {
    pub callers: usize,
    pub until: Instant,
}

impl Pace {
    pub fn none() -> Self {
        Self { callers: 0, until: Instant::now() }
    }

    /// After a call that began then, with this many callers in it and this many that came meanwhile.
    pub fn after(began: Instant, served: usize, arrived: usize) -> Self {
        Self { callers: (served + arrived).min(BATCH), until: began + PACE }
    }
}
