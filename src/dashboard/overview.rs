//! The page of all groups.

use std::cmp::Reverse;

use askama::Template;
use futures_util::future::join_all;

use super::{
    Site, badges,
    chart::Chart,
    control::form::Form,
    history::{Sample, Subject},
    listing::{Listing, Window},
    page::Visit,
    place::{self, List, State},
    text,
};
use crate::{Change, Error, Explanation, GroupStatus, Status};

/// How many groups get their sentence, which costs a few calls each.
const EXPLAINED: usize = 10;

#[derive(Template)]
#[template(path = "overview.html", config = "src/dashboard/askama.toml")]
pub(super) struct Overview {
    fleet: Status,
    groups: Vec<(GroupStatus, Option<Explanation>)>,
    chart: Chart,
    changes: Listing<Change>,
    forms: Vec<Form>,
    visit: Visit,
}

fn is_held_up(group: &GroupStatus) -> bool {
    let unclaimed = group.urgency.is_some_and(|urgency| urgency.as_secs() >= 5);
    group.total.parked > 0 || unclaimed || group.workers.iter().flat_map(|worker| &worker.flags).any(|flag| flag.drop)
}

impl Overview {
    pub async fn read(site: &Site, visit: Visit) -> Result<Self, Error> {
        let mut fleet = site.gate.status().await?;
        let mut groups = std::mem::take(&mut fleet.groups);
        groups.sort_by_key(|group| Reverse((group.total.parked, is_held_up(group), group.set_aside)));
        // A group that fails from here on loses its sentence and its changes, not the page.
        let whys = join_all(groups.iter().enumerate().map(|(rank, group)| async move {
            if rank < EXPLAINED && is_held_up(group) {
                site.gate.scope(&group.total.name).why().await.ok()
            } else {
                None
            }
        }));
        let window = Window::of_changes(&visit.place);
        let (whys, changes) = tokio::join!(whys, site.gate.changes(window.skip + window.wanted()));
        let changes = window.cut(&changes.unwrap_or_default());
        let samples = site.history.up_to(Subject::Fleet, Sample::of_fleet(&fleet));
        let chart = Chart::new(&samples, &changes.items, fleet.since_state_loss, "width");
        Ok(Self {
            fleet,
            groups: groups.into_iter().zip(whys).collect(),
            chart,
            changes,
            forms: visit.forms_by_name(""),
            visit,
        })
    }
}
