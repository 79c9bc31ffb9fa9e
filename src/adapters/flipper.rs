//! Flags from the Redis adapter of Flipper, the Ruby feature-flag gem.

use std::{
    collections::{HashMap, HashSet},
    sync::{
        Mutex,
        atomic::{AtomicBool, Ordering},
    },
    time::Duration,
};

use async_trait::async_trait;

use crate::{BoxError, Defer, Error, FlagSource, Flags, redis::Link};

const RUN: &str = "run_sidekiq_jobs_";
const DROP: &str = "drop_sidekiq_jobs_";

/// Flipper enables a feature by emptying its hash and then filling it, and an empty hash means
/// disabled. So a feature that has just become empty is read again after this long.
const ENABLING_TAKES: Duration = Duration::from_millis(250);

/// What a feature's gates say.
#[derive(Clone, Copy, PartialEq)]
enum Enabled {
    /// It has none of the gates that are read.
    Empty,
    Percent(f64),
    /// Only for what an expression matches, which takes Flipper to work out.
    ByExpression,
}

/// Reads two features per worker from Flipper's Redis:
///
/// | feature | never defined | disabled | enabled | a percentage |
/// |---|---|---|---|---|
/// | `run_sidekiq_jobs_<Worker>` | runs | deferred | runs | that share is allowed |
/// | `drop_sidekiq_jobs_<Worker>` | kept | kept | dropped | dropped only at 100 |
///
/// Of the percentages of time and of actors, the larger counts. Gates for single actors and
/// groups are not read. A feature that is enabled only by an expression neither defers nor drops.
#[derive(Debug)]
pub struct Flipper {
    link: Link,
    key_prefix: String,
    /// The features that were empty at the last read.
    disabled: Mutex<HashSet<String>>,
    /// Whether the last read found no feature at all.
    found_none: AtomicBool,
}

impl Flipper {
    /// Flipper's Redis, by a URL as for [`Gate::builder`](crate::Gate::builder). It connects on first use.
    pub fn new(url: &str) -> Result<Self, Error> {
        Link::new("Flipper URL", url).map(Self::on)
    }

    /// Flipper's Redis, by the application's own pool, from which each read borrows a connection.
    pub fn from_pool(pool: deadpool_redis::Pool) -> Self {
        Self::on(Link::from_pool(pool).borrowing())
    }

    fn on(link: Link) -> Self {
        Self { link, key_prefix: String::new(), disabled: Mutex::default(), found_none: AtomicBool::new(false) }
    }

    /// The `key_prefix` that Flipper's Redis adapter is given, with its colon if it has one.
    #[must_use]
    pub fn key_prefix(self, prefix: impl Into<String>) -> Self {
        Self { key_prefix: prefix.into(), ..self }
    }

    async fn feature(&self, name: String) -> Result<(String, Enabled), BoxError> {
        let gates = ["boolean", "percentage_of_time", "percentage_of_actors", "expression"];
        let [boolean, time, actors, expression]: [Option<String>; 4] =
            self.link.command(redis::cmd("HMGET").arg(format!("{}{name}", self.key_prefix)).arg(&gates)).await?;
        let percent = [time, actors].iter().flatten().filter_map(|text| text.trim().parse().ok()).reduce(f64::max);
        let enabled = match percent {
            _ if matches!(boolean.as_deref(), Some("true" | "1")) => Enabled::Percent(100.0),
            Some(percent) if percent > 0.0 => Enabled::Percent(percent),
            _ if expression.is_some() => Enabled::ByExpression,
            Some(_) => Enabled::Percent(0.0),
            None => Enabled::Empty,
        };
        Ok((name, enabled))
    }

    async fn features(&self) -> Result<HashMap<String, Enabled>, BoxError> {
        let key = format!("{}flipper_features", self.key_prefix);
        let mut names: Vec<String> = self.link.command(redis::cmd("SMEMBERS").arg(&key)).await?;
        if !self.found_none.swap(names.is_empty(), Ordering::Relaxed) && names.is_empty() {
            log!(warn, key, "Flipper's Redis lists no features; if Flipper has a key_prefix, give jobgate the same");
        }
        names.retain(|name| name.starts_with(RUN) || name.starts_with(DROP));
        let reads = Vec::from_iter(names.into_iter().map(|name| self.feature(name)));
        Ok(HashMap::from_iter(futures_util::future::try_join_all(reads).await?))
    }

    /// The features, of which none is taken for disabled until two reads have found it empty.
    async fn settled_features(&self) -> Result<HashMap<String, Enabled>, BoxError> {
        let empty_in = |features: &HashMap<String, Enabled>| -> HashSet<String> {
            features.iter().filter(|(_, enabled)| **enabled == Enabled::Empty).map(|(name, _)| name.clone()).collect()
        };
        let mut features = self.features().await?;
        let empty = empty_in(&features);
        if !empty.is_subset(&self.disabled.lock().expect("no panic holds this lock")) {
            tokio::time::sleep(ENABLING_TAKES.min(self.link.timeout())).await;
            let mut later = self.features().await?;
            features.retain(|name, _| !empty.contains(name));
            features.extend(empty.iter().filter_map(|name| later.remove_entry(name)));
        }
        *self.disabled.lock().expect("no panic holds this lock") = empty_in(&features);
        Ok(features)
    }
}

#[async_trait]
impl FlagSource for Flipper {
    fn name(&self) -> String {
        "flipper".into()
    }

    async fn flags(&self) -> Result<HashMap<String, Flags>, BoxError> {
        let mut flags = HashMap::<String, Flags>::new();
        for (feature, enabled) in self.settled_features().await? {
            let percent = match enabled {
                Enabled::Empty => 0.0,
                Enabled::Percent(percent) => percent,
                Enabled::ByExpression => continue,
            };
            match (feature.strip_prefix(RUN), feature.strip_prefix(DROP)) {
                (Some(worker), _) if percent < 100.0 => {
                    flags.entry(worker.into()).or_default().defer = Defer::allow_percent(percent)?;
                }
                (_, Some(worker)) if percent >= 100.0 => flags.entry(worker.into()).or_default().drop = true,
                _ => {}
            }
        }
        Ok(flags)
    }
}
