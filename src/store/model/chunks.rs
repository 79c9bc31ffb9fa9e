//! The steps that move a backlog into chunks and back. The rig makes a lane of three jobs a long one.

use super::{Check, told, world::World};
use crate::store::{
    chunk::Chunk,
    ids::LaneId,
    op::Op,
    outcome::{Moves, Outcome, Packing},
};

impl World {
    /// A resume loop's round.
    pub async fn move_chunks(&mut self) -> Check {
        if self.asking.is_none() {
            return Ok(());
        }
        let by = self.plain.now + 1000;
        let answer = self.call(vec![Op::Moves { by, deleted: Vec::new() }]).await?.remove(0);
        let Moves { lanes, spent, .. } = told(answer.try_into())?;
        for lane in lanes {
            self.pack(lane).await?;
        }
        if !spent.is_empty() {
            let deleted = told(self.store.delete_chunks(spent).await)?;
            self.call(vec![Op::Moves { by: 0, deleted }]).await?;
        }
        Ok(())
    }

    /// The lane may change between the steps, another loop may pack it, and this one may die before the last.
    async fn pack(&mut self, lane: LaneId) -> Check {
        let head = self.random.u32(..3);
        let begun = self.call(vec![Op::PackBegin { lane: lane.clone(), head }]).await?.remove(0);
        let Outcome::Packing(Packing { tail: Some(tail) }) = begun else { return Ok(()) };
        let entries = told(self.store.tail(&lane, &tail.kind).await)?.0;
        let Some(last) = entries.last().map(|last| last.fingerprint()) else { return Ok(()) };
        let chunk = Chunk { lane: lane.clone(), kind: tail.kind.clone(), entries };
        let bytes = chunk.compress();
        let id = told(self.store.store_chunk(tail.edition, &bytes, false).await)?;
        self.call(vec![Op::PackNote(id.clone())]).await?;
        told(self.store.keep_chunk(&id).await)?;
        match self.random.u8(..8) {
            0 => return Ok(()),
            1 => self.purge().await?,
            2 | 3 => self.work(3, 2, 1).await?,
            4 => Box::pin(self.pack(lane.clone())).await?,
            _ => {}
        }
        self.call(vec![Op::PackEnd { lane, tail, record: chunk.record(&id, bytes.len()), last }]).await.map(drop)
    }

    /// Processes load the chunks that they were asked to. With `faults`, some die first, and some load twice.
    pub async fn load_chunks(&mut self, faults: bool) -> Check {
        for wanted in std::mem::take(&mut self.loads) {
            let found = self.store.chunk(&wanted.record).await.map(|chunk| chunk.entries);
            let load = Op::Load(wanted, found.map_err(|why| why.to_string()));
            for _ in 0..if faults { self.pick(&[0, 1, 1, 1, 1, 2]).unwrap() } else { 1 } {
                self.call(vec![load.clone()]).await?;
            }
        }
        Ok(())
    }
}

/// A failover can undo what a loop has heard about a chunk.
#[tokio::test]
async fn a_chunk_is_kept_or_deleted_only_while_its_group_says_so() {
    let redis = crate::testing::TestRedis::start();
    let store = super::rig::empty_group(&redis, super::UNEDITED).await.unwrap();
    let id = store.store_chunk(1, b"jobs", false).await.unwrap();
    assert!(store.keep_chunk(&id).await.is_err());
    assert_eq!(store.delete_chunks(vec![id.clone()]).await.unwrap(), []);

    let mut spend = redis::cmd("ZADD");
    super::rig::command::<()>(&store, spend.arg((store.key("moves"), 0, format!("spent:{}", id.0)))).await.unwrap();
    assert_eq!(store.delete_chunks(vec![id.clone()]).await.unwrap(), [id]);
}
