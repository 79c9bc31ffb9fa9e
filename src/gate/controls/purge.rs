//! Discarding parked and ready jobs, and discarding or replaying those set aside.

use std::{
    ops::ControlFlow,
    sync::atomic::{AtomicU64, Ordering},
};

use futures_util::{TryStreamExt, future::try_join_all, stream};

use crate::gate::{
    controls::scope::Target,
    inspect::jobs::{Jobs, Lanes},
    resume::mover,
    session::BATCH,
};
use crate::{
    Error, JobState, JobStatus, Priority,
    store::{
        ids::{CopyId, LaneId, new_session},
        op::Op,
        outcome::{Cleared, Done, Next},
    },
};

/// How many entries each step of a filtered purge looks at.
const SIFT_PAGE: usize = 256;

/// How many lanes a filtered purge reads at once. A page of each may hold a job of the largest size.
const SIFTS_AT_ONCE: usize = 4;

/// A filtered purge unpacks a spread backlog as it goes. It packs what it has kept after this many bytes,
/// so that it needs no room for the whole.
const PACK_EVERY: usize = 1 << 20;

/// One purge or replay under way.
struct Clearing<'a> {
    jobs: &'a Jobs,
    target: Target,
    cutoff: u64,
    done: AtomicU64,
}

impl Jobs {
    /// Discards them for good, and returns how many. The jobs that remain keep their order.
    ///
    /// Ready jobs must be chosen, [by id](Self::with_ids) or by a filter, and one that starts meanwhile
    /// runs. To purge them all, pause first, which parks them again. Running jobs cannot be purged.
    ///
    /// After an error, or if the future is dropped, some may be gone; a new purge takes the rest.
    pub async fn purge(&self) -> Result<u64, Error> {
        match self.state {
            JobState::Parked => self.clear("purge parked jobs", false).await,
            JobState::SetAside => self.clear("purge jobs set aside", false).await,
            JobState::Ready if self.is_filtered() => self.clear("purge ready jobs", false).await,
            JobState::Ready => Err(Error::setting("state", "ready jobs are purged only by id or by a filter")),
            JobState::Running => Err(Error::setting("state", "a running job cannot be purged")),
        }
    }

    /// Parks jobs that were set aside at the back of their lanes, and returns how many. One that
    /// cannot be decoded stays aside.
    ///
    /// After an error, or if the future is dropped, a new replay takes the rest.
    pub async fn replay(&self) -> Result<u64, Error> {
        if self.state != JobState::SetAside {
            return Err(Error::setting("state", "only jobs set aside can be replayed"));
        }
        self.clear("replay jobs set aside", true).await
    }

    async fn clear(&self, what: &str, replay: bool) -> Result<u64, Error> {
        let target = self.scope.target().await?;
        let clearing = Clearing { jobs: self, cutoff: self.cutoff(&target).await?, target, done: AtomicU64::new(0) };
        let (gate, session) = (&self.scope.gate, &clearing.target.session);
        let record =
            |what: String| session.call_and_settle::<Done>(Op::Record(clearing.target.semaphore(), gate.note(what)));
        // It is on the record even if this process dies halfway.
        record(format!("{what}{}: begun", if self.is_filtered() { ", by a filter" } else { "" })).await?;
        if self.state == JobState::Parked { clearing.parked().await } else { clearing.by_record(replay).await }?;
        let done = clearing.done.load(Ordering::Relaxed);
        log!(warn, name = self.scope.name, key = self.scope.key, jobs = done, "{what}");
        record(format!("{what}: {done} done")).await?;
        Ok(done)
    }
}

impl Clearing<'_> {
    /// Sends one step. Returns whether more remain.
    async fn step(&self, op: Op) -> Result<bool, Error> {
        let lane = if let Op::Purge { lane, .. } | Op::Sift { lane, .. } = &op { Some(lane.clone()) } else { None };
        let Cleared { jobs, next } = self.target.session.call(op).await?;
        (self.jobs.progress)(self.done.fetch_add(jobs, Ordering::Relaxed) + jobs);
        match (next, lane) {
            (Next::TakenOver, _) => Err(Error::PurgeTakenOver),
            (Next::Load, Some(lane)) => self.target.session.load_awaited(&lane).await.map(|()| true),
            _ => Ok(next == Next::Again),
        }
    }

    async fn parked(&self) -> Result<(), Error> {
        let mut lanes = Lanes::of(&self.target);
        while let Some(page) = lanes.next_page().await? {
            let at_once = self.jobs.is_filtered().then_some(SIFTS_AT_ONCE);
            stream::iter(page.into_iter().map(Ok))
                .try_for_each_concurrent(at_once, |(lane, _)| self.lane(lane))
                .await?;
        }
        Ok(())
    }

    async fn lane(&self, lane: LaneId) -> Result<(), Error> {
        if !self.jobs.is_filtered() {
            while self.step(Op::Purge { lane: lane.clone(), cutoff: self.cutoff }).await? {}
            return Ok(());
        }
        for priority in Priority::ALL {
            if self.sift(&lane, priority).await? {
                self.sift(&lane, priority).await?;
            }
        }
        Ok(())
    }

    /// Goes through the lane's jobs of one priority. Returns whether it began midway, where another purge
    /// had stopped.
    async fn sift(&self, lane: &LaneId, priority: Priority) -> Result<bool, Error> {
        let (purge, mut midway, mut unpacked) = (new_session(), None, 0);
        loop {
            let Some((kept, entries)) = self.target.session.store.unsifted(lane, priority, SIFT_PAGE).await? else {
                return Ok(false);
            };
            unpacked += entries.iter().map(|entry| entry.0.len()).sum::<usize>();
            if unpacked >= PACK_EVERY {
                // If this fails, the resume loop tries again.
                let _ = mover::pack(&self.target.session, lane, true).await;
                unpacked = 0;
            }
            let mut verdicts = std::collections::HashMap::new();
            for entry in entries {
                let opened = entry.open(lane.worker());
                let discard = opened.is_some_and(|(job, parked_at)| {
                    parked_at <= self.cutoff && self.jobs.matches(job.id(), Some(&job))
                });
                // Two entries that look alike are discarded only if both match.
                if let Some(fingerprint) = entry.fingerprint() {
                    *verdicts.entry(fingerprint).or_insert(true) &= discard;
                }
            }
            let op = Op::Sift { lane: lane.clone(), priority, purge: purge.clone(), first: midway.is_none(), verdicts };
            let midway = *midway.get_or_insert(kept > 0);
            if !self.step(op).await? {
                return Ok(midway);
            }
        }
    }

    /// Ready jobs and those set aside have a record each.
    async fn by_record(&self, replay: bool) -> Result<(), Error> {
        let mut records = Vec::new();
        let collect = |job: JobStatus, name: Option<CopyId>| {
            records.extend(name.map(|name| (name, job.id)));
            ControlFlow::Continue(())
        };
        self.jobs.each(&self.target, Some(self.cutoff), 0, collect).await?;
        for chunk in records.chunks(BATCH / 4) {
            if self.jobs.state == JobState::Ready {
                try_join_all(chunk.iter().map(|(name, id)| self.step(Op::PurgeReady(name.clone(), id.clone()))))
                    .await?;
            } else {
                // One operation has them all, so that none overtakes a job that a call had no room for.
                let names = Vec::from_iter(chunk.iter().map(|(name, _)| name.clone()));
                while self.step(Op::EndAside { names: names.clone(), replay }).await? {}
            }
        }
        Ok(())
    }
}
