//! Questions about a lane whose backlog is spread. `lua/read/spread.lua` answers them.

use serde::de::DeserializeOwned;

use super::{
    chunk::{ChunkRecord, Wanted},
    entry::Entry,
    group::GroupStore,
    ids::LaneId,
    inspect::Question,
};
use crate::link::Failure;

/// The failure of something that needs a lane's jobs, which cannot be had for this reason.
pub(crate) fn out_of_reach(lane: &LaneId, why: impl std::fmt::Display) -> Failure {
    let message = format!("the backlog of {:?} cannot be read: {why}", lane.worker());
    Failure { message, code: None, in_doubt: false }
}

pub(crate) fn damaged_index(lane: &LaneId) -> Failure {
    out_of_reach(lane, "the index of its chunks is damaged, which `jobgate doctor --repair` mends")
}

impl GroupStore {
    async fn ask_of<T: DeserializeOwned>(&self, lane: &LaneId, question: Question<'_>) -> Result<T, Failure> {
        Ok(self.ask(Question { topic: "spread", lane: Some(lane), ..question }).await?.1)
    }

    /// The first entries in the tail of a lane's list, and whether they fill a chunk.
    pub async fn tail(&self, lane: &LaneId, kind: &str) -> Result<(Vec<Entry>, bool), Failure> {
        self.ask_of(lane, Question { question: "tail", kind: Some(kind), with_entries: true, ..Question::default() })
            .await
    }

    /// The chunks that a lane is waiting for. A record is empty if its index is damaged.
    pub async fn awaited(&self, lane: &LaneId) -> Result<Vec<Wanted>, Failure> {
        self.ask_of(lane, Question { question: "awaited", ..Question::default() }).await
    }

    /// Whether a chunk is in one of the lane's indexes, or is being moved.
    pub(super) async fn knows(&self, lane: &LaneId, record: &ChunkRecord) -> Result<bool, Failure> {
        self.ask_of(lane, Question { question: "knows", record: Some(record), ..Question::default() }).await
    }

    /// A chunk's entries after the first `skip`, as they will leave the lane.
    pub(super) async fn entries_in(
        &self,
        lane: &LaneId,
        record: &ChunkRecord,
        skip: usize,
    ) -> Result<Vec<Entry>, Failure> {
        if record.jobs() == 0 {
            return Err(damaged_index(lane));
        }
        let unreadable = |why| out_of_reach(lane, format_args!("a chunk of {} jobs {why}", record.jobs()));
        let entries = Vec::from_iter(self.chunk(record).await.map_err(unreadable)?.entries.into_iter().skip(skip));
        if !record.has_asks() {
            return Ok(entries);
        }
        self.ask_of(
            lane,
            Question { question: "current", entries: &entries, with_entries: true, ..Question::default() },
        )
        .await
    }
}
