//! Where chunks are kept: each under a key of its own, in a slot chosen at random.
//!
//! A move takes jobs that may have been safe on replicas for days, and leaves them on another shard. So where
//! there are shards, each step waits for the replicas of its own, whatever the gate's settings. Elsewhere all
//! writes reach a replica in order, and no step needs to wait. Either way, a chunk is kept or deleted only if
//! the group still says so, because a failover may have undone what the caller heard.

use std::{
    collections::HashMap,
    ops::RangeInclusive,
    sync::{Arc, Mutex, MutexGuard, PoisonError},
    time::{Duration, Instant},
};

use redis::{Cmd, FromRedisValue, Value, cluster_routing::Slot};
use tokio::{sync::OnceCell, task::spawn_blocking};

use super::chunk::{Chunk, ChunkId, ChunkRecord, Unreadable};
use crate::{
    protocol::group::GroupStore,
    redis::{Failure, Link, Replication, Writer},
};

/// A new chunk expires by itself until its group has noted it, so a process that dies leaves no orphan.
const UNNOTED_FOR: Duration = Duration::from_secs(120);

/// For how long the Cluster's layout is trusted, and a node that has failed gets no new chunk.
const LAYOUT_LASTS: Duration = Duration::from_secs(1);
const SHUNNED_FOR: Duration = Duration::from_secs(10);

const FORCE: &str = include_str!("../../../lua/small/force_chunk.lua");
const RECALL: &str = include_str!("../../../lua/small/recall_due.lua");
const CHANGE: &str = include_str!("../../../lua/small/change_chunk.lua");
const RENAME: &str = include_str!("../../../lua/small/rename_key.lua");

/// The primary that has a slot.
#[derive(Clone)]
struct Node {
    address: String,
    replicas: u32,
    reading: Arc<Link>,
    writing: Arc<Link>,
    writer: Arc<Writer>,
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

/// A node that is away holds up a connection. So chunks have their own.
pub(in crate::protocol) struct ChunkStore {
    reading: Link,
    writing: Link,
    replication: Arc<Replication>,
    layout: Mutex<Layout>,
    /// Whether a server that is no Cluster has shards all the same.
    hides_shards: OnceCell<bool>,
}

impl ChunkStore {
    pub fn new(link: &Link, replication: &Arc<Replication>) -> Self {
        let own = || link.another(None, link.timeout());
        let (layout, hides_shards) = Default::default();
        Self { reading: own(), writing: own(), replication: replication.clone(), layout, hides_shards }
    }

    fn layout(&self) -> MutexGuard<'_, Layout> {
        self.layout.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn new_node(&self, address: String, replicas: u32) -> Node {
        let known = self.layout().ranges.iter().map(|range| &range.1).find(|node| node.address == address).cloned();
        known.map(|node| Node { replicas, ..node }).unwrap_or_else(|| Node {
            address,
            replicas,
            reading: Arc::new(self.reading.for_one_slot()),
            writing: Arc::new(self.writing.for_one_slot()),
            writer: Arc::new(Writer::new(&self.replication, self.writing.for_one_slot())),
        })
    }

    /// Whether one script cannot reach both a group and its chunks.
    async fn has_shards(&self, prefix: &str) -> Result<bool, Failure> {
        let try_two_slots = || async move {
            let [one, other] = ["a", "b"].map(|tag| format!("{prefix}:never-exists:{{{tag}}}"));
            match self.reading.command::<()>(redis::cmd("EVAL").arg((CHANGE, 2, one, other, "TYPE", ""))).await {
                // Some services give it as the text of an `ERR`.
                Err(failure) if failure.is("CROSSSLOT") || failure.message.contains("CROSSSLOT") => Ok(true),
                answer => answer.map(|()| false),
            }
        };
        Ok(self.reading.is_cluster() || *self.hides_shards.get_or_try_init(try_two_slots).await?)
    }

