//! Which processes are alive, and which rules they declare. `lua/roster.lua` keeps the roster.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use redis::Cmd;
use serde::{Deserialize, Serialize};

use super::{Store, declaration::Declaration, garbled, group::GroupStore, ids::SemaphoreId, inspect::Question};
use crate::link::Failure;

/// The rule set of the processes that keep no roster.
const FIRST_RELEASE: &str = "first-release";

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

/// Who declares rules, and what it last heard of the others.
#[derive(Debug)]
pub(crate) struct Declarer {
    pub set: String,
    pub process: String,
    pub live: Live,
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
}

#[derive(Deserialize)]
pub(crate) struct StoredRule {
    pub id: SemaphoreId,
    pub in_force: StoredVersion,
    pub others: Vec<StoredVersion>,
}

/// A session's host and process id.
pub(crate) fn process_of(session: &str) -> &str {
    session.rsplit_once('/').map_or(session, |(process, _)| process)
}

/// The name of the rule set that has these declarations.
pub(crate) fn set_name(declarations: &BTreeMap<String, Arc<Declaration>>) -> String {
    redis::Script::new(&format!("{declarations:?}")).get_hash()[..16].into()
}

impl Store {
    fn roster_key(&self) -> String {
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
        let (first_release, members): (bool, Vec<String>) = self.scripts.roster.run(&self.link, add).await?;
        let mut sets = BTreeMap::<_, Vec<_>>::new();
        for (set, session) in members.iter().filter_map(|member| member.split_once(' ')) {
            sets.entry(set.into()).or_default().push(process_of(session).into());
        }
        sets.extend(first_release.then(|| (FIRST_RELEASE.into(), vec!["an earlier release".into()])));
        Ok(sets)
    }
}

impl GroupStore {
    /// The rules of the group and of these workers, with their other versions.
    pub async fn rules(&self, workers: &[&str]) -> Result<Vec<StoredRule>, Failure> {
        let ids = Vec::from_iter(workers.iter().map(|worker| SemaphoreId::worker(worker)));
        Ok(self.ask(Question { topic: "rules", question: "all", semaphores: &ids, ..Question::default() }).await?.1)
    }
}
