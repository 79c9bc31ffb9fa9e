//! The page of what a search found. A search reads every key's name, so this page is not live.

use std::time::Duration;

use askama::Template;

use super::{
    Site,
    control::{form::Form, order::job_value},
    job_list::Row,
    job_search::JobSearch,
    page::Visit,
    place::{self, Place, State},
    text,
};
use crate::{
    Error, FoundKey, KeySearch, ScopeStatus, Status,
    text::{Likeness, Wanted},
};

const SHOWN: usize = 50;

/// For how long a search reads jobs for an id: if it has found a name or a key, and if it has not.
const PATIENCE: [Duration; 2] = [Duration::from_millis(300), Duration::from_secs(5)];

#[derive(Template)]
#[template(path = "search.html", config = "src/dashboard/askama.toml")]
pub(super) struct Search {
    typed: String,
    fleet: Status,
    /// Groups and workers.
    named: Vec<ScopeStatus>,
    keys: KeySearch,
    has_more_keys: bool,
    jobs: JobSearch,
    forms: Vec<Form>,
    visit: Visit,
}

fn groups_and_workers(fleet: &Status, typed: &str) -> Vec<ScopeStatus> {
    let wanted = Wanted::new(typed);
    let all = fleet.groups.iter().flat_map(|group| {
        [&group.total].into_iter().chain(group.workers.iter().filter(|worker| worker.name != group.total.name))
    });
    let mut found = Vec::from_iter(all.filter_map(|scope| Some((wanted.likeness(&scope.name)?, scope))));
    found.sort_by_key(|(likeness, _)| *likeness);
    found.into_iter().take(SHOWN).map(|(_, scope)| scope.clone()).collect()
}

impl Search {
    fn is_spelled_differently(&self, found: &FoundKey) -> bool {
        Wanted::new(&self.typed).likeness(&found.key) == Some(Likeness::Close)
    }

    fn link_to_thorough(&self) -> String {
        Place { thorough: true, ..self.visit.place.clone() }.link()
    }

    fn form_for(&self, state: &State, row: &Row) -> Option<Form> {
        let form = || Form::for_job(&row.job.id).sent_to(&row.place.jobs(*state), &self.visit.seen);
        (self.visit.has_controls && *state == State::SetAside).then(form)
    }

    pub async fn read(site: &Site, typed: String, visit: Visit) -> Result<Self, Error> {
        let (fleet, mut keys) = tokio::try_join!(site.gate.status(), site.gate.search_keys(&typed, SHOWN + 1))?;
        let (named, has_more_keys) = (groups_and_workers(&fleet, &typed), keys.found.len() > SHOWN);
        keys.found.truncate(SHOWN);
        let is_no_name = named.is_empty() && keys.found.is_empty();
        let patience = (!visit.place.thorough).then_some(PATIENCE[usize::from(is_no_name)]);
        let jobs = JobSearch::run(site, &fleet, &typed, patience).await;
        // What is found nowhere may be a worker without a rule.
        let name = if is_no_name && !jobs.cut_short { typed.trim() } else { "" };
        let forms = if jobs.found.is_empty() { visit.forms_by_name(name) } else { Vec::new() };
        Ok(Self { typed, fleet, named, keys, has_more_keys, jobs, forms, visit })
    }
}
