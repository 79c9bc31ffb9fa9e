//! Discarding parked and ready jobs, and discarding or replaying those set aside.
//!
//! A parked job only ever moves towards the front of its lane: within a list, or from the tail to a chunk and on to
//! the head. So a purge that goes from the back to the front misses none, whatever else happens meanwhile.

use std::{
    collections::HashSet,
    sync::atomic::{AtomicU64, Ordering},
};

use futures_util::{TryStreamExt, stream};

use super::scope::Target;
use crate::{
    Error, JobState,
    admin::inspect::jobs::{Jobs, Lanes},
    protocol::{
        backlog::{
            chunk::{Chunk, ChunkRecord, Part},
            entry::Entry,
        },
        call::{op::Op, outcome::Outcome},
        ids::LaneId,
        reports::jobs::{Index, Record, Stretch, out_of_reach},
    },
    runtime::packing,
};

/// How many entries one step looks at, at most, and about how many bytes of them.
const STEP_JOBS: u64 = 256;
const STEP_BYTES: u64 = 256 << 10;
/// How many jobs with records one step ends.
const STEP_RECORDS: usize = 32;
/// How many lanes are gone through at once. A step of each may hold a job of the largest size.
const LANES_AT_ONCE: usize = 8;
/// A lane with fewer jobs is never packed, so its jobs stay in the lists that they are in.
const FEWEST_TO_PACK: u64 = 100;

/// One purge or replay under way in one group.
struct Clearing<'a> {
    jobs: &'a Jobs,
    target: &'a Target,
    cutoff: u64,
    replay: bool,
    done: &'a AtomicU64,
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
        let (targets, done) = (self.scope.targets().await?, AtomicU64::new(0));
        let (home, cutoff) = (&targets[0], self.cutoff_at(&targets[0]).await?);
        let record = |note| home.session.call_and_settle(Op::Record { limit: home.limit(), note });
        // It is on the record even if this process dies halfway.
        let (by, ids) = (if self.has_filter() { ", by a filter" } else { "" }, self.ids_in_words());
        if record(self.scope.note(home, format!("{what}{by}: begun{ids}"))).await? == Outcome::Refused {
            return Err(Error::ControlsChanged);
        }
        for target in &targets {
            let clearing = Clearing { jobs: self, target, cutoff, replay, done: &done };
            match self.state {
                JobState::Parked => clearing.parked().await,
                JobState::Ready => clearing.records(Index::Ready, "ready").await,
                _ => clearing.records(Index::Aside, "aside").await,
            }?;
        }
        let done = done.into_inner();
        log!(warn, name = self.scope.name, key = self.scope.key, jobs = done, "{what}");
        record(self.scope.gate.note(format!("{what}: {done} done{ids}"))).await?;
        Ok(done)
    }
}

