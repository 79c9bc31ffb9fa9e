//! Whether a group's Redis is away, and the enqueues whose outcome that left unknown.

use std::{
    collections::HashMap,
    sync::{
        Mutex, MutexGuard,
        atomic::{AtomicBool, Ordering},
    },
    time::Duration,
};

use tokio::time::Instant;

use crate::{Enqueued, Error, link::Failure};

/// How long after Redis is back a repeat of such an enqueue is still recognised.
const DOUBTS_KEPT: Duration = Duration::from_secs(24 * 3600);

pub(in crate::gate) struct Outage {
    patience: Duration,
    /// Spares the lock while all is well.
    troubled: AtomicBool,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    failing: Option<(Instant, Failure)>,
    /// By job id: what became of it, once that is known.
    doubts: HashMap<String, Option<(Instant, Enqueued)>>,
}

impl Outage {
    pub(super) fn new(patience: Duration) -> Self {
        Self { patience, troubled: AtomicBool::new(false), state: Mutex::default() }
    }

    fn state(&self) -> Option<MutexGuard<'_, State>> {
        self.troubled.load(Ordering::Acquire).then(|| self.state.lock().expect("no panic holds this lock"))
    }

    /// Notes a failed try at a call begun at `since`.
    pub(super) fn failed(&self, since: Instant, failure: &Failure) {
        self.state.lock().expect("no panic holds this lock").failing = Some((since, failure.clone()));
        self.troubled.store(true, Ordering::Release);
    }

    pub(super) fn ended(&self) {
        if let Some(mut state) = self.state() {
            state.failing = None;
            state.doubts.retain(|_, known| known.is_some_and(|(at, _)| at.elapsed() < DOUBTS_KEPT));
            self.troubled.store(!state.doubts.is_empty(), Ordering::Release);
        }
    }

    pub(super) fn is_on(&self) -> bool {
        self.state().is_some_and(|state| state.failing.is_some())
    }

    pub(super) fn past_patience(&self) -> Option<Failure> {
        let (since, failure) = self.state()?.failing.clone()?;
        (failure.is_lasting() || since.elapsed() >= self.patience).then_some(failure)
    }

    pub(super) fn doubt(&self, job_id: &str, outcome: Option<Enqueued>) {
        if let Some(mut state) = self.state() {
            state.doubts.insert(job_id.into(), outcome.map(|outcome| (Instant::now(), outcome)));
        }
    }

    /// If this enqueue repeats one that had its effect, or still may have: its result.
    pub fn repeated(&self, job_id: &str) -> Option<Result<Enqueued, Error>> {
        let mut state = self.state()?;
        match *state.doubts.get(job_id)? {
            Some((_, outcome)) => {
                state.doubts.remove(job_id);
                Some(Ok(outcome))
            }
            None => Some(Err(Error::OutcomeUnknown(state.failing.as_ref()?.1.message.clone()))),
        }
    }
}
