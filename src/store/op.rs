//! The operations of a call, and their results. Each is described where the Lua defines it.

use std::{collections::HashMap, sync::Arc};

use serde::{Deserialize, Serialize, Serializer};

use super::{
    entry::Entry,
    ids::{CopyId, Hold, HolderId, LaneId, SemaphoreId},
};
use crate::{Enqueued, Error, Level, Limit, Presence, Rate, types::rate::StoredRate};

/// What a rule says of one semaphore.
#[derive(Clone, Debug, Default, Serialize)]
pub(crate) struct SemaphoreRule {
    pub limit: Option<Limit>,
    pub dynamic: bool,
    #[serde(serialize_with = "stored_rate")]
    pub rate: Option<Rate>,
}

fn stored_rate<S: Serializer>(rate: &Option<Rate>, serializer: S) -> Result<S::Ok, S::Error> {
    StoredRate::of(rate).serialize(serializer)
}

#[derive(Clone, Debug, Default, Serialize)]
pub(crate) struct GroupRule {
    #[serde(flatten)]
    pub own: SemaphoreRule,
    pub keys: SemaphoreRule,
    pub window: Option<u32>,
    pub max_backlog: Option<u64>,
    pub max_queue_depth: Option<u64>,
    /// How often, in milliseconds, a function that holds a backlog at 0 is asked again.
    pub ask_every: u64,
    /// The longest that a process may go on using an answer, in milliseconds.
    pub answers_last: u64,
}

#[derive(Clone, Debug, Default, Serialize)]
pub(crate) struct WorkerRule {
    #[serde(flatten)]
    pub own: SemaphoreRule,
    pub ceiling: Option<u32>,
    pub discard: bool,
    pub max_lane_backlog: Option<u64>,
    pub max_wait: Option<u64>,
    pub recover: Option<u32>,
}

/// A group's rules: its own, and each worker's with its defer mapping from 1% to 100%.
#[derive(Clone, Debug, Default)]
pub(crate) struct Declaration {
    pub group: GroupRule,
    pub workers: Vec<(String, WorkerRule, Option<Vec<Limit>>)>,
}

/// A limit function's answer.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Answer {
    pub level: Level,
    pub limit: Limit,
    /// Whether Redis has yet to hear it. Otherwise it is only remembered.
    pub fresh: bool,
    /// The group's generation as known before the function was asked.
    pub generation: u64,
}

impl Serialize for Answer {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let level = match self.level {
            Level::Group => 1,
            Level::Worker => 2,
            Level::Key | Level::NoKey => 3,
        };
        (level, self.limit, self.fresh, self.generation).serialize(serializer)
    }
}

/// Where a job asks to be admitted.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Admission {
    pub lane: LaneId,
    /// Whether this process has a rule for the worker.
    pub ruled: bool,
    pub answers: Vec<Answer>,
}

#[derive(Clone, Debug)]
pub(crate) struct Claim {
    pub admission: Admission,
    pub entry: Entry,
    pub copy: CopyId,
    pub stamped: bool,
    /// Where it has been granted before, but so long ago that the lease may be gone.
    pub granted: Option<Hold>,
    /// It goes without its entry, together with the others of its lane, and is answered `Again`
    /// unless they can all start.
    pub lean: bool,
    pub key_failure: Option<String>,
}

#[derive(Clone, Debug)]
pub(crate) enum Setting {
    Override(Option<Limit>, Option<u64>),
    Unpause,
    Refresh(Limit),
    Rate(Option<Rate>),
    MaxQueueDepth(Option<u64>),
    Defer(String, Option<f64>),
    Ramp(String, u64),
    Drop(String, bool),
}

impl Serialize for Setting {
    fn serialize<S: Serializer>(&self, s: S) -> Result<S::Ok, S::Error> {
        match self {
            Self::Override(limit, lasts) => ("override", limit, lasts).serialize(s),
            Self::Unpause => ("unpause",).serialize(s),
            Self::Refresh(limit) => ("refresh", limit).serialize(s),
            Self::Rate(rate) => ("rate", StoredRate::of(rate)).serialize(s),
            Self::MaxQueueDepth(depth) => ("max_queue_depth", depth).serialize(s),
            Self::Defer(source, allow) => ("defer", source, allow).serialize(s),
            Self::Ramp(source, over) => ("ramp", source, over).serialize(s),
            Self::Drop(source, drop) => ("drop", source, drop).serialize(s),
        }
    }
}

/// For the record of changes: what, who and why.
pub(crate) type Note = [String; 3];

