//! Reading a group's jobs, a page at a time. `lua/reports/jobs.lua` answers.

use std::collections::BTreeMap;

use serde::Deserialize;

use super::inspect::{PAGE, Question, START};
use crate::{
    JobState, MAX_PAYLOAD_BYTES, Priority,
    protocol::{
        backlog::{
            chunk::{ChunkRecord, Part},
            entry::Entry,
        },
        group::GroupStore,
        ids::{CopyId, HolderId, LaneId, LimitId, RecordId},
    },
    redis::Failure,
};

/// The record of a job. `lua/backlog/record.lua` describes the fields.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub(crate) struct Record {
    pub name: RecordId,
    /// Its score in the index that it was read from.
    pub score: u64,
    pub lane: Option<LaneId>,
    pub id: String,
    pub queue: Option<String>,
    pub arrived: u64,
    pub at: u64,
    pub priority: Option<Priority>,
    pub cost: Option<u32>,
    pub slots: Option<u32>,
    pub unique: Option<String>,
    pub back_offs: u32,
    pub copies: Vec<CopyId>,
    pub sent: u64,
    pub confirmed: Option<u64>,
    pub landed: Option<CopyId>,
    pub gone: Option<u64>,
    pub replaced: bool,
    pub holder: Option<HolderId>,
    pub reason: Option<String>,
    pub detail: Option<String>,
    pub entry: Option<Entry>,
}

impl Record {
    /// Since when it has been in its state. A job that comes back to its lane keeps its age.
    pub fn since(&self, state: JobState) -> u64 {
        if state == JobState::Parked { self.arrived } else { self.at / 1000 }
    }
}

/// Some of a lane's parked jobs that are stored together.
#[derive(Debug, Deserialize)]
pub(crate) struct Stretch {
    pub kind: String,
    pub part: Part,
    pub jobs: u64,
    /// Whether its entries may be large.
    #[serde(default)]
    pub large: bool,
}

/// A page of a lane's parked jobs.
#[derive(Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Page {
    Records(Vec<Record>),
    Entries(Vec<Entry>),
    /// They come after `skip` of the `jobs` in the chunks of a tier. `Parked::page` gives their entries instead.
    Packed {
        kind: String,
        skip: u64,
        jobs: u64,
        first: Option<ChunkRecord>,
    },
}

/// The failure of something that needs a lane's jobs, which cannot be had for this reason.
pub(crate) fn out_of_reach(lane: &LaneId, why: impl std::fmt::Display) -> Failure {
    let message = format!("the backlog of {:?} cannot be read: {why}", lane.worker());
    Failure { message, code: None, in_doubt: false }
}

/// Reads a lane's parked jobs, in the order in which they will start.
pub(crate) struct Parked<'a> {
    store: &'a GroupStore,
    lane: &'a LaneId,
    /// The index of the chunks that were read last.
    chunks: Vec<ChunkRecord>,
}

impl Parked<'_> {
    pub async fn page(&mut self, from: u64) -> Result<Page, Failure> {
        let (store, lane, mut failed) = (self.store, Some(self.lane), None);
        loop {
            let question = Question {
                question: "reports.jobs.page",
                lane,
                from,
                count: 4 * PAGE,
                with_entries: true,
                ..Question::default()
            };
            let (kind, mut skip, jobs, first) = match store.ask(question).await? {
                Page::Packed { kind, skip, jobs, first } => (kind, skip, jobs, first),
                page => return Ok(page),
            };
            let indexed: u64 = self.chunks.iter().map(ChunkRecord::jobs).sum();
            if failed.is_some() || indexed != jobs || self.chunks.first() != first.as_ref() {
                self.chunks = store.chunks_of(self.lane, &kind).await?;
            }
            let record =
                self.chunks.iter().find(|record| skip.checked_sub(record.jobs()).map(|rest| skip = rest).is_none());
            let found = match record {
                Some(record) => {
                    store.chunk(record).await.map_err(|why| format!("a chunk of {} jobs {why}", record.jobs()))
                }
                None => Err("the index of its chunks is damaged, which `jobgate doctor --repair` mends".into()),
            };
            // A chunk may have been loaded and deleted since the lane named it.
            match found {
                Ok(chunk) => return Ok(Page::Entries(chunk.entries.into_iter().skip(skip as usize).collect())),
                Err(why) if failed.replace(first.clone()) == Some(first) => return Err(out_of_reach(self.lane, why)),
                Err(_) => {}
            }
        }
    }
}

impl GroupStore {
    /// A page of the lanes that have a backlog, with its size, and the next cursor. A lane may come twice. With a
    /// `key`, all of that key's.
    pub async fn lanes(&self, key: Option<LimitId>, cursor: &str) -> Result<(String, Vec<(LaneId, u64)>), Failure> {
        let (question, limits) = ("reports.jobs.backlogs", key.as_slice());
        self.ask(Question { question, limits, cursor, count: PAGE, ..Question::default() }).await
    }

    pub fn parked<'a>(&'a self, lane: &'a LaneId) -> Parked<'a> {
        Parked { store: self, lane, chunks: Vec::new() }
    }

