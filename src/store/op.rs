//! The operations of a call. Each is described in its file in `lua/ops`.

use std::{collections::HashMap, sync::Arc};

use serde::{Serialize, Serializer, ser::SerializeMap};

use super::{
    chunk::{ChunkId, ChunkRecord, Tail, Wanted},
    declaration::Declaration,
    entry::{Asks, Entry},
    ids::{CopyId, HolderId, LaneId, Past, Place, SemaphoreId},
    roster::Declarer,
    setting::{Note, Setting},
};
use crate::{Job, Level, Limit, Presence, Priority, Rate, types::rate::StoredRate};

/// What a rule's function says of a semaphore.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Says {
    Limit(Limit),
    Rate(Rate),
    Weight(u32),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Answer {
    pub level: Level,
    pub says: Says,
    /// Whether Redis has yet to hear it. Otherwise it is only remembered.
    pub fresh: bool,
    /// The group's generation as known before the function was asked.
    pub generation: u64,
}

impl Serialize for Answer {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut map = serializer.serialize_map(Some(4))?;
        map.serialize_entry("level", &self.level)?;
        match self.says {
            Says::Limit(limit) => map.serialize_entry("limit", &limit),
            Says::Rate(rate) => map.serialize_entry("rate", &StoredRate::of(&Some(rate))),
            Says::Weight(weight) => map.serialize_entry("weight", &weight),
        }?;
        map.serialize_entry("fresh", &self.fresh)?;
        map.serialize_entry("generation", &self.generation)?;
        map.end()
    }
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
    pub asks: Asks,
}

impl Claim {
    pub fn is_stamped(&self) -> bool {
        self.job.stamp().is_some()
    }

    pub fn entry(&self) -> Entry {
        Entry::asking(&self.job, self.fetched_at, &self.asks)
    }

    /// Its entry, as it parks again after so many back-offs.
    pub fn entry_after(&self, back_offs: u32, parked_at: u64) -> Entry {
        Entry::asking(
            &self.job,
            parked_at,
            &Asks { back_offs: (back_offs > 0).then_some(back_offs), ..self.asks.clone() },
        )
    }

    /// Its entry, as it parks again after a grant that it did not use.
    pub fn entry_unstarted(&self, past: Past) -> Entry {
        self.entry_after(past.back_offs, self.fetched_at.saturating_sub(past.waited))
    }

    /// Whether it has a name, and is exempt from being a duplicate.
    pub fn is_named_retry(&self) -> bool {
        self.asks.name.is_some() && self.job.is_retry()
    }
}

/// How far a claim has come, which decides what is sent with it.
#[derive(Clone, Debug)]
pub(crate) enum Stage {
    /// Redis needs the entry only if the job has to park, and asks for it then.
    WithoutEntry,
    WithEntry(Entry),
    /// It has been granted, but so long ago that the lease may be gone. The entry comes only if Redis
    /// asks for it, or a job that is slow to upload would never get a quick answer.
    Granted(Place, Option<Entry>),
    /// An earlier claim was given up, and may have been granted unheard.
    Unheard(Entry),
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
    /// The job has ended, and is to run again once `semaphore` has been stopped for `hold` milliseconds.
    BackOff {
        place: Place,
        lane: LaneId,
        copy: CopyId,
        entry: Entry,
        semaphore: SemaphoreId,
        hold: u64,
    },
    /// A job of this lane has cost so much more than its start took.
    Charge(LaneId, i64),
    Permit {
        admission: Admission,
        holder: HolderId,
        cost: Option<u32>,
        waits: bool,
    },
    /// The permit is no longer wanted, whether it is waiting or granted.
    Withdraw(LaneId, HolderId),
    Answer(LaneId, Vec<Answer>),
    Confirm(CopyId),
    Reject(CopyId, &'static str, String),
    Seen(CopyId),
    Ran(CopyId),
    Depth(String, u64),
    Continue,
    Declare {
        rules: Arc<Declaration>,
        by: Arc<Declarer>,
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
        priority: Priority,
        purge: String,
        first: bool,
        verdicts: HashMap<String, bool>,
    },
    /// Discards the ready job of this ticket, if it still has this id.
    PurgeReady(CopyId, String),
    Moves {
        by: u64,
        deleted: Vec<ChunkId>,
    },
    PackBegin {
        lane: LaneId,
        head: u32,
    },
    PackNote(ChunkId),
    PackEnd {
        lane: LaneId,
        tail: Tail,
        record: ChunkRecord,
        /// The fingerprint of the chunk's last entry.
        last: Option<String>,
    },
    /// A chunk's entries, or why it could not be read.
    Load(Wanted, Result<Vec<Entry>, String>),
    EndAside {
        names: Vec<CopyId>,
        replay: bool,
    },
}

impl Op {
    /// A declaration by the only live process, which puts these rules in force.
    #[cfg(test)]
    pub fn declare(rules: Arc<Declaration>) -> Self {
        let live = super::roster::Live { sets: [("set".into(), "session".into())].into(), ..Default::default() };
        Self::Declare { rules, by: Arc::new(Declarer { set: "set".into(), process: "process".into(), live }) }
    }

    /// The entries that are sent with it.
    pub fn entries(&self) -> &[Entry] {
        match self {
            Self::Submit(_, entries) => entries,
            Self::Claim(_, Stage::WithEntry(entry) | Stage::Granted(_, Some(entry)) | Stage::Unheard(entry)) => {
                std::slice::from_ref(entry)
            }
            Self::Abandon { unstarted, .. } => unstarted.as_slice(),
            Self::BackOff { entry, .. } => std::slice::from_ref(entry),
            Self::Load(_, Ok(entries)) => entries,
            _ => &[],
        }
    }

    pub fn bytes(&self) -> usize {
        self.entries().iter().map(|entry| entry.0.len()).sum()
    }

    pub fn admission(&self) -> Option<&Admission> {
        match self {
            Self::Submit(admission, _) | Self::Permit { admission, .. } => Some(admission),
            Self::Claim(claim, _) => Some(&claim.admission),
            _ => None,
        }
    }

    /// The place that it frees.
    pub fn vacates(&self) -> Option<&Place> {
        match self {
            Self::Release(place, _) | Self::Abandon { place, .. } | Self::BackOff { place, .. } => Some(place),
            _ => None,
        }
    }

    /// Whether it brings a job back to its lane, which only this process may have until then.
    pub fn returns_job(&self) -> bool {
        matches!(self, Self::BackOff { .. } | Self::Abandon { unstarted: Some(_), .. })
    }

    /// Whether running it twice does no harm, so that its call need not be remembered for long.
    pub(super) fn is_idempotent(&self) -> bool {
        use Op::*;
        matches!(self, Release(..) | Confirm(_) | Reject(..) | Seen(_) | Ran(_) | Depth(..) | Continue | Beat)
            || matches!(self, ReleaseAgain(..) | Declare { .. } | Health { .. } | Resend(_) | Located { .. })
            || matches!(self, Moves { .. } | PackBegin { .. } | PackNote(_) | PackEnd { .. } | Load(..))
            || matches!(self, Stray(..) | Asked(_))
    }
}
