//! Flags from the Redis adapter of Flipper, the Ruby feature-flag gem.

use std::collections::HashMap;

use async_trait::async_trait;

use crate::{BoxError, Defer, Error, FlagSource, Flags, link::Link};

const RUN: &str = "run_sidekiq_jobs_";
const DROP: &str = "drop_sidekiq_jobs_";

/// Reads two features per worker from Flipper's Redis:
///
/// | feature | never defined | disabled | enabled | a percentage |
/// |---|---|---|---|---|
/// | `run_sidekiq_jobs_<Worker>` | runs | deferred | runs | that share is allowed |
/// | `drop_sidekiq_jobs_<Worker>` | kept | kept | dropped | dropped only at 100 |
///
/// Of the percentages of time and of actors, the larger counts. Gates for single actors and
/// groups are not read.
#[derive(Debug)]
pub struct Flipper(Link);

impl Flipper {
    /// Flipper's Redis, by a URL as for [`Gate::builder`](crate::Gate::builder). It connects on first use.
    pub fn new(url: &str) -> Result<Self, Error> {
        Link::new("Flipper URL", url).map(Self)
    }

    /// The share for which a feature is enabled. Disabling one deletes its hash.
    async fn percent(&self, feature: &str) -> Result<f64, BoxError> {
        let gates = ["boolean", "percentage_of_time", "percentage_of_actors"];
        let [boolean, time, actors]: [Option<String>; 3] =
            self.0.command(redis::cmd("HMGET").arg(feature).arg(&gates)).await?;
        if matches!(boolean.as_deref(), Some("true" | "1")) {
            return Ok(100.0);
        }
        Ok([time, actors].iter().flatten().filter_map(|percent| percent.trim().parse().ok()).fold(0.0, f64::max))
    }
}

#[async_trait]
impl FlagSource for Flipper {
    fn name(&self) -> String {
        "flipper".into()
    }

    async fn flags(&self) -> Result<HashMap<String, Flags>, BoxError> {
        let mut features: Vec<String> = self.0.command(redis::cmd("SMEMBERS").arg("flipper_features")).await?;
        features.retain(|feature| feature.starts_with(RUN) || feature.starts_with(DROP));
        let percents: Vec<_> = features.iter().map(|feature| self.percent(feature)).collect();
        let mut flags = HashMap::<String, Flags>::new();
        for (feature, percent) in features.iter().zip(futures_util::future::try_join_all(percents).await?) {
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
