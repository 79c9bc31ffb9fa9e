//! Chunks: runs of a lane's entries, compressed. `lua/backlog/chunk.lua` reads the same records.

use std::{
    fmt,
    io::{Read, Write},
};

use flate2::{Compression, read::GzDecoder, write::GzEncoder};
use serde::{Deserialize, Serialize};

use super::entry::Entry;
use crate::{MAX_PAYLOAD_BYTES, protocol::ids::LaneId};

/// A chunk ends with the entry that takes it to 256 KiB, and that may be the largest. Nothing longer is inflated.
const LONGEST: usize = MAX_PAYLOAD_BYTES + (1 << 20);

/// Higher levels take twice as long, and save Sidekiq jobs a byte or two each.
const LEVEL: u32 = 4;

/// The edition at which a chunk was read, then random digits, in hexadecimal. A list's chunks sort by it.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) struct ChunkId(pub String);

impl ChunkId {
    pub fn new(edition: u64) -> Self {
        Self(format!("{edition:014x}{:06x}", getrandom::u32().expect("the system has a random source") >> 8))
    }
}

/// What an index says of a chunk: `ID:JOBS:BYTES:OLDEST:NEWEST:ASKS`.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) struct ChunkRecord(pub String);

impl ChunkRecord {
    fn field(&self, position: usize) -> &str {
        self.0.split(':').nth(position).unwrap_or_default()
    }

    pub fn id(&self) -> ChunkId {
        ChunkId(self.field(0).into())
    }

    pub fn jobs(&self) -> u64 {
        self.field(1).parse().unwrap_or_default()
    }

    pub fn bytes(&self) -> usize {
        self.field(2).parse().unwrap_or_default()
    }

    /// When its first job arrived.
    pub fn oldest(&self) -> u64 {
        self.field(3).parse().unwrap_or_default()
    }

    /// The latest time at which any of its jobs arrived.
    pub fn newest(&self) -> u64 {
        self.field(4).parse().unwrap_or(u64::MAX)
    }

    /// The edition that its id starts with.
    pub fn edition(&self) -> u64 {
        self.0.get(..14).and_then(|digits| u64::from_str_radix(digits, 16).ok()).unwrap_or_default()
    }
}

/// A chunk that a lane's list of this kind needs next.
#[derive(Clone, Debug, Deserialize)]
pub(crate) struct Wanted {
    pub lane: LaneId,
    pub kind: String,
    pub record: ChunkRecord,
}

/// Where some of a tier's jobs are. `lua/backlog/parked.lua` describes the parts.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Part {
    Sorted,
    Head,
    Packed,
    Tail,
}

/// A chunk names its lane and list, so that a repair can put it back if its index is lost.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Chunk {
    pub lane: LaneId,
    pub kind: String,
    pub entries: Vec<Entry>,
}

impl Chunk {
    pub fn compress(&self) -> Vec<u8> {
        let plain = rmp_serde::to_vec(self).expect("plain values encode into a Vec");
        let mut encoder = GzEncoder::new(Vec::new(), Compression::new(LEVEL));
        encoder.write_all(&plain).and_then(|()| encoder.finish()).expect("writing to a Vec cannot fail")
    }

    /// `None` if the bytes are not a whole chunk with the right checksum.
    pub fn inflate(stored: &[u8]) -> Option<Self> {
        let mut plain = Vec::new();
        GzDecoder::new(stored).take(LONGEST as u64).read_to_end(&mut plain).ok().filter(|&read| read < LONGEST)?;
        rmp_serde::from_slice(&plain).ok()
    }

    /// Its record, when it is stored under this id in so many bytes.
    pub fn record(&self, id: &ChunkId, bytes: usize) -> ChunkRecord {
        let times = Vec::from_iter(self.entries.iter().filter_map(Entry::parked_at));
        let (oldest, newest) = (times.first().unwrap_or(&0), times.iter().max().unwrap_or(&0));
        let asks = u8::from(self.entries.iter().any(Entry::may_have_asks));
        ChunkRecord(format!("{}:{}:{bytes}:{oldest}:{newest}:{asks}", id.0, self.entries.len()))
    }
}

/// Why a chunk could not be read. Each names the node.
#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Unreadable {
    OutOfReach(String),
    Missing(String),
    Damaged(String),
}

impl fmt::Display for Unreadable {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::OutOfReach(node) => write!(f, "is on the Redis at {node}, which is out of reach"),
            Self::Missing(node) => write!(f, "is missing from the Redis at {node}"),
            Self::Damaged(node) => write!(f, "is damaged, on the Redis at {node}"),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn chunk(entry: Vec<u8>) -> Chunk {
        Chunk { lane: LaneId::new("W", None), kind: "lane".into(), entries: vec![Entry(entry.into())] }
    }

    #[test]
    fn a_changed_byte_in_the_body_is_noticed_and_so_is_a_cut() {
        const GZIP_HEADER: usize = 10;
        let stored = chunk((0..=255).collect()).compress();
        assert_eq!(Chunk::inflate(&stored).unwrap().entries[0].0, Vec::from_iter(0..=255));
        for at in GZIP_HEADER..stored.len() {
            let mut changed = stored.clone();
            changed[at] ^= 1;
            assert!(Chunk::inflate(&changed).is_none() && Chunk::inflate(&stored[..at]).is_none(), "{at}");
        }
    }

    #[test]
    fn nothing_longer_than_the_largest_chunk_is_inflated() {
        assert!(Chunk::inflate(&chunk(vec![0; MAX_PAYLOAD_BYTES + (300 << 10)]).compress()).is_some());
        assert!(Chunk::inflate(&chunk(vec![0; LONGEST]).compress()).is_none());
    }
}
