//! The names by which the Lua knows lanes, limits, copies, records and leases.

use std::{borrow::Cow, sync::Arc};

use percent_encoding::{AsciiSet, percent_decode_str, utf8_percent_encode};
use serde::{Deserialize, Serialize};

use crate::{Job, Level};

const FURTHER_KEY: char = '\u{1}';
const FOR_PERMITS: char = '\u{2}';
/// What would end a further key inside a lane's id.
const IN_FURTHER_KEY: &AsciiSet = &AsciiSet::EMPTY.add(b'\x01').add(b'\t').add(b'%');

/// A worker and the keys of some of its jobs. `lua/backlog/lane.lua` describes the form.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) struct LaneId(pub String);

impl LaneId {
    pub fn new(worker: &str, key: Option<&str>) -> Self {
        Self::with_further(worker, key, [])
    }

    pub fn with_further(worker: &str, key: Option<&str>, further: impl IntoIterator<Item = LimitId>) -> Self {
        let mut id = worker.to_owned();
        for limit in further {
            id.push(FURTHER_KEY);
            id.push_str(&limit.0);
        }
        id.extend(key.into_iter().flat_map(|key| ["\t", key]));
        Self(id)
    }

    /// The lane of the permits that have the same keys.
    pub fn for_permits(mut self) -> Self {
        self.0.insert(self.worker().len(), FOR_PERMITS);
        self
    }

    pub fn is_for_permits(&self) -> bool {
        self.0[self.worker().len()..].starts_with(FOR_PERMITS)
    }

    /// The lane of the jobs that have the same keys.
    pub fn for_jobs(mut self) -> Self {
        if self.is_for_permits() {
            self.0.remove(self.worker().len());
        }
        self
    }

    pub fn worker(&self) -> &str {
        self.0.split([FURTHER_KEY, FOR_PERMITS, '\t']).next().unwrap_or_default()
    }

    pub fn key(&self) -> Option<&str> {
        self.0.split_once('\t').map(|(_, key)| key)
    }

    /// The limit of its key, or the one that stands in for that.
    pub fn key_limit(&self) -> LimitId {
        self.key().map_or_else(|| LimitId(["n:", self.worker()].concat()), LimitId::key)
    }

    pub fn further_limits(&self) -> impl Iterator<Item = LimitId> {
        self.0.split('\t').next().unwrap_or_default().split(FURTHER_KEY).skip(1).map(|id| LimitId(id.into()))
    }

    /// Whether its jobs need this limit.
    pub fn needs(&self, limit: &LimitId) -> bool {
        match limit.level() {
            Level::Group => true,
            Level::Worker => limit.name() == self.worker(),
            _ => self.key_limit() == *limit || self.further_limits().any(|further| further == *limit),
        }
    }
}

/// `lua/limits/limit.lua` describes the form.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) struct LimitId(pub String);

impl LimitId {
    pub fn group() -> Self {
        Self("g".into())
    }

    pub fn worker(name: &str) -> Self {
        Self(["w:", name].concat())
    }

    pub fn key(key: &str) -> Self {
        Self(["k:", key].concat())
    }

    /// The limit of a key. A further key has a name, `per`.
    pub fn key_per(per: Option<&str>, key: &str) -> Self {
        per.map_or_else(|| Self::key(key), |per| Self(format!("k.{per}:{}", utf8_percent_encode(key, IN_FURTHER_KEY))))
    }

    pub fn level(&self) -> Level {
        match self.0.as_bytes().first() {
            Some(b'w') => Level::Worker,
            Some(b'k') => Level::Key,
            Some(b'n') => Level::NoKey,
            _ => Level::Group,
        }
    }

    /// The name of the further key that it belongs to.
    pub fn per(&self) -> Option<&str> {
        Some(self.0.strip_prefix("k.")?.split_once(':')?.0)
    }

    /// The worker's name or the key; empty for the group.
    pub fn name(&self) -> Cow<'_, str> {
        let name = self.0.split_once(':').map_or("", |(_, name)| name);
        if self.per().is_some() { percent_decode_str(name).decode_utf8_lossy() } else { name.into() }
    }
}

/// `STAMP:JOB ID`.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) struct CopyId(pub String);

impl CopyId {
    pub fn new(stamp: u64, job_id: &str) -> Self {
        Self(format!("{stamp}:{job_id}"))
    }

    pub fn stamp(&self) -> u64 {
        self.0.split_once(':').and_then(|(stamp, _)| stamp.parse().ok()).unwrap_or_default()
    }

    pub fn job_id(&self) -> &str {
        self.0.split_once(':').map_or("", |(_, id)| id)
    }
}

/// What every delivery of a job has in common, whatever the runner does to the rest of its payload: its id, and a
/// checksum of its worker and its arguments.
pub(crate) fn identity(job: &Job) -> String {
    let mut checksum = flate2::Crc::new();
    checksum.update(job.worker().as_bytes());
    checksum.update(job.raw_args());
    format!("={:x}:{}", checksum.sum(), job.id())
}

/// The name of a job's record, which starts with `#`.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) struct RecordId(pub String);

impl RecordId {
    pub fn of_permit(holder: &HolderId) -> Self {
        Self(["#permit/", &holder.0].concat())
    }

    pub fn is_permit(&self) -> bool {
        self.0.starts_with("#permit")
    }
}

/// Names one gate in one process: `HOST/PID/RANDOM`.
pub(crate) fn new_session() -> String {
    let host = gethostname::gethostname().to_string_lossy().replace(['/', '\t'], "_");
    format!("{host}/{}/{:x}", std::process::id(), getrandom::u64().expect("the system has a random source") >> 16)
}

/// `SESSION/NUMBER`: one claim, or one request for a permit.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) struct HolderId(pub Arc<str>);

impl HolderId {
    pub fn new(session: &str, number: u64) -> Self {
        Self(format!("{session}/{number}").into())
    }

    pub fn host_and_process(&self) -> (Option<String>, Option<u32>) {
        let mut parts = self.0.split('/');
        (parts.next().map(str::to_owned), parts.next().and_then(|pid| pid.parse().ok()))
    }
}

/// The lease of one run of a job.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub(crate) struct LeaseId {
    pub job: RecordId,
    pub holder: HolderId,
}

impl LeaseId {
    /// Its member in the sorted set `running`.
    pub(super) fn member(&self) -> String {
        [&*self.job.0, &self.holder.0].join("\t")
    }
}
