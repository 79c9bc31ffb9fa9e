//! The steps that convert an older storage format. `lua/convert.lua` takes them, and `crate::convert` sends them.

use std::collections::BTreeMap;

use redis::{Cmd, FromRedisValue};
use serde::{Deserialize, Serialize, de::DeserializeOwned};

use super::roster::process_of;
use crate::{
    Limit,
    protocol::{
        FORMAT, Store,
        backlog::{
            chunk::{ChunkRecord, Unreadable},
            entry::Entry,
        },
        call::declaration::Version,
        garbled,
        group::GroupStore,
        ids::LimitId,
    },
    redis::Failure,
};

/// Which older processes keep a conversion from beginning.
#[derive(Clone, Copy, Serialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum WaitsFor {
    Live,
    /// Also those that did not say goodbye, and may only have been kept away by an outage.
    Silent,
}

#[derive(Default, Serialize)]
struct FleetRequest {
    fleet: &'static str,
    waits: Option<WaitsFor>,
    any_loop: bool,
}

/// The older processes that a conversion has to wait for. There are none here if all are silent.
#[derive(Debug, Default, PartialEq)]
pub(crate) struct Older {
    pub processes: Vec<String>,
    /// Whether a resume loop that the roster does not name is running.
    pub has_loop: bool,
}

/// What a step has asked for. `lua/convert/old.lua` describes it.
#[derive(Default, Serialize)]
pub(crate) struct Answers {
    pub versions: BTreeMap<LimitId, Version>,
    pub identities: BTreeMap<String, String>,
    pub chunk: Option<ChunkRecord>,
    #[serde(skip)]
    pub entries: Vec<Entry>,
}

#[derive(Serialize)]
struct GroupRequest<'a> {
    #[serde(flatten)]
    answers: &'a Answers,
    /// In milliseconds, in case the group has none of its own.
    lease: u64,
    budget: u32,
}

/// The reply to a step, whose rules have the old form `R`.
#[derive(Default, Deserialize)]
#[serde(default)]
pub(crate) struct Stepped<R> {
    pub done: bool,
    pub unreadable: u64,
    pub rules: Vec<(LimitId, R, Vec<Limit>)>,
    pub entries: Vec<(String, String, Entry)>,
    pub chunk: Option<ChunkRecord>,
}

impl Store {
    /// The format that the fleet has yet to be converted from, if any.
    pub async fn older_format(&self) -> Result<Option<u32>, Failure> {
        let mut command = redis::cmd("HMGET");
        command.arg((self.registry_key(), "converting", "format", "pass"));
        let (converting, format, pass): (Option<u32>, Option<u32>, Option<u64>) = self.link.command(&command).await?;
        // A fleet of format 1 that has only ever had a resume loop does not say so.
        Ok(converting.or(format).or(pass.map(|_| 1)).filter(|format| *format < FORMAT))
    }

    async fn convert_fleet<T: FromRedisValue>(&self, request: FleetRequest) -> Result<T, Failure> {
        let request = rmp_serde::to_vec_named(&request).expect("plain values encode into a Vec");
        let add = |command: &mut Cmd| {
            command.arg((2, self.registry_key(), self.roster_key(), &request));
        };
        self.scripts.convert.send(add, |command| self.registry_writer.write_leniently(command)).await
    }

    /// Shuts older processes out of the registry, unless there are some to wait for. With `any_loop`, their resume
    /// loops count although they have no rules.
    pub async fn begin_conversion(&self, waits: Option<WaitsFor>, any_loop: bool) -> Result<Option<Older>, Failure> {
        let found: Option<(Vec<String>, bool)> =
            self.convert_fleet(FleetRequest { fleet: "begin", waits, any_loop }).await?;
        Ok(found.map(|(roster, has_loop)| {
            // A member is "SET SESSION", with "- " before it while its process shuts down.
            let sessions = roster.iter().filter_map(|member| member.trim_start_matches("- ").split_once(' '));
            let mut processes = Vec::from_iter(sessions.map(|(_, session)| process_of(session).to_owned()));
            processes.sort();
            Older { processes, has_loop }
        }))
    }

    pub async fn finish_conversion(&self) -> Result<(), Failure> {
        self.convert_fleet(FleetRequest { fleet: "finish", ..FleetRequest::default() }).await
    }
}

impl GroupStore {
    pub async fn convert_step<R: DeserializeOwned + Default>(
        &self,
        answers: &Answers,
        lease: u64,
    ) -> Result<Stepped<R>, Failure> {
        let request = GroupRequest { answers, lease, budget: 0 };
        let request = rmp_serde::to_vec_named(&request).expect("plain values encode into a Vec");
        let add = |command: &mut Cmd| {
            self.add_keys(command, "semaphores");
            command.arg(&request).arg(Vec::from_iter(answers.entries.iter().map(|entry| &entry.0[..])));
        };
        let reply: Vec<u8> =
            self.store.scripts.convert.send(add, |command| self.writer.write_leniently(command)).await?;
        rmp_serde::from_slice(&reply).map_err(garbled)
    }

    /// A chunk's entries, or why they are lost. A damaged chunk is put away, as a repair would.
    pub async fn entries_to_convert(&self, record: &ChunkRecord) -> Result<Result<Vec<Entry>, Unreadable>, Failure> {
        match self.chunk(record).await {
            Ok(chunk) => Ok(Ok(chunk.entries)),
            Err(why @ Unreadable::OutOfReach(_)) => {
                Err(Failure { message: format!("a chunk {why}"), code: None, in_doubt: false })
            }
            Err(why) => self.put_chunk_away(&record.id()).await.map(|()| Err(why)),
        }
    }
}
