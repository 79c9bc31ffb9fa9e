//! Letting one process at a time do a chore. Every chore is safe to do twice, so where it is not
//! known who has one, each process does it.

use std::{
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    time::Duration,
};

use tokio::{
    sync::watch,
    time::{Instant, sleep},
};

use crate::{protocol::ids::new_session, runtime::core::Core};

/// A term is a quarter of a lease, within these bounds. Each process sends three commands a term, and
/// the chore of one that is killed is taken over within a term and a third. That is soon enough for a
/// group not to take the silence for an outage, which would spare the dead process's leases.
const TERMS: [Duration; 2] = [Duration::from_millis(300), Duration::from_secs(2)];

/// A process that fails at a chore offers it to the others, once it has had it for this many terms.
const TERMS_TO_TRY: u32 = 3;

pub(super) struct Leader {
    core: Arc<Core>,
    chore: String,
    /// A process may run several loops.
    candidate: String,
    ours: watch::Sender<bool>,
    has_failed: AtomicBool,
}

impl Leader {
    pub fn new(core: Arc<Core>, chore: String) -> Self {
        Self { core, chore, candidate: new_session(), ours: watch::Sender::new(false), has_failed: false.into() }
    }

    pub fn is_ours(&self) -> bool {
        *self.ours.borrow()
    }

    /// Notes a failure that another process might not have.
    pub fn failed(&self) {
        self.has_failed.store(true, Ordering::Relaxed);
    }

    /// Runs `work` whenever the chore is this process's, and drops it when it is not. It never returns.
    pub async fn share<F: Future>(&self, work: impl Fn() -> F) {
        let working = async {
            let mut ours = self.ours.subscribe();
            loop {
                let _ = ours.wait_for(|ours| *ours).await;
                tokio::select! {
                    _ = work() => {}
                    _ = ours.wait_for(|ours| !*ours) => {}
                }
            }
        };
        tokio::join!(self.stand(), working);
    }

    async fn stand(&self) {
        let (store, term) = (&self.core.store, (self.core.settings.lease / 4).clamp(TERMS[0], TERMS[1]));
        let (mut held_since, mut seen_taken, mut offered) = (None::<Instant>, None::<Instant>, None::<Instant>);
        loop {
            if held_since.is_some_and(|since| since.elapsed() > term * TERMS_TO_TRY)
                && self.has_failed.swap(false, Ordering::Relaxed)
            {
                (held_since, offered) = (None, Some(Instant::now()));
            }
            let is_on_offer = offered.is_some_and(|at| at.elapsed() < term * 2);
            let holder = match held_since {
                Some(_) => store.term(&self.chore, Some(term)).await,
                None if is_on_offer => store.term(&self.chore, None).await,
                None => store.start_term(&self.chore, &self.candidate, term).await,
            };
            match holder {
                Ok(Some(holder)) if holder != self.candidate => (held_since, seen_taken) = (None, Some(Instant::now())),
                Ok(Some(_)) if !is_on_offer => {
                    if held_since.is_none() {
                        self.has_failed.store(false, Ordering::Relaxed);
                    }
                    (held_since, seen_taken) = (held_since.or(Some(Instant::now())), None);
                }
                Ok(_) => (held_since, seen_taken) = (None, None),
                Err(_) => seen_taken = seen_taken.filter(|at| at.elapsed() < term),
            }
            self.ours.send_replace(seen_taken.is_none());
            sleep(term / 3).await;
        }
    }
}

impl Drop for Leader {
    fn drop(&mut self) {
        if self.is_ours() {
            let (store, chore, candidate) = (self.core.store.clone(), self.chore.clone(), self.candidate.clone());
            self.core.runtime.spawn(async move { store.end_term(&chore, &candidate).await });
        }
    }
}
