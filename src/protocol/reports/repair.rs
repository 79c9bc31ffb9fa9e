//! The steps of a repair, in their order. The files in `lua/repair` take them.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use redis::Cmd;
use serde::{Deserialize, Serialize};

use super::inspect::{PAGE, START};
use crate::{
    MAX_PAYLOAD_BYTES,
    protocol::{
        Store,
        backlog::{chunk::ChunkId, chunk_check::Stock},
        garbled,
        group::GroupStore,
        ids::{LaneId, LimitId},
    },
    redis::Failure,
};

const CLEAR_REGISTRY: &str = include_str!("../../../lua/small/clear_registry.lua");
/// How often the totals are added up, on a group that keeps changing.
const TRIES_AT_TOTALS: usize = 3;

/// By limit: its parked jobs, those set aside, and its width.
type Sums = BTreeMap<String, [i64; 3]>;

#[derive(Clone, Copy, Default, Serialize)]
struct Request<'a> {
    step: &'a str,
    name: &'a str,
    cursor: &'a str,
    names: &'a [&'a str],
    chunks: Option<&'a Stock>,
    sums: Option<&'a Sums>,
    keys: usize,
    calls: u64,
    look_only: bool,
    /// One of the group's workers, and a lease in milliseconds, in case its records have lost their own.
    worker: &'a str,
    lease: u64,
    /// How many lanes a step may move between lines. It moves no job.
    budget: u32,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Reply {
    faults: Vec<(String, u64)>,
    losses: Vec<(String, u64)>,
    cases: Vec<Case>,
    cursor: String,
    long: Vec<String>,
    holding: Vec<String>,
    surplus: Vec<ChunkId>,
    /// A field of `semaphores`, the limit that it adds to, and what it adds.
    sums: Vec<(String, String, [i64; 3])>,
    calls: u64,
    busy: bool,
    workers: Vec<(String, bool)>,
}

/// Where a fault is, and for a wrong count what is stored and what was found.
#[derive(Clone, PartialEq, Deserialize)]
pub(crate) struct Case {
    pub fault: String,
    pub lane: Option<LaneId>,
    pub limit: Option<LimitId>,
    pub stored: Option<i64>,
    pub found: Option<i64>,
}

/// What is wrong with a group, and what mending that cannot bring back, each with how often it was met.
#[derive(Default)]
pub(crate) struct Damage {
    pub faults: BTreeMap<String, u64>,
    pub losses: BTreeMap<String, u64>,
    /// The first few of each fault in each step.
    pub cases: Vec<Case>,
    /// The group's workers, and whether each must be flagged.
    pub workers: Vec<(String, bool)>,
    /// Whether the group kept changing, so that a look could not compare its totals.
    pub busy: bool,
}

/// A repair of one group, or a look at what one would mend.
pub(crate) struct Mending<'a> {
    store: &'a GroupStore,
    request: Request<'a>,
    damage: Damage,
}

/// The names that start in one of these ways.
fn starting<'a>(names: &[&'a str], starts: &[&str]) -> Vec<&'a str> {
    names.iter().copied().filter(|name| starts.iter().any(|start| name.starts_with(start))).collect()
}

impl<'a> Mending<'a> {
    pub fn new(store: &'a GroupStore, worker: &'a str, lease: u64, look_only: bool) -> Self {
        let request = Request { worker, lease, look_only, budget: PAGE as u32, ..Request::default() };
        Self { store, request, damage: Damage::default() }
    }

    /// `keys` is the group's Redis keys, as the survey found them.
    pub async fn run(mut self, keys: &BTreeSet<String>) -> Result<Damage, Failure> {
        let keys = Vec::from_iter(keys.iter().map(String::as_str));
        self.for_names("repair.unreadable.types", &keys, 10 * PAGE).await?;
        if !self.is_stopped() {
            self.scan("repair.unreadable.records", ["semaphores", "jobs", "controls"]).await?;
        }
        if !self.is_stopped() {
            self.step(Request { step: "repair.counts.rules", ..self.request }).await?;
            self.mend_jobs(&keys).await?;
            self.mend_lanes(&keys).await?;
            self.mend_limits().await?;
        }
        Ok(self.damage)
    }

    /// What is unreadable, and stays so, would fail the later steps.
    fn is_stopped(&self) -> bool {
        self.request.look_only && !self.damage.faults.is_empty()
    }

    async fn mend_jobs(&mut self, keys: &[&str]) -> Result<(), Failure> {
        self.scan("repair.jobs.records", ["jobs"]).await?;
        self.scan("repair.jobs.entries", ["entries"]).await?;
        self.scan("repair.jobs.names", ["names"]).await?;
        let indexes = starting(keys, &["ready", "running", "aside", "sorted-"]);
        for reply in self.for_names("repair.jobs.indexes", &indexes, PAGE / 4).await? {
            self.scan("repair.jobs.index", reply.long.iter().map(String::as_str)).await?;
        }
        // This comes before a hidden backlog is found, so that limits hold.
        let holding = self.scan("repair.counts.holding", ["semaphores"]).await?;
        let names = &Vec::from_iter(holding.iter().flat_map(|reply| &reply.holding).map(String::as_str));
        self.step(Request { step: "repair.counts.held", names, ..self.request }).await.map(drop)
    }

