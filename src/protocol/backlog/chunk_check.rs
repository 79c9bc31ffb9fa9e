//! Comparing a group's chunks with their indexes, for an audit or a repair.

use std::collections::{BTreeMap, HashSet};

use futures_util::{StreamExt, stream};
use serde::Serialize;

use super::chunk::{ChunkId, ChunkRecord, Unreadable};
use crate::{
    protocol::{group::GroupStore, ids::LaneId, reports::jobs::out_of_reach},
    redis::Failure,
};

/// Among a group's keys, the survey gives each chunk as this and its id.
pub(in crate::protocol) const CHUNK: &str = "chunk:";

const READS_AT_ONCE: usize = 4;

/// What was seen of one lane's chunks. The fleet may have moved on, so `lua/repair/chunks.lua` checks it again.
#[derive(Serialize)]
pub(in crate::protocol) struct Stock {
    lane: LaneId,
    lost: Vec<(ChunkRecord, String)>,
    /// For each kind of list that has an index or a chunk, the chunks that the group did not know.
    found: BTreeMap<String, Vec<ChunkRecord>>,
}

type Stocks = BTreeMap<LaneId, Stock>;

fn stock_of<'a>(stocks: &'a mut Stocks, lane: &LaneId) -> &'a mut Stock {
    stocks.entry(lane.clone()).or_insert_with(|| Stock { lane: lane.clone(), lost: Vec::new(), found: BTreeMap::new() })
}

impl GroupStore {
    /// Reads every chunk. `keys` is the group's, as the survey found them.
    pub(in crate::protocol) async fn take_stock(&self, keys: &[&str], look_only: bool) -> Result<Vec<Stock>, Failure> {
        let (mut stocks, mut indexed) = (Stocks::new(), HashSet::new());
        for name in keys {
            let Some((kind, lane)) = name.strip_prefix("chunks-").and_then(|rest| rest.split_once(':')) else {
                continue;
            };
            let stock = stock_of(&mut stocks, &LaneId(lane.into()));
            stock.found.insert(kind.into(), Vec::new());
            let records = self.chunks_of(&stock.lane, kind).await?;
            indexed.extend(records.iter().map(ChunkRecord::id));
            let reads = stream::iter(records).map(|record| async { (self.chunk(&record).await.err(), record) });
            let mut reads = reads.buffered(READS_AT_ONCE);
            while let Some((why, record)) = reads.next().await {
                let Some(why) = why else { continue };
                let fault = format!("a chunk of {} jobs {why}", record.jobs());
                match why {
                    Unreadable::OutOfReach(_) => return Err(out_of_reach(&stock.lane, fault)),
                    Unreadable::Damaged(_) if !look_only => self.put_chunk_away(&record.id()).await?,
                    _ => {}
                }
                stock.lost.push((record, fault));
            }
        }
        let ids = keys.iter().filter_map(|name| Some(ChunkId(name.strip_prefix(CHUNK)?.into())));
        for id in Vec::from_iter(ids.filter(|id| !indexed.contains(id))) {
            // A chunk is noted before it is kept, and deleted before it is forgotten. So one that is
            // kept, then unknown, and then still there is no part of a move.
            if !self.is_kept(&id).await? {
                continue;
            }
            let (chunk, record) = match self.read_chunk(&id, 0).await {
                Ok(found) => found,
                // Its lane would be counted without it.
                Err(why @ Unreadable::OutOfReach(_)) => {
                    return Err(Failure { message: format!("a chunk {why}"), code: None, in_doubt: false });
                }
                Err(_) => continue,
            };
            if !self.knows(&chunk.lane, &record).await? && self.is_kept(&id).await? {
                // A kind may have had another start when the chunk was stored.
                let kind = ["high", "low"].into_iter().find(|kind| chunk.kind.ends_with(kind)).unwrap_or("lane");
                stock_of(&mut stocks, &chunk.lane).found.entry(kind.into()).or_default().push(record);
            }
        }
        Ok(stocks.into_values().collect())
    }
}
