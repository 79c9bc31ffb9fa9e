//! A page of the jobs in one state. A list of parked jobs that would take a long search is left to the CLI.

use std::collections::BTreeSet;

use super::{
    Site, badges,
    listing::{Listing, Window},
    place::{Place, State},
    text,
};
use crate::{Error, GroupStatus, Job, JobStatus, Scope, ScopeStatus, text::set_aside_because};

/// How many jobs are shown beside the other states.
const FEW: u32 = 8;

/// The most keys that one page searches through for parked jobs.
const MAX_SEARCHED: u64 = 500;

const ARGS_BYTES: usize = 300;

pub(super) struct JobList {
    pub state: State,
    pub total: u64,
    pub jobs: Listing<Row>,
    /// The command that lists them, where this page does not.
    pub command: Option<String>,
}

pub(super) struct Row {
    pub job: JobStatus,
    pub badges: Vec<String>,
    /// Its arguments, if they are shown.
    pub args: Option<String>,
    /// If it is set aside, what its reason means.
    pub meaning: Option<String>,
    /// The page of its key, or else of its worker.
    pub place: Place,
}

fn args(job: &Job) -> String {
    let all = job.raw_args();
    let shown = text::plain(&String::from_utf8_lossy(&all[..all.len().min(ARGS_BYTES)]));
    if all.len() > ARGS_BYTES { shown + "…" } else { shown }
}

impl Row {
    pub fn new(site: &Site, group: &GroupStatus, mut job: JobStatus) -> Self {
        let args = job.job.take().filter(|_| site.show_args).map(|job| args(&job));
        let worker = group.workers.iter().find(|worker| worker.name == job.worker);
        let because =
            job.reason.as_ref().and_then(|reason| set_aside_because(reason, worker.and_then(|of| of.max_wait)));
        let meaning = because.map(|(words, meaning)| format!("“{words}”: {meaning}."));
        let named = worker.filter(|_| job.key.is_none()).unwrap_or(&group.total);
        let place = Place::of(&named.name, job.key.as_deref());
        Self { badges: badges::of_job(&job, site.show_args), args, meaning, place, job }
    }
}

impl JobList {
    /// What the reasons mean for which these jobs are set aside.
    pub fn meanings(&self) -> BTreeSet<&str> {
        self.jobs.items.iter().filter_map(|row| row.meaning.as_deref()).collect()
    }

    /// `None` if there are no such jobs, and the page is not about them alone.
    pub async fn read(
        site: &Site,
        scope: &Scope,
        place: &Place,
        state: State,
        group: &GroupStatus,
        here: &ScopeStatus,
    ) -> Result<Option<Self>, Error> {
        let window = Window::new(place, place.jobs(state), FEW);
        let total = match state {
            State::Running => here.running,
            State::Ready => here.ready,
            State::Parked => here.parked,
            State::SetAside => here.set_aside,
        };
        let (mut jobs, mut command) = (Vec::new(), None);
        if total > 0 && state == State::Parked && place.key.is_none() && group.keys > MAX_SEARCHED {
            let skip = if window.skip > 0 { format!(" --skip {}", window.skip) } else { String::new() };
            command = Some(place.command("jobs", &format!("--state {}{skip}", state.word())));
        } else if total > window.skip as u64 {
            // To ask for more than there are would have it look through the rest of the group's.
            let count = window.wanted().min(total as usize - window.skip);
            jobs = scope.jobs(state.into()).list_as(window.skip, count, |job| Row::new(site, group, job)).await?;
        }
        let is_shown = window.is_alone() || !jobs.is_empty() || command.is_some();
        Ok(is_shown.then(|| Self { state, total, jobs: window.fill(jobs), command }))
    }
}
