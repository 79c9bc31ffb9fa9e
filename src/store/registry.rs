//! The registry of groups, workers and flagged workers, and what Redis says of itself.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap},
    time::Duration,
};

use redis::{Cmd, InfoDict, Value};

use super::{Store, garbled, inspect::between};
use crate::{Error, link::Failure};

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
    fn registry_key(&self) -> String {
        format!("{}:{{registry}}", self.prefix)
    }

    /// Redis's time, as the registry's node last told it.
    pub fn now(&self) -> u64 {
        self.clock.now()
    }

    async fn change_registry(&self, action: &str, args: &[&str]) -> Result<Vec<String>, Failure> {
        let add = |command: &mut Cmd| {
            command.arg(1).arg(self.registry_key()).arg(action).arg(args);
        };
        let mut reply: Vec<String> = self.scripts.registry.run(&self.link, add).await?;
        self.clock.saw(reply.remove(0).parse().map_err(garbled)?);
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

    pub async fn registry_version(&self) -> Result<Option<u64>, Failure> {
        self.registry_field("version").await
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
                _ => {}
            }
        }
        Ok(registry)
    }

    /// Connects, so that a Redis that is away is reported as that.
    pub async fn reach(&self) -> Result<(), Failure> {
        self.link.connect().await
    }

    /// Refuses a Redis that is too old, and returns warnings about its settings. `INFO` serves
    /// for both, as hosted Redis may refuse `CONFIG`.
    pub async fn check_server(&self) -> Result<Vec<String>, Error> {
        let nodes = match self.link.command(&redis::cmd("INFO")).await {
            Ok(Value::Map(nodes)) => nodes.into_iter().map(|(_, info)| info).collect(),
            Ok(info) => vec![info],
            // On a Cluster, INFO needs every shard to answer, and the gate does not.
            Err(failure) if failure.is("NOPERM") || self.link.is_cluster() => {
                return Ok(vec![format!("Redis's version and maxmemory-policy could not be checked: {failure}")]);
            }
            Err(failure) => return Err(failure.into()),
        };
        let mut warnings = BTreeSet::new();
        for info in nodes {
            let info = redis::from_redis_value(info).map_err(garbled)?;
            warnings.extend(check_info(&info, self.link.is_cluster())?);
        }
        Ok(Vec::from_iter(warnings))
    }
}

fn check_info(info: &InfoDict, as_cluster: bool) -> Result<Option<String>, Error> {
    let field = |name| info.get::<String>(name).unwrap_or_default();
    let version = field("redis_version");
    if version.split('.').next().and_then(|major| major.parse().ok()).is_some_and(|major: u32| major < 7) {
        return Err(Error::setting("state Redis", format!("it is version {version}, and jobgate needs 7.0 or later")));
    }
    if field("cluster_enabled") == "1" && !as_cluster {
        return Err(Error::setting("state URL", "this server is part of a Cluster: use redis+cluster://"));
    }
    let policy = field("maxmemory_policy");
    Ok((!matches!(&*policy, "noeviction" | "")).then(|| {
        format!("the state Redis has maxmemory-policy {policy}, which can lose or repeat jobs when it fills up: set it to noeviction")
    }))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_redis_before_7_is_refused() {
        let check = |version: &str| check_info(&InfoDict::new(&format!("redis_version:{version}\r\n")), false);
        assert!(check("6.2.14").unwrap_err().to_string().contains("version 6.2.14, and jobgate needs 7.0"));
        assert_eq!(check("7.0.0"), Ok(None));
        assert_eq!(check("10.1.0"), Ok(None));
    }
}
