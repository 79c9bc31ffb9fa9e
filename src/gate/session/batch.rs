//! Which operations go into the next call.

use std::collections::{HashSet, VecDeque};

use super::Pending;
use crate::store::{ids::LaneId, op::Op};

/// The most jobs, and bytes of them, in one call; see `Backlog::weight`. A larger job goes alone.
pub(in crate::gate) const BATCH: usize = 128;
const BATCH_BYTES: usize = 512 << 10;

/// The most notes kept through an outage. One that is dropped costs a void copy or a job set aside.
const NOTES_KEPT: usize = 20_000;

/// What only tells Redis about a copy. It rides along with the next call.
fn is_note(op: &Op) -> bool {
    matches!(op, Op::Confirm(_) | Op::Seen(_) | Op::Ran(_) | Op::ReleaseAgain(..))
}

/// What is sent however long an outage lasts, though its caller stops waiting at the first failure.
pub(super) fn outlasts_outage(op: &Op) -> bool {
    is_note(op) || matches!(op, Op::Release(_) | Op::Reject(..) | Op::Declare { .. })
}

#[derive(Default)]
pub(super) struct Backlog {
    /// These go first: they make room for the rest.
    releases: VecDeque<Pending>,
    notes: VecDeque<Pending>,
    ordered: VecDeque<Pending>,
    /// The lane in which the last submit parked its jobs.
    pub parking: Option<LaneId>,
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

    pub fn has_notes(&self) -> bool {
        !self.notes.is_empty()
    }

    pub fn retain(&mut self, mut keep: impl FnMut(&mut Pending) -> bool) {
        self.releases.retain_mut(&mut keep);
        self.ordered.retain_mut(&mut keep);
    }

    /// An operation's share of a call, in plain claims, which keeps a call to a few milliseconds of Redis's time.
    fn weight(&self, op: &Op) -> usize {
        match op {
            Op::Sift { .. } => BATCH,
            Op::ReleaseAgain(_, places) => places.len(),
            Op::Claim(claim) if claim.stamped => 3,
            // Jobs that join a backlog are one command, however many they are.
            Op::Submit(to, entries) if self.parking.as_ref() == Some(&to.lane) => 2 + entries.len() / 8,
            Op::Submit(_, entries) => 2 + entries.len(),
            _ => 1,
        }
    }

    pub fn take_batch(&mut self) -> Vec<Pending> {
        let mut batch: Vec<_> = self.releases.drain(..self.releases.len().min(BATCH)).collect();
        let mut jobs = batch.len();
        let mut noted = 0;
        while let Some(note) = self.notes.pop_front_if(|_| noted < BATCH) {
            noted += self.weight(&note.op);
            batch.push(note);
        }
        let (first, mut bytes) = (batch.len(), 0);
        while let Some(next) = self.ordered.front() {
            // A flush must come after everything that was sent before it.
            let early = matches!(next.op, Op::Continue) && (self.has_notes() || !self.releases.is_empty());
            jobs += self.weight(&next.op);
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
    matches!(&pending.op, Op::Claim(claim) if claim.granted.is_none())
        && pending.waiter.as_ref().is_none_or(|waiter| waiter.is_closed())
}

/// Chooses the claims that go the short way. One that does may have to come again, so none does that
/// a later job of its lane would then overtake.
pub(super) fn mark_lean(batch: &mut [Pending], allowed: bool) {
    let mut overtaking = HashSet::new();
    for pending in batch.iter_mut().rev() {
        match &mut pending.op {
            Op::Claim(claim) => {
                let plain = !claim.stamped && claim.granted.is_none() && claim.key_failure.is_none();
                claim.lean = allowed && plain && !overtaking.contains(&claim.admission.lane);
                if allowed && !claim.lean {
                    overtaking.insert(&claim.admission.lane);
                }
            }
            Op::Submit(to, _) => _ = overtaking.insert(&to.lane),
            _ => {}
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::store::ids::HolderId;

    #[test]
    fn a_call_repeats_about_as_many_releases_as_it_would_carry() {
        let mut backlog = Backlog::default();
        for holder in 0..100 {
            let op = Op::ReleaseAgain(HolderId(holder.to_string().into()), (0..16).collect());
            backlog.add(Pending { op, waiter: None, impatient: false });
        }
        assert_eq!(backlog.take_batch().len(), BATCH / 16);
    }
}
