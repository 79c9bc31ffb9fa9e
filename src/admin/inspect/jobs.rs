//! The jobs of a scope that are in one state.

use std::{
    collections::{BTreeSet, HashSet},
    fmt,
    ops::ControlFlow,
    sync::{Arc, OnceLock},
};

use crate::{
    Error, Job, JobState, JobStatus,
    admin::controls::scope::{Scope, Target},
    protocol::{
        backlog::entry::{Asks, Entry},
        ids::{LaneId, LimitId},
        reports::{
            inspect::{START, between},
            jobs::{Index, Page, Record},
        },
    },
    text::{Word, shortened},
};

/// How many ids the record of changes has of a purge or a replay.
const IDS_RECORDED: usize = 5;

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
    pub(crate) scope: Scope,
    pub(crate) state: JobState,
    filter: Option<Filter>,
    ids: Option<BTreeSet<String>>,
    pub(crate) progress: Arc<dyn Fn(u64) + Send + Sync>,
    cutoff: OnceLock<u64>,
}

impl Scope {
    /// Its jobs in one state.
    pub fn jobs(&self, state: JobState) -> Jobs {
        Jobs { scope: self.clone(), state, filter: None, ids: None, progress: Arc::new(drop), cutoff: OnceLock::new() }
    }
}

fn status(lane: &LaneId, job: Option<Job>, asks: Asks, since: u64, now: u64) -> JobStatus {
    let further = |limit: LimitId| (limit.per().unwrap_or_default().into(), limit.name().into());
    JobStatus {
        id: job.as_ref().map(|job| job.id().into()).unwrap_or_default(),
        worker: lane.worker().into(),
        key: lane.key().map(Into::into),
        per: lane.further_limits().map(further).collect(),
        age: between(since, now),
        due_in: (since > now).then(|| between(now, since)),
        host: None,
        process: None,
        reason: None,
        queue: job.as_ref().map(|job| job.queue().into()),
        priority: asks.priority,
        cost: asks.cost,
        slots: asks.slots,
        unique_name: asks.name,
        back_offs: asks.back_offs.unwrap_or_default(),
        is_permit: false,
        job,
    }
}

/// A job, and since when it has been in its state.
type Found = (JobStatus, u64);

fn of_entry(lane: &LaneId, entry: &Entry, now: u64) -> Found {
    let (job, arrived) = entry.open(lane.worker()).map_or((None, now), |(job, arrived)| (Some(job), arrived));
    (status(lane, job, entry.asks(), arrived, now), arrived)
}

fn of_record(target: &Target, record: Record, state: JobState) -> Option<Found> {
    let (since, lane) = (record.since(state), record.lane.filter(|lane| target.covers(lane))?);
    let Record { priority, cost, slots, unique: name, back_offs, .. } = record;
    let job = record.entry.and_then(|entry| entry.open(lane.worker())).map(|(job, _)| job);
    let (host, process) = record
        .holder
        .filter(|_| state == JobState::Running)
        .map(|holder| holder.host_and_process())
        .unwrap_or_default();
    let detail =
        record.detail.filter(|detail| !detail.is_empty()).map(|detail| format!(": {detail}")).unwrap_or_default();
    let is_permit = record.name.is_permit();
    let listed = JobStatus {
        id: if is_permit { "permit".into() } else { record.id },
        queue: record.queue,
        reason: record.reason.map(|reason| reason.replace('_', " ") + &detail),
        host,
        process,
        is_permit,
        ..status(
            &lane,
            job,
            Asks { priority, name, cost, slots, back_offs: Some(back_offs) },
            since,
            target.session.store.clock.now(),
        )
    };
    Some((listed, since.min(record.at / 1000)))
}

