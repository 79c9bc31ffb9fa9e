//! What a call answers: one typed result for each operation, and what it did besides.

use serde::Deserialize;

use super::{
    chunk::{ChunkId, Tail},
    ids::{CopyId, LaneId, Place},
    setting::StoredControl,
};
use crate::{Enqueued, Error, Survivor};

/// An operation's result. Its kind follows from the operation, and any other reply is an error.
#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Outcome {
    /// The operation has nothing to report.
    Done(Done),
    /// It was not run, because its caller or that of another in its step had given up.
    Skipped,
    Submitted(Submitted),
    Claimed(Claimed),
    Permitted(Permitted),
    Vacated(Vacated),
    Beat(Beat),
    Tended(Tended),
    Forgotten(Forgotten),
    Cleared(Cleared),
    Moves(Moves),
    Packing(Packing),
    Moved(Moved),
    Set(Set),
}

macro_rules! results {
    ($($kind:ident),*) => {$(
        impl TryFrom<Outcome> for $kind {
            type Error = Error;

            fn try_from(outcome: Outcome) -> Result<Self, Error> {
                match outcome {
                    Outcome::$kind(result) => Ok(result),
                    other => Err(Error::Unavailable(format!("the state Redis answered {other:?}"))),
                }
            }
        }
    )*};
}
results!(Done, Submitted, Permitted, Beat, Tended, Forgotten, Cleared, Moves, Packing, Moved, Set);

#[derive(Clone, Copy, Debug, PartialEq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Done {
    Done,
}

/// The first jobs of a submit are ready, and the next parked.
#[derive(Clone, Copy, Debug, PartialEq, Deserialize)]
pub(crate) struct Submitted {
    pub ready: usize,
    pub parked: usize,
    /// What became of any others.
    pub rest: Option<Rest>,
}

#[derive(Clone, Copy, Debug, PartialEq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Rest {
    Dropped,
    BacklogFull,
    OutOfMemory,
    Duplicate(#[serde(deserialize_with = "Survivor::read")] Survivor),
    /// They are to come again, once the rule is declared.
    Undeclared,
    /// They are to come again, behind a claim of their lane that is.
    Again,
}

impl Submitted {
    /// What became of each job, in order, without end.
    pub fn each(self) -> impl Iterator<Item = Result<Enqueued, Error>> {
        (0..).map(move |position| match self.rest {
            _ if position < self.ready => Ok(Enqueued::Ready),
            _ if position < self.ready + self.parked => Ok(Enqueued::Parked),
            Some(Rest::Dropped) => Ok(Enqueued::Dropped),
            Some(Rest::Duplicate(survivor)) => Ok(Enqueued::Duplicate(survivor)),
            Some(Rest::BacklogFull) => Err(Error::BacklogFull),
            Some(Rest::OutOfMemory) => Err(Error::OutOfMemory),
            Some(Rest::Undeclared | Rest::Again) | None => Err(Error::Unavailable("the job was not submitted".into())),
        })
    }
}

#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Claimed {
    /// The job may run.
    #[serde(skip)]
    Granted(Place),
    /// The place that it was granted before still stands.
    Held,
    Parked,
    Dropped,
    Void,
    SetAside,
    Duplicate(#[serde(deserialize_with = "Survivor::read")] Survivor),
    /// It cannot start, and Redis is too full to park it.
    OutOfMemory,
    /// It is to come again: as it is, with its entry, or once the rule is declared.
    Again,
    NeedsEntry,
    Undeclared,
}

#[derive(Clone, Copy, Debug, PartialEq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Permitted {
    Granted,
    /// The milliseconds until it may get in, or 0 if that is not known.
    Refused(u64),
    /// It is to come again, once the rule is declared.
    Undeclared,
}

#[derive(Clone, Copy, Debug, PartialEq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Vacated {
    Done,
    /// The lease had been reaped.
    Lost,
}

#[derive(Clone, Copy, Debug, PartialEq, Deserialize)]
pub(crate) struct Beat {
    /// The lease that the group's consumers use, in milliseconds.
    pub lease: u64,
    /// Whether the caller's queue is the group's.
    pub ours: bool,
    /// Whether dead leases remain.
    pub dead_leases: bool,
    /// Whether long backlogs need the resume loop.
    pub moves: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Tended {
    Done,
    /// The call had no budget left for it.
    Again,
}

#[derive(Clone, Copy, Debug, PartialEq, Deserialize)]
pub(crate) struct Forgotten {
    /// The worker's jobs, with the void copies that may still be in the queue.
    pub remaining: u64,
}

/// A semaphore's controls, before and after one was set.
#[derive(Clone, Debug, PartialEq, Deserialize)]
pub(crate) struct Set {
    pub changed: bool,
    pub before: Vec<StoredControl>,
    pub after: Vec<StoredControl>,
}

/// One step of a purge or a replay.
#[derive(Clone, Copy, Debug, PartialEq, Deserialize)]
pub(crate) struct Cleared {
    pub jobs: u64,
    pub next: Next,
}

#[derive(Clone, Copy, Debug, PartialEq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Next {
    Done,
    Again,
    /// The lane is waiting for a chunk.
    Load,
    /// Another filtered purge has the lane now.
    TakenOver,
}

/// A page of the resume loop's work on long backlogs.
#[derive(Clone, Debug, PartialEq, Deserialize)]
pub(crate) struct Moves {
    /// The lanes to pack.
    pub lanes: Vec<LaneId>,
    /// The chunks to delete.
    pub spent: Vec<ChunkId>,
    pub more: bool,
}

#[derive(Clone, Debug, PartialEq, Deserialize)]
pub(crate) struct Packing {
    /// `None` if the lane has nothing to pack.
    pub tail: Option<Tail>,
}

/// The last step of a move into a chunk, or out of one.
#[derive(Clone, Copy, Debug, PartialEq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Moved {
    Done,
    /// The lane has changed since the move began.
    Refused,
    /// The chunk could not be read, for a new reason or for the same as before.
    Stuck,
    StillStuck,
}

/// Something that a call did beside its operations.
#[derive(Clone, Debug, Deserialize)]
pub(crate) struct Event {
    pub kind: EventKind,
    pub lane: LaneId,
    pub copy: CopyId,
    pub detail: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum EventKind {
    SetAside,
    Recovered,
    /// A ready job was parked again, as its limit fell.
    Returned,
    /// A job that was granted its slots never started, and was parked again.
    Abandoned,
    BackedOff,
    Reaped,
    Resent,
}
