//! Reading a call's reply. `lua/call.lua` describes it.

use std::{fmt, time::Duration};

use bytes::Bytes;
use redis::Value;
use serde::{
    Deserialize, Deserializer,
    de::{self, DeserializeSeed, MapAccess, SeqAccess, Visitor},
};

use super::{
    batch::Batch,
    chunk::Wanted,
    entry::Entry,
    garbled,
    ids::{CopyId, LaneId, Past, Place, Places},
    op::Op,
    outcome::{Claimed, Event, Outcome},
};
use crate::link::Failure;

#[derive(Debug, Default, Deserialize)]
#[serde(default)]
pub(super) struct Head {
    pub now: u64,
    /// Redis refused the call.
    pub late: bool,
    pub calls: u64,
    generation: u64,
    more: bool,
    pressed: bool,
    timer: Option<u64>,
    depth_wanted: Vec<(String, String)>,
    loads: Vec<Wanted>,
}

/// A copy that the caller is to push.
#[derive(Debug)]
pub(crate) struct Push {
    pub copy: CopyId,
    pub lane: LaneId,
    pub entry: Delivery,
    /// Whether the job had been parked.
    pub resumed: bool,
    /// Whether it goes to the front of its queue.
    pub at_front: bool,
    /// If so, how many of the group's jobs were ready before it.
    pub ready_before: u64,
}

#[derive(Debug)]
pub(crate) enum Delivery {
    Enclosed(Entry),
    /// The entry of this ticket is too large for a reply.
    ToFetch {
        ticket: CopyId,
        bytes: usize,
    },
}

impl Delivery {
    pub fn bytes(&self) -> usize {
        match self {
            Self::Enclosed(entry) => entry.0.len(),
            Self::ToFetch { bytes, .. } => *bytes,
        }
    }
}

#[derive(Debug, Default)]
pub(crate) struct Reply {
    pub generation: u64,
    /// One for each operation.
    pub outcomes: Vec<Outcome>,
    /// The positions of the operations whose answers came from before a refresh.
    pub stale: Vec<usize>,
    pub events: Vec<Event>,
    pub pushes: Vec<Push>,
    /// Workers, and the queue of each, whose depth the caller is to report.
    pub depth_wanted: Vec<(String, String)>,
    /// The chunks that the caller is to load.
    pub loads: Vec<Wanted>,
    /// Whether work remains for another call.
    pub more: bool,
    /// Whether jobs wait for slots, rather than only for the window.
    pub pressed: bool,
    /// When to call again, if this call set the group's next timer.
    pub timer: Option<Duration>,
}

fn bytes(part: Option<Value>) -> Result<Vec<u8>, Failure> {
    match part {
        Some(Value::BulkString(bytes)) => Ok(bytes),
        _ => Err(garbled("a part is missing")),
    }
}

fn text(part: Option<Value>) -> Result<String, Failure> {
    String::from_utf8(bytes(part)?).map_err(garbled)
}

impl Head {
    pub fn read(parts: &mut impl Iterator<Item = Value>) -> Result<Self, Failure> {
        rmp_serde::from_slice(&bytes(parts.next())?).map_err(garbled)
    }
}

impl Reply {
    /// Reads the parts that follow the head.
    pub(super) fn read(
        head: Head,
        mut parts: impl ExactSizeIterator<Item = Value>,
        batch: &Batch<'_>,
        places: Places<'_>,
    ) -> Result<Self, Failure> {
        let answers = bytes(parts.next())?;
        let mut reply = rmp_serde::Deserializer::from_read_ref(&answers)
            .deserialize_map(Answers { batch, places })
            .map_err(garbled)?;
        while parts.len() > 0 {
            let (copy, lane) = (CopyId(text(parts.next())?), LaneId(text(parts.next())?));
            let entry = match parts.next() {
                Some(Value::Int(sent)) => {
                    Delivery::Enclosed(batch.entry(sent).ok_or_else(|| garbled("no such entry"))?.clone())
                }
                Some(large @ Value::Array(_)) => {
                    let (ticket, bytes) = redis::from_redis_value(large).map_err(garbled)?;
                    Delivery::ToFetch { ticket: CopyId(ticket), bytes }
                }
                stored => Delivery::Enclosed(Entry(Bytes::from(bytes(stored)?))),
            };
            let Some(Value::Int(how @ 0..)) = parts.next() else { return Err(garbled("a push is cut short")) };
            let ready_before = (how as u64).saturating_sub(2);
            reply.pushes.push(Push { copy, lane, entry, resumed: how > 0, at_front: how >= 2, ready_before });
        }
        let timer = head.timer.map(|at| Duration::from_millis(at.saturating_sub(head.now)));
        let Head { generation, depth_wanted, loads, more, pressed, .. } = head;
        Ok(Self { generation, depth_wanted, loads, more, pressed, timer, ..reply })
    }
}

/// Reads each step's result as the type that its operation has.
struct Answers<'a> {
    batch: &'a Batch<'a>,
    places: Places<'a>,
}

#[derive(Deserialize)]
#[serde(untagged)]
enum OrSkipped<T> {
    Ran(T),
    Skipped(Skipped),
}

#[derive(Deserialize)]
#[serde(rename_all = "snake_case")]
enum Skipped {
    Skipped,
}

#[derive(Deserialize)]
#[serde(untagged)]
enum OfAClaim {
    Place(usize),
    WithMore {
        place: usize,
        #[serde(default)]
        kept: bool,
        lane: Option<LaneId>,
        #[serde(flatten)]
        past: Past,
    },
    Word(Claimed),
}