impl Clearing<'_> {
    /// Sends one step. Returns whether it was taken.
    async fn step(&self, op: Op) -> Result<bool, Error> {
        match self.target.session.call(op).await? {
            Outcome::Cleared(jobs) => (self.jobs.progress)(self.done.fetch_add(jobs, Ordering::Relaxed) + jobs),
            Outcome::Again | Outcome::Refused => return Ok(false),
            other => return Err(other.into_error()),
        }
        Ok(true)
    }

    fn takes_record(&self, record: &Record) -> bool {
        let Some(lane) = record.lane.as_ref().filter(|lane| self.target.covers(lane)) else { return false };
        let job = record.entry.as_ref().and_then(|entry| entry.open(lane.worker())).map(|(job, _)| job);
        record.since(self.jobs.state).min(record.at / 1000) <= self.cutoff
            && self.jobs.matches(&record.id, job.as_ref())
    }

    fn takes_entry(&self, lane: &LaneId, entry: &Entry) -> bool {
        match entry.open(lane.worker()) {
            Some((job, arrived)) => arrived <= self.cutoff && self.jobs.matches(job.id(), Some(&job)),
            None => !self.jobs.is_filtered(),
        }
    }

    /// The jobs are chosen first, so that one that comes into the index meanwhile is left alone.
    async fn records(&self, index: Index<'_>, state: &'static str) -> Result<(), Error> {
        let (store, mut from, mut jobs) = (&self.target.session.store, 0, Vec::new());
        loop {
            let page = match (index, self.jobs.has_filter()) {
                (Index::Aside, with_entries) => self.target.set_aside(from, 0, with_entries).await?.1,
                (_, true) => store.records_with_entries(index, from).await?,
                (_, false) => store.records(index, from, None).await?,
            };
            let Some(last) = page.last() else { break };
            from = last.score;
            jobs.extend(
                page.into_iter().filter(|record| self.takes_record(record)).map(|record| (record.name, record.id)),
            );
        }
        for jobs in jobs.chunks(STEP_RECORDS) {
            self.step(Op::EndRecords { jobs: jobs.into(), state, replay: self.replay }).await?;
        }
        Ok(())
    }

    async fn parked(&self) -> Result<(), Error> {
        let mut lanes = Lanes::of(self.target);
        while let Some(page) = lanes.next_page().await? {
            let lanes = stream::iter(page.into_iter().map(Ok));
            lanes.try_for_each_concurrent(LANES_AT_ONCE, |(lane, parked)| self.lane(lane, parked)).await?;
        }
        Ok(())
    }

    async fn lane(&self, lane: LaneId, parked: u64) -> Result<(), Error> {
        let (session, is_long) = (&self.target.session, parked >= FEWEST_TO_PACK);
        // Taking entries out of the middle of a very long list is slow. If this fails, the purge is only that.
        while is_long && self.jobs.is_filtered() && packing::pack(session, &lane, true).await == Ok(true) {}
        let mut stretches = session.store.stretches(&lane).await?;
        for part in [Part::Tail, Part::Packed, Part::Head, Part::Sorted] {
            for stretch in stretches.iter().filter(|stretch| stretch.part == part) {
                match part {
                    Part::Sorted => self.records(Index::Sorted(&lane, &stretch.kind), "parked").await,
                    Part::Packed => self.chunks(&lane, &stretch.kind).await,
                    _ => self.list(&lane, stretch).await,
                }?;
            }
            if is_long {
                stretches = session.store.stretches(&lane).await?;
            }
        }
        Ok(())
    }

    async fn list(&self, lane: &LaneId, stretch: &Stretch) -> Result<(), Error> {
        let (mut to, mut count) = (stretch.jobs, if stretch.large { 1 } else { 4 });
        while to > 0 {
            let from = to.saturating_sub(count);
            let entries = self.target.session.store.listed(lane, stretch, from, to).await?;
            let doomed =
                Vec::from_iter(entries.iter().filter(|entry| self.takes_entry(lane, entry)).map(Entry::digest));
            let (kind, part) = (stretch.kind.clone(), stretch.part);
            if doomed.is_empty() || self.step(Op::Discard { lane: lane.clone(), kind, part, from, to, doomed }).await? {
                to = from;
            }
            let largest = entries.iter().map(|entry| entry.0.len() as u64).max().unwrap_or_default();
            count = if stretch.large { 1 } else { (STEP_BYTES / (largest + 1)).clamp(1, STEP_JOBS.min(4 * count)) };
        }
        Ok(())
    }

    /// Another purge may replace a chunk meanwhile, so the index is read until it has no chunk that is new.
    async fn chunks(&self, lane: &LaneId, kind: &str) -> Result<(), Error> {
        let (store, mut seen) = (&self.target.session.store, HashSet::new());
        loop {
            let mut records = store.chunks_of(lane, kind).await?;
            records.retain(|record| record.oldest() <= self.cutoff && seen.insert(record.clone()));
            if records.is_empty() {
                return Ok(());
            }
            for record in records.into_iter().rev() {
                seen.extend(self.chunk(lane, kind, record).await?);
            }
        }
    }

    /// Returns the chunk that has the jobs which are kept, if that is a new one.
    async fn chunk(&self, lane: &LaneId, kind: &str, record: ChunkRecord) -> Result<Option<ChunkRecord>, Error> {
        let (session, mut kept) = (&self.target.session, None);
        if self.jobs.is_filtered() || record.newest() > self.cutoff {
            let mut entries = match session.store.chunk(&record).await {
                Ok(chunk) => chunk.entries,
                // It may have been loaded and deleted since the index named it.
                Err(_) if !session.store.chunks_of(lane, kind).await?.contains(&record) => return Ok(None),
                Err(why) => {
                    return Err(out_of_reach(lane, format_args!("a chunk of {} jobs {why}", record.jobs())).into());
                }
            };
            entries.retain(|entry| !self.takes_entry(lane, entry));
            if entries.len() as u64 == record.jobs() {
                return Ok(None);
            } else if !entries.is_empty() {
                let chunk = Chunk { lane: lane.clone(), kind: kind.into(), entries };
                kept = Some(packing::store(session, chunk, record.edition(), true).await?);
            }
        }
        self.step(Op::ReplaceChunk { lane: lane.clone(), kind: kind.into(), record, kept: kept.clone() }).await?;
        Ok(kept)
    }
}
