//! One step of a call: operations that go together, as their file in `lua/ops` reads them.

use serde::{Serialize, Serializer, ser::SerializeMap};

use super::op::{Admission, Op, Stage};
use crate::Presence;

pub(super) struct Step<'a> {
    /// Never empty, and all of one kind.
    pub ops: Vec<&'a Op>,
    /// The position in `ARGV` of its first entry.
    pub first_entry: usize,
    pub skipped: bool,
}

fn word(presence: Presence) -> &'static str {
    match presence {
        Presence::Present => "present",
        Presence::Gone => "gone",
        Presence::Unknown => "unknown",
    }
}

impl<'a> Step<'a> {
    /// One value from each of its operations.
    fn each<T>(&self, value: impl Fn(&'a Op) -> Option<T>) -> Vec<T> {
        self.ops.iter().filter_map(|op| value(op)).collect()
    }
}

impl Serialize for Step<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        /// A map of the operation's name and its fields. Those after the semicolon are left out if `None`.
        macro_rules! op {
            ($name:literal $(, $field:ident = $value:expr)* $(; $($optional:ident = $maybe:expr),*)?) => {{
                let length = ["op" $(, stringify!($field))*].len() $($(+ usize::from($maybe.is_some()))*)?;
                let mut map = serializer.serialize_map(Some(length))?;
                map.serialize_entry("op", $name)?;
                $(map.serialize_entry(stringify!($field), &$value)?;)*
                $($(if let Some(value) = &$maybe {
                    map.serialize_entry(stringify!($optional), value)?;
                })*)?
                map.end()
            }};
        }
        let entry = (!self.ops[0].entries().is_empty()).then_some(self.first_entry);
        let answers = self.ops[0].admission().map(|to| &to.answers).filter(|answers| !answers.is_empty());
        match self.ops[0] {
            _ if self.skipped => op!("ops.skip"),
            Op::Submit(Admission { lane, ruled, .. }, entries) => {
                op!("ops.submit", lane = lane, ruled = ruled, entry = entry, count = entries.len(); answers = answers)
            }
            Op::Claim(claim, stage) => {
                let copies = self.each(|op| if let Op::Claim(claim, _) = op { Some(&claim.copy) } else { None });
                let holder = if let Stage::Granted(place, _) = stage { Some(&place.holder) } else { None };
                op!(
                    "ops.claim", lane = claim.admission.lane, ruled = claim.admission.ruled, copies = copies;
                    answers = answers, stamped = claim.is_stamped().then_some(true), entry = entry, holder = holder,
                    key_failure = claim.key_failure, asks = claim.asks.if_any(),
                    retry = claim.is_named_retry().then_some(true),
                    unheard = matches!(stage, Stage::Unheard(_)).then_some(true)
                )
            }
            Op::Release(place, _) => {
                op!("ops.release", holder = place.holder, places = self.each(|op| Some(op.vacates()?.index)))
            }
            Op::ReleaseAgain(holder, places) => op!("ops.release", holder = holder, places = places),
            Op::Abandon { place, lane, copy, .. } => op!(
                "ops.abandon", holder = place.holder, place = place.index, kept = place.kept, lane = lane, copy = copy;
                entry = entry
            ),
            Op::BackOff { place, lane, copy, semaphore, hold, .. } => op!(
                "ops.back_off",
                holder = place.holder,
                place = place.index,
                kept = place.kept,
                lane = lane,
                copy = copy,
                entry = entry,
                semaphore = semaphore,
                hold = hold
            ),
            Op::Charge(lane, more) => op!("ops.charge", lane = lane, more = more),
            Op::Permit { admission: Admission { lane, ruled, .. }, holder, cost, waits } => op!(
                "ops.permit", lane = lane, ruled = ruled, holder = holder, waits = waits; answers = answers, cost = cost
            ),
            Op::Withdraw(lane, holder) => op!("ops.withdraw", lane = lane, holder = holder),
            Op::Answer(lane, answers) => op!("ops.answer", lane = lane, answers = answers),
            Op::Confirm(_) => {
                op!("ops.confirm", copies = self.each(|op| if let Op::Confirm(copy) = op { Some(copy) } else { None }))
            }
            Op::Reject(copy, reason, detail) => op!("ops.reject", copy = copy, reason = reason, detail = detail),
            Op::Seen(copy) => op!("ops.seen", copy = copy),
            Op::Ran(copy) => op!("ops.ran", copy = copy),
            Op::Depth(worker, depth) => op!("ops.depth", worker = worker, depth = depth),
            Op::Continue => op!("ops.continue"),
            Op::Declare { rules, by } => op!(
                "ops.declare",
                group = rules.group,
                workers = rules.workers,
                set = by.set,
                process = by.process,
                live = by.live
            ),
            Op::Forget(worker) => op!("ops.forget", worker = worker),
            Op::Set(semaphore, setting, note) => op!("ops.set", semaphore = semaphore, setting = setting, note = note),
            Op::Record(semaphore, note) => op!("ops.record", semaphore = semaphore, note = note),
            Op::Health { worker, reading, period, floor } => {
                op!("ops.health", worker = worker, reading = reading, period = period, floor = floor)
            }
            Op::Beat => op!("ops.beat"),
            Op::Resend(copy) => op!("ops.resend", copy = copy),
            Op::Located { name, presence, as_of } => {
                op!("ops.located", copy = name, presence = word(*presence), as_of = as_of)
            }
            Op::Stray(copy, presence) => op!("ops.stray", copy = copy, presence = word(*presence)),
            Op::Asked(semaphore) => op!("ops.asked", semaphore = semaphore),
            Op::Purge { lane, cutoff } => op!("ops.purge", lane = lane, cutoff = cutoff),
            Op::Sift { lane, priority, purge, first, verdicts } => {
                op!("ops.sift", lane = lane, priority = priority, purge = purge, first = first, verdicts = verdicts)
            }
            Op::PurgeReady(name, job_id) => op!("ops.purge_ready", copy = name, job_id = job_id),
            Op::Moves { by, deleted } => op!("ops.moves", by = by, deleted = deleted),
            Op::PackBegin { lane, head } => op!("ops.pack_begin", lane = lane, head = head),
            Op::PackNote(chunk) => op!("ops.pack_note", chunk = chunk),
            Op::PackEnd { lane, tail, record, last } => op!(
                "ops.pack_end", lane = lane, kind = tail.kind, edition = tail.edition, record = record; last = last
            ),
            Op::Load(chunk, found) => op!(
                "ops.load", lane = chunk.lane, kind = chunk.kind, record = chunk.record;
                entry = entry, trouble = found.as_ref().err()
            ),
            Op::EndAside { names, replay } => op!("ops.end_aside", copies = names, replay = replay),
        }
    }
}