/// The lanes of a scope that have a backlog, with its size, a page at a time.
pub(crate) struct Lanes<'a> {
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
        let (next, mut page) = store.lanes(target.key.clone(), &cursor).await?;
        self.cursor = Some(next).filter(|next| next != START);
        page.retain(|(lane, _)| !lane.is_for_permits() && target.covers(lane) && self.seen.insert(lane.clone()));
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

    /// As [`list`](Self::list), but keeps only what `keep` makes of each job, so that a long list need not hold
    /// their payloads. Dropping the future has no effect.
    #[doc(hidden)] // It is for the program and the dashboard.
    pub async fn list_as<T>(&self, skip: usize, count: usize, keep: impl Fn(JobStatus) -> T) -> Result<Vec<T>, Error> {
        let mut listed = Vec::new();
        let add = |job| {
            listed.extend((listed.len() < count).then(|| keep(job)));
            if listed.len() < count { ControlFlow::Continue(()) } else { ControlFlow::Break(()) }
        };
        self.each(&self.scope.targets().await?, None, skip as u64, add).await?;
        Ok(listed)
    }

    /// How many there are. Dropping the future has no effect.
    pub async fn count(&self) -> Result<u64, Error> {
        let targets = self.scope.targets().await?;
        let (cutoff, mut count) = (self.cutoff_at(&targets[0]).await?, 0);
        if self.state == JobState::Parked && !self.is_filtered() {
            for target in &targets {
                count += parked_in(target).await?;
            }
            return Ok(count);
        }
        let add = |_| {
            count += 1;
            ControlFlow::Continue(())
        };
        self.each(&targets, Some(cutoff), 0, add).await?;
        Ok(count)
    }

    /// The time after which jobs that come are left alone: Unix time in milliseconds, on Redis's clock. It is now,
    /// unless there has been a count, a purge or a replay. Dropping the future has no effect.
    pub async fn cutoff(&self) -> Result<u64, Error> {
        self.cutoff_at(&self.scope.target().await?).await
    }

    /// Has `count`, `purge` and `replay` leave alone the jobs that came after this [`cutoff`](Self::cutoff), so that a
    /// purge takes only the jobs that a person was asked about in an earlier request.
    pub fn with_cutoff(self, cutoff: u64) -> Self {
        Self { cutoff: cutoff.into(), ..self }
    }

    /// The first of the ids that were chosen, in brackets after a space. Empty if none were.
    pub(crate) fn ids_in_words(&self) -> String {
        let Some(ids) = &self.ids else { return String::new() };
        let named = Vec::from_iter(ids.iter().take(IDS_RECORDED).map(|id| Word(&shortened(id)).to_string()));
        let more = if ids.len() > named.len() { format!(" and {} more", ids.len() - named.len()) } else { "".into() };
        format!(" (by id: {}{more})", named.join(", "))
    }

    pub(crate) async fn cutoff_at(&self, target: &Target) -> Result<u64, Error> {
        let store = &target.session.store;
        store.limits(&[]).await?;
        Ok(*self.cutoff.get_or_init(|| store.clock.now()))
    }

    pub(crate) fn is_filtered(&self) -> bool {
        self.filter.is_some() || self.ids.is_some()
    }

    /// Whether it has to see the jobs themselves.
    pub(crate) fn has_filter(&self) -> bool {
        self.filter.is_some()
    }

    pub(crate) fn matches(&self, id: &str, job: Option<&Job>) -> bool {
        self.ids.as_ref().is_none_or(|ids| ids.contains(id))
            && self.filter.as_ref().is_none_or(|filter| job.is_some_and(|job| filter(job)))
    }

    async fn each(
        &self,
        targets: &[Target],
        cutoff: Option<u64>,
        mut skip: u64,
        mut visit: impl FnMut(JobStatus) -> ControlFlow<()>,
    ) -> Result<(), Error> {
        if self.filter.is_some() && self.state == JobState::Running {
            return Err(Error::setting("filter", "running jobs are listed without their arguments"));
        }
        // Without a filter, whole stretches of a lane or of an index are skipped unread.
        let can_skip = !self.is_filtered() && matches!(self.state, JobState::Parked | JobState::SetAside);
        let mut unread = if can_skip { std::mem::take(&mut skip) } else { 0 };
        let mut offer = |(job, since): Found| {
            if cutoff.is_some_and(|cutoff| since > cutoff) || !self.matches(&job.id, job.job.as_ref()) {
                return false;
            }
            let skipped = skip > 0;
            skip = skip.saturating_sub(1);
            !skipped && visit(job).is_break()
        };
        for target in targets {
            let is_done = match self.state {
                JobState::Parked => each_parked(target, &mut unread, &mut offer).await?,
                JobState::Running => {
                    let running = target.session.store.running().await?.into_iter();
                    running.filter_map(|record| of_record(target, record, self.state)).any(&mut offer)
                }
                JobState::Ready => each_ready(target, &mut offer).await?,
                JobState::SetAside => {
                    // A count, which has a cutoff, needs the jobs themselves only for a filter.
                    each_set_aside(target, &mut unread, cutoff.is_none() || self.has_filter(), &mut offer).await?
                }
            };
            if is_done {
                break;
            }
        }
        Ok(())
    }
}

