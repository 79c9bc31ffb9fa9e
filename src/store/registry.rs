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

#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Registry {
    pub version: Option<u64>,
    pub groups: BTreeSet<String>,
    /// Each worker's group.
    pub workers: BTreeMap<String, String>,
    pub flagged: HashMap<String, Flagged>,
    /// Each group's workers, if it has any.
    members: HashMap<String, BTreeSet<String>>,
}

/// The version before, the version, and the fields that were set or deleted.
type LogEntry = (u64, u64, Vec<(String, Option<String>)>);

impl Registry {
    pub fn workers_of<'a>(&'a self, group: &'a str) -> impl Iterator<Item = &'a str> {
        self.members.get(group).into_iter().flatten().map(String::as_str)
    }

    /// Whether a group has a worker. The registry keeps one whose workers have all been forgotten.
    pub fn is_in_use(&self, group: &str) -> bool {
        self.members.contains_key(group)
    }

    fn set_group_of(&mut self, worker: &str, group: Option<String>) {
        if let Some(old) = self.workers.remove(worker)
            && self.members.get_mut(&old).is_some_and(|members| members.remove(worker) && members.is_empty())
        {
            self.members.remove(&old);
        }
        if let Some(group) = group {
            self.members.entry(group.clone()).or_default().insert(worker.into());
            self.workers.insert(worker.into(), group);
        }
    }
}

impl Store {
    pub(super) fn registry_key(&self) -> String {
        format!("{}:{{registry}}", self.prefix)
    }

    fn log_key(&self) -> String {
        self.registry_key() + ":log"
    }

    /// Redis's time, as the registry's node last told it.
    pub fn now(&self) -> u64 {
        self.clock.now()
    }

    pub(super) async fn change_registry(&self, action: &str, args: &[&str]) -> Result<Vec<String>, Failure> {
        let add = |command: &mut Cmd| {
            command.arg((2, self.registry_key(), self.log_key())).arg(action).arg(self.format()).arg(args);
        };
        let send = |command: Cmd| async move {
            match action {
                "time" | "pass" => self.link.command(&command).await,
                "enter" if args.is_empty() => self.link.command(&command).await,
                "enter" => self.registry_writer.write_leniently(command).await,
                _ => self.registry_writer.write(command).await,
            }
        };
        let mut reply: Vec<String> = self.scripts.registry.send(add, send).await?;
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
            self.take_field(&mut registry, &field, Some(value))?;
        }
        Ok(registry)
    }

    /// The registry at `version` or later. It reads only what has changed since `known`, if the log has that.
    pub async fn registry_after(&self, known: &Registry, version: Option<u64>) -> Result<Registry, Failure> {
        let Some(from) = known.version.filter(|_| known.version < version) else { return self.registry().await };
        let mut command = redis::cmd("ZRANGE");
        command.arg((self.log_key(), format!("({from}"), "+inf", "BYSCORE"));
        let log: Vec<Vec<u8>> = match self.link.command(&command).await {
            Err(failure) if failure.is("WRONGTYPE") => Vec::new(),
            log => log?,
        };
        let mut registry = known.clone();
        for entry in log {
            let entry = serde_json::from_slice::<LogEntry>(&entry).ok();
            let Some((_, after, fields)) = entry.filter(|entry| Some(entry.0) == registry.version) else { break };
            fields.into_iter().try_for_each(|(field, value)| self.take_field(&mut registry, &field, value))?;
            registry.version = Some(after);
        }
        if registry.version < version { self.registry().await } else { Ok(registry) }
    }

    fn take_field(&self, registry: &mut Registry, field: &str, value: Option<String>) -> Result<(), Failure> {
        match (field.split_once(':'), value) {
            (Some(("g", group)), _) => drop(registry.groups.insert(group.into())),
            (Some(("w", worker)), group) => registry.set_group_of(worker, group),
            (Some(("f", worker)), None) => drop(registry.flagged.remove(worker)),
            (Some(("f", worker)), Some(time)) => {
                let time: i64 = time.parse().map_err(garbled)?;
                let flagged = if time < 0 { Flagged::Until } else { Flagged::Since };
                registry.flagged.insert(worker.into(), flagged(time.unsigned_abs()));
            }
            (None, Some(value)) if field == "version" => registry.version = value.parse().ok(),
            (None, Some(value)) if field == "format" => self.saw_format(value.parse().unwrap_or_default()),
            _ => {}
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{link::Link, testing::TestRedis};

    #[tokio::test]
    async fn the_log_gives_the_same_registry_as_a_whole_read_though_it_has_gaps() {
        let redis = TestRedis::start();
        let store = Store::new(Link::new("url", &redis.url()).unwrap(), "jobgate");
        let (mut random, mut known) = (fastrand::Rng::with_seed(1), Registry::default());
        for _ in 0..400 {
            let (worker, group) = (format!("W \"é{}", random.u8(..6)), format!("G{}", random.u8(..3)));
            let run = async |command: &mut Cmd| store.link.command::<()>(command).await.unwrap();
            match (random.u8(..12), known.flagged.get(&worker)) {
                (0..3, _) => drop(store.enter(&[(&worker, &group)]).await.unwrap()),
                (3..6, _) => store.flag(&[&worker]).await.unwrap(),
                (6..8, Some(Flagged::Since(since))) => store.unflag(&worker, *since).await.unwrap(),
                (8, _) => run(redis::cmd("DEL").arg(store.log_key())).await,
                // The first release keeps no log.
                (9, _) => {
                    let version = store.registry_version().await.unwrap().unwrap_or_default() + 1;
                    let fields = (format!("f:{worker}"), "+1", "version", version);
                    run(redis::cmd("HSET").arg(store.registry_key()).arg(fields)).await;
                }
                _ => store.forget(&worker).await.unwrap(),
            }
            if random.bool() {
                known = store.registry_after(&known, store.registry_version().await.unwrap()).await.unwrap();
                assert_eq!(known, store.registry().await.unwrap());
            }
        }
    }
}
