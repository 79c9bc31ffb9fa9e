//! Sidekiq's queue, in a process that freezes itself at one step of its first hand-over.

use std::sync::{Arc, Once};

use jobgate::{BoxError, Job, Presence, PushError, PushedCopy, Queue, Sidekiq, async_trait};
use serde::{Deserialize, Serialize};

use super::Setup;
use crate::{
    history::{Event, journal::Journal},
    rig::freeze,
};

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Step {
    /// The jobs are ready, and not in the queue.
    BeforePush,
    /// They are in the queue, and not confirmed.
    BeforeConfirm,
}

struct Stalling {
    sidekiq: Sidekiq,
    step: Step,
    journal: Arc<Journal>,
    once: Once,
}

pub(super) fn queue(setup: &Setup, step: Step, journal: Arc<Journal>) -> impl Queue {
    Stalling { sidekiq: Sidekiq::new(&setup.queue).unwrap(), step, journal, once: Once::new() }
}

impl Stalling {
    fn reach(&self, step: Step) {
        if step == self.step {
            self.once.call_once(|| {
                self.journal.write(Event::Stalled);
                freeze(std::process::id());
            });
        }
    }
}

#[async_trait]
impl Queue for Stalling {
    fn runner(&self) -> String {
        self.sidekiq.runner()
    }

    async fn push(&self, jobs: &[Job]) -> Result<(), PushError> {
        self.reach(Step::BeforePush);
        self.sidekiq.push(jobs).await?;
        self.reach(Step::BeforeConfirm);
        Ok(())
    }

    async fn locate(&self, copies: &[PushedCopy]) -> Result<Vec<Presence>, BoxError> {
        self.sidekiq.locate(copies).await
    }
}