async fn parked_in(target: &Target) -> Result<u64, Error> {
    if target.key.is_none() {
        return Ok(target.session.store.limit(target.limit()).await?.parked);
    }
    Ok(Lanes::of(target).next_page().await?.into_iter().flatten().map(|(_, parked)| parked).sum())
}

/// `offer` returns whether to stop, and so does this.
async fn each_parked(target: &Target, skip: &mut u64, mut offer: impl FnMut(Found) -> bool) -> Result<bool, Error> {
    let (store, mut lanes) = (&target.session.store, Lanes::of(target));
    if let Some(rest) = skip.checked_sub(parked_in(target).await?) {
        *skip = rest;
        return Ok(false);
    }
    while let Some(page) = lanes.next_page().await? {
        for (lane, parked) in page {
            let (mut from, mut reader) = (parked.min(*skip), store.parked(&lane));
            *skip -= from;
            while from < parked {
                let found = match reader.page(from).await? {
                    Page::Records(records) => {
                        records.into_iter().map(|record| of_record(target, record, JobState::Parked)).collect()
                    }
                    Page::Entries(entries) => {
                        entries.iter().map(|entry| Some(of_entry(&lane, entry, store.clock.now()))).collect()
                    }
                    Page::Packed { .. } => Vec::new(),
                };
                from = if found.is_empty() { parked } else { from + found.len() as u64 };
                if found.into_iter().flatten().any(&mut offer) {
                    return Ok(true);
                }
            }
        }
    }
    Ok(false)
}

async fn each_ready(target: &Target, mut offer: impl FnMut(Found) -> bool) -> Result<bool, Error> {
    let mut from = 0;
    loop {
        let page = target.session.store.records_with_entries(Index::Ready, from).await?;
        let Some(last) = page.last() else { return Ok(false) };
        from = last.score;
        if page.into_iter().filter_map(|record| of_record(target, record, JobState::Ready)).any(&mut offer) {
            return Ok(true);
        }
    }
}

async fn each_set_aside(
    target: &Target,
    skip: &mut u64,
    with_entries: bool,
    mut offer: impl FnMut(Found) -> bool,
) -> Result<bool, Error> {
    let mut from = 0;
    loop {
        let (skipped, page) = target.set_aside(from, *skip, with_entries).await?;
        *skip -= skipped;
        let Some(last) = page.last() else { return Ok(false) };
        from = last.score;
        for found in page.into_iter().filter_map(|record| of_record(target, record, JobState::SetAside)) {
            if *skip > 0 {
                *skip -= 1;
            } else if offer(found) {
                return Ok(true);
            }
        }
    }
}

impl fmt::Debug for Jobs {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Jobs").field("scope", &self.scope).field("state", &self.state).finish_non_exhaustive()
    }
}
