//! A batch of operations, as the Lua takes it.
//!
//! Lean claims, and releases that know their lane, go as one operation per lane, whose commands
//! take all its holders at once. Results still come back one for each position.

use std::collections::{HashMap, HashSet};

use redis::Cmd;
use serde::{Serialize, Serializer};

use super::{
    ids::{LaneId, SemaphoreId},
    op::{Admission, Claim, Op},
};
use crate::{Level, Presence};

pub(super) struct Batch<'a> {
    ops: &'a [&'a Op],
    pub steps: Vec<Step<'a>>,
    /// The semaphores that it is known to need, for the Lua to read with one command.
    pub semaphores: Vec<SemaphoreId>,
}

pub(super) struct Step<'a> {
    op: &'a Op,
    /// The positions, from 1, of the operations that it stands for.
    positions: Vec<usize>,
    /// The position in `ARGV` of its first further argument.
    first_arg: usize,
}

/// The lane under which an operation goes together with others, and whether it is a claim.
fn shared_lane(op: &Op) -> Option<(&LaneId, bool)> {
    match op {
        Op::Claim(claim) if claim.lean => Some((&claim.admission.lane, true)),
        Op::Release(_, Some(lane)) => Some((lane, false)),
        _ => None,
    }
}

impl<'a> Batch<'a> {
    pub fn new(ops: &'a [&'a Op]) -> Self {
        let (mut steps, mut shared) = (Vec::<Step>::new(), HashMap::new());
        for (position, &op) in (1..).zip(ops) {
            let lane = shared_lane(op);
            let leader = lane.and_then(|lane| shared.get(&lane)).map(|&leader| &mut steps[leader]);
            match leader.filter(|leader: &&mut Step| leader.op.admission() == op.admission()) {
                Some(leader) => leader.positions.push(position),
                None => {
                    shared.extend(lane.map(|lane| (lane, steps.len())));
                    steps.push(Step { op, positions: vec![position], first_arg: 0 });
                }
            }
        }
        let (mut next_arg, mut lanes) = (2, HashSet::new());
        for step in &mut steps {
            step.first_arg = next_arg;
            next_arg += match shared_lane(step.op) {
                Some((_, is_claim)) => step.positions.len() * if is_claim { 2 } else { 1 },
                None => step.op.entries().len(),
            };
            lanes.extend(step.op.admission().map(|to| &to.lane).or(shared_lane(step.op).map(|(lane, _)| lane)));
        }
        let workers: HashSet<_> = lanes.iter().map(|lane| lane.worker()).collect();
        let keys = lanes.iter().map(|lane| lane.semaphore(Level::Key));
        let semaphores = workers.into_iter().map(SemaphoreId::worker).chain(keys).collect();
        Self { ops, steps, semaphores }
    }

    /// Adds the arguments that follow the request. `now` is Redis's time, as far as it is known.
    pub fn add_args(&self, command: &mut Cmd, now: u64) {
        let mut record = Vec::new();
        for op in self.steps.iter().flat_map(|step| &step.positions).map(|position| self.ops[position - 1]) {
            match op {
                Op::Release(holder, Some(_)) => _ = command.arg(&holder.0),
                Op::Claim(claim) if claim.lean => {
                    // A holder's record is four values in a row, so the array's header is left off.
                    record.clear();
                    rmp_serde::encode::write(&mut record, &(&claim.admission.lane, &claim.copy, now, false))
                        .expect("plain values encode into a Vec");
                    command.arg(&claim.holder.0).arg(&record[1..]);
                }
                _ => op.entries().iter().for_each(|entry| _ = command.arg(&*entry.0)),
            }
        }
    }
}

impl Serialize for Step<'_> {
    fn serialize<S: Serializer>(&self, s: S) -> Result<S::Ok, S::Error> {
        let (op, at) = (self.op, self.first_arg);
        match op {
            Op::Claim(claim) if claim.lean => {
                let Admission { lane, ruled, answers } = &claim.admission;
                ("start", lane, ruled, answers, at, &self.positions).serialize(s)
            }
            Op::Release(_, Some(lane)) => ("finish", lane, at, &self.positions).serialize(s),
            Op::Submit(to, entries) => ("submit", &to.lane, to.ruled, &to.answers, at, entries.len()).serialize(s),
            Op::Claim(claim) => {
                let Claim { admission: to, copy, stamped, holder, repeated, key_failure, .. } = &**claim;
                ("claim", &to.lane, to.ruled, &to.answers, at, copy, stamped, holder, repeated, key_failure)
                    .serialize(s)
            }
            Op::Release(holder, _) => ("release", holder).serialize(s),
            Op::Answer(lane, answers) => ("answer", lane, answers).serialize(s),
            Op::Confirm(copy) => ("confirm", copy).serialize(s),
            Op::Reject(copy, reason, detail) => ("reject", copy, reason, detail).serialize(s),
            Op::Seen(copy) => ("seen", copy).serialize(s),
            Op::Ran(copy) => ("ran", copy).serialize(s),
            Op::Depth(worker, depth) => ("depth", worker, depth).serialize(s),
            Op::Continue => ("continue",).serialize(s),
            Op::Skip => ("skip",).serialize(s),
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
