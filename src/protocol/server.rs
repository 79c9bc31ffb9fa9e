//! What the state Redis says of itself.

use std::collections::BTreeSet;

use redis::{InfoDict, Value};

use super::{Store, garbled, group::GroupStore};
use crate::{Error, redis::Failure};

const FULL: &str = "the state Redis is full: it has reached maxmemory, and parks no new job until there is room. \
    Raise maxmemory, raise a limit so that a backlog drains, or purge one";

const TRY_SCRIPTS: &str = include_str!("../../lua/small/try_scripts.lua");
const TRY_MEMORY: &str = include_str!("../../lua/small/try_memory.lua");

impl Store {
    /// Whether a server that has one of these groups is full. One that does not answer is not.
    pub async fn is_full_for(&self, groups: impl Iterator<Item = &GroupStore>) -> bool {
        let servers = groups.take(if self.link.is_cluster() { usize::MAX } else { 1 });
        futures_util::future::join_all(servers.map(GroupStore::is_full)).await.into_iter().flatten().any(|full| full)
    }

    /// Connects, so that a Redis that is away is reported as that.
    pub async fn reach(&self) -> Result<(), Failure> {
        self.link.connect().await
    }

    /// Refuses a server that cannot run the gate's scripts, whatever version it gives. Any other
    /// failure is left for the next call to report.
    pub async fn check_scripts(&self) -> Result<(), Error> {
        let declared = self.registry_key();
        let in_its_slot = format!("{declared}:never-exists");
        match self.link.command::<()>(redis::cmd("EVAL").arg((TRY_SCRIPTS, 1, &declared, in_its_slot))).await {
            Err(failure) if failure.is_lasting() && (failure.is("ERR") || failure.is("NOPERM")) => {
                let problem = format!(
                    "it cannot run jobgate's scripts, which need Redis 7.0 or Valkey, and a user who may run them \
                    on the keys {}:* ({failure})",
                    self.prefix
                );
                Err(Error::setting("state Redis", problem))
            }
            _ => Ok(()),
        }
    }

    /// Refuses a Redis that is too old, and returns warnings about its settings. `INFO` serves
    /// for both, as hosted Redis may refuse `CONFIG`.
    pub async fn check_server(&self) -> Result<Vec<String>, Error> {
        let nodes = match self.link.command(redis::cmd("INFO").arg("all")).await {
            Ok(Value::Map(nodes)) => nodes.into_iter().map(|(_, info)| info).collect(),
            Ok(info) => vec![info],
            // On a Cluster, INFO needs every shard to answer, and the gate does not.
            Err(failure) if failure.is("NOPERM") || failure.is("ERR") || self.link.is_cluster() => {
                return Ok(vec![format!("Redis's version and maxmemory-policy could not be checked: {failure}")]);
            }
            Err(failure) => return Err(failure.into()),
        };
        let nodes: Vec<InfoDict> =
            nodes.into_iter().map(redis::from_redis_value).collect::<Result<_, _>>().map_err(garbled)?;
        let mut warnings = BTreeSet::new();
        for info in &nodes {
            warnings.extend(check_info(info, self.link.is_cluster())?);
            warnings.extend(is_at_maxmemory(info).then(|| FULL.into()));
        }
        Ok(Vec::from_iter(warnings))
    }
}

impl GroupStore {
    /// Whether the server that has this group is at `maxmemory`. It costs one empty script, which
    /// Redis refuses just as it would refuse a job.
    pub async fn is_full(&self) -> Result<bool, Failure> {
        match self.store.link.command::<()>(redis::cmd("EVAL").arg(TRY_MEMORY).arg(1).arg(self.key("semaphores"))).await
        {
            Err(failure) if failure.is("OOM") => Ok(true),
            answer => answer.map(|()| false),
        }
    }
}

/// A full server hovers just above and below its limit, so the last hundredth counts too.
fn is_at_maxmemory(info: &InfoDict) -> bool {
    let bytes = |name| info.get::<u64>(name).unwrap_or(0);
    let (used, most) = (bytes("used_memory").saturating_sub(bytes("mem_not_counted_for_evict")), bytes("maxmemory"));
    most > 0 && used >= most - most / 100
}

fn check_info(info: &InfoDict, as_cluster: bool) -> Result<Option<String>, Error> {
    let field = |name| info.get::<String>(name).unwrap_or_default();
    if info.contains_key(&"dragonfly_version") {
        return Err(Error::setting(
            "state Redis",
            "it is Dragonfly, which cannot run jobgate's scripts: use Redis or Valkey",
        ));
    }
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
    use crate::{redis::Link, testing::TestRedis};

    #[tokio::test]
    async fn a_redis_at_maxmemory_is_reported_as_full() {
        let redis = TestRedis::start();
        let store = Store::new(Link::new("url", &redis.url()).unwrap(), "jobgate");
        for (maxmemory, full) in [("0", false), ("1", true), ("1gb", false)] {
            store.link.command::<()>(redis::cmd("CONFIG").arg(&["SET", "maxmemory", maxmemory])).await.unwrap();
            assert_eq!(store.group("W").is_full().await.unwrap(), full);
            assert_eq!(store.check_server().await.unwrap(), Vec::from_iter(full.then_some(FULL)));
        }
    }

    #[test]
    fn dragonfly_is_refused_although_it_gives_a_redis_version() {
        let info = InfoDict::new("redis_version:7.4.0\r\ndragonfly_version:df-v1.30.0\r\n");
        assert!(check_info(&info, false).unwrap_err().to_string().contains("it is Dragonfly"));
    }

    #[test]
    fn a_redis_before_7_is_refused() {
        let check = |version: &str| check_info(&InfoDict::new(&format!("redis_version:{version}\r\n")), false);
        assert!(check("6.2.14").unwrap_err().to_string().contains("version 6.2.14, and jobgate needs 7.0"));
        assert_eq!(check("7.0.0"), Ok(None));
        assert_eq!(check("10.1.0"), Ok(None));
    }
}
