//! The names by which the Lua knows lanes, semaphores, copies and holders.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::Level;

/// `WORKER`, or `WORKER<tab>KEY`.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) struct LaneId(pub String);

impl LaneId {
    pub fn new(worker: &str, key: Option<&str>) -> Self {
        Self(key.map_or_else(|| worker.to_owned(), |key| [worker, key].join("\t")))
    }

    pub fn worker(&self) -> &str {
        self.0.split_once('\t').map_or(&self.0, |(worker, _)| worker)
    }

    pub fn key(&self) -> Option<&str> {
        self.0.split_once('\t').map(|(_, key)| key)
    }

    pub fn semaphore(&self, level: Level) -> SemaphoreId {
        match (level, self.key()) {
            (Level::Group, _) => SemaphoreId::group(),
            (Level::Worker, _) => SemaphoreId::worker(self.worker()),
            (_, Some(key)) => SemaphoreId::key(key),
            (_, None) => SemaphoreId(format!("n:{}", self.0)),
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) struct SemaphoreId(pub String);

impl SemaphoreId {
    pub fn group() -> Self {
        Self("g".into())
    }

    pub fn worker(name: &str) -> Self {
        Self(["w:", name].concat())
    }

    pub fn key(key: &str) -> Self {
        Self(["k:", key].concat())
    }

    pub fn level(&self) -> Level {
        match self.0.as_bytes().first() {
            Some(b'w') => Level::Worker,
            Some(b'k') => Level::Key,
            Some(b'n') => Level::NoKey,
            _ => Level::Group,
        }
    }

    /// The worker's name or the key; empty for the group.
    pub fn name(&self) -> &str {
        self.0.get(2..).unwrap_or_default()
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

/// Names one gate in one process: `HOST/PID/RANDOM`.
pub(crate) fn new_session() -> String {
    let host = gethostname::gethostname().to_string_lossy().replace('/', "_");
    format!("{host}/{}/{:x}", std::process::id(), getrandom::u64().expect("the system has a random source") >> 16)
}

/// `SESSION/CALL.INDEX`: up to [`PLACES`] jobs that one call started, under one lease.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) struct HolderId(pub Arc<str>);

/// As in `lua/state/holder.lua`.
const PLACES: usize = 32;

/// Where a running job is recorded. A place is used once.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Place {
    pub holder: HolderId,
    pub index: u8,
    /// Whether Redis keeps the job's entry, to recover it.
    pub kept: bool,
    pub past: Past,
    /// The job's lane, if its consumer could not tell its key and the ticket has named it.
    pub lane: Option<LaneId>,
}

/// What happened to a job before it started.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Deserialize)]
#[serde(default)]
pub(crate) struct Past {
    /// How many milliseconds it was parked.
    pub waited: u64,
    pub back_offs: u32,
}

impl Place {
    /// The place of a session's permit, which is a holder of its own.
    pub fn of_permit(session: &str, number: u64) -> Self {
        let holder = HolderId(format!("{session}/permit.{number}").into());
        Self { holder, index: 0, kept: false, past: Past::default(), lane: None }
    }
}

/// Names the places that one call gave out, which its reply only numbers.
pub(crate) struct Places<'a> {
    session: &'a str,
    call: u64,
    holders: Vec<HolderId>,
}

impl<'a> Places<'a> {
    pub fn new(session: &'a str, call: u64) -> Self {
        Self { session, call, holders: Vec::new() }
    }

    pub fn place(&mut self, number: usize, kept: bool) -> Place {
        let name = |index| HolderId(format!("{}/{}.{index}", self.session, self.call).into());
        self.holders.extend((self.holders.len()..=number / PLACES).map(name));
        let holder = self.holders[number / PLACES].clone();
        Place { holder, index: (number % PLACES) as u8, kept, past: Past::default(), lane: None }
    }
}

impl HolderId {
    pub fn is_permit(&self) -> bool {
        self.0.contains("/permit.")
    }

    pub fn host_and_process(&self) -> (Option<String>, Option<u32>) {
        let mut parts = self.0.split('/');
        (parts.next().map(str::to_owned), parts.next().and_then(|pid| pid.parse().ok()))
    }
}
