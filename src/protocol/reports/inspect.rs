//! Questions about a group, which change nothing. The files in `lua/reports` answer them.

use std::time::Duration;

use redis::Cmd;
use serde::{Deserialize, Serialize, de::DeserializeOwned};

use crate::{
    Change, Level, MAX_PAYLOAD_BYTES,
    protocol::{
        backlog::chunk::ChunkRecord,
        call::outcome::Belongings,
        garbled,
        group::GroupStore,
        ids::{LaneId, LimitId},
    },
    redis::Failure,
};

/// The most that one question reads, so that none holds Redis up.
pub(crate) const PAGE: usize = 100;
/// The cursor with which a scan starts, and ends.
pub(crate) const START: &str = "0";

#[derive(Default, Serialize)]
pub(in crate::protocol) struct Question<'a> {
    /// A file in `lua/`, and the function there.
    pub question: &'a str,
    pub limits: &'a [LimitId],
    pub lane: Option<&'a LaneId>,
    pub index: &'a str,
    pub cursor: &'a str,
    pub from: u64,
    pub to: Option<u64>,
    pub skip: u64,
    pub count: usize,
    pub with_entries: bool,
    /// The kind of one of the lane's tiers.
    pub kind: &'a str,
    pub record: Option<&'a ChunkRecord>,
    pub worker: &'a str,
    pub alone: bool,
}

#[derive(Deserialize)]
struct StoredChange {
    at: u64,
    semaphore: LimitId,
    what: String,
    who: String,
    why: String,
}

pub(crate) fn between(from: u64, to: u64) -> Duration {
    Duration::from_millis(to.saturating_sub(from))
}

impl GroupStore {
    /// Returns Redis's time, and the answer.
    pub(in crate::protocol) async fn ask_with_time<T: DeserializeOwned>(
        &self,
        question: Question<'_>,
    ) -> Result<(u64, T), Failure> {
        let encoded = rmp_serde::to_vec_named(&question).expect("plain values encode into a Vec");
        let add = |command: &mut Cmd| {
            self.add_keys(command, "semaphores");
            command.arg(&encoded);
        };
        // A page of entries ends with the first that takes it past its size, and that may be the largest.
        let link = self.store.link.expecting(if question.with_entries { MAX_PAYLOAD_BYTES } else { 0 });
        let reply: Vec<u8> = self.store.scripts.read.run(&link, add).await?;
        let (now, answer) = rmp_serde::from_slice(&reply).map_err(garbled)?;
        self.clock.saw(now);
        Ok((now, answer))
    }

    pub(in crate::protocol) async fn ask<T: DeserializeOwned>(&self, question: Question<'_>) -> Result<T, Failure> {
        Ok(self.ask_with_time(question).await?.1)
    }

    /// How many of a worker's jobs would lose their order if it moved to another group now.
    pub async fn ordered_jobs(&self, worker: &str) -> Result<u64, Failure> {
        self.ask(Question { question: "admin.worker.ordered_jobs", worker, ..Question::default() }).await
    }

    /// What would follow a worker to another group. The controls of keys do if it is `alone` here.
    pub async fn belongings(&self, worker: &str, alone: bool) -> Result<Belongings, Failure> {
        self.ask(Question { question: "admin.worker.belongings", worker, alone, ..Question::default() }).await
    }

    /// The newest changes to the group named `name`.
    pub async fn changes(&self, name: &str, count: usize) -> Result<Vec<Change>, Failure> {
        let last = count.clamp(1, 2000) - 1;
        let stored: Vec<Vec<u8>> =
            self.store.link.command(redis::cmd("LRANGE").arg(self.key("changes")).arg(0).arg(last)).await?;
        let change = |bytes: &Vec<u8>| {
            let StoredChange { at, semaphore: limit, what, who, why } =
                rmp_serde::from_slice(bytes).map_err(garbled)?;
            let name = if limit.level() == Level::Worker { limit.name().into() } else { name.into() };
            let (key, per) = ((limit.level() == Level::Key).then(|| limit.name().into()), limit.per().map(Into::into));
            Ok(Change { age: between(at, self.clock.now()), at, name, key, per, what, who, why })
        };
        stored.iter().map(change).collect()
    }
}
