//! The operations of a call. Each is described in its file in `lua/ops`.

use std::{collections::HashMap, sync::Arc};

use serde::Serialize;

use super::{
    declaration::Declaration,
    entry::Entry,
    ids::{CopyId, HolderId, LaneId, Place, SemaphoreId},
    setting::{Note, Setting},
};
use crate::{Job, Level, Limit, Presence};

/// A limit function's answer.
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
pub(crate) struct Answer {
    pub level: Level,
    pub limit: Limit,
    /// Whether Redis has yet to hear it. Otherwise it is only remembered.
    pub fresh: bool,
    /// The group's generation as known before the function was asked.
    pub generation: u64,
}

/// Where a job asks to be admitted.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub(crate) struct Admission {
    pub lane: LaneId,
    /// Whether this process has a rule for the worker.
    pub ruled: bool,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub answers: Vec<Answer>,
}

/// A consumer's question whether a job that it has fetched may start.
#[derive(Clone, Debug)]
pub(crate) struct Claim {
    pub admission: Admission,
    pub job: Job,
    /// When it was fetched, which counts as the time of its parking.
    pub fetched_at: u64,
    /// The job's own copy if it has a stamp, and otherwise the one as which it would be put back.
    pub copy: CopyId,
    pub key_failure: Option<String>,
}

impl Claim {
    pub fn is_stamped(&self) -> bool {
        self.job.stamp().is_some()
    }

    pub fn entry(&self) -> Entry {
        Entry::new(&self.job, self.fetched_at)
    }
}

/// How far a claim has come, which decides what is sent with it.
#[derive(Clone, Debug)]
pub(crate) enum Stage {
    /// Redis needs the entry only if the job has to park, and asks for it then.
    WithoutEntry,
    WithEntry(Entry),
    /// It has been granted, but so long ago that the lease may be gone.
    Granted(Place, Entry),
}

#[derive(Clone, Debug)]
pub(crate) enum Op {
    Submit(Admission, Vec<Entry>),
    Claim(Arc<Claim>, Stage),
    /// The job in this place, of this lane, has ended.
    Release(Place, LaneId),
    /// A holder's places whose releases have been answered, in case a failover has lost them.
    ReleaseAgain(HolderId, Vec<u8>),
    /// The job was given up. `unstarted` is its entry, if it never started.
    Abandon {
        place: Place,
        lane: LaneId,
        copy: CopyId,
        unstarted: Option<Entry>,
    },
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
    Stray(CopyId, Presence),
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
    /// The entries that are sent with it.
    pub fn entries(&self) -> &[Entry] {
        match self {
            Self::Submit(_, entries) => entries,
            Self::Claim(_, Stage::WithEntry(entry) | Stage::Granted(_, entry)) => std::slice::from_ref(entry),
            Self::Abandon { unstarted, .. } => unstarted.as_slice(),
            _ => &[],
        }
    }

    pub fn bytes(&self) -> usize {
        self.entries().iter().map(|entry| entry.0.len()).sum()
    }

    pub fn admission(&self) -> Option<&Admission> {
        match self {
            Self::Submit(admission, _) => Some(admission),
            Self::Claim(claim, _) => Some(&claim.admission),
            _ => None,
        }
    }

    /// The place that it frees.
    pub fn vacates(&self) -> Option<&Place> {
        match self {
            Self::Release(place, _) | Self::Abandon { place, .. } => Some(place),
            _ => None,
        }
    }

    /// Whether running it twice does no harm, so that its call need not be remembered for long.
    pub(super) fn is_idempotent(&self) -> bool {
        use Op::*;
        matches!(self, Release(..) | Confirm(_) | Reject(..) | Seen(_) | Ran(_) | Depth(..) | Continue | Beat)
            || matches!(self, ReleaseAgain(..) | Declare { .. } | Health { .. } | Resend(_) | Located { .. })
            || matches!(self, Stray(..) | Asked(_))
    }
}
