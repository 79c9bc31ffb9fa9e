//! The resume loop, packing, and the end of a run.

use std::collections::BTreeSet;

use super::{
    Check, ensure,
    limits::limits_of,
    rig::{LEASE, State},
    steps::{SUBJECTS, control},
    told,
    world::{Life, World, entry_id},
};
use crate::{
    Presence,
    protocol::{
        backlog::chunk::{Chunk, ChunkRecord},
        call::{
            op::{Ending, Op},
            outcome::Outcome,
        },
        ids::CopyId,
    },
};

/// How many calls in a row may say that work remains, and how many rounds the last jobs may take.
const MOST_CALLS: usize = 200;
const MOST_ROUNDS: usize = 2000;

impl World<'_> {
    fn presence(&mut self, copies: &[CopyId]) -> Presence {
        let is_queued = |copy: &CopyId| {
            self.queue.iter().any(|queued| queued.stamp == Some(copy.stamp()) && queued.id.to_string() == copy.job_id())
        };
        let truth = if copies.iter().any(is_queued) { Presence::Present } else { Presence::Gone };
        if self.mishap(4) { Presence::Unknown } else { truth }
    }

    /// One round of the resume loop: it reaps, asks the queue about ready jobs, and does the chores.
    pub async fn keep_up(&mut self) -> Check {
        let mut ops = vec![Op::Visit];
        for job in self.look.jobs.clone().into_iter().filter(|job| job.state == State::Ready) {
            let presence = self.presence(&job.copies);
            ops.extend(job.record.map(|record| Op::Located { job: record, presence, confirmed: job.confirmed }));
        }
        ops.push(Op::Chores { by: self.rig.now, deleted: Vec::new() });
        if let Some(Outcome::Chores(chores)) = self.call(ops).await?.pop() {
            let deleted = told(self.rig.store.delete_chunks(chores.spent).await)?;
            let mut ops = Vec::from_iter((!deleted.is_empty()).then_some(Op::Chores { by: 0, deleted }));
            for (copy, ..) in chores.voids {
                ops.push(Op::VoidLocated { presence: self.presence(std::slice::from_ref(&copy)), copy });
            }
            if !ops.is_empty() {
                self.call(ops).await?;
            }
        }
        for _ in 0..MOST_CALLS {
            if !self.more {
                return Ok(());
            }
            self.call(vec![Op::Continue]).await?;
        }
        Err("calls say for ever that work remains".into())
    }

    async fn store(&mut self, chunk: Chunk, edition: u64) -> Check<ChunkRecord> {
        let bytes = chunk.compress();
        let id = told(self.rig.store.store_chunk(edition, &bytes, false).await)?;
        while self.call(vec![Op::PackNote { chunk: id.clone() }]).await? != [Outcome::Done] {}
        told(self.rig.store.keep_chunk(&id).await)?;
        let record = chunk.record(&id, bytes.len());
        self.chunks.insert(record.clone(), chunk.entries);
        Ok(record)
    }

    /// Begins to pack a lane. The last step comes later, when the lane may have changed.
    pub async fn pack(&mut self) -> Check {
        let is_long = |listed: &(_, _, u64, _)| listed.2 >= 2;
        let Some(job) = self.any_job(|job| job.listed.as_ref().is_some_and(is_long)) else { return Ok(()) };
        let (lane, head) = (job.lane, self.random.u32(..3));
        let begun = self.call(vec![Op::PackBegin { lane: lane.clone(), head }]).await?.pop();
        let Some(Outcome::Tail { kind, edition }) = begun else { return Ok(()) };
        let mut entries = told(self.rig.store.tail(&lane, &kind).await)?.0;
        entries.truncate(3);
        let Some(last) = entries.last().map(|entry| entry.digest()) else { return Ok(()) };
        let record = self.store(Chunk { lane: lane.clone(), kind: kind.clone(), entries }, edition).await?;
        let position = self.random.usize(..=self.later.len());
        self.later.insert(position, Op::PackEnd { lane, kind, edition, record, last });
        Ok(())
    }

    /// The operation that replaces a job's chunk with one that lacks it.
    pub async fn purge_from_chunk(&mut self, id: usize) -> Check<Op> {
        let has_it = |record| self.chunks[record].iter().any(|entry| entry_id(entry) == id);
        let found = self.look.chunks.iter().find(|(_, _, record)| has_it(record));
        let (lane, kind, record) = found.cloned().ok_or("a packed job is in no chunk")?;
        let entries = Vec::from_iter(self.chunks[&record].iter().filter(|entry| entry_id(entry) != id).cloned());
        let chunk = Chunk { lane: lane.clone(), kind: kind.clone(), entries };
        let kept = if chunk.entries.is_empty() { None } else { Some(self.store(chunk, record.edition()).await?) };
        Ok(Op::ReplaceChunk { lane, kind, record, kept })
    }

    /// What a healthy fleet and a patient operator would do now.
    fn ops_to_finish(&mut self) -> Vec<Op> {
        let aside = self.look.jobs.iter().filter(|job| job.state == State::Aside);
        let jobs = Vec::from_iter(aside.filter_map(|job| Some((job.record.clone()?, job.id?.to_string()))));
        let mut ops =
            Vec::from_iter((!jobs.is_empty()).then_some(Op::EndRecords { jobs, state: "aside", replay: true }));
        let living = self.holders.iter().filter(|(_, holder)| holder.life == Life::Alive);
        ops.extend(living.map(|(id, _)| Op::Release(self.release(id, Ending::Finished))));
        ops.append(&mut self.later);
        for queued in std::mem::take(&mut self.queue) {
            // One at a time, as a call has one request for a name.
            let is_request = queued.stamp.is_none();
            if is_request && ops.iter().any(|op| matches!(op, Op::Claim { claim, .. } if !claim.stamped)) {
                self.queue.push(queued);
            } else {
                ops.push(self.claim(queued));
            }
        }
        ops
    }

    /// Every job runs, though the resume loop comes only when Redis says that it is due. Then nothing is left.
    pub async fn drain(&mut self) -> Check {
        self.is_rough = false;
        self.rig.audit().await?;
        let limits = BTreeSet::from_iter(self.shape.lanes.iter().flat_map(limits_of));
        self.call(limits.into_iter().map(|limit| control(limit, None, None, &SUBJECTS)).collect()).await?;
        for _ in 0..MOST_ROUNDS {
            let ops = self.ops_to_finish();
            if !ops.is_empty() {
                self.pass(1).await?;
                self.call(ops).await?;
                continue;
            }
            let Some(due) = self.rig.due().await? else { return self.is_empty().await };
            // What is left once the jobs have ended is in no hurry.
            let least = if self.look.jobs.is_empty() { 100 * LEASE } else { 1 };
            self.pass(due.saturating_sub(self.rig.now).max(least)).await?;
            self.keep_up().await?;
        }
        Err(format!("the group never comes to rest, and has {:?}", self.look.jobs))
    }

    async fn is_empty(&self) -> Check {
        ensure!(self.look.jobs.is_empty(), "a job is starved: nothing is due, and the group has {:?}", self.look.jobs);
        let stays = |key: &String| ["semaphores", "versions", "changes", "call:model"].contains(&key.as_str());
        let mut left = Vec::from_iter(self.rig.keys().await?.into_iter().filter(|key| !stays(key)));
        let fields: Vec<String> = self.rig.command(redis::cmd("HKEYS").arg(self.rig.store.key("semaphores"))).await?;
        left.extend(fields.into_iter().filter(|field| field.starts_with(['k', 'l', 'n'])));
        ensure!(left.is_empty(), "a group without jobs keeps {left:?}");
        self.rig.audit().await
    }
}
