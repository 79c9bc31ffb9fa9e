//! Where chunks are kept: each under a key of its own, in a slot chosen at random.
//!
//! A move takes jobs that may have been safe on replicas for days, and leaves them on another shard. So on
//! a Cluster each step waits for a replica of its shard, if that has one, whatever the gate's settings.
//! Elsewhere all writes reach a replica in order, and no step needs to wait. Either way, a chunk is kept or
//! deleted only if the group still says so, because a failover may have undone what the caller heard.

use std::{
    collections::HashMap,
    ops::RangeInclusive,
    sync::{Arc, Mutex, MutexGuard, PoisonError},
    time::{Duration, Instant},
};

use redis::{Cmd, FromRedisValue, Value, cluster_routing::Slot};
use tokio::task::spawn_blocking;

use super::{
    chunk::{Chunk, ChunkId, ChunkRecord, Unreadable},
    group::GroupStore,
};
use crate::link::{Failure, Link};

/// A new chunk expires by itself until its group has noted it, so a process that dies leaves no orphan.
const UNNOTED_FOR: Duration = Duration::from_secs(120);

/// For how long the Cluster's layout is trusted, and a node that has failed gets no new chunk.
const LAYOUT_LASTS: Duration = Duration::from_secs(1);
const SHUNNED_FOR: Duration = Duration::from_secs(10);

/// Stores a chunk even at `maxmemory`.
const FORCE: &str = "#!lua flags=allow-oom\nreturn redis.call('SET', KEYS[1], ARGV[1], 'NX', 'PX', ARGV[2])";