    async fn read_layout(&self) -> Result<(), Failure> {
        // Each range is its first and last slot, its primary, and the replicas that are up.
        let range = |range: &Vec<Value>| {
            let [Value::Int(first), Value::Int(last), Value::Array(primary), replicas @ ..] = &range[..] else {
                return None;
            };
            let address = match &primary[..] {
                [Value::BulkString(host), Value::Int(port), ..] if !host.is_empty() => {
                    format!("{}:{port}", String::from_utf8_lossy(host))
                }
                // A Cluster behind a load balancer does not know how its nodes are reached.
                [_, Value::Int(port), Value::BulkString(id), ..] => {
                    format!("port {port} of the node {}", String::from_utf8_lossy(id))
                }
                [_, Value::Int(port), ..] => format!("port {port}"),
                _ => return None,
            };
            let node = self.new_node(address, replicas.len() as u32);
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

    /// Sends a write that moves jobs between shards. It needs a replica if the Cluster lists one for the node.
    async fn write_safely<T: FromRedisValue>(&self, node: &Node, command: Cmd) -> Result<T, Failure> {
        self.noting_failure(node, node.writer.write_to_at_least(command, node.replicas.min(1)).await)
    }

    async fn write<T: FromRedisValue>(&self, node: &Node, command: &Cmd) -> Result<T, Failure> {
        self.noting_failure(node, node.writing.command(command).await)
    }

    fn noting_failure<T>(&self, node: &Node, result: Result<T, Failure>) -> Result<T, Failure> {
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
        let chunk_store = &self.store.chunk_store;
        let mut draws = 0;
        let (id, key, node) = loop {
            let id = ChunkId::new(edition);
            let key = self.chunk_key(&id);
            let node = chunk_store.node_of(&key, true).await?;
            draws += 1;
            if draws == DRAWS || chunk_store.failure_of(&node).is_none() {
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
        let stored: Option<String> = chunk_store.write(&node, &command).await?;
        stored.map(|_| id).ok_or_else(|| lost("a new chunk's key was taken"))
    }

    /// Takes away a chunk's expiry, once its group has noted it.
    pub async fn keep_chunk(&self, id: &ChunkId) -> Result<(), Failure> {
        let Some((_, persist)) = self.if_noted("new", vec![id.clone()], "PERSIST").await?.pop() else {
            return Err(lost("a move was overtaken"));
        };
        match self.change_chunk(&self.store.chunk_store.node_of(&self.chunk_key(id), false).await?, persist).await? {
            Some(true) => Ok(()),
            _ => Err(lost("a new chunk was gone before it could be kept")),
        }
    }

    /// Deletes chunks that the group has given up, and returns those that are gone.
    pub async fn delete_chunks(&self, ids: Vec<ChunkId>) -> Result<Vec<ChunkId>, Failure> {
        let (chunk_store, mut deleted) = (&self.store.chunk_store, Vec::new());
        for (id, delete) in self.if_noted("spent", ids, "DEL").await? {
            let node = chunk_store.node_of(&self.chunk_key(&id), true).await?;
            let is_away = chunk_store.failure_of(&node) == Some(false);
            if !is_away && matches!(self.change_chunk(&node, delete).await, Ok(Some(false))) {
                deleted.push(id);
            }
        }
        Ok(deleted)
    }

    /// Sends a command from `if_noted`. Returns whether the chunk then exists, or `None` if it was not noted.
    async fn change_chunk(&self, node: &Node, command: Cmd) -> Result<Option<bool>, Failure> {
        let chunk_store = &self.store.chunk_store;
        match chunk_store.has_shards(&self.store.prefix).await? {
            true => chunk_store.write_safely(node, command).await,
            false => chunk_store.write(node, &command).await,
        }
    }

    /// Commands that do `action` to those of the chunks that `due` has in this state. Where there are shards, that
    /// is checked here, so that no failover of the group's shard can undo it. Elsewhere the command checks it.
    async fn if_noted(&self, state: &str, ids: Vec<ChunkId>, action: &str) -> Result<Vec<(ChunkId, Cmd)>, Failure> {
        let (chunk_store, member) = (&self.store.chunk_store, |id: &ChunkId| format!("{state}:{}", id.0));
        let command = |id: ChunkId, due: Option<String>| {
            let keys = Vec::from_iter([self.chunk_key(&id)].into_iter().chain(due));
            let command = redis::cmd("EVAL").arg((CHANGE, keys.len(), keys, action, member(&id))).clone();
            (id, command)
        };
        if ids.is_empty() || !chunk_store.has_shards(&self.store.prefix).await? {
            return Ok(ids.into_iter().map(|id| command(id, Some(self.key("due")))).collect());
        }
        let mut recall = redis::cmd("EVAL");
        self.add_keys(recall.arg(RECALL), "due");
        recall.arg(Vec::from_iter(ids.iter().map(member)));
        let node = chunk_store.node_of(&self.key("due"), true).await?;
        let scores: Vec<Option<f64>> = chunk_store.write_safely(&node, recall).await?;
        Ok(ids.into_iter().zip(scores).filter(|(_, score)| score.is_some()).map(|(id, _)| command(id, None)).collect())
    }

    /// A chunk, and the record that it should have. `bytes` is about how large it is.
    pub async fn read_chunk(&self, id: &ChunkId, bytes: usize) -> Result<(Chunk, ChunkRecord), Unreadable> {
        let (chunk_store, key, id) = (&self.store.chunk_store, self.chunk_key(id), id.clone());
        let Ok(node) = chunk_store.node_of(&key, false).await else {
            return Err(Unreadable::OutOfReach(format!("{:?}", chunk_store.reading)));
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
        Err(unreadable(chunk_store.node_of(&key, true).await.unwrap_or(node).address))
    }

    /// The chunk that an index names.
    pub async fn chunk(&self, record: &ChunkRecord) -> Result<Chunk, Unreadable> {
        let (chunk, found) = self.read_chunk(&record.id(), record.bytes()).await?;
        if found == *record {
            return Ok(chunk);
        }
        let node = self.store.chunk_store.node_of(&self.chunk_key(&record.id()), false).await;
        Err(Unreadable::Damaged(node.map(|node| node.address).unwrap_or_default()))
    }

    /// Whether a chunk exists, and has no expiry.
    pub(in crate::protocol) async fn is_kept(&self, id: &ChunkId) -> Result<bool, Failure> {
        Ok(self.store.link.command::<i64>(redis::cmd("PTTL").arg(self.chunk_key(id))).await? == -1)
    }

    /// Some of a damaged chunk may yet be read by hand, so it is renamed and not deleted.
    pub(in crate::protocol) async fn put_chunk_away(&self, id: &ChunkId) -> Result<(), Failure> {
        let kept_as = format!("{}:damaged-chunk:{{{}}}:{}", self.store.prefix, id.0, self.tag());
        self.store.link.command(redis::cmd("EVAL").arg((RENAME, 2, self.chunk_key(id), kept_as))).await
    }
}
