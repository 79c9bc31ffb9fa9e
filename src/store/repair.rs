//! The steps of a repair, in their order. The files in `lua/repair` take them.

use std::collections::{BTreeMap, BTreeSet};

use redis::Cmd;
use serde::{Deserialize, Serialize};

use super::{
    Store,
    chunk::ChunkId,
    garbled,
    group::GroupStore,
    inspect::{PAGE, START},
    stocktaking::Stock,
};
use crate::{MAX_PAYLOAD_BYTES, link::Failure};

#[derive(Clone, Copy, Default, Serialize)]
struct Request<'a> {
    topic: &'a str,
    step: &'a str,
    name: &'a str,
    cursor: &'a str,
    names: &'a [&'a str],
    carry: Option<&'a Carry>,
    chunks: Option<&'a Stock>,
    look_only: bool,
    format: u32,
    /// One of the group's workers, and a lease in milliseconds, in case its record has lost its own.
    worker: &'a str,
    lease: u64,
    /// A step moves no job.
    budget: u32,
}

/// The sums of the pages so far, by semaphore and field, and the group's count of calls at the first.
#[derive(Serialize, Deserialize)]
struct Carry {
    calls: u64,
    sums: BTreeMap<String, BTreeMap<String, i64>>,
}

#[derive(Deserialize)]
struct Reply {
    faults: Vec<(String, u64)>,
    losses: Vec<(String, u64)>,
    cursor: String,
    carry: Option<Carry>,
    #[serde(default)]
    workers: Vec<(String, bool)>,
    #[serde(default)]
    surplus: Vec<ChunkId>,
}

/// What is wrong with a group, and what mending that cannot bring back, each with how often it was met.
#[derive(Default)]
pub(crate) struct Damage {
    pub faults: BTreeMap<String, u64>,
    pub losses: BTreeMap<String, u64>,
    /// The group's workers, and whether each must be flagged.
    pub workers: Vec<(String, bool)>,
}

/// A repair of one group.
pub(crate) struct Mending<'a> {
    store: &'a GroupStore,
    request: Request<'a>,
    damage: Damage,
}

impl<'a> Mending<'a> {
    pub fn new(store: &'a GroupStore, worker: &'a str, lease: u64, look_only: bool) -> Self {
        let request = Request { worker, lease, look_only, format: store.store.format(), ..Request::default() };
        Self { store, request, damage: Damage::default() }
    }

    /// `keys` is the group's keys, as the survey found them.
    pub async fn run(mut self, keys: &BTreeSet<String>) -> Result<Damage, Failure> {
        let keys = Vec::from_iter(keys.iter().map(String::as_str));
        for names in keys.chunks(PAGE) {
            self.step(Request { topic: "unreadable", step: "types", names, ..self.request }).await?;
        }
        if self.is_stopped() {
            return Ok(self.damage);
        }
        self.scan("unreadable", "records", ["semaphores", "tickets", "running"]).await?;
        if self.is_stopped() {
            return Ok(self.damage);
        }

        self.scan("jobs", "records", ["tickets"]).await?;
        self.scan("jobs", "index", ["ready", "aside", "voids", "strays"]).await?;
        for name in ["entries", "running", "leases", "keepers"] {
            self.scan("jobs", name, [name]).await?;
        }

        if !self.request.look_only {
            self.step(Request { topic: "counts", step: "held", ..self.request }).await?;
        }
        for stock in &self.store.take_stock(&keys, self.request.look_only).await? {
            self.step(Request { topic: "chunks", step: "index", chunks: Some(stock), ..self.request }).await?;
        }
        for names in keys.chunks(PAGE) {
            self.step(Request { topic: "counts", step: "lists", names, ..self.request }).await?;
        }
        let rings = keys.iter().copied().filter(|name| name.starts_with("ring:"));
        let (of_keys, wide): (Vec<_>, Vec<_>) = rings.partition(|name| name.starts_with("ring:k:"));
        for names in of_keys.chunks(PAGE) {
            self.step(Request { topic: "counts", step: "key_rings", names, ..self.request }).await?;
        }
        self.scan("counts", "index", wide.into_iter().chain(["keys", "waits", "timers", "asking"])).await?;
        self.scan("counts", "records", ["semaphores"]).await?;
        self.scan("counts", "totals", ["semaphores"]).await?;
        self.step(Request { topic: "counts", step: "summary", ..self.request }).await?;
        Ok(self.damage)
    }

    /// What is unreadable, and stays so, would fail the later steps.
    fn is_stopped(&self) -> bool {
        self.request.look_only && !self.damage.faults.is_empty()
    }

    async fn scan(&mut self, topic: &str, step: &str, names: impl IntoIterator<Item = &str>) -> Result<(), Failure> {
        for name in names {
            let (mut cursor, mut carry) = (START.to_owned(), None);
            loop {
                let request = Request { topic, step, name, cursor: &cursor, carry: carry.as_ref(), ..self.request };
                (cursor, carry) = self.step(request).await?;
                if cursor == START {
                    break;
                }
            }
        }
        Ok(())
    }

    /// Returns the cursor, and what the step carries over to the next.
    async fn step(&mut self, request: Request<'_>) -> Result<(String, Option<Carry>), Failure> {
        let encoded = rmp_serde::to_vec_named(&request).expect("plain values encode into a Vec");
        let add = |command: &mut Cmd| {
            self.store.add_keys(command, "semaphores");
            command.arg(&encoded);
        };
        let Store { link, scripts, .. } = &self.store.store;
        // A step may read the largest entry.
        let reply: Vec<u8> = scripts.repair.run(&link.expecting(MAX_PAYLOAD_BYTES), add).await?;
        let reply: Reply = rmp_serde::from_slice(&reply).map_err(garbled)?;
        for (sums, found) in [(&mut self.damage.faults, reply.faults), (&mut self.damage.losses, reply.losses)] {
            for (text, count) in found {
                *sums.entry(text).or_default() += count;
            }
        }
        self.damage.workers.extend(reply.workers);
        for id in reply.surplus.iter().filter(|_| !request.look_only) {
            self.store.put_chunk_away(id).await?;
        }
        Ok((reply.cursor, reply.carry))
    }
}

impl Store {
    /// Renames a registry that is not a hash. Returns whether it had to.
    pub async fn clear_foreign_registry(&self) -> Result<bool, Failure> {
        let script = "#!lua flags=allow-oom
            local found = redis.call('TYPE', KEYS[1]).ok
            if found == 'hash' or found == 'none' then return 0 end
            redis.call('RENAME', KEYS[1], KEYS[1] .. ':damaged:' .. redis.call('TIME')[1])
            return 1";
        self.link.command(redis::cmd("EVAL").arg((script, 1, self.registry_key()))).await
    }
}
