//! Making a write count only once the replicas have it, so that a failover does not undo it.

mod primary;
mod writer;

use std::{
    collections::HashMap,
    sync::{Arc, Mutex, MutexGuard, PoisonError},
    time::{Duration, Instant},
};

use redis::Value;

use self::primary::{Primary, Report};
use super::{Failure, Link};
pub(crate) use crate::redis::replicas::writer::Writer;
use crate::types::protection::Protection;

/// How often each process looks at the replicas. It bounds how long a server's first replica goes unused.
const LOOK_EVERY: Duration = Duration::from_secs(2);

/// A connection that has been idle for this long is closed, before a server or a firewall does that unseen.
const IDLE_FOR: Duration = Duration::from_secs(30);

/// A primary that has not been heard of for this long is forgotten.
const FORGOTTEN_AFTER: Duration = Duration::from_secs(600);

/// Which replicas must have a write.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) enum Replicas {
    /// All that are connected and keep up, if the server lets a client wait for them.
    #[default]
    Connected,
    /// This many, or the write fails.
    AtLeast(u32),
}

#[derive(Default)]
struct Known {
    /// Whether a primary has, or has lately had, a replica. `None` until this process has looked.
    has_replicas: Option<bool>,
    refused: Option<&'static str>,
    /// As of the last look, if that succeeded.
    fewest: Option<u32>,
    /// By replication id, which a promotion or a restart changes.
    primaries: HashMap<String, Primary>,
}

/// What a process knows of the replicas of one Redis, and the connections on which it waits for them.
pub(crate) struct Replication {
    link: Link,
    wanted: Replicas,
    known: Mutex<Known>,
    /// `WAIT` blocks its connection, so each write that waits takes one of these. The last is the warmest.
    idle: Mutex<Vec<(Arc<Link>, Instant)>>,
}

impl Replication {
    pub fn new(link: &Link, wanted: Replicas) -> Arc<Self> {
        Arc::new(Self { link: link.for_one_slot(), wanted, known: Mutex::default(), idle: Mutex::default() })
    }

    fn known(&self) -> MutexGuard<'_, Known> {
        self.known.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn idle(&self) -> MutexGuard<'_, Vec<(Arc<Link>, Instant)>> {
        self.idle.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// As of the last look. `None` if the servers did not answer it.
    pub fn protection(&self) -> Option<Protection> {
        let known = self.known();
        known.refused.map(Protection::Refused).or(known.fewest.map(Protection::Replicas))
    }

    /// Looks for ever. That is how a write to a server without replicas needs no command but its own.
    pub async fn watch(self: Arc<Self>) {
        let writer = Writer::new(&self, self.link.for_one_slot());
        loop {
            tokio::time::sleep(LOOK_EVERY).await;
            self.look_with(&writer).await;
        }
    }

    /// Asks every primary about its replicas.
    pub async fn look(self: &Arc<Self>) {
        self.look_with(&Writer::new(self, self.link.for_one_slot())).await;
    }

    async fn look_with(&self, writer: &Writer) {
        // On a Cluster, a silent shard must not hold up the shared connection. And writes find this one warm.
        let is_alone = self.link.is_cluster() || self.known().has_replicas == Some(true);
        let looked = match is_alone {
            true => writer.alone(|link| async move { self.ask(&link).await }).await,
            false => self.ask(&self.link).await,
        };
        let mut known = self.known();
        known.primaries.retain(|_, primary| primary.heard_at.elapsed() < FORGOTTEN_AFTER);
        if looked.is_err() {
            known.fewest = None;
            known.has_replicas.get_or_insert(true);
        }
    }

    async fn ask(&self, link: &Link) -> Result<(), Failure> {
        let texts = match link.command(redis::cmd("INFO").arg("replication")).await {
            Ok(Value::Map(nodes)) => nodes.into_iter().map(|(_, text)| text).collect(),
            Ok(text) => vec![text],
            Err(failure) if is_refusal(failure.code.as_deref(), &failure.message) => {
                self.known().refused = Some("INFO");
                return Ok(());
            }
            Err(failure) => return Err(failure),
        };
        let reports = Vec::from_iter(texts.into_iter().map(Report::read));
        let has_replicas = reports.iter().any(|report| report.has_had_replicas);
        let trial = if has_replicas { link.command::<()>(redis::cmd("WAIT").arg((0, 1))).await.err() } else { None };

        let mut known = self.known();
        known.has_replicas = Some(has_replicas);
        known.refused = trial.filter(|failure| is_refusal(failure.code.as_deref(), &failure.message)).map(|_| "WAIT");
        known.fewest =
            reports.iter().filter(|report| report.is_primary).map(|report| known.of(report).observe(report)).min();
        Ok(())
    }
}

impl Known {
    fn of(&mut self, report: &Report) -> &mut Primary {
        self.primaries.entry(report.id.clone()).or_insert_with(Primary::new)
    }
}

/// Whether an error says that `WAIT` or `INFO` is not to be had. Hosted services each have their own words for
/// that. A primary that has just become a replica also answers `WAIT` with `ERR`.
fn is_refusal(code: Option<&str>, message: &str) -> bool {
    let passes = ["replica instances", "internal error", "max number of clients"];
    matches!(code, Some("ERR" | "NOPERM")) && !passes.iter().any(|cause| message.contains(cause))
}
