//! A batch of operations, as the Lua takes it.
//!
//! Like claims of a lane, the releases of a holder, and all confirmations each go as one step.
//! The steps depend only on the operations, so the results of any try at a call fit any other.

use std::collections::{HashMap, HashSet};

use redis::Cmd;
use serde::Serialize;

use super::{
    entry::Entry,
    ids::{CopyId, HolderId, LaneId, SemaphoreId},
    op::{Op, Stage},
    step::Step,
};
use crate::Level;

/// The position in `ARGV` of the first entry, after the request.
const FIRST_ENTRY: usize = 2;

pub(super) struct Batch<'a> {
    /// For each operation, its step and how many come before it there.
    pub positions: Vec<(usize, usize)>,
    pub steps: Vec<Step<'a>>,
    pub reads: Reads<'a>,
    entries: Vec<&'a Entry>,
}

/// The records that a call is known to need, for the Lua to read with one command each.
#[derive(Default, Serialize)]
pub(super) struct Reads<'a> {
    semaphores: Vec<SemaphoreId>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    holders: Vec<&'a HolderId>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    copies: Vec<&'a CopyId>,
}

/// An operation may join only the latest step of its kind, so that no job overtakes one of its lane.
#[derive(PartialEq, Eq, Hash)]
enum Kind<'a> {
    Admission(&'a LaneId),
    Release(&'a HolderId),
    Confirm,
}

fn kind(op: &Op) -> Option<Kind<'_>> {
    match op {
        Op::Release(place, _) => Some(Kind::Release(&place.holder)),
        Op::Confirm(_) => Some(Kind::Confirm),
        _ => op.admission().map(|to| Kind::Admission(&to.lane)),
    }
}

fn go_together(first: &Op, other: &Op) -> bool {
    match (first, other) {
        (Op::Claim(a, Stage::WithoutEntry), Op::Claim(b, Stage::WithoutEntry)) => {
            a.admission == b.admission
                && a.is_stamped() == b.is_stamped()
                && a.key_failure == b.key_failure
                && a.asks == b.asks
                && a.is_named_retry() == b.is_named_retry()
        }
        _ => first.admission().is_none(),
    }
}

impl<'a> Batch<'a> {
    /// The operations that are `given_up`, by position, are skipped with the rest of their step.
    pub fn new(ops: &[&'a Op], given_up: &[bool]) -> Self {
        let (mut steps, mut positions) = (Vec::<Step>::new(), Vec::with_capacity(ops.len()));
        let (mut latest, mut entries) = (HashMap::<Kind, usize>::new(), Vec::new());
        for (&op, &given_up) in ops.iter().zip(given_up) {
            let joins = kind(op).and_then(|kind| latest.get(&kind).copied());
            let step = joins.filter(|&step| go_together(steps[step].ops[0], op)).unwrap_or_else(|| {
                latest.extend(kind(op).map(|kind| (kind, steps.len())));
                steps.push(Step { ops: Vec::new(), first_entry: FIRST_ENTRY + entries.len(), skipped: false });
                entries.extend(op.entries());
                steps.len() - 1
            });
            positions.push((step, steps[step].ops.len()));
            steps[step].ops.push(op);
            steps[step].skipped |= given_up;
        }
        Self { positions, reads: Reads::of(&steps), steps, entries }
    }

    /// Adds the arguments that follow the request.
    pub fn add_entries(&self, command: &mut Cmd) {
        for step in &self.steps {
            for entry in step.ops[0].entries() {
                command.arg(if step.skipped { &[] } else { &*entry.0 });
            }
        }
    }

    /// The entry at this position in `ARGV`.
    pub fn entry(&self, position: i64) -> Option<&'a Entry> {
        self.entries.get(usize::try_from(position).ok()?.checked_sub(FIRST_ENTRY)?).copied()
    }
}

impl<'a> Reads<'a> {
    fn of(steps: &[Step<'a>]) -> Self {
        let (mut reads, mut lanes) = (Self::default(), HashSet::new());
        for step in steps {
            reads.holders.extend(step.ops[0].vacates().map(|place| &place.holder));
            for op in &step.ops {
                lanes.extend(op.admission().map(|to| &to.lane));
                match op {
                    Op::Release(_, lane) => _ = lanes.insert(lane),
                    Op::Claim(claim, _) if claim.is_stamped() => reads.copies.push(&claim.copy),
                    Op::Confirm(copy) | Op::Seen(copy) => reads.copies.push(copy),
                    _ => {}
                }
            }
        }
        let workers: HashSet<_> = lanes.iter().map(|lane| lane.worker()).collect();
        let keys = lanes.iter().map(|lane| lane.semaphore(Level::Key));
        reads.semaphores = workers.into_iter().map(SemaphoreId::worker).chain(keys).collect();
        reads
    }
}
