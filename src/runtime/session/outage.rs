//! Whether a group's Redis is away, and the enqueues whose outcome that left unknown.

use std::{
    collections::HashMap,
    hash::{DefaultHasher, Hash, Hasher},
    sync::{
        Mutex, MutexGuard,
        atomic::{AtomicBool, Ordering},
    },
    time::Duration,
};

use tokio::time::Instant;

use crate::{Enqueued, Error, Job, redis::Failure};

/// How long after Redis is back a repeat of such an enqueue is still recognised.
const DOUBTS_KEPT: Duration = Duration::from_secs(24 * 3600);

pub(crate) struct Outage {
    patience: Duration,
    /// Spares the lock while all is well.
    troubled: AtomicBool,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    failing: Option<(Instant, Failure)>,
    doubts: HashMap<Identity, Doubt>,
}

/// What a repeat of an enqueue has in common with it: the job's id, and a hash of its worker, queue and
/// arguments. An application may use an id again, and a job that is built again may have a new time in it.
#[derive(PartialEq, Eq, Hash)]
struct Identity(String, u64);

impl Identity {
    fn of(job: &Job) -> Self {
        Self(job.id().into(), hash((job.worker(), job.queue(), job.raw_args())))
    }
}

struct Doubt {
    /// A hash of the job's payload.
    payload: u64,
    /// What became of it, once that is known.
    outcome: Option<(Instant, Enqueued)>,
}

fn hash(value: impl Hash) -> u64 {
    let mut hasher = DefaultHasher::new();
    value.hash(&mut hasher);
    hasher.finish()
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
            state.doubts.retain(|_, doubt| doubt.outcome.is_some_and(|(at, _)| at.elapsed() < DOUBTS_KEPT));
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

    pub(super) fn doubt(&self, job: &Job, outcome: Option<Enqueued>) {
        if let Some(mut state) = self.state() {
            let outcome = outcome.map(|outcome| (Instant::now(), outcome));
            state.doubts.insert(Identity::of(job), Doubt { payload: hash(job.payload()), outcome });
        }
    }

    /// If this enqueue repeats one that had its effect, or still may have: its result.
    pub fn repeated(&self, job: &Job) -> Option<Result<Enqueued, Error>> {
        let mut state = self.state()?;
        let identity = Identity::of(job);
        // A runner's retry has the identity of the job that failed, and is a further run.
        let doubt =
            state.doubts.get(&identity).filter(|doubt| !job.is_retry() || doubt.payload == hash(job.payload()))?;
        match doubt.outcome {
            Some((_, outcome)) => {
                state.doubts.remove(&identity);
                Some(Ok(outcome))
            }
            None => Some(Err(Error::OutcomeUnknown(state.failing.as_ref()?.1.message.clone()))),
        }
    }
}
