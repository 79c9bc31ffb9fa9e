//! A page of the jobs in one state. A list that would take a long search is left to the CLI.

use super::{
    Site, badges,
    place::{Pager, Place, State},
    text,
};
use crate::{Error, GroupStatus, Job, JobStatus, Scope, ScopeStatus};

/// How many jobs are shown beside the other states, and alone.
const FEW: u32 = 8;
const MANY: u32 = 50;

/// The most keys, or jobs set aside, that one page searches through.
const MAX_SEARCHED: u64 = 500;

const ARGS_BYTES: usize = 300;

pub(super) struct JobList {
    pub state: State,
    /// How many there are in all, where the gate keeps count.
    pub total: Option<u64>,
    pub jobs: Vec<Row>,
    /// The command that lists them, where this page does not.
    pub command: Option<String>,
    pub pager: Pager,
}

pub(super) struct Row {
    pub job: JobStatus,
    pub badges: Vec<String>,
    /// Its arguments, if they are shown.
    pub args: Option<String>,
}

fn args(job: &Job) -> String {
    let all = job.raw_args();
    let shown = text::plain(&String::from_utf8_lossy(&all[..all.len().min(ARGS_BYTES)]));
    if all.len() > ARGS_BYTES { shown + "…" } else { shown }
}

impl JobList {
    /// How many there are, such as `3 jobs are`, or `None` if there may be none.
    pub fn amount(&self) -> Option<String> {
        match (self.total, self.jobs.len() as u64) {
            (Some(0), _) | (None, 0) => None,
            (None, listed) if self.pager.next.is_some() => Some(format!("More than {listed} jobs are")),
            (total, listed) => Some(text::jobs_are(total.unwrap_or(listed))),
        }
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
        let (alone, whole) = (place.state.is_some(), place.key.is_none() && here.name == group.total.name);
        let (skip, count) = if alone { (place.skip, MANY) } else { (0, FEW) };
        let (total, searched) = match state {
            State::Running => (Some(here.running), 0),
            State::Ready => (Some(here.ready), 0),
            State::Parked => (Some(here.parked), if place.key.is_some() { 0 } else { group.keys }),
            State::SetAside if whole => (Some(group.set_aside), skip.into()),
            State::SetAside => ((group.set_aside == 0).then_some(0), group.set_aside),
        };
        let (mut jobs, mut command) = (Vec::new(), None);
        if total != Some(0) && searched <= MAX_SEARCHED {
            let row = |mut job: JobStatus| {
                let args = job.job.take().filter(|_| site.show_args).map(|job| args(&job));
                Row { badges: badges::of_job(&job, site.show_args), args, job }
            };
            jobs = scope.jobs(state.into()).list_as(skip as usize, count as usize + 1, row).await?;
        } else if total != Some(0) {
            let skip = if skip > 0 { format!(" --skip {skip}") } else { String::new() };
            command = Some(place.command("jobs", &format!("--state {}{skip}", state.word())));
        }
        let pager = match jobs.len() > count as usize {
            true if !alone => Pager { previous: None, next: Some(place.page(Some(state), 0).link()) },
            more => Pager::new(&place.page(Some(state), skip), count, more),
        };
        jobs.truncate(count as usize);
        Ok((alone || !jobs.is_empty() || command.is_some()).then_some(Self { state, total, jobs, command, pager }))
    }
}
