//! The operations of a call. Each is named after the function in `lua/` that performs it, and is described there.

use std::{collections::BTreeMap, sync::Arc};

use serde::{Serialize, Serializer};

use super::{
    declaration::{Declaration, Version},
    setting::{NewControl, Note},
};
use crate::{
    Job, Limit, Presence,
    protocol::{
        backlog::{
            chunk::{ChunkId, ChunkRecord, Part},
            entry::{Asks, Entry},
        },
        fleet::roster::Live,
        ids::{CopyId, HolderId, LaneId, LeaseId, LimitId, RecordId, identity},
    },
    types::rate::StoredRate,
};

/// What a rule's function says of a limit.
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Says {
    Limit(Limit),
    Rate(StoredRate),
    Weight(u32),
}

#[derive(Clone, Debug, PartialEq, Serialize)]
pub(crate) struct Answer {
    pub of: LimitId,
    #[serde(flatten)]
    pub says: Says,
    /// Whether Redis has yet to hear it. Otherwise it is only remembered.
    #[serde(skip_serializing_if = "is_false")]
    pub fresh: bool,
    /// The group's generation as known before the function was asked.
    #[serde(skip_serializing_if = "is_zero")]
    pub generation: u64,
}

fn is_false(truth: &bool) -> bool {
    !truth
}

fn is_zero(number: &u64) -> bool {
    *number == 0
}

/// Entries follow the request as arguments of their own, so it has only their number.
fn count<S: Serializer>(entries: &[Entry], serializer: S) -> Result<S::Ok, S::Error> {
    entries.len().serialize(serializer)
}

fn word<S: Serializer>(presence: &Presence, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.serialize_str(match presence {
        Presence::Present => "present",
        Presence::Gone => "gone",
        Presence::Unknown => "unknown",
    })
}

/// Where a job or a permit asks to be admitted.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub(crate) struct Admission {
    pub lane: LaneId,
    /// Whether this process has a rule for the worker, in this group.
    pub ruled: bool,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub answers: Vec<Answer>,
    /// Whether the worker has left this group, which is then asked only about the jobs that it knows.
    #[serde(skip_serializing_if = "is_false")]
    pub former: bool,
}

/// A consumer's question whether a job that it has fetched may start.
#[derive(Clone, Debug, Serialize)]
pub(crate) struct Claim {
    #[serde(flatten)]
    pub admission: Admission,
    #[serde(skip)]
    pub job: Job,
    /// When the job came to the gate, if it has to park.
    #[serde(skip)]
    pub arrived: u64,
    /// The job's own copy if it has a stamp, and otherwise the one as which it would be put back.
    pub copy: CopyId,
    identity: String,
    pub holder: HolderId,
    #[serde(skip_serializing_if = "is_false")]
    pub stamped: bool,
    #[serde(skip_serializing_if = "Asks::is_empty")]
    pub asks: Asks,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub failure: Option<String>,
    #[serde(skip_serializing_if = "is_false")]
    retry: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    parent: Option<String>,
    #[serde(skip_serializing_if = "is_false")]
    pub accepted: bool,
}

impl Claim {
    pub fn new(admission: Admission, job: Job, asks: Asks, holder: HolderId, now: u64) -> Self {
        Self {
            copy: CopyId::new(job.stamp().unwrap_or(now), job.id()),
            identity: identity(&job),
            stamped: job.stamp().is_some(),
            retry: asks.name.is_some() && job.is_retry(),
            parent: asks.name.as_ref().and(job.parent()).map(String::from),
            arrived: now,
            failure: None,
            accepted: false,
            admission,
            job,
            asks,
            holder,
        }
    }

    pub fn entry(&self) -> Entry {
        Entry::new(&self.job, self.arrived, &self.asks)
    }
}

/// How a job has ended.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Ending {
    Finished,
    /// It failed, and its runner deals with that.
    Failed,
    /// It failed, and is to be tried again before the jobs behind it.
    Retry,
    Unstarted,
    Cancelled,
    Panicked,
    /// It is to run again once `limit` has been held for so many milliseconds.
    BackOff {
        limit: LimitId,
        hold: u64,
    },
}

impl Ending {
    /// Whether it brings the job back to its lane, which must not depend on the process staying alive.
    pub fn returns_job(&self) -> bool {
        matches!(self, Self::Retry | Self::Unstarted | Self::BackOff { .. })
    }
}

