//! Sidekiq's queue, as a child process sees it: failed put-backs are written down, and the process can
//! freeze itself at one step of its first hand-over.

use std::sync::{Arc, Once};

use jobgate::{BoxError, Job, Presence, PushError, PushedCopy, Queue, Sidekiq, async_trait};
use serde::{Deserialize, Serialize};

use super::Setup;
use crate::{
    history::{Event, journal::Journal},
    rig::freeze,
    workload::id_of,
};

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Step {
    /// The jobs are ready, and not in the queue.
    BeforePush,
    /// They are in the queue, and not confirmed.
    BeforeConfirm,
}

struct Watched {
    sidekiq: Sidekiq,
    stall_at: Option<Step>,
    journal: Arc<Journal>,
    once: Once,
}

pub(super) fn watched(setup: &Setup, stall_at: Option<Step>, journal: Arc<Journal>) -> impl Queue {
    Watched { sidekiq: Sidekiq::new(&setup.queue).unwrap(), stall_at, journal, once: Once::new() }
}

impl Watched {
    async fn hand_over(&self, push: impl Future<Output = Result<(), PushError>>) -> Result<(), PushError> {
        self.reach(Step::BeforePush);
        push.await?;
        self.reach(Step::BeforeConfirm);
        Ok(())
    }

    fn reach(&self, step: Step) {
        if Some(step) == self.stall_at {
            self.once.call_once(|| {
                self.journal.write(Event::Stalled);
                freeze(std::process::id());
            });
        }
    }
}

#[async_trait]
impl Queue for Watched {
    fn runner(&self) -> String {
        self.sidekiq.runner()
    }

    async fn push(&self, jobs: &[Job]) -> Result<(), PushError> {
        self.hand_over(self.sidekiq.push(jobs)).await
    }

    async fn push_front(&self, jobs: &[Job]) -> Result<(), PushError> {
        self.hand_over(self.sidekiq.push_front(jobs)).await
    }

    async fn put_back(&self, job: &Job, attempt: &str) -> Result<(), PushError> {
        self.sidekiq.put_back(job, attempt).await.inspect_err(|_| self.journal.write(Event::PutBackFailed(id_of(job))))
    }

    async fn locate(&self, copies: &[PushedCopy]) -> Result<Vec<Presence>, BoxError> {
        self.sidekiq.locate(copies).await
    }
}
