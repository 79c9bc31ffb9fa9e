//! Loading the chunks that a spread lane needs next. A call that finds a lane's head short asks its own
//! caller, so a backlog drains at the pace of its consumers and not of the resume loop.

use std::{collections::HashSet, sync::Arc};

use tokio::sync::watch;

use super::Session;
use crate::protocol::{
    backlog::chunk::{ChunkRecord, Wanted},
    call::{op::Op, outcome::Outcome},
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
                    super::survive(&session.group, session.load(wanted)).await;
                    session.loads.0.send_modify(|under_way| _ = under_way.remove(&record));
                });
            }
        }
    }

    /// If the chunk cannot be read, the lane's record says why.
    async fn load(&self, Wanted { lane, kind, record }: Wanted) {
        let (entries, trouble) = match self.store.chunk(&record).await {
            Ok(chunk) => (chunk.entries, None),
            Err(why) => (Vec::new(), Some(format!("its next chunk, of {} jobs, {why}", record.jobs()))),
        };
        let load = Op::Load { lane: lane.clone(), kind, record, entries, trouble: trouble.clone() };
        if let (Ok(Outcome::Stuck), Some(trouble)) = (self.call(load).await, trouble) {
            log!(warn, group = self.group, worker = lane.worker(), key = lane.key(), "a lane will wait: {trouble}");
        }
    }
}
