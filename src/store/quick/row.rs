//! A request as the short path reads it: one row of MessagePack values, which Lua decodes several
//! times as fast as it does maps. In order:
//!
//! ```text
//! the head       the values that `row` puts first, which end with the worker's name and semaphore
//! the keys       their semaphores. A step names a key by its position here, from 1
//! the copies     those whose tickets are needed
//! the steps      "release", holder, count, then for each job: place, key, lane
//!                "confirm", count, copies
//!                "claim" or "claim_ticket", key, lane, answer, fresh, count, copies
//!                "submit", key, lane, answer, fresh, count, the first entry's position in ARGV
//! ```
//!
//! The patterns in this file name every field, so that a new one does not compile until it is either
//! given to the short path or made a reason to return `None`.

use indexmap::IndexSet;
use serde::de::{Deserialize, IgnoredAny};

use crate::{
    Level,
    store::{
        entry::Entry,
        group::Request,
        ids::{CopyId, LaneId, Place},
        op::{Admission, Answer, Claim, Op, Says, Stage},
        step::Step,
    },
};

/// The jobs that one holder has room for, as in `lua/state/holder.lua`.
const MOST_CLAIMS: usize = 32;

/// Of operations and of entries. It keeps the row well within what Lua can unpack.
const MOST_JOBS: usize = 512;

macro_rules! put {
    ($row:expr, $($value:expr),+) => {{
        $(rmp_serde::encode::write(&mut $row, &$value).expect("plain values encode into a Vec");)+
    }};
}

/// The steps of a call must come in this order.
#[derive(Clone, Copy, Default, PartialEq, PartialOrd)]
enum Phase {
    #[default]
    Releases,
    Confirmations,
    Admissions,
}

#[derive(Default)]
struct Steps<'a> {
    row: Vec<u8>,
    phase: Phase,
    lanes: IndexSet<&'a LaneId>,
    copies: Vec<&'a CopyId>,
    claims: usize,
    /// Whether a remembered answer came for the group, or for the worker.
    answers_for_group: bool,
    answers_for_worker: bool,
}

/// `None` if the call is not one for the short path. `base` is what the group's keys begin with.
pub(in crate::store) fn row(request: &Request<'_>, base: &str) -> Option<Vec<u8>> {
    let Request {
        session,
        number,
        deadline,
        format,
        keep,
        runner,
        lease,
        budget,
        congested,
        out_of_memory,
        reads: _,
        ops,
    } = request;
    let jobs: usize = ops.iter().map(|step| step.ops.len().max(step.ops[0].entries().len())).sum();
    if *out_of_memory || jobs > MOST_JOBS {
        return None;
    }
    let mut steps = Steps::default();
    ops.iter().try_for_each(|step| steps.add(step))?;
    let Steps { lanes, copies, answers_for_group, answers_for_worker, .. } = &steps;
    let worker = lanes.first()?.worker();
    if lanes.iter().any(|lane| lane.worker() != worker) {
        return None;
    }

    let budget = if *congested || runner.is_none() { 0 } else { *budget };
    let mut row = Vec::with_capacity(256 + steps.row.len());
    put!(row, base, session, number, deadline, format, keep, format!("{session}/{number}.0"), runner, lease, budget);
    put!(row, answers_for_group, answers_for_worker, lanes.len(), copies.len());
    put!(row, worker, lanes[0].semaphore(Level::Worker));
    lanes.iter().for_each(|lane| put!(row, lane.semaphore(Level::Key)));
    copies.iter().for_each(|copy| put!(row, copy));
    row.extend(steps.row);
    Some(row)
}

/// Whether nothing follows the job's array.
fn is_bare(entry: &Entry) -> bool {
    let mut rest = &*entry.0;
    IgnoredAny::deserialize(&mut rmp_serde::Deserializer::new(&mut rest)).is_ok() && rest.is_empty()
}

impl<'a> Steps<'a> {
    fn enter(&mut self, phase: Phase) -> Option<()> {
        (std::mem::replace(&mut self.phase, phase) <= phase).then_some(())
    }

    fn key(&mut self, lane: &'a LaneId) -> usize {
        self.lanes.insert_full(lane).0 + 1
    }

    fn add(&mut self, step: &Step<'a>) -> Option<()> {
        let Step { ops, first_entry, skipped: false } = step else { return None };
        match ops[0] {
            Op::Release(first, _) => {
                self.enter(Phase::Releases)?;
                put!(self.row, "release", first.holder, ops.len());
                for &op in ops {
                    let Op::Release(Place { holder: _, index, kept: false, past: _, lane: _ }, lane) = op else {
                        return None;
                    };
                    let key = self.key(lane);
                    put!(self.row, index, key, lane);
                }
            }
            Op::Confirm(_) => {
                self.enter(Phase::Confirmations)?;
                put!(self.row, "confirm", ops.len());
                for &op in ops {
                    let Op::Confirm(copy) = op else { return None };
                    self.copies.push(copy);
                    put!(self.row, copy);
                }
            }
            Op::Claim(first, _) => {
                self.claims = Some(self.claims + ops.len()).filter(|claims| *claims <= MOST_CLAIMS)?;
                self.admission(if first.is_stamped() { "claim_ticket" } else { "claim" }, &first.admission)?;
                put!(self.row, ops.len());
                for &op in ops {
                    let Op::Claim(claim, Stage::WithoutEntry | Stage::WithEntry(_)) = op else { return None };
                    let Claim { admission: _, job: _, fetched_at: _, copy, key_failure: None, asks } = &**claim else {
                        return None;
                    };
                    asks.if_any().is_none().then_some(())?;
                    self.copies.extend(claim.is_stamped().then_some(copy));
                    put!(self.row, copy);
                }
            }
            Op::Submit(admission, entries) if !entries.is_empty() && entries.iter().all(is_bare) => {
                self.admission("submit", admission)?;
                put!(self.row, entries.len(), first_entry);
            }
            _ => return None,
        }
        Some(())
    }

    /// Whether the caller has a rule makes no difference, as the short path needs the rule to be stored.
    fn admission(&mut self, kind: &str, Admission { lane, ruled: _, answers }: &'a Admission) -> Option<()> {
        self.enter(Phase::Admissions)?;
        let mut for_key = None;
        for &Answer { level, says, fresh, generation: _ } in answers {
            let Says::Limit(limit) = says else { return None };
            match level {
                Level::Key if lane.key().is_some() && for_key.is_none() => for_key = Some((limit, fresh)),
                Level::Worker if !fresh => self.answers_for_worker = true,
                Level::Group if !fresh => self.answers_for_group = true,
                _ => return None,
            }
        }
        let (key, (answer, fresh)) = (self.key(lane), for_key.unzip());
        put!(self.row, kind, key, lane, answer, fresh);
        Some(())
    }
}
