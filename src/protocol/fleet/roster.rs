//! Which processes are alive, and which rules they declare. `lua/roster.lua` keeps the roster.

use std::{collections::BTreeMap, time::Duration};

use redis::Cmd;
use serde::{Deserialize, Serialize};

use crate::{
    protocol::{
        Store, call::declaration::Declaration, garbled, group::GroupStore, ids::LimitId, reports::inspect::Question,
    },
    redis::Failure,
};

/// The roster's summary.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Live {
    pub edition: u64,
    /// For each live rule set, the session that acts for it.
    pub sets: BTreeMap<String, String>,
    /// When it changes, the rules of every group are to be chosen again.
    #[serde(skip_serializing)]
    pub upsets: u64,
}

/// What a process tells the roster.
#[derive(Clone, Copy)]
pub(crate) enum Attendance {
    Stay,
    Return,
    Upset,
    Leave,
    Gone,
}

pub(crate) struct Roll {
    /// Whether the caller was not on the roster until now.
    pub joined: bool,
    /// No process can count as dead before this has passed.
    pub next_death: Duration,
    pub live: Live,
}

#[derive(Deserialize)]
pub(crate) struct StoredVersion {
    pub settings: Vec<(String, String)>,
    pub sets: Vec<String>,
    pub in_force: bool,
}

/// A session's host and process id.
pub(crate) fn process_of(session: &str) -> &str {
    session.rsplit_once('/').map_or(session, |(process, _)| process)
}

/// The name of the rule set that has these declarations.
pub(crate) fn set_name(declarations: &BTreeMap<String, Declaration>) -> String {
    crate::protocol::digest(format!("{declarations:?}").as_bytes())[..16].into()
}

impl Store {
    pub(super) fn roster_key(&self) -> String {
        self.registry_key() + ":processes"
    }

    pub async fn attend(&self, what: Attendance, set: &str, session: &str, lasts: Duration) -> Result<Roll, Failure> {
        let action = match what {
            Attendance::Stay => "stay",
            Attendance::Return => "return",
            Attendance::Upset => "upset",
            Attendance::Leave => "leave",
            Attendance::Gone => "gone",
        };
        let add = |command: &mut Cmd| {
            command.arg((2, self.registry_key(), self.roster_key(), action, set, session, lasts.as_millis() as u64));
        };
        let (joined, next_death, live): (bool, u64, String) = self.scripts.roster.run(&self.link, add).await?;
        let live = serde_json::from_str(&live).map_err(garbled)?;
        Ok(Roll { joined, next_death: Duration::from_millis(next_death), live })
    }

    /// The live processes, by rule set.
    pub async fn roster(&self) -> Result<BTreeMap<String, Vec<String>>, Failure> {
        let add = |command: &mut Cmd| {
            command.arg((2, self.registry_key(), self.roster_key(), "list", "", "", 0));
        };
        let members: Vec<String> = self.scripts.roster.run(&self.link, add).await?;
        let mut sets = BTreeMap::<_, Vec<_>>::new();
        for (set, session) in members.iter().filter_map(|member| member.split_once(' ')) {
            sets.entry(set.into()).or_default().push(process_of(session).into());
        }
        Ok(sets)
    }
}

impl GroupStore {
    /// The versions of the rules of the group and of these workers.
    pub async fn rules(&self, workers: &[&str]) -> Result<Vec<(LimitId, Vec<StoredVersion>)>, Failure> {
        let workers = workers.iter().map(|worker| LimitId::worker(worker));
        let limits = &Vec::from_iter([LimitId::group()].into_iter().chain(workers));
        self.ask(Question { question: "reports.status.rules", limits, ..Question::default() }).await
    }
}
