//! The registry of groups, workers and flagged workers.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap},
    time::Duration,
};

use redis::Cmd;

use super::{Store, garbled, inspect::between};
use crate::link::Failure;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Flagged {
    /// Flagged, at this version of the registry, which is about that time.
    Since(u64),
    /// No longer flagged, from this time.
    Until(u64),
}

#[derive(Debug, Default)]
pub(crate) struct Registry {
    pub version: Option<u64>,
    pub groups: BTreeSet<String>,
    /// Each worker's group.
    pub workers: BTreeMap<String, String>,
    pub flagged: HashMap<String, Flagged>,
}

impl Registry {
    pub fn workers_of<'a>(&'a self, group: &'a str) -> impl Iterator<Item = &'a str> {
        self.workers.iter().filter(move |(_, of)| *of == group).map(|(worker, _)| worker.as_str())
    }
}

impl Store {
    pub(super) fn registry_key(&self) -> String {
        format!("{}:{{registry}}", self.prefix)
    }

    /// Redis's time, as the registry's node last told it.
    pub fn now(&self) -> u64 {
        self.clock.now()
    }

    pub(super) async fn change_registry(&self, action: &str, args: &[&str]) -> Result<Vec<String>, Failure> {
        let add = |command: &mut Cmd| {
            command.arg(1).arg(self.registry_key()).arg(action).arg(self.format()).arg(args);
        };
        let mut reply: Vec<String> = self.scripts.registry.run(&self.link, add).await?;
        self.clock.saw(reply.remove(0).parse().map_err(garbled)?);
        self.saw_format(reply.remove(0).parse().map_err(garbled)?);
        Ok(reply)
    }

    /// Enters workers with their groups; or none, and returns one that is in another group.
    pub async fn enter(&self, workers: &[(&str, &str)]) -> Result<Option<[String; 2]>, Failure> {
        let args: Vec<_> = workers.iter().flat_map(|&(worker, group)| [worker, group]).collect();
        Ok(self.change_registry("enter", &args).await?.try_into().ok())
    }

    pub async fn flag(&self, workers: &[&str]) -> Result<(), Failure> {
        self.change_registry("flag", workers).await.map(drop)
    }

    pub async fn unflag(&self, worker: &str, since: u64) -> Result<(), Failure> {
        self.change_registry("unflag", &[worker, &since.to_string()]).await.map(drop)
    }

    pub async fn forget(&self, worker: &str) -> Result<(), Failure> {
        self.change_registry("forget", &[worker]).await.map(drop)
    }

    pub async fn note_pass(&self) -> Result<(), Failure> {
        self.change_registry("pass", &[]).await.map(drop)
    }

    /// How long ago a resume loop last made a pass.
    pub async fn since_last_pass(&self) -> Result<Option<Duration>, Failure> {
        self.change_registry("time", &[]).await?;
        Ok(self.registry_field("pass").await?.map(|pass| between(pass, self.now())))
    }

    async fn registry_field(&self, field: &str) -> Result<Option<u64>, Failure> {
        self.link.command(redis::cmd("HGET").arg(self.registry_key()).arg(field)).await
    }

    pub async fn registry(&self) -> Result<Registry, Failure> {
        let fields: HashMap<String, String> = self.link.command(redis::cmd("HGETALL").arg(self.registry_key())).await?;
        let mut registry = Registry::default();
        for (field, value) in fields {
            match field.split_once(':') {
                Some(("g", group)) => drop(registry.groups.insert(group.into())),
                Some(("w", worker)) => drop(registry.workers.insert(worker.into(), value)),
                Some(("f", worker)) => {
                    let time: i64 = value.parse().map_err(garbled)?;
                    let flagged = if time < 0 { Flagged::Until } else { Flagged::Since };
                    registry.flagged.insert(worker.into(), flagged(time.unsigned_abs()));
                }
                None if field == "version" => registry.version = value.parse().ok(),
                None if field == "format" => self.saw_format(value.parse().unwrap_or_default()),
                _ => {}
            }
        }
        Ok(registry)
    }
}
