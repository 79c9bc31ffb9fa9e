//! The jobs of a scope that are in one state.

use std::{
    collections::HashSet,
    fmt,
    ops::ControlFlow,
    sync::{Arc, OnceLock},
};

use crate::gate::controls::scope::{Scope, Target};
use crate::{
    Error, Job, JobState, JobStatus,
    store::{
        entry::{Asks, Entry},
        ids::{CopyId, LaneId},
        inspect::{Index, PAGE, Record, START, between},
    },
};

type Filter = Arc<dyn Fn(&Job) -> bool + Send + Sync>;

/// A scope's jobs in one state, to list, count, purge or replay. From [`Scope::jobs`].
///
/// Everything is done a page at a time, so Redis is never held up. Jobs that arrive after the
/// first `count`, `purge` or `replay` are left alone, so a count is a dry run of the purge that follows it.
///
/// ```no_run
/// # async fn example(gate: jobgate::Gate) -> Result<(), jobgate::Error> {
/// use jobgate::JobState;
///
/// let doomed = gate.scope("Mail").jobs(JobState::Parked).matching(|job| job.arg(0) == Ok(42));
/// println!("{} would go", doomed.count().await?);
/// println!("{} went", doomed.purge().await?);
/// # Ok(()) }
/// ```
#[must_use]
pub struct Jobs {
    pub(in crate::gate) scope: Scope,
    pub(in crate::gate) state: JobState,
    filter: Option<Filter>,
    ids: Option<HashSet<String>>,
    pub(in crate::gate) progress: Arc<dyn Fn(u64) + Send + Sync>,
    cutoff: OnceLock<u64>,
}

impl Scope {
    /// Its jobs in one state.
    pub fn jobs(&self, state: JobState) -> Jobs {
        Jobs { scope: self.clone(), state, filter: None, ids: None, progress: Arc::new(drop), cutoff: OnceLock::new() }
    }
}

fn status(lane: &LaneId, id: &str, since: u64, now: u64) -> JobStatus {
    let (worker, key) = (lane.worker().into(), lane.key().map(str::to_owned));
    JobStatus {
        id: id.into(),
        worker,
        key,
        age: between(since, now),
        host: None,
        process: None,
        reason: None,
        queue: None,
        priority: None,
        cost: None,
        unique_name: None,
        back_offs: 0,
        is_permit: false,
        job: None,
    }
}

/// Adds what its entry says of a job. A newer duplicate that has taken a ready job's place has its own id.
fn with_entry(listed: JobStatus, entry: &Entry, job: Job) -> JobStatus {
    let Asks { priority, name, cost, back_offs } = entry.asks();
    JobStatus {
        id: job.id().into(),
        queue: Some(job.queue().into()),
        priority,
        cost,
        unique_name: name,
        back_offs: back_offs.unwrap_or_default(),
        job: Some(job),
        ..listed
    }
}

fn reason(record: &Record) -> Option<String> {
    let reason = record.reason.as_ref()?.replace('_', " ");
    Some(
        record
            .detail
            .iter()
            .filter(|detail| !detail.is_empty())
            .fold(reason, |reason, detail| format!("{reason}: {detail}")),
    )
}

/// The lanes of a scope that have a backlog, with its size, a page at a time.
pub(in crate::gate) struct Lanes<'a> {
    target: &'a Target,
    cursor: Option<String>,
    seen: HashSet<LaneId>,
}

impl<'a> Lanes<'a> {
    pub fn of(target: &'a Target) -> Self {
        Self { target, cursor: Some(START.into()), seen: HashSet::new() }
    }