#[derive(Clone, Debug, Serialize)]
pub(crate) struct Release {
    pub job: RecordId,
    pub holder: HolderId,
    pub how: Ending,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cost: Option<u32>,
    /// Its lane and its identity, for the call to read ahead.
    #[serde(skip)]
    pub lane: LaneId,
    #[serde(skip)]
    pub identity: Option<String>,
    /// The cost that its start took.
    #[serde(skip)]
    pub paid: u32,
}

impl Release {
    pub fn new(LeaseId { job, holder }: LeaseId, lane: LaneId, how: Ending) -> Self {
        Self { job, holder, how, cost: None, lane, identity: None, paid: 1 }
    }

    pub fn of(claim: &Claim, job: RecordId, how: Ending) -> Self {
        let (lease, lane) = (LeaseId { job, holder: claim.holder.clone() }, claim.admission.lane.clone());
        Self {
            identity: Some(claim.identity.clone()),
            paid: claim.asks.cost.unwrap_or(1),
            ..Self::new(lease, lane, how)
        }
    }

    pub fn lease(&self) -> LeaseId {
        LeaseId { job: self.job.clone(), holder: self.holder.clone() }
    }
}

#[derive(Clone, Debug, Serialize)]
#[serde(tag = "op")]
pub(crate) enum Op {
    /// Nothing but the work that every call does.
    #[serde(rename = "continue")]
    Continue,
    /// It stands where an operation stood whose caller has given up, or that has failed.
    #[serde(rename = "skip")]
    Skip,

