//! What a call answers for each operation, and what it did besides.

use serde::Deserialize;

use crate::{
    Enqueued, Error, Survivor,
    protocol::{
        backlog::{chunk::ChunkId, entry::Entry},
        ids::{CopyId, LaneId, LimitId, RecordId},
    },
};

/// An operation's result. The function in `lua/` that performs the operation says which it can have.
#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Outcome {
    Done,
    /// It was not run, because its caller had given up or an earlier try at it had failed.
    Skipped,
    /// It raised this error, and changed nothing.
    #[serde(skip)]
    Failed(String),
    /// It is to come again: as it is, with its entry, once the rule is declared, or in the worker's new group.
    Again,
    NeedsEntry,
    Undeclared,
    Moved,
    /// The group has jobs of this other runner.
    Foreign(String),

    Submitted(Submitted),
    Granted(Grant),
    Parked,
    Dropped,
    Void,
    SetAside,
    Duplicate(#[serde(deserialize_with = "Survivor::read")] Survivor),
    BacklogFull,
    /// The job cannot start, and Redis is too full to park it.
    OutOfMemory,
    /// The milliseconds until a permit may get in, or 0 if that is not known.
    NoRoom(u64),
    /// The lease had been reaped.
    Lost,

    Visited(Visit),
    Set {
        changed: bool,
    },
    /// How many jobs were discarded or replayed.
    Cleared(u64),
    /// A worker's jobs, with the void copies that may still be in the queue.
    Remaining(u64),
    Left {
        controls: Belongings,
        remaining: u64,
    },
    Chores(Chores),
    /// For each function to ask, a lane and the entry of one of its jobs.
    Questions(Vec<(LaneId, Entry)>),
    /// The tier whose tail is to be packed, and the edition of that tail's front.
    Tail {
        kind: String,
        edition: u64,
    },
    /// The lane has changed since the move began.
    Refused,
    /// A chunk could not be read, for a new reason or for the same as before.
    Stuck,
    StillStuck,
}

impl Outcome {
    /// The error for a result that its caller cannot use.
    pub fn into_error(self) -> Error {
        Error::Unavailable(match self {
            Self::Foreign(runner) => {
                let problem = format!(
                    "a group of the same name has jobs of the runner {runner:?}, which must not go to this queue. \
                     Give each application a prefix of its own, or let those jobs drain first"
                );
                return Error::setting("queue", problem);
            }
            Self::Failed(cause) => format!("the stored state may be damaged, which `jobgate doctor` checks: {cause}"),
            other => format!("the state Redis answered {other:?}"),
        })
    }
}

/// The stored controls, spending and holds that follow a worker to another group, by limit.
pub(crate) type Belongings = Vec<(LimitId, Entry)>;

/// The first jobs of a submit are ready, and the next parked.
#[derive(Clone, Debug, PartialEq, Deserialize)]
pub(crate) struct Submitted {
    pub ready: usize,
    pub parked: usize,
    /// What became of any others.
    pub rest: Option<Box<Outcome>>,
}

impl Submitted {
    /// What became of each job, in order, without end.
    pub fn each(&self) -> impl Iterator<Item = Result<Enqueued, Error>> {
        (0..).map(move |position| match self.rest.as_deref() {
            _ if position < self.ready => Ok(Enqueued::Ready),
            _ if position < self.ready + self.parked => Ok(Enqueued::Parked),
            Some(Outcome::Dropped) => Ok(Enqueued::Dropped),
            Some(Outcome::Duplicate(survivor)) => Ok(Enqueued::Duplicate(*survivor)),
            Some(Outcome::BacklogFull) => Err(Error::BacklogFull),
            Some(Outcome::OutOfMemory) => Err(Error::OutOfMemory),
            other => Err(other.cloned().unwrap_or(Outcome::Skipped).into_error()),
        })
    }
}

/// A job or a permit may run.
#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default)]
pub(crate) struct Grant {
    pub job: RecordId,
    /// The job's lane, if that is not the one that its consumer asked for.
    pub lane: Option<LaneId>,
    /// For how many milliseconds it was parked.
    pub waited: u64,
    pub back_offs: u32,
    /// Whether its worker is in another group now, which has to admit it too.
    pub moved: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Deserialize)]
pub(crate) struct Visit {
    /// The lease that the group's consumers use, in milliseconds.
    pub lease: u64,
    /// Whether the caller's queue is the group's.
    pub ours: bool,
    /// Whether dead leases remain.
    pub dead_leases: bool,
    pub chores: bool,
}

/// A page of the resume loop's chores.
#[derive(Clone, Debug, PartialEq, Deserialize)]
pub(crate) struct Chores {
    /// The lanes to pack.
    pub lanes: Vec<LaneId>,
    /// The chunks to delete.
    pub spent: Vec<ChunkId>,
    /// The void copies to locate, each with its queue and the time at which it became void.
    pub voids: Vec<(CopyId, String, u64)>,
    pub more: bool,
}

/// Something that a call did beside its operations.
#[derive(Clone, Debug, Deserialize)]
pub(crate) struct Event {
    pub kind: EventKind,
    pub lane: LaneId,
    pub job_id: String,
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
    /// A rule makes its keys in another way, while some of the old ones have controls.
    KeysChanged,
}