    pub async fn next_page(&mut self) -> Result<Option<Vec<(LaneId, u64)>>, Error> {
        let Some(cursor) = self.cursor.take() else { return Ok(None) };
        let (target, store) = (self.target, &self.target.session.store);
        let mut page = if target.key.is_some() {
            let lanes = store.semaphore(target.semaphore()).await?.lanes.into_iter();
            lanes.map(|lane| (LaneId::new(&lane.worker, target.key.as_deref()), lane.parked)).collect()
        } else {
            let (next, page) = store.lanes(&cursor).await?;
            self.cursor = Some(next).filter(|next| next != START);
            page
        };
        page.retain(|(lane, parked)| *parked > 0 && target.covers(lane) && self.seen.insert(lane.clone()));
        Ok(Some(page))
    }
}

impl Jobs {
    /// Only the jobs for which `filter` is true. It needs the job itself, so it does not apply
    /// to running jobs, and never matches one that cannot be decoded.
    pub fn matching(self, filter: impl Fn(&Job) -> bool + Send + Sync + 'static) -> Self {
        Self { filter: Some(Arc::new(filter)), ..self }
    }

    /// Only the jobs with these ids. It applies in every state.
    pub fn with_ids(self, ids: impl IntoIterator<Item = impl Into<String>>) -> Self {
        Self { ids: Some(ids.into_iter().map(Into::into).collect()), ..self }
    }

    /// Has `purge` and `replay` call `progress` with the number of jobs done so far.
    pub fn on_progress(self, progress: impl Fn(u64) + Send + Sync + 'static) -> Self {
        Self { progress: Arc::new(progress), ..self }
    }

    /// Up to `count` of them, after the first `skip`: oldest first, and parked jobs lane by lane.
    /// The list holds each [job itself](JobStatus::job), so choose `count` with their size in mind.
    /// Dropping the future has no effect.
    pub async fn list(&self, skip: usize, count: usize) -> Result<Vec<JobStatus>, Error> {
        self.list_as(skip, count, |job| job).await
    }

    /// As `list`, but keeps only what `keep` makes of each job.
    pub(crate) async fn list_as<T>(
        &self,
        skip: usize,
        count: usize,
        keep: impl Fn(JobStatus) -> T,
    ) -> Result<Vec<T>, Error> {
        let mut listed = Vec::new();
        let add = |job, _| {
            listed.extend((listed.len() < count).then(|| keep(job)));
            if listed.len() < count { ControlFlow::Continue(()) } else { ControlFlow::Break(()) }
        };
        self.each(&self.scope.target().await?, None, skip as u64, add).await?;
        Ok(listed)
    }

    /// How many there are. Dropping the future has no effect.
    pub async fn count(&self) -> Result<u64, Error> {
        let target = self.scope.target().await?;
        let (cutoff, mut count) = (self.cutoff(&target).await?, 0);
        if self.state == JobState::Parked && !self.is_filtered() {
            let status = target.session.store.semaphore(target.semaphore()).await?;
            let lanes = status.lanes.iter().filter(|lane| target.workers().contains(&&*lane.worker));
            return Ok(if target.key.is_some() { lanes.map(|lane| lane.parked).sum() } else { status.parked });
        }
        let add = |_, _| {
            count += 1;
            ControlFlow::Continue(())
        };
        self.each(&target, Some(cutoff), 0, add).await?;
        Ok(count)
    }

    /// Redis's time at the first count, purge or replay.
    pub(in crate::gate) async fn cutoff(&self, target: &Target) -> Result<u64, Error> {
        let store = &target.session.store;
        store.semaphore(target.semaphore()).await?;
        Ok(*self.cutoff.get_or_init(|| store.clock.now()))
    }

    pub(in crate::gate) fn is_filtered(&self) -> bool {
        self.filter.is_some() || self.ids.is_some()
    }

    pub(in crate::gate) fn matches(&self, id: &str, job: Option<&Job>) -> bool {
        self.ids.as_ref().is_none_or(|ids| ids.contains(id))
            && self.filter.as_ref().is_none_or(|filter| job.is_some_and(|job| filter(job)))
    }

