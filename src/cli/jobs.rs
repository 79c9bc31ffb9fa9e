//! Choosing jobs, and listing them.

use std::collections::BTreeSet;

use serde::Serialize;

use super::{
    Stop,
    args::{Filter, Page, Place, State},
    say,
    show::{json, plain, table, time},
};
use crate::{
    Gate, JobState, JobStatus, Jobs, Scope,
    text::{Key, Rough, Word, how_to_deal_with_set_aside, set_aside_because},
};

impl Filter {
    pub fn ids(&self) -> impl Iterator<Item = &str> {
        self.id.iter().flat_map(|id| [id.as_str(), id.trim()])
    }
}

pub(super) fn filtered(scope: &Scope, state: JobState, filter: &Filter) -> Jobs {
    let jobs = if filter.id.is_empty() { scope.jobs(state) } else { scope.jobs(state).with_ids(filter.ids()) };
    match filter.matching.clone() {
        Some(text) => jobs.matching(move |job| String::from_utf8_lossy(job.raw_args()).contains(&text)),
        None => jobs,
    }
}

#[derive(Serialize)]
struct Listed {
    state: JobState,
    #[serde(flatten)]
    job: JobStatus,
    #[serde(skip_serializing_if = "Option::is_none")]
    args: Option<String>,
}

fn row(Listed { state, job, args }: &Listed) -> Vec<String> {
    let notes = [
        job.is_permit.then(|| "a permit".into()),
        job.host.as_ref().zip(job.process).map(|(host, process)| format!("on {host}, process {process}")),
        job.queue.as_ref().filter(|_| *state == JobState::Ready).map(|queue| format!("in the queue {}", Word(queue))),
        job.priority.map(|priority| format!("{priority} priority")),
        job.cost.map(|cost| format!("cost {cost}")),
        job.slots.map(|slots| format!("{slots} slots")),
        job.due_in.map(|wait| format!("due in {}", Rough(wait))),
        job.unique_name.as_ref().map(|name| format!("named {}", Word(name))),
        (job.back_offs > 0).then(|| format!("back-offs: {}", job.back_offs)),
        job.reason.clone(),
        args.clone(),
    ];
    let notes = plain(&Vec::from_iter(notes.into_iter().flatten()).join("; "));
    let state = json(state).trim_matches('"').replace('_', " ");
    let further = job.per.iter().map(|(per, key)| Key { per: Some(per), key });
    let keys = job.key.iter().map(|key| Key { per: None, key }).chain(further);
    let key = keys.map(|key| key.to_string()).reduce(|all, key| format!("{all} {key}")).unwrap_or("-".into());
    vec![state, Word(&job.id).to_string(), Word(&job.worker).to_string(), key, time(Some(job.age)), notes]
}

/// What `jobgate jobs` is asked for.
pub(super) struct Listing<'a> {
    pub state: Option<State>,
    pub filter: &'a Filter,
    pub page: &'a Page,
    pub args: bool,
    pub json: bool,
}

/// The groups that have a job in any state.
async fn every_place(gate: &Gate) -> Result<Vec<Place>, Stop> {
    let status = gate.status().await?;
    for group in &status.unreachable {
        eprintln!("jobgate: warning: the Redis of {} does not answer, so it is left out", Word(group));
    }
    let with_jobs = status.groups.iter().filter(|group| group.total.has_jobs() || group.set_aside > 0);
    Ok(with_jobs.map(|group| Place::new(&group.total.name, None)).collect())
}

pub(super) async fn list(gate: &Gate, place: Option<Place>, listing: Listing<'_>) -> Result<(), Stop> {
    let Listing { state, filter, page, args, json: as_json } = listing;
    let all = [JobState::Running, JobState::Ready, JobState::Parked, JobState::SetAside];
    // The gate does not have a running job's arguments.
    let states = state.map_or(all[usize::from(filter.matching.is_some())..].to_vec(), |state| vec![state.into()]);
    let places = if let Some(place) = place { vec![place] } else { every_place(gate).await? };
    let (mut listed, mut more, mut hints, mut workers) = (Vec::new(), false, Vec::new(), Vec::new());
    for place in &places {
        let scope = place.checked(gate).await?;
        for &state in &states {
            let keep = |mut job: JobStatus| {
                let args = job.job.take().filter(|_| args).map(|job| String::from_utf8_lossy(job.raw_args()).into());
                Listed { state, job, args }
            };
            let jobs = filtered(&scope, state, filter).list_as(page.skip, page.count.saturating_add(1), keep).await?;
            if state == JobState::SetAside && !jobs.is_empty() {
                workers.extend(scope.group_status().await?.workers);
                hints.push(format!("For jobs set aside, {}.", how_to_deal_with_set_aside(place.named())));
            }
            more |= jobs.len() > page.count;
            listed.extend(jobs.into_iter().take(page.count));
        }
    }
    match (as_json, listed.is_empty()) {
        (true, _) => return say(json(&listed)),
        (false, true) if filter.id.is_empty() => return say("No such job."),
        (false, true) => {
            return say(
                "No such job. The gate has none that has ended, waits in the runner's schedule or needs no slot.",
            );
        }
        (false, false) => say(table(&["STATE", "JOB", "WORKER", "KEY", " FOR", "NOTES"], listed.iter().map(row)))?,
    }
    let max_wait = |job: &JobStatus| workers.iter().find(|worker| worker.name == job.worker)?.max_wait;
    let reasons = listed.iter().filter_map(|of| set_aside_because(of.job.reason.as_ref()?, max_wait(&of.job)));
    let reasons = BTreeSet::from_iter(reasons);
    hints.splice(..0, reasons.into_iter().map(|(words, meaning)| format!("\"{words}\": {meaning}.")));
    let next = page.skip.saturating_add(page.count);
    hints
        .extend(more.then(|| format!("At most {} of each state are shown; --skip {next} shows the next.", page.count)));
    hints.iter().try_for_each(|hint| say(format_args!("\n{hint}")))
}
