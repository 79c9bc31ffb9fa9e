//! Packing long backlogs into chunks, and deleting the chunks that are spent.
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

use std::{sync::Arc, time::Duration};

use futures_util::{StreamExt, stream};
use tokio::task::spawn_blocking;
use tokio_util::task::AbortOnDropHandle;

use crate::{
    Error,
    gate::session::Session,
    store::{
        chunk::{Chunk, Tail},
        ids::LaneId,
        op::Op,
        outcome::{Moved, Moves, Packing},
    },
};

/// A lane is due this long after it grew. A round takes those too that are not due yet.
const AHEAD: Duration = Duration::from_secs(1);

const LANES_AT_ONCE: usize = 4;

/// After this many chunks, the other lanes have their turn.
const CHUNKS_PER_TURN: usize = 256;

/// How many jobs stay unpacked at a lane's front. Each time that a drain overtakes the packing, it gets more.
const HEADS: [u32; 3] = [48, 512, 2048];

/// How many nodes are tried for one chunk.
const TRIES: usize = 3;

/// Runs one round at a time in the background, so that a long one holds up no other chore.
#[derive(Default)]
pub(super) struct Mover(Option<AbortOnDropHandle<bool>>);

impl Mover {
    pub async fn start(&mut self, session: &Arc<Session>) {
        let was_failing = match self.0.take_if(|round| round.is_finished()) {
            Some(round) => round.await.unwrap_or_default(),
            None if self.0.is_some() => return,
            None => false,
        };
        let session = session.clone();
        self.0 = Some(AbortOnDropHandle::new(tokio::spawn(async move {
            let result = round(&session).await;
            if let (Err(error), false) = (&result, was_failing) {
                let group = &session.group;
                log!(warn, group, %error, "the resume loop cannot pack a backlog, and will keep trying");
            }
            result.is_err()
        })));
    }
}

/// Does all that is due. A failure stops only its own part, and the first is returned.
pub(in crate::gate) async fn round(session: &Session) -> Result<(), Error> {
    let by = session.store.clock.now() + AHEAD.as_millis() as u64;
    let (mut deleted, mut result) = (Vec::new(), Ok(()));
    loop {
        let Moves { lanes, spent, more } = session.call(Op::Moves { by, deleted }).await?;
        let packing = stream::iter(lanes).map(|lane| async move { pack(session, &lane, false).await });
        let packed: Vec<_> = packing.buffer_unordered(LANES_AT_ONCE).collect().await;
        let deleting = session.store.delete_chunks(spent).await;
        result = result
            .and(packed.into_iter().collect::<Result<(), _>>())
            .and(deleting.clone().map(drop).map_err(Error::from));
        deleted = deleting.unwrap_or_default();
        if !more && deleted.is_empty() {
            return result;
        }
    }
}

/// Packs what a lane has to pack. With `force`, a node that is at `maxmemory` takes chunks too.
pub(in crate::gate) async fn pack(session: &Session, lane: &LaneId, force: bool) -> Result<(), Error> {
    let mut refusals = 0;
    for _ in 0..CHUNKS_PER_TURN {
        let Some(&head) = HEADS.get(refusals) else { break };
        let Packing { tail: Some(tail) } = session.call(Op::PackBegin { lane: lane.clone(), head }).await? else {
            break;
        };
        let (entries, is_full) = session.store.tail(lane, &tail.kind).await?;
        if entries.is_empty() {
            break;
        }
        match replace(session, Chunk { lane: lane.clone(), kind: tail.kind.clone(), entries }, tail, force).await? {
            Moved::Done if is_full => {}
            Moved::Done => break,
            _ => refusals += 1,
        }
    }
    Ok(())
}

/// Stores a chunk, and puts it in the place of the entries that it was made from.
async fn replace(session: &Session, chunk: Chunk, tail: Tail, force: bool) -> Result<Moved, Error> {
    let compressing = spawn_blocking(move || (chunk.compress(), chunk));
    let (bytes, chunk) = compressing.await.map_err(|error| Error::Unavailable(error.to_string()))?;
    let store = async || {
        let id = session.store.store_chunk(tail.edition, &bytes, force).await?;
        session.run(Op::PackNote(id.clone())).await?;
        session.store.keep_chunk(&id).await?;
        Ok::<_, Error>(id)
    };
    let mut stored = store().await;
    for _ in 1..TRIES {
        if stored.is_err() {
            stored = store().await;
        }
    }
    let (record, last) =
        (chunk.record(&stored?, bytes.len()), chunk.entries.last().and_then(|last| last.fingerprint()));
    session.call(Op::PackEnd { lane: chunk.lane, tail, record, last }).await
}
