//! Packing long backlogs into chunks.
//!
//! A process may die or freeze between any two steps of a move, and another may be making the same one:
//!
//! | step | if it is the last |
//! |---|---|
//! | the lane gives an edition, and the tail's front is read | nothing has changed |
//! | the chunk is stored, with an expiry | it expires |
//! | the group notes it | it expires, or the loop deletes it |
//! | it loses its expiry | the loop deletes it |
//! | it replaces the tail's front, if the edition stands | the move is done |

use tokio::task::spawn_blocking;

use super::session::Session;
use crate::{
    Error,
    protocol::{
        backlog::chunk::{Chunk, ChunkRecord},
        call::{op::Op, outcome::Outcome},
        ids::LaneId,
    },
};

/// After this many chunks, the other lanes have their turn.
const CHUNKS_PER_TURN: usize = 256;

/// How many jobs stay unpacked at a lane's front. Each time that a drain overtakes the packing, it gets more.
const HEADS: [u32; 3] = [48, 512, 2048];

/// How many nodes are tried for one chunk.
const TRIES: usize = 3;

/// Packs what a lane has to pack, and returns whether more remains. With `force`, a node that is at `maxmemory` takes
/// chunks too.
pub(crate) async fn pack(session: &Session, lane: &LaneId, force: bool) -> Result<bool, Error> {
    let mut refusals = 0;
    for _ in 0..CHUNKS_PER_TURN {
        let Some(&head) = HEADS.get(refusals) else { return Ok(false) };
        let Outcome::Tail { kind, edition } = session.call(Op::PackBegin { lane: lane.clone(), head }).await? else {
            return Ok(false);
        };
        let (entries, is_full) = session.store.tail(lane, &kind).await?;
        let Some(last) = entries.last().map(|entry| entry.digest()) else { return Ok(false) };
        let record = store(session, Chunk { lane: lane.clone(), kind: kind.clone(), entries }, edition, force).await?;
        match session.call(Op::PackEnd { lane: lane.clone(), kind, edition, record, last }).await? {
            Outcome::Done if is_full => {}
            Outcome::Done => return Ok(false),
            _ => refusals += 1,
        }
    }
    Ok(true)
}

/// Stores a chunk, and has its group answer for it. Returns its record.
pub(crate) async fn store(session: &Session, chunk: Chunk, edition: u64, force: bool) -> Result<ChunkRecord, Error> {
    let compressing = spawn_blocking(move || (chunk.compress(), chunk));
    let (bytes, chunk) = compressing.await.map_err(|error| Error::Unavailable(error.to_string()))?;
    let mut tries = 0;
    loop {
        let stored = async {
            let id = session.store.store_chunk(edition, &bytes, force).await?;
            session.run(Op::PackNote { chunk: id.clone() }).await?;
            session.store.keep_chunk(&id).await?;
            Ok::<_, Error>(chunk.record(&id, bytes.len()))
        };
        let stored = stored.await;
        tries += 1;
        if stored.is_ok() || tries == TRIES {
            return stored;
        }
    }
}