    async fn mend_lanes(&mut self, keys: &[&str]) -> Result<(), Failure> {
        for stock in &self.store.take_stock(keys, self.request.look_only).await? {
            let reply = self.step(Request { step: "repair.chunks.check", chunks: Some(stock), ..self.request }).await?;
            for id in reply.surplus.iter().filter(|_| !self.request.look_only) {
                self.store.put_chunk_away(id).await?;
            }
        }
        let of_lanes = starting(keys, &["lane:", "high:", "low:", "head-", "chunks-", "sorted-", "aside:"]);
        self.for_names("repair.counts.keys", &of_lanes, PAGE).await?;
        self.scan("repair.counts.lanes", ["semaphores"]).await?;
        self.scan("repair.counts.members", starting(keys, &["waits", "keys", "line:g", "line:w:"])).await.map(drop)
    }

    async fn mend_limits(&mut self) -> Result<(), Failure> {
        self.scan("repair.counts.limits", ["controls"]).await?;
        let (found_before, cases_before) = (self.damage.faults.clone(), self.damage.cases.len());
        for tries in 1..=TRIES_AT_TOTALS {
            if self.request.look_only {
                self.damage.faults.clone_from(&found_before);
                self.damage.cases.truncate(cases_before);
            }
            let calls = self.step(Request { step: "repair.counts.group", ..self.request }).await?.calls;
            // A scan may give a field twice.
            let pages = self.scan("repair.counts.limits", ["semaphores"]).await?;
            let parts = pages.into_iter().flat_map(|page| page.sums).map(|(field, to, part)| (field, (to, part)));
            let (mut sums, mut keys) = (Sums::from([("g".into(), [0; 3])]), 0);
            for (field, (to, part)) in HashMap::<_, _>::from_iter(parts) {
                sums.entry(to).or_default().iter_mut().zip(part).for_each(|(sum, more)| *sum += more);
                keys += usize::from(field.starts_with(['k', 'n']));
            }
            let step = if tries == TRIES_AT_TOTALS { "repair.counts.last_totals" } else { "repair.counts.totals" };
            let reply = self.step(Request { step, sums: Some(&sums), keys, calls, ..self.request }).await?;
            (self.damage.workers, self.damage.busy) = (reply.workers, reply.busy);
            if !reply.busy {
                break;
            }
        }
        Ok(())
    }

    async fn for_names(&mut self, step: &str, names: &[&str], page: usize) -> Result<Vec<Reply>, Failure> {
        let mut replies = Vec::new();
        for names in names.chunks(page) {
            replies.push(self.step(Request { step, names, ..self.request }).await?);
        }
        Ok(replies)
    }

    async fn scan(&mut self, step: &str, names: impl IntoIterator<Item = &str>) -> Result<Vec<Reply>, Failure> {
        let mut replies = Vec::new();
        for name in names {
            let mut cursor = START.to_owned();
            loop {
                let reply = self.step(Request { step, name, cursor: &cursor, ..self.request }).await?;
                cursor.clone_from(&reply.cursor);
                replies.push(reply);
                if cursor == START {
                    break;
                }
            }
        }
        Ok(replies)
    }

    async fn step(&mut self, request: Request<'_>) -> Result<Reply, Failure> {
        let encoded = rmp_serde::to_vec_named(&request).expect("plain values encode into a Vec");
        let add = |command: &mut Cmd| {
            self.store.add_keys(command, "semaphores");
            command.arg(&encoded);
        };
        let Store { link, scripts, .. } = &self.store.store;
        // A step may read the largest entry.
        let reply: Vec<u8> = scripts.repair.run(&link.expecting(MAX_PAYLOAD_BYTES), add).await?;
        let mut reply: Reply = rmp_serde::from_slice(&reply).map_err(garbled)?;
        for (sums, found) in
            [(&mut self.damage.faults, &mut reply.faults), (&mut self.damage.losses, &mut reply.losses)]
        {
            for (text, count) in found.drain(..) {
                *sums.entry(text).or_default() += count;
            }
        }
        self.damage.cases.append(&mut reply.cases);
        Ok(reply)
    }
}

impl Store {
    /// Renames a registry that is not a hash. Returns whether it had to.
    pub async fn clear_foreign_registry(&self) -> Result<bool, Failure> {
        self.link.command(redis::cmd("EVAL").arg((CLEAR_REGISTRY, 1, self.registry_key()))).await
    }
}
