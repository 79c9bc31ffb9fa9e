//! Loading the chunks that a spread lane needs next. A call that finds a lane's head short asks its own
//! caller, so a backlog drains at the pace of its consumers and not of the resume loop.

use std::{collections::HashSet, sync::Arc};

use tokio::sync::watch;

use super::Session;
use crate::{
    Error,
    store::{
        chunk::{ChunkRecord, Wanted},
        ids::LaneId,
        op::Op,
        outcome::Moved,
        spread::{damaged_index, out_of_reach},
    },
};

/// The chunks that are being loaded in the background.
#[derive(Default)]
pub(super) struct Loads(watch::Sender<HashSet<ChunkRecord>>);

impl Loads {
    /// Waits until none is under way. Returns whether any was.
    pub async fn finish(&self) -> bool {
        let is_busy = !self.0.borrow().is_empty();
        is_busy && self.0.subscribe().wait_for(HashSet::is_empty).await.is_ok()
    }
}

impl Session {
    /// Loads chunks in the background. If one fails, Redis asks for it again in a second.
    pub(super) fn load_soon(self: &Arc<Self>, chunks: Vec<Wanted>) {
        for wanted in chunks {
            let (session, record) = (self.clone(), wanted.record.clone());
            if self.loads.0.send_if_modified(|under_way| under_way.insert(record.clone())) {
                tokio::spawn(async move {
                    super::survive(&session.group, async { _ = session.load(wanted).await }).await;
                    session.loads.0.send_modify(|under_way| _ = under_way.remove(&record));
                });
            }
        }
    }

    /// If the chunk cannot be read, the lane's record says why, and so does the error.
    async fn load(&self, wanted: Wanted) -> Result<(), Error> {
        let found = self.store.chunk(&wanted.record).await.map(|chunk| chunk.entries);
        let found = found.map_err(|why| format!("its next chunk, of {} jobs, {why}", wanted.record.jobs()));
        let (trouble, lane) = (found.as_ref().err().cloned(), wanted.lane.clone());
        let moved: Moved = self.call(Op::Load(wanted, found)).await?;
        let Some(trouble) = trouble.filter(|_| moved != Moved::Refused) else { return Ok(()) };
        if moved == Moved::Stuck {
            log!(warn, group = self.group, worker = lane.worker(), key = lane.key(), "a lane will wait: {trouble}");
        }
        Err(out_of_reach(&lane, trouble).into())
    }

    /// Loads the chunks that a lane is waiting for.
    pub async fn load_awaited(&self, lane: &LaneId) -> Result<(), Error> {
        for wanted in self.store.awaited(lane).await? {
            if wanted.record.jobs() == 0 {
                return Err(damaged_index(lane).into());
            }
            self.load(wanted).await?;
        }
        Ok(())
    }
}