#[derive(Clone, Debug)]
pub(crate) enum Op {
    Submit(Admission, Vec<Entry>),
    Claim(Box<Claim>),
    Release(Hold),
    /// A holder's places whose releases have been answered, in case a failover has lost them.
    ReleaseAgain(HolderId, Vec<u8>),
    Answer(LaneId, Vec<Answer>),
    Confirm(CopyId),
    Reject(CopyId, &'static str, String),
    Seen(CopyId),
    Ran(CopyId),
    Depth(String, u64),
    Continue,
    Declare {
        rules: Arc<Declaration>,
        only_missing: bool,
    },
    Forget(String),
    Set(SemaphoreId, Setting, Option<Note>),
    Record(SemaphoreId, Note),
    Health {
        worker: String,
        reading: u8,
        period: u64,
        floor: u32,
    },
    Beat,
    Resend(CopyId),
    Located {
        name: CopyId,
        presence: Presence,
        as_of: u64,
    },
    Asked(SemaphoreId),
    Purge {
        lane: LaneId,
        cutoff: u64,
    },
    Sift {
        lane: LaneId,
        purge: String,
        first: bool,
        verdicts: HashMap<String, bool>,
    },
    EndAside {
        name: CopyId,
        replay: bool,
    },
}

impl Op {
    pub fn entries(&self) -> &[Entry] {
        match self {
            Self::Submit(_, entries) => entries,
            Self::Claim(claim) if !claim.lean => std::slice::from_ref(&claim.entry),
            _ => &[],
        }
    }

    pub fn admission(&self) -> Option<&Admission> {
        match self {
            Self::Submit(admission, _) => Some(admission),
            Self::Claim(claim) => Some(&claim.admission),
            _ => None,
        }
    }

    pub(super) fn copy(&self) -> Option<&CopyId> {
        match self {
            Self::Claim(claim) => Some(&claim.copy),
            Self::Confirm(copy) => Some(copy),
            _ => None,
        }
    }

    pub(super) fn place(&self) -> Option<u8> {
        match self {
            Self::Release(hold) => Some(hold.place),
            _ => None,
        }
    }

    /// Whether running it twice does no harm, so that its call need not be remembered for long.
    pub(super) fn is_idempotent(&self) -> bool {
        use Op::*;
        matches!(self, Release(..) | Confirm(_) | Reject(..) | Seen(_) | Ran(_) | Depth(..) | Continue | Beat)
            || matches!(self, ReleaseAgain(..) | Declare { .. } | Health { .. } | Resend(_) | Located { .. } | Asked(_))
    }

    /// Whether the smaller script has it.
    pub(super) fn is_flow(&self) -> bool {
        use Op::*;
        matches!(self, Submit(..) | Claim(_) | Release(..) | Answer(..) | Confirm(_) | Reject(..) | Seen(_))
            || matches!(self, Ran(_) | Depth(..) | Continue | ReleaseAgain(..))
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Word {
    Done,
    /// A claim that had been granted before still has its slots.
    Held,
    Parked,
    Dropped,
    Void,
    SetAside,
    Again,
    Lost,
    Undeclared,
    OutOfMemory,
    BacklogFull,
    Skipped,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(untagged)]
pub(crate) enum Outcome {
    Word(Word),
    Count(u64),
    /// A job may run: its seat in the call, and whether Redis keeps its entry.
    Started(usize, bool),
    /// Two numbers and a word, such as for a submit: ready, parked, and the fate of the rest.
    Split(usize, usize, Word),
}

impl Outcome {
    /// What became of each job of a submit, in order, without end.
    pub fn submitted(self) -> impl Iterator<Item = Result<Enqueued, Error>> {
        let (ready, parked, rest) = match self {
            Self::Split(ready, parked, rest) => (ready, parked, rest),
            _ => (0, 0, Word::Skipped),
        };
        (0..).map(move |position| match rest {
            _ if position < ready => Ok(Enqueued::Ready),
            _ if position < ready + parked => Ok(Enqueued::Parked),
            Word::Dropped => Ok(Enqueued::Dropped),
            Word::BacklogFull => Err(Error::BacklogFull),
            Word::OutOfMemory => Err(Error::OutOfMemory),
            _ => Err(Error::Unavailable("the job was not submitted".into())),
        })
    }
}

/// Something that a call did beside its operations: what, to which lane and copy, and a detail.
#[derive(Clone, Debug, Deserialize)]
pub(crate) struct Event(pub EventKind, pub LaneId, pub CopyId, pub String);

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum EventKind {
    SetAside,
    Recovered,
    Returned,
    Reaped,
    Resent,
}