    /// How a lane's parked jobs are stored, in the order in which they will start.
    pub async fn stretches(&self, lane: &LaneId) -> Result<Vec<Stretch>, Failure> {
        self.ask(Question { question: "reports.jobs.stretches", lane: Some(lane), ..Question::default() }).await
    }

    /// The entries between two positions in the head or the tail of a lane's tier.
    pub async fn listed(&self, lane: &LaneId, of: &Stretch, from: u64, to: u64) -> Result<Vec<Entry>, Failure> {
        let list = self.key(&format!("{}{}:{}", if of.part == Part::Head { "head-" } else { "" }, of.kind, lane.0));
        let link = self.store.link.expecting(if of.large { MAX_PAYLOAD_BYTES } else { 0 });
        let entries: Vec<Vec<u8>> = link.command(redis::cmd("LRANGE").arg((list, from, to - 1))).await?;
        Ok(entries.into_iter().map(|entry| Entry(entry.into())).collect())
    }

    /// The records of the chunks of a lane's tier, oldest first.
    pub async fn chunks_of(&self, lane: &LaneId, kind: &str) -> Result<Vec<ChunkRecord>, Failure> {
        let (index, mut after, mut all) = (self.key(&format!("chunks-{kind}:{}", lane.0)), -1.0, Vec::new());
        loop {
            let mut range = redis::cmd("ZRANGE");
            range.arg((&index, format!("({after}"), "+inf", "BYSCORE", "LIMIT", 0, 10 * PAGE, "WITHSCORES"));
            let page: Vec<(Vec<u8>, f64)> = self.store.link.command(&range).await?;
            all.extend(page.iter().map(|(record, _)| ChunkRecord(String::from_utf8_lossy(record).into())));
            match page.last() {
                Some((_, score)) if page.len() == 10 * PAGE => after = *score,
                _ => return Ok(all),
            }
        }
    }

    /// The first entries in the tail of a lane's tier, and whether they fill a chunk.
    pub async fn tail(&self, lane: &LaneId, kind: &str) -> Result<(Vec<Entry>, bool), Failure> {
        let (question, lane) = ("reports.jobs.tail", Some(lane));
        self.ask(Question { question, lane, kind, with_entries: true, ..Question::default() }).await
    }

    /// Whether a chunk is in one of the lane's indexes, or is being moved.
    pub(in crate::protocol) async fn knows(&self, lane: &LaneId, record: &ChunkRecord) -> Result<bool, Failure> {
        let (lane, record) = (Some(lane), Some(record));
        self.ask(Question { question: "reports.jobs.knows", lane, record, ..Question::default() }).await
    }

    /// Every running job and permit, the oldest first.
    pub async fn running(&self) -> Result<Vec<Record>, Failure> {
        // A scan may give one twice.
        let (mut cursor, mut all) = (START.to_owned(), BTreeMap::new());
        loop {
            let question =
                Question { question: "reports.jobs.running", cursor: &cursor, count: PAGE, ..Question::default() };
            let (next, page): (String, Vec<Record>) = self.ask(question).await?;
            all.extend(page.into_iter().map(|job| ((job.at, job.name.clone()), job)));
            if next == START {
                return Ok(all.into_values().collect());
            }
            cursor = next;
        }
    }

    /// A page of the records in an index whose scores are above `from` and up to `to`.
    pub async fn records(&self, index: Index<'_>, from: u64, to: Option<u64>) -> Result<Vec<Record>, Failure> {
        self.read_records(index, from, to, false).await
    }

    /// The same, with each record's entry.
    pub async fn records_with_entries(&self, index: Index<'_>, from: u64) -> Result<Vec<Record>, Failure> {
        self.read_records(index, from, None, true).await
    }

    /// A page of the records of the jobs set aside whose scores are above `from`. It has those of the `key` and of the
    /// `worker`, and may have others. The first page passes over up to `skip` of them, and says how many.
    pub async fn set_aside(
        &self,
        key: Option<&LimitId>,
        worker: Option<&str>,
        (from, skip): (u64, u64),
        with_entries: bool,
    ) -> Result<(u64, Vec<Record>), Failure> {
        let (question, limits) = ("reports.aside.page", key.map_or(&[][..], std::slice::from_ref));
        // Lua's numbers hold no more than this.
        let (worker, skip) = (worker.unwrap_or_default(), skip.min(1 << 53));
        self.ask(Question { question, limits, worker, from, skip, count: PAGE, with_entries, ..Question::default() })
            .await
    }

    async fn read_records(
        &self,
        index: Index<'_>,
        from: u64,
        to: Option<u64>,
        with_entries: bool,
    ) -> Result<Vec<Record>, Failure> {
        let index = &match index {
            Index::Ready => "ready".into(),
            Index::Aside => "aside".into(),
            Index::Sorted(lane, kind) => format!("sorted-{kind}:{}", lane.0),
        };
        let question = "reports.jobs.in_index";
        self.ask(Question { question, index, from, to, count: PAGE, with_entries, ..Question::default() }).await
    }
}

/// A sorted set of records. Its scores are about times in microseconds.
#[derive(Clone, Copy)]
pub(crate) enum Index<'a> {
    Ready,
    Aside,
    /// The parked jobs of a lane's tier of this kind that have records.
    Sorted(&'a LaneId, &'a str),
}