/// Gives the scores in `moves` of ARGV, and makes a write for a `WAIT` to wait for.
const RECALL: &str = "#!lua flags=allow-oom
    redis.call('SET', KEYS[1]:sub(1, -#'moves' - 1) .. 'call:moves', '', 'PX', 1)
    return redis.call('ZMSCORE', KEYS[1], unpack(ARGV))";

/// Runs the command ARGV[2] on a chunk if `moves` has the member ARGV[1], and otherwise returns nil.
const IF_NOTED: &str = "#!lua flags=allow-oom
    return redis.call('ZSCORE', KEYS[1], ARGV[1]) and redis.call(ARGV[2], KEYS[2])";

/// Renames a key if it exists, whatever its type.
const RENAME: &str = "#!lua flags=allow-oom
    if redis.call('TYPE', KEYS[1]).ok ~= 'none' then redis.call('RENAME', KEYS[1], KEYS[2]) end";

/// The primary that has a slot.
#[derive(Clone)]
struct Node {
    address: String,
    replicas: u32,
    reading: Arc<Link>,
    writing: Arc<Link>,
}

#[derive(Default)]
struct Layout {
    read_at: Option<Instant>,
    /// Each range of slots, and its primary.
    ranges: Vec<(RangeInclusive<u16>, Node)>,
    /// Each slot's position in `ranges`. A server that is no Cluster has one range, for every key.
    range_of: HashMap<Slot, usize>,
    /// By address, when a write last failed, and whether that was because the node is full.
    failures: HashMap<String, (Instant, bool)>,
}

/// A node that is away, and a `WAIT`, each hold up a connection. So chunks have their own.
pub(super) struct Shelf {
    reading: Link,
    writing: Link,
    layout: Mutex<Layout>,
}

impl Shelf {
    pub fn new(link: &Link) -> Self {
        let own = || link.another(None, link.timeout());
        Self { reading: own(), writing: own(), layout: Mutex::default() }
    }

    fn layout(&self) -> MutexGuard<'_, Layout> {
        self.layout.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn new_node(&self, address: String, replicas: u32) -> Node {
        let known = self.layout().ranges.iter().map(|range| &range.1).find(|node| node.address == address).cloned();
        let links = || (Arc::new(self.reading.for_one_slot()), Arc::new(self.writing.for_one_slot()));
        let (reading, writing) = known.map_or_else(links, |node| (node.reading, node.writing));
        Node { address, replicas, reading, writing }
    }

    async fn read_layout(&self) -> Result<(), Failure> {
        // Each range is its first and last slot, its primary, and the replicas that are up.
        let range = |range: &Vec<Value>| {
            let [Value::Int(first), Value::Int(last), Value::Array(primary), replicas @ ..] = &range[..] else {
                return None;
            };
            let [Value::BulkString(host), Value::Int(port), ..] = &primary[..] else { return None };
            let node = self.new_node(format!("{}:{port}", String::from_utf8_lossy(host)), replicas.len() as u32);
            Some((*first as u16..=*last as u16, node))
        };
        let ranges: Vec<_> = if self.reading.is_cluster() {
            let ranges: Vec<Vec<Value>> =
                self.reading.for_one_slot().command(redis::cmd("CLUSTER").arg("SLOTS")).await?;
            ranges.iter().filter_map(range).collect()
        } else {
            vec![(0..=0, self.new_node(format!("{:?}", self.reading), 0))]
        };
        let mut layout = self.layout();
        if !ranges.iter().map(|range| &range.0).eq(layout.ranges.iter().map(|range| &range.0)) {
            let slots = |(position, (slots, _)): (usize, &(RangeInclusive<u16>, Node))| {
                slots.clone().filter_map(Slot::new).map(move |slot| (slot, position))
            };
            layout.range_of = ranges.iter().enumerate().flat_map(slots).collect();
        }
        (layout.ranges, layout.read_at) = (ranges, Some(Instant::now()));
        Ok(())
    }

    /// The layout is read again if it is old and `fresh` is asked for. If that fails, the old one serves.
    async fn node_of(&self, key: &str, fresh: bool) -> Result<Node, Failure> {
        let read_at = self.layout().read_at;
        if read_at.is_none_or(|at| fresh && at.elapsed() > LAYOUT_LASTS) {
            self.layout().read_at = read_at.map(|_| Instant::now());
            self.read_layout().await.or_else(|failure| read_at.map(drop).ok_or(failure))?;
        }
        let layout = self.layout();
        let position = if self.reading.is_cluster() { layout.range_of.get(&Slot::for_key(key)) } else { Some(&0) };
        position.map(|&position| layout.ranges[position].1.clone()).ok_or_else(|| lost("no node has a chunk's slot"))
    }

    /// If a write to this node has failed lately: whether that was because it is full.
    fn failure_of(&self, node: &Node) -> Option<bool> {
        self.layout().failures.get(&node.address).filter(|(at, _)| at.elapsed() < SHUNNED_FOR).map(|(_, full)| *full)
    }

    /// Sends a write, which counts once `replicas` have it, and at least one if the node has any.
    async fn write<T: FromRedisValue>(&self, node: &Node, command: &Cmd, replicas: u32) -> Result<T, Failure> {
        let result = match replicas.max(node.replicas.min(1)) {
            0 => node.writing.command(command).await,
            replicas => node.writing.replicated(command.clone(), replicas).await,
        };
        if let Err(failure) = &result {
            self.layout().failures.insert(node.address.clone(), (Instant::now(), failure.is("OOM")));
        }
        result
    }
}

fn lost(message: &str) -> Failure {
    Failure { message: message.into(), code: None, in_doubt: false }
}

impl GroupStore {
    fn chunk_key(&self, id: &ChunkId) -> String {
        format!("{}:chunk:{{{}}}:{}", self.store.prefix, id.0, self.tag())
    }

    /// Stores a new chunk, which expires unless it is kept. It avoids the nodes that have lately failed or been
    /// full. With `force`, a full node takes it too.
    pub async fn store_chunk(&self, edition: u64, bytes: &[u8], force: bool) -> Result<ChunkId, Failure> {
        const DRAWS: usize = 64;
        let shelf = &self.store.shelf;
        let mut draws = 0;
        let (id, key, node) = loop {
            let id = ChunkId::new(edition);
            let key = self.chunk_key(&id);
            let node = shelf.node_of(&key, true).await?;
            draws += 1;
            if draws == DRAWS || shelf.failure_of(&node).is_none() {
                break (id, key, node);
            }
        };
        let (mut command, lasts) = (redis::cmd(if force { "EVAL" } else { "SET" }), UNNOTED_FOR.as_millis() as u64);
        if force {
            command.arg(FORCE).arg(1).arg(&key).arg(bytes).arg(lasts);
        } else {
            // With NX, a copy of this command that arrives late cannot give a kept chunk its expiry back.
            command.arg(&key).arg(bytes).arg(("NX", "PX", lasts));
        }
        let stored: Option<String> = shelf.write(&Node { replicas: 0, ..node }, &command, 0).await?;
        stored.map(|_| id).ok_or_else(|| lost("a new chunk's key was taken"))
    }

    /// Takes away a chunk's expiry, once its group has noted it.
    pub async fn keep_chunk(&self, id: &ChunkId, replicas: u32) -> Result<(), Failure> {
        let shelf = &self.store.shelf;
        let Some((_, persist)) = self.if_noted("new", vec![id.clone()], "PERSIST").await?.pop() else {
            return Err(lost("a move was overtaken"));
        };
        match shelf.write(&shelf.node_of(&self.chunk_key(id), false).await?, &persist, replicas).await? {
            Some(true) => Ok(()),
            _ => Err(lost("a new chunk was gone before it could be kept")),
        }
    }

    /// Deletes chunks that the group has given up, and returns those that are gone.
    pub async fn delete_chunks(&self, ids: Vec<ChunkId>) -> Result<Vec<ChunkId>, Failure> {
        let (shelf, mut deleted) = (&self.store.shelf, Vec::new());
        for (id, delete) in self.if_noted("spent", ids, "DEL").await? {
            let node = shelf.node_of(&self.chunk_key(&id), true).await?;
            let is_away = shelf.failure_of(&node) == Some(false);
            if !is_away && matches!(shelf.write::<Option<u8>>(&node, &delete, 0).await, Ok(Some(_))) {
                deleted.push(id);
            }
        }
        Ok(deleted)
    }

    /// Commands that do `action` to those of the chunks that `moves` has in this state. On a Cluster, that is
    /// checked here, so that no failover of the group's shard can undo it. Elsewhere the command checks it.
    async fn if_noted(&self, state: &str, ids: Vec<ChunkId>, action: &str) -> Result<Vec<(ChunkId, Cmd)>, Failure> {
        let (shelf, member) = (&self.store.shelf, |id: &ChunkId| format!("{state}:{}", id.0));
        if !shelf.writing.is_cluster() || ids.is_empty() {
            let guarded = |id: ChunkId| {
                let script = (IF_NOTED, 2, self.key("moves"), self.chunk_key(&id), member(&id), action);
                (id, redis::cmd("EVAL").arg(script).clone())
            };
            return Ok(ids.into_iter().map(guarded).collect());
        }
        let mut recall = redis::cmd("EVAL");
        self.add_keys(recall.arg(RECALL), "moves");
        recall.arg(Vec::from_iter(ids.iter().map(member)));
        let scores: Vec<Option<f64>> = shelf.write(&shelf.node_of(&self.key("moves"), true).await?, &recall, 0).await?;
        let noted = ids.into_iter().zip(scores).filter(|(_, score)| score.is_some());
        Ok(noted.map(|(id, _)| (id.clone(), redis::cmd(action).arg(self.chunk_key(&id)).clone())).collect())
    }

    /// A chunk, and the record that it should have. `bytes` is about how large it is.
    pub async fn read_chunk(&self, id: &ChunkId, bytes: usize) -> Result<(Chunk, ChunkRecord), Unreadable> {
        let (shelf, key, id) = (&self.store.shelf, self.chunk_key(id), id.clone());
        let Ok(node) = shelf.node_of(&key, false).await else {
            return Err(Unreadable::OutOfReach(format!("{:?}", shelf.reading)));
        };
        let unreadable =
            match node.reading.expecting(bytes).command::<Option<Vec<u8>>>(redis::cmd("GET").arg(&key)).await {
                Ok(Some(stored)) => {
                    let inflate = move || Chunk::inflate(&stored).map(|chunk| (chunk.record(&id, stored.len()), chunk));
                    match spawn_blocking(inflate).await {
                        Ok(Some((record, chunk))) => return Ok((chunk, record)),
                        Ok(None) => Unreadable::Damaged,
                        Err(_) => Unreadable::OutOfReach,
                    }
                }
                Ok(None) => Unreadable::Missing,
                Err(failure) if failure.is("WRONGTYPE") => Unreadable::Damaged,
                Err(_) => Unreadable::OutOfReach,
            };
        Err(unreadable(shelf.node_of(&key, true).await.unwrap_or(node).address))
    }

    /// The chunk that an index names.
    pub async fn chunk(&self, record: &ChunkRecord) -> Result<Chunk, Unreadable> {
        let (chunk, found) = self.read_chunk(&record.id(), record.bytes()).await?;
        if found == *record {
            return Ok(chunk);
        }
        let node = self.store.shelf.node_of(&self.chunk_key(&record.id()), false).await;
        Err(Unreadable::Damaged(node.map(|node| node.address).unwrap_or_default()))
    }

    /// Whether a chunk exists, and has no expiry.
    pub(super) async fn is_kept(&self, id: &ChunkId) -> Result<bool, Failure> {
        Ok(self.store.link.command::<i64>(redis::cmd("PTTL").arg(self.chunk_key(id))).await? == -1)
    }

    /// Some of a damaged chunk may yet be read by hand, so it is renamed and not deleted.
    pub(super) async fn put_chunk_away(&self, id: &ChunkId) -> Result<(), Failure> {
        let kept_as = format!("{}:damaged-chunk:{{{}}}:{}", self.store.prefix, id.0, self.tag());
        self.store.link.command(redis::cmd("EVAL").arg((RENAME, 2, self.chunk_key(id), kept_as))).await
    }
}
