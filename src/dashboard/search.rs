//! The page of what a search found. A search reads every key's name, so this page is not live.

use askama::Template;

use super::{Site, form::Form, page::Visit, place, text};
use crate::{
    Error, FoundKey, KeySearch, ScopeStatus, Status,
    text::{Likeness, Wanted},
};

const SHOWN: usize = 50;

#[derive(Template)]
#[template(path = "search.html", config = "src/dashboard/askama.toml")]
pub(super) struct Search {
    typed: String,
    fleet: Status,
    /// Groups and workers.
    named: Vec<ScopeStatus>,
    keys: KeySearch,
    has_more_keys: bool,
    forms: Vec<Form>,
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

    pub async fn read(site: &Site, typed: &str, visit: &Visit) -> Result<Self, Error> {
        let (fleet, mut keys) = tokio::try_join!(site.gate.status(), site.gate.search_keys(typed, SHOWN + 1))?;
        let (named, has_more_keys) = (groups_and_workers(&fleet, typed), keys.found.len() > SHOWN);
        keys.found.truncate(SHOWN);
        // What is found nowhere may be a worker without a rule.
        let forms = visit.forms_by_name(if named.is_empty() && keys.found.is_empty() { typed.trim() } else { "" });
        Ok(Self { typed: typed.into(), fleet, named, keys, has_more_keys, forms })
    }
}