    /// Visits the jobs, each with the name of its record if it has one.
    pub(in crate::gate) async fn each(
        &self,
        target: &Target,
        cutoff: Option<u64>,
        mut skip: u64,
        mut visit: impl FnMut(JobStatus, Option<CopyId>) -> ControlFlow<()>,
    ) -> Result<(), Error> {
        if self.filter.is_some() && self.state == JobState::Running {
            return Err(Error::setting("filter", "the gate does not keep a running job's arguments"));
        }
        // Without a filter, whole stretches of a lane are skipped unread.
        let unread = if !self.is_filtered() && self.state == JobState::Parked { std::mem::take(&mut skip) } else { 0 };
        let mut offer = |job: JobStatus, name, since: u64| {
            if cutoff.is_some_and(|cutoff| since > cutoff) || !self.matches(&job.id, job.job.as_ref()) {
                return false;
            }
            let skipped = skip > 0;
            skip = skip.saturating_sub(1);
            !skipped && visit(job, name).is_break()
        };
        match self.state {
            JobState::Parked => each_parked(target, unread, &mut offer).await,
            JobState::Running => each_running(target, &mut offer).await,
            JobState::Ready => each_record(target, Index::Ready, &mut offer).await,
            JobState::SetAside => each_record(target, Index::Aside, &mut offer).await,
        }
    }
}

/// Takes a job, its record's name and since when it has been in its state. Returns whether to stop.
trait Offer: FnMut(JobStatus, Option<CopyId>, u64) -> bool {}
impl<F: FnMut(JobStatus, Option<CopyId>, u64) -> bool> Offer for F {}

async fn each_parked(target: &Target, mut skip: u64, offer: &mut impl Offer) -> Result<(), Error> {
    let (store, mut lanes) = (&target.session.store, Lanes::of(target));
    if store.semaphore(target.semaphore()).await?.parked <= skip {
        return Ok(());
    }
    while let Some(page) = lanes.next_page().await? {
        for (lane, parked) in page {
            let mut from = skip.min(parked);
            skip -= from;
            while from < parked {
                let entries = store.entries(&lane, from, 4 * PAGE).await?;
                from = if entries.is_empty() { parked } else { from + entries.len() as u64 };
                let now = store.clock.now();
                for entry in &entries {
                    let opened = entry.open(lane.worker());
                    let since = opened.as_ref().map_or(now, |(_, since)| *since);
                    let listed = status(&lane, "", since, now);
                    let listed = opened.into_iter().fold(listed, |listed, (job, _)| with_entry(listed, entry, job));
                    if offer(listed, None, since) {
                        return Ok(());
                    }
                }
            }
        }
    }
    Ok(())
}

async fn each_running(target: &Target, offer: &mut impl Offer) -> Result<(), Error> {
    let store = &target.session.store;
    for (holder, lane, copy, since) in store.holders().await?.into_iter().filter(|held| target.covers(&held.1)) {
        let (host, process) = holder.host_and_process();
        let listed = status(&lane, copy.job_id(), since, store.clock.now());
        if offer(JobStatus { host, process, is_permit: holder.is_permit(), ..listed }, None, since) {
            break;
        }
    }
    Ok(())
}

async fn each_record(target: &Target, index: Index, offer: &mut impl Offer) -> Result<(), Error> {
    let (store, mut from) = (&target.session.store, 0);
    loop {
        let page = store.records_with_entries(index, from).await?;
        let Some(last) = page.last() else { return Ok(()) };
        from = last.score;
        for record in &page {
            let Some(lane) = record.lane.as_ref().filter(|lane| target.covers(lane)) else { continue };
            let since = record.score / 1000;
            let mut listed =
                JobStatus { reason: reason(record), ..status(lane, record.name.job_id(), since, store.clock.now()) };
            if let Some(entry) = &record.entry
                && let Some((job, _)) = entry.open(lane.worker())
            {
                listed = with_entry(listed, entry, job);
            }
            if offer(listed, Some(record.name.clone()), since) {
                return Ok(());
            }
        }
    }
}

impl fmt::Debug for Jobs {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Jobs").field("scope", &self.scope).field("state", &self.state).finish_non_exhaustive()
    }
}
