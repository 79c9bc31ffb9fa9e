//! What the state Redis says of itself.

use std::collections::BTreeSet;

use redis::{InfoDict, Value};

use super::{Store, garbled};
use crate::{Error, link::Failure};

impl Store {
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
