//! The registry of groups, workers and flagged workers.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap},
    time::Duration,
};

use redis::Cmd;

use crate::{
    protocol::{Store, garbled, reports::inspect::between},
    redis::Failure,
};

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
    /// By worker, the rule set that last moved it to another group.
    pub movers: HashMap<String, String>,
    /// Each worker with a group that it was in before, and that still has some of its jobs.
    pub former: BTreeSet<(String, String)>,
    /// Each group's workers, if it has any, and how many reasons each has to be among them.
    members: HashMap<String, BTreeMap<String, u8>>,
}

/// The version before, the version, and the fields that were set or deleted.
type LogEntry = (u64, u64, Vec<(String, Option<String>)>);

impl Registry {
    /// A group's workers, with those that have left it and still have jobs there.
    pub fn workers_of<'a>(&'a self, group: &'a str) -> impl Iterator<Item = &'a str> {
        self.members.get(group).into_iter().flat_map(BTreeMap::keys).map(String::as_str)
    }

    /// The groups that a worker was in before, and that still have some of its jobs.
    pub fn former_groups<'a>(&'a self, worker: &'a str) -> impl Iterator<Item = &'a str> {
        self.former.iter().filter(move |(former, _)| former == worker).map(|(_, group)| group.as_str())
    }

    /// Whether a group has a worker. The registry keeps one whose workers have all been forgotten.
    pub fn is_in_use(&self, group: &str) -> bool {
        self.members.contains_key(group)
    }

    fn count_member(&mut self, worker: &str, group: &str, joins: bool) {
        let members = self.members.entry(group.into()).or_default();
        let reasons = members.remove(worker).unwrap_or_default() + u8::from(joins) - u8::from(!joins);
        members.extend((reasons > 0).then(|| (worker.into(), reasons)));
        if members.is_empty() {
            self.members.remove(group);
        }
    }

    fn take_field(&mut self, field: &str, value: Option<String>) -> Result<(), Failure> {
        match (field.split_once(':'), value) {
            (Some(("g", group)), _) => drop(self.groups.insert(group.into())),
            (Some(("w", worker)), group) => {
                self.workers.remove(worker).inspect(|old| self.count_member(worker, old, false));
                group.as_ref().inspect(|group| self.count_member(worker, group, true));
                self.workers.extend(group.map(|group| (worker.into(), group)));
            }
            (Some(("o", pair)), value) => {
                let (worker, group) = pair.split_once('\t').ok_or_else(|| garbled("a former group has no worker"))?;
                let pair = (worker.into(), group.into());
                if if value.is_some() { self.former.insert(pair) } else { self.former.remove(&pair) } {
                    self.count_member(worker, group, value.is_some());
                }
            }
            (Some(("m", worker)), None) => drop(self.movers.remove(worker)),
            (Some(("m", worker)), Some(set)) => drop(self.movers.insert(worker.into(), set)),
            (Some(("f", worker)), None) => drop(self.flagged.remove(worker)),
            (Some(("f", worker)), Some(time)) => {
                let time: i64 = time.parse().map_err(garbled)?;
                let flagged = if time < 0 { Flagged::Until } else { Flagged::Since };
                self.flagged.insert(worker.into(), flagged(time.unsigned_abs()));
            }
            (None, Some(value)) if field == "version" => self.version = value.parse().ok(),
            _ => {}
        }
        Ok(())
    }
}

impl Store {
    pub(in crate::protocol) fn registry_key(&self) -> String {
        format!("{}:{{registry}}", self.prefix)
    }

    fn log_key(&self) -> String {
        self.registry_key() + ":log"
    }

    /// Redis's time, as the registry's node last told it.
    pub fn now(&self) -> u64 {
        self.clock.now()
    }

    async fn change_registry(&self, action: &str, args: &[&str]) -> Result<(), Failure> {
        let add = |command: &mut Cmd| {
            command.arg((2, self.registry_key(), self.log_key())).arg(action).arg(args);
        };
        let send = |command: Cmd| async move {
            match action {
                "time" | "pass" => self.link.command(&command).await,
                "enter" if args.is_empty() => self.link.command(&command).await,
                "enter" => self.registry_writer.write_leniently(command).await,
                _ => self.registry_writer.write(command).await,
            }
        };
        self.clock.saw(self.scripts.registry.send(add, send).await?);
        Ok(())
    }

    /// Enters workers with their groups. One that is in a group already stays there.
    pub async fn enter(&self, workers: &[(&str, &str)]) -> Result<(), Failure> {
        let args: Vec<_> = workers.iter().flat_map(|&(worker, group)| [worker, group]).collect();
        self.change_registry("enter", &args).await
    }

    /// Has a rule set move a worker, if that is still in the group `from`.
    pub async fn move_worker(&self, worker: &str, from: &str, to: &str, set: &str) -> Result<(), Failure> {
        self.change_registry("move", &[worker, from, to, set]).await
    }

    /// Says that a group has none of the jobs of a worker that has left it.
    pub async fn drained(&self, worker: &str, group: &str) -> Result<(), Failure> {
        self.change_registry("drained", &[worker, group]).await
    }

    pub async fn flag(&self, workers: &[&str]) -> Result<(), Failure> {
        self.change_registry("flag", workers).await
    }

    pub async fn unflag(&self, worker: &str, since: u64) -> Result<(), Failure> {
        self.change_registry("unflag", &[worker, &since.to_string()]).await
    }

    pub async fn forget(&self, worker: &str) -> Result<(), Failure> {
        self.change_registry("forget", &[worker]).await
    }

    pub async fn note_pass(&self) -> Result<(), Failure> {
        self.change_registry("pass", &[]).await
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
            registry.take_field(&field, Some(value))?;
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
            fields.into_iter().try_for_each(|(field, value)| registry.take_field(&field, value))?;
            registry.version = Some(after);
        }
        if registry.version < version { self.registry().await } else { Ok(registry) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{redis::Link, testing::TestRedis};

    #[tokio::test]
    async fn the_log_gives_the_same_registry_as_a_whole_read_though_it_has_gaps() {
        let redis = TestRedis::start();
        let store = Store::new(Link::new("url", &redis.url()).unwrap(), "jobgate");
        let (mut random, mut known) = (fastrand::Rng::with_seed(1), Registry::default());
        for _ in 0..400 {
            let (worker, group) = (format!("W \"é{}", random.u8(..6)), format!("G{}", random.u8(..3)));
            let run = async |command: &mut Cmd| store.link.command::<()>(command).await.unwrap();
            match (random.u8(..14), known.flagged.get(&worker)) {
                (0..3, _) => store.enter(&[(&worker, &group)]).await.unwrap(),
                (3..6, _) => store.flag(&[&worker]).await.unwrap(),
                (6..8, Some(Flagged::Since(since))) => store.unflag(&worker, *since).await.unwrap(),
                (8, _) => run(redis::cmd("DEL").arg(store.log_key())).await,
                (9..11, _) => {
                    let from = known.workers.get(&worker).filter(|from| **from != group);
                    store.move_worker(&worker, from.map_or("", |from| from), &group, "set").await.unwrap();
                }
                (11, _) => store.drained(&worker, &group).await.unwrap(),
                _ => store.forget(&worker).await.unwrap(),
            }
            if random.bool() {
                known = store.registry_after(&known, store.registry_version().await.unwrap()).await.unwrap();
                assert_eq!(known, store.registry().await.unwrap());
            }
        }
    }
}