    #[serde(rename = "handover.submit.submit")]
    Submit {
        #[serde(flatten)]
        admission: Admission,
        #[serde(serialize_with = "count")]
        entries: Vec<Entry>,
        #[serde(skip_serializing_if = "Option::is_none")]
        delay: Option<u64>,
        #[serde(skip_serializing_if = "Option::is_none")]
        parent: Option<String>,
    },
    #[serde(rename = "handover.claim.claim")]
    Claim {
        #[serde(flatten)]
        claim: Arc<Claim>,
        #[serde(serialize_with = "count", skip_serializing_if = "Vec::is_empty")]
        entries: Vec<Entry>,
        #[serde(skip_serializing_if = "Option::is_none")]
        job: Option<RecordId>,
    },
    #[serde(rename = "handover.permit.ask")]
    Permit {
        #[serde(flatten)]
        admission: Admission,
        job: RecordId,
        holder: HolderId,
        asks: Asks,
        waits: bool,
    },
    #[serde(rename = "handover.release.release")]
    Release(Release),
    #[serde(rename = "handover.admit.answer")]
    Answer { answers: Vec<Answer> },
    #[serde(rename = "handover.copy.confirm")]
    Confirm { copy: CopyId },
    #[serde(rename = "handover.void.seen")]
    Seen { copy: CopyId },
    #[serde(rename = "handover.void.located")]
    VoidLocated {
        copy: CopyId,
        #[serde(serialize_with = "word")]
        presence: Presence,
    },
    #[serde(rename = "handover.watch.located")]
    Located {
        job: RecordId,
        #[serde(serialize_with = "word")]
        presence: Presence,
        confirmed: Option<u64>,
    },
    #[serde(rename = "handover.watch.reject")]
    Reject { copy: CopyId, reason: &'static str, detail: String },
    #[serde(rename = "handover.watch.ran")]
    Ran { copy: CopyId },
    #[serde(rename = "handover.lease.visit")]
    Visit,
    #[serde(rename = "scheduler.depth.measured")]
    Depth { worker: String, depth: u64 },

    #[serde(rename = "admin.rules.declare")]
    Declare { rules: Arc<BTreeMap<LimitId, Version>>, set: String, process: String, live: Arc<Live> },
    #[serde(rename = "admin.worker.forget")]
    Forget { worker: String },
    #[serde(rename = "admin.worker.leave")]
    Leave { worker: String, alone: bool },
    #[serde(rename = "admin.worker.arrive")]
    Arrive {
        worker: String,
        limits: Vec<LimitId>,
        #[serde(serialize_with = "count")]
        entries: Vec<Entry>,
    },
    #[serde(rename = "admin.set.set")]
    Set { limit: LimitId, control: Option<NewControl>, lasts: Option<u64>, clear: Vec<String>, note: Note },
    #[serde(rename = "admin.set.health")]
    Health { worker: String, reading: u8, period: u64, floor: u32 },
    #[serde(rename = "admin.changes.record")]
    Record { limit: LimitId, note: Note },
    #[serde(rename = "admin.purge.by_record")]
    EndRecords { jobs: Vec<(RecordId, String)>, state: &'static str, replay: bool },
    #[serde(rename = "admin.purge.by_entry")]
    Discard { lane: LaneId, kind: String, part: Part, from: u64, to: u64, doomed: Vec<String> },
    #[cfg(feature = "sidekiq")]
    #[serde(rename = "admin.hand_back.take")]
    HandBack { lane: LaneId, count: u64, runner: String, reason: &'static str },
    #[cfg(feature = "sidekiq")]
    #[serde(rename = "admin.hand_back.check")]
    CheckCopy { copy: CopyId },
    #[cfg(feature = "sidekiq")]
    #[serde(rename = "admin.hand_back.forget")]
    HandedBack { jobs: Vec<(RecordId, u64)> },

    #[serde(rename = "admin.chores.take")]
    Chores { by: u64, deleted: Vec<ChunkId> },
    #[serde(rename = "admin.chores.questions")]
    Questions { by: u64, count: usize },
    #[serde(rename = "admin.pack.begin")]
    PackBegin { lane: LaneId, head: u32 },
    #[serde(rename = "admin.pack.note")]
    PackNote { chunk: ChunkId },
    #[serde(rename = "admin.pack.finish")]
    PackEnd { lane: LaneId, kind: String, edition: u64, record: ChunkRecord, last: String },
    #[serde(rename = "admin.pack.replace")]
    ReplaceChunk { lane: LaneId, kind: String, record: ChunkRecord, kept: Option<ChunkRecord> },
    #[serde(rename = "admin.pack.load")]
    Load {
        lane: LaneId,
        kind: String,
        record: ChunkRecord,
        #[serde(serialize_with = "count")]
        entries: Vec<Entry>,
        trouble: Option<String>,
    },
}

impl Op {
    /// What the rule `set` of a `process` says of a group, with its word from the roster.
    pub fn declare(rules: &Declaration, set: &str, process: &str, live: &Arc<Live>) -> Self {
        Self::Declare { rules: rules.versions.clone(), set: set.into(), process: process.into(), live: live.clone() }
    }

    /// The entries that are sent with it.
    pub fn entries(&self) -> &[Entry] {
        match self {
            Self::Submit { entries, .. }
            | Self::Claim { entries, .. }
            | Self::Load { entries, .. }
            | Self::Arrive { entries, .. } => entries,
            _ => &[],
        }
    }

    pub fn bytes(&self) -> usize {
        self.entries().iter().map(|entry| entry.0.len()).sum()
    }

    pub fn admission(&self) -> Option<&Admission> {
        match self {
            Self::Submit { admission, .. } | Self::Permit { admission, .. } => Some(admission),
            Self::Claim { claim, .. } => Some(&claim.admission),
            _ => None,
        }
    }

    /// The lane that it is known to open.
    pub(in crate::protocol) fn lane(&self) -> Option<&LaneId> {
        if let Self::Release(release) = self { Some(&release.lane) } else { self.admission().map(|to| &to.lane) }
    }

    /// The fields of `jobs` that it is known to read.
    pub(in crate::protocol) fn job_fields(&self) -> [Option<&str>; 2] {
        match self {
            Self::Claim { claim, .. } if claim.stamped => [Some(&claim.copy.0), None],
            Self::Claim { claim, .. } => [Some(&claim.identity), None],
            Self::Release(release) => [Some(&release.job.0), release.identity.as_deref()],
            Self::Confirm { copy } | Self::Seen { copy } => [Some(&copy.0), None],
            _ => [None, None],
        }
    }

    /// Whether running it twice does no harm, so that its call need not be remembered for long. `Skip` may stand
    /// for any operation, which an earlier try at the call may have run.
    pub(in crate::protocol) fn is_idempotent(&self) -> bool {
        use Op::*;
        !matches!(self, Submit { .. } | Claim { .. } | Permit { .. } | Answer { .. } | Set { .. } | Record { .. })
            && !matches!(self, Skip | Forget { .. } | Leave { .. } | Arrive { .. })
            && !matches!(self, EndRecords { .. } | Discard { .. } | ReplaceChunk { .. })
    }
}
