//! Which operations go into the next call.

use std::collections::VecDeque;

use super::Pending;
use crate::store::op::Op;

/// The most jobs, and bytes of them, in one call. A larger job goes alone.
pub(in crate::gate) const BATCH: usize = 128;
const BATCH_BYTES: usize = 512 << 10;

/// The most notes kept through an outage. One that is dropped costs a void copy or a job set aside.
const NOTES_KEPT: usize = 20_000;

/// What only tells Redis about a copy. It rides along with the next call.
fn is_note(op: &Op) -> bool {
    matches!(op, Op::Confirm(_) | Op::Seen(_) | Op::Ran(_))
}

/// What is sent however long an outage lasts, though its caller stops waiting at the first failure.
pub(super) fn outlasts_outage(op: &Op) -> bool {
    is_note(op) || matches!(op, Op::Release(..) | Op::Reject(..) | Op::Declare { .. })
}

#[derive(Default)]
pub(super) struct Backlog {
    /// These go first: they make room for the rest.
    releases: VecDeque<Pending>,
    notes: VecDeque<Pending>,
    ordered: VecDeque<Pending>,
}

impl Backlog {
    pub fn add(&mut self, pending: Pending) {
        match pending.op {
            Op::Release(..) => self.releases.push_back(pending),
            ref op if !is_note(op) => self.ordered.push_back(pending),
            _ if self.notes.len() < NOTES_KEPT => self.notes.push_back(pending),
            _ => {}
        }
    }

    /// Puts operations back at the front, in their order.
    pub fn repeat(&mut self, again: Vec<Pending>) {
        again.into_iter().rev().for_each(|pending| self.ordered.push_front(pending));
    }

    pub fn is_urgent(&self) -> bool {
        !self.releases.is_empty() || !self.ordered.is_empty() || self.notes.len() >= BATCH
    }

    /// How many jobs' callers wait for the next call.
    pub fn callers(&self) -> usize {
        self.releases.len() + self.ordered.iter().take(BATCH).map(|pending| pending.op.jobs()).sum::<usize>()
    }

    pub fn has_notes(&self) -> bool {
        !self.notes.is_empty()
    }

    pub fn retain(&mut self, mut keep: impl FnMut(&mut Pending) -> bool) {
        self.releases.retain_mut(&mut keep);
        self.ordered.retain_mut(&mut keep);
    }

    pub fn take_batch(&mut self) -> Vec<Pending> {
        let mut batch: Vec<_> = self.releases.drain(..self.releases.len().min(BATCH)).collect();
        let mut jobs = batch.len();
        batch.extend(self.notes.drain(..self.notes.len().min(BATCH)));
        let (first, mut bytes) = (batch.len(), 0);
        while let Some(next) = self.ordered.front() {
            // A flush must come after everything that was sent before it.
            let early = matches!(next.op, Op::Continue) && (self.has_notes() || !self.releases.is_empty());
            jobs += match next.op {
                Op::Sift { .. } => BATCH,
                _ => next.op.jobs(),
            };
            bytes += next.op.entries().iter().map(|entry| entry.0.len()).sum::<usize>();
            if early || batch.len() > first && (jobs > BATCH || bytes > BATCH_BYTES) {
                break;
            }
            batch.extend(self.ordered.pop_front().filter(|next| !is_called_off(next)));
        }
        batch
    }
}

/// A claim whose future was dropped before it was sent: the job is still its runner's.
fn is_called_off(pending: &Pending) -> bool {
    matches!(&pending.op, Op::Claim(claim) if !claim.repeated)
        && pending.waiter.as_ref().is_none_or(|waiter| waiter.is_closed())
}
