//! A call's reply, as `lua/call.lua` gives it.

use std::time::Duration;

use serde::Deserialize;

use super::outcome::{Event, Outcome};
use crate::protocol::{
    backlog::{chunk::Wanted, entry::Entry},
    ids::{CopyId, LaneId, RecordId},
};

/// What is true of the group now, also if the call was a repeat.
#[derive(Debug, Default, Deserialize)]
#[serde(default)]
pub(crate) struct Head {
    pub now: u64,
    /// Redis refused the call.
    pub late: bool,
    pub calls: u64,
    pub generation: u64,
    /// Whether work remains for another call.
    pub more: bool,
    /// Whether jobs wait for slots, rather than only for the window.
    pub pressed: bool,
    pub(super) timer: Option<u64>,
    /// Workers, and the queue of each, whose depth the caller is to report.
    pub depths: Vec<(String, String)>,
    /// The chunks that the caller is to load.
    pub loads: Vec<Wanted>,
}

impl Head {
    /// When to call again, if this call set the group's next timer.
    pub fn timer(&self) -> Option<Duration> {
        self.timer.map(|at| Duration::from_millis(at.saturating_sub(self.now)))
    }
}

/// What the call did. A repeat gets the same.
#[derive(Debug, Default)]
pub(crate) struct Answers {
    /// One for each operation.
    pub results: Vec<Outcome>,
    /// The positions of the operations whose answers came from before a refresh.
    pub stale: Vec<usize>,
    pub events: Vec<Event>,
}

/// A copy that the caller is to push.
#[derive(Debug, Deserialize)]
pub(crate) struct Push {
    pub copy: CopyId,
    pub job: RecordId,
    pub lane: LaneId,
    pub entry: Delivery,
    /// For how many milliseconds the job was parked, if it was.
    pub waited: Option<u64>,
    /// If it goes to the front of its queue: how many of the group's jobs were ready before it.
    pub ahead: Option<u64>,
}

#[derive(Debug, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Delivery {
    Enclosed(Entry),
    /// The caller has just sent the entry, at this position in `ARGV`. A `Reply` has it enclosed instead.
    Sent(usize),
    /// The entry has this many bytes, which is too large for a reply.
    ToFetch(usize),
}

impl Delivery {
    pub fn bytes(&self) -> usize {
        match self {
            Self::Enclosed(entry) => entry.0.len(),
            Self::Sent(_) => 0,
            Self::ToFetch(bytes) => *bytes,
        }
    }
}

#[derive(Debug, Default)]
pub(crate) struct Reply {
    pub head: Head,
    pub answers: Answers,
    pub pushes: Vec<Push>,
}