/// The results of a step's operations: one for each claim, and otherwise one for all.
fn next_result<'de, A: SeqAccess<'de>>(
    results: &mut A,
    op: &Op,
    places: &mut Places,
) -> Result<Vec<Outcome>, A::Error> {
    fn next<'de, T: Deserialize<'de>, A: SeqAccess<'de>>(results: &mut A) -> Result<Option<T>, A::Error> {
        match results.next_element()?.ok_or_else(|| de::Error::custom("a result is missing"))? {
            OrSkipped::Ran(result) => Ok(Some(result)),
            OrSkipped::Skipped(Skipped::Skipped) => Ok(None),
        }
    }
    let mut claimed = |result| match result {
        OfAClaim::Place(number) => Claimed::Granted(places.place(number, false)),
        OfAClaim::WithMore { place, kept, lane, past } => {
            Claimed::Granted(Place { past, lane, ..places.place(place, kept) })
        }
        OfAClaim::Word(word) => word,
    };
    let outcome = match op {
        Op::Claim(..) => match next::<Vec<OfAClaim>, _>(results)? {
            Some(each) => return Ok(each.into_iter().map(|result| Outcome::Claimed(claimed(result))).collect()),
            None => None,
        },
        Op::Submit(..) => next(results)?.map(Outcome::Submitted),
        Op::Release(..) | Op::ReleaseAgain(..) | Op::Abandon { .. } | Op::BackOff { .. } => {
            next(results)?.map(Outcome::Vacated)
        }
        Op::Permit { .. } => next(results)?.map(Outcome::Permitted),
        Op::Moves { .. } => next(results)?.map(Outcome::Moves),
        Op::PackBegin { .. } => next(results)?.map(Outcome::Packing),
        Op::PackEnd { .. } | Op::Load(..) => next(results)?.map(Outcome::Moved),
        Op::Beat => next(results)?.map(Outcome::Beat),
        Op::Resend(_) | Op::Located { .. } => next(results)?.map(Outcome::Tended),
        Op::Set(..) => next(results)?.map(Outcome::Set),
        Op::Forget(_) => next(results)?.map(Outcome::Forgotten),
        Op::Purge { .. } | Op::Sift { .. } | Op::PurgeReady(..) | Op::EndAside { .. } => {
            next(results)?.map(Outcome::Cleared)
        }
        _ => next(results)?.map(Outcome::Done),
    };
    Ok(vec![outcome.unwrap_or(Outcome::Skipped)])
}

impl<'de> DeserializeSeed<'de> for &mut Answers<'_> {
    type Value = Vec<Outcome>;

    fn deserialize<D: Deserializer<'de>>(self, deserializer: D) -> Result<Self::Value, D::Error> {
        deserializer.deserialize_seq(self)
    }
}

impl<'de> Visitor<'de> for &mut Answers<'_> {
    type Value = Vec<Outcome>;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a result for each step")
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut results: A) -> Result<Self::Value, A::Error> {
        let steps = self.batch.steps.iter().map(|step| next_result(&mut results, step.ops[0], &mut self.places));
        let of_steps = steps.collect::<Result<Vec<_>, _>>()?;
        let of_op = |&(step, before): &(usize, usize)| {
            let results: &[Outcome] = &of_steps[step];
            results.get(if let [Outcome::Claimed(_), ..] = results { before } else { 0 }).cloned()
        };
        let outcomes: Option<_> = self.batch.positions.iter().map(of_op).collect();
        outcomes.ok_or_else(|| de::Error::custom("a claim's result is missing"))
    }
}

impl<'de> Visitor<'de> for Answers<'_> {
    type Value = Reply;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a call's answers")
    }

    fn visit_map<A: MapAccess<'de>>(mut self, mut fields: A) -> Result<Reply, A::Error> {
        let (mut reply, mut outcomes) = (Reply::default(), None);
        while let Some(field) = fields.next_key::<&str>()? {
            match field {
                "results" => outcomes = Some(fields.next_value_seed(&mut self)?),
                "events" => reply.events = fields.next_value()?,
                "stale" => {
                    let steps: Vec<usize> = fields.next_value()?;
                    let in_them = |&position: &usize| steps.contains(&(self.batch.positions[position].0 + 1));
                    reply.stale = (0..self.batch.positions.len()).filter(in_them).collect();
                }
                other => return Err(de::Error::unknown_field(other, &["results", "events", "stale"])),
            }
        }
        Ok(Reply { outcomes: outcomes.ok_or_else(|| de::Error::missing_field("results"))?, ..reply })
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use serde_json::json;

    use super::*;
    use crate::{
        Job,
        store::op::{Admission, Claim, Stage},
    };

    #[test]
    fn a_result_that_its_operation_cannot_have_is_an_error() {
        let admission = Admission { lane: LaneId::new("W", None), ruled: true, answers: Vec::new() };
        let (job, copy) = (Job::new("j", "W", "q", "[]"), CopyId::new(1, "j"));
        let claim = Claim { admission, job, fetched_at: 1, copy, key_failure: None, asks: Default::default() };
        let op = Op::Claim(Arc::new(claim), Stage::WithoutEntry);
        let read = |results: serde_json::Value| {
            let parts = [Value::BulkString(rmp_serde::to_vec(&json!({ "results": results })).unwrap())];
            let reply =
                Reply::read(Head::default(), parts.into_iter(), &Batch::new(&[&op], &[false]), Places::new("s", 1));
            reply.map(|reply| reply.outcomes).ok()
        };
        assert_eq!(read(json!([["parked"]])), Some(vec![Outcome::Claimed(Claimed::Parked)]));
        for results in
            [json!([["done"]]), json!(["parked"]), json!([[]]), json!([]), json!([{ "ready": 1, "parked": 0 }])]
        {
            assert_eq!(read(results.clone()), None, "{results}");
        }
    }
}
