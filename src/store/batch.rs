//! A batch of operations, as the Lua takes it.
//!
//! The lean claims of a lane, the releases of a holder, and all confirmations each go as one step.
//! The steps depend only on the operations, so the results of any try at a call fit any other.

use std::collections::{HashMap, HashSet};

use redis::Cmd;
use serde::{Serialize, Serializer};

use super::{
    ids::{HolderId, LaneId, SemaphoreId},
    op::{Admission, Claim, Op, Outcome},
};
use crate::{Level, Presence};

pub(super) struct Batch<'a> {
    /// For each operation, its step and how many come before it there.
    places: Vec<(usize, usize)>,
    pub steps: Vec<Step<'a>>,
    /// The semaphores that it is known to need, for the Lua to read with one command.
    pub semaphores: Vec<SemaphoreId>,
}

pub(super) struct Step<'a> {
    op: &'a Op,
    /// The later operations that it also stands for.
    others: Vec<&'a Op>,
    /// The position in `ARGV` of its first entry.
    first_arg: usize,
    skipped: bool,
}

/// What the operations of one step have in common.
#[derive(PartialEq, Eq, Hash)]
enum Shared<'a> {
    Start(&'a LaneId),
    Release(&'a HolderId),
    Confirm,
}

fn shared(op: &Op) -> Option<Shared<'_>> {
    match op {
        Op::Claim(claim) if claim.lean => Some(Shared::Start(&claim.admission.lane)),
        Op::Release(hold) => Some(Shared::Release(&hold.holder)),
        Op::Confirm(_) => Some(Shared::Confirm),
        _ => None,
    }
}

impl<'a> Batch<'a> {
    /// The operations that are `abandoned`, by position, are skipped with the rest of their step.
    pub fn new(ops: &[&'a Op], abandoned: &[bool]) -> Self {
        let (mut steps, mut places) = (Vec::<Step>::new(), Vec::with_capacity(ops.len()));
        let (mut leaders, mut lanes, mut next_arg) = (HashMap::new(), HashSet::new(), 2);
        for (&op, &abandoned) in ops.iter().zip(abandoned) {
            let leader = shared(op).and_then(|shared| leaders.get(&shared).copied());
            match leader.filter(|&leader: &usize| steps[leader].op.admission() == op.admission()) {
                Some(leader) => {
                    steps[leader].others.push(op);
                    steps[leader].skipped |= abandoned;
                    places.push((leader, steps[leader].others.len()));
                }
                None => {
                    leaders.extend(shared(op).map(|shared| (shared, steps.len())));
                    lanes.extend(op.admission().map(|to| &to.lane));
                    places.push((steps.len(), 0));
                    steps.push(Step { op, others: Vec::new(), first_arg: next_arg, skipped: abandoned });
                    next_arg += op.entries().len();
                }
            }
        }
        let workers: HashSet<_> = lanes.iter().map(|lane| lane.worker()).collect();
        let keys = lanes.iter().map(|lane| lane.semaphore(Level::Key));
        let semaphores = workers.into_iter().map(SemaphoreId::worker).chain(keys).collect();
        Self { places, steps, semaphores }
    }

    /// Adds the arguments that follow the request.
    pub fn add_args(&self, command: &mut Cmd) {
        for step in &self.steps {
            for entry in step.op.entries() {
                command.arg(if step.skipped { &[] } else { &*entry.0 });
            }
        }
    }

    /// One result for each operation, from one for each step.
    pub fn outcomes(&self, of_steps: &[Outcome]) -> Option<Vec<Outcome>> {
        let of_op = |&(step, before): &(usize, usize)| match *of_steps.get(step)? {
            Outcome::Started(seat, kept) => Some(Outcome::Started(seat + before, kept)),
            outcome => Some(outcome),
        };
        self.places.iter().map(of_op).collect()
    }

    /// The position of a step's first operation. Both are counted from 1.
    pub fn position(&self, step: usize) -> Option<usize> {
        self.places.iter().position(|place| place.0 + 1 == step).map(|position| position + 1)
    }
}

impl<'a> Step<'a> {
    /// One value from each of its operations.
    fn each<T>(&self, value: impl Fn(&'a Op) -> Option<T>) -> Vec<T> {
        let mut values = Vec::with_capacity(self.others.len() + 1);
        values.extend([self.op].iter().chain(&self.others).filter_map(|op| value(op)));
        values
    }
}

impl Serialize for Step<'_> {
    fn serialize<S: Serializer>(&self, s: S) -> Result<S::Ok, S::Error> {
        let (op, at) = (self.op, self.first_arg);
        match op {
            _ if self.skipped => ("skip",).serialize(s),
            Op::Claim(claim) if claim.lean => {
                let Admission { lane, ruled, answers } = &claim.admission;
                ("start", lane, ruled, answers, self.each(Op::copy)).serialize(s)
            }
            Op::Submit(to, entries) => ("submit", &to.lane, to.ruled, &to.answers, at, entries.len()).serialize(s),
            Op::Claim(claim) => {
                let Claim { admission: to, copy, stamped, granted, key_failure, .. } = &**claim;
                let holder = granted.as_ref().map(|hold| &hold.holder);
                ("claim", &to.lane, to.ruled, &to.answers, at, copy, stamped, holder, key_failure).serialize(s)
            }
            Op::Release(hold) => ("release", &hold.holder, self.each(Op::place)).serialize(s),
            Op::ReleaseAgain(holder, places) => ("release", holder, places).serialize(s),
            Op::Answer(lane, answers) => ("answer", lane, answers).serialize(s),
            Op::Confirm(_) => ("confirm", self.each(Op::copy)).serialize(s),
            Op::Reject(copy, reason, detail) => ("reject", copy, reason, detail).serialize(s),
            Op::Seen(copy) => ("seen", copy).serialize(s),
            Op::Ran(copy) => ("ran", copy).serialize(s),
            Op::Depth(worker, depth) => ("depth", worker, depth).serialize(s),
            Op::Continue => ("continue",).serialize(s),
            Op::Declare { rules, only_missing } => ("declare", &rules.group, &rules.workers, only_missing).serialize(s),
            Op::Forget(worker) => ("forget", worker).serialize(s),
            Op::Set(semaphore, setting, note) => ("set", semaphore, setting, note).serialize(s),
            Op::Record(semaphore, [what, who, why]) => ("record", semaphore, what, who, why).serialize(s),
            Op::Health { worker, reading, period, floor } => ("health", worker, reading, period, floor).serialize(s),
            Op::Beat => ("beat",).serialize(s),
            Op::Resend(copy) => ("resend", copy).serialize(s),
            Op::Located { name, presence, as_of } => {
                let presence = match presence {
                    Presence::Present => "present",
                    Presence::Gone => "gone",
                    Presence::Unknown => "unknown",
                };
                ("located", name, presence, as_of).serialize(s)
            }
            Op::Asked(semaphore) => ("asked", semaphore).serialize(s),
            Op::Purge { lane, cutoff } => ("purge", lane, cutoff).serialize(s),
            Op::Sift { lane, purge, first, verdicts } => ("sift", lane, purge, first, verdicts).serialize(s),
            Op::EndAside { name, replay } => ("end_aside", name, replay).serialize(s),
        }
    }
}
