//! The page of a group, a worker or a key.

use askama::Template;

use super::{
    Site, badges,
    chart::Chart,
    form::Form,
    history::{Sample, Subject},
    job_list::{JobList, Row},
    layer::Layer,
    page::Visit,
    place::{self, Pager, Place, State},
    text,
};
use crate::{Change, Error, Explanation, FoundKey, GroupStatus, Level, Scope, ScopeStatus, Status};

const KEYS: u32 = 25;

/// The changes shown, and how many of the group's newest are searched for them.
const CHANGES: usize = 12;
const CHANGES_READ: usize = 100;

#[derive(Template)]
#[template(path = "scope.html", config = "src/dashboard/askama.toml")]
pub(super) struct ScopePage {
    place: Place,
    fleet: Status,
    group: GroupStatus,
    here: ScopeStatus,
    why: Explanation,
    /// For an unknown key, those that may have been meant.
    similar: Vec<FoundKey>,
    chart: Chart,
    keys: Vec<ScopeStatus>,
    key_pager: Pager,
    lists: Vec<JobList>,
    changes: Vec<Change>,
    forms: Vec<Form>,
}

/// Whether a change was made to this scope, to something in it, or to something that it is in.
fn concerns(change: &Change, here: &ScopeStatus, group: &str) -> bool {
    match here.level {
        Level::Key => change.key.as_ref().is_none_or(|key| *key == here.name && change.per == here.per),
        _ => here.name == group || change.name == group || change.name == here.name,
    }
}

/// The gate keeps nothing of a key that has no jobs and no controls, so it cannot be told from a mistyped one.
fn is_unknown_key(here: &ScopeStatus) -> bool {
    here.level == Level::Key && !here.is_known()
}

fn forms(here: &ScopeStatus, refused: Option<Form>) -> Vec<Form> {
    let forms = Form::all_for(here, refused).into_iter();
    forms
        .map(|form| if is_unknown_key(here) { form.confirmed_by("This key has no jobs, and I mean it") } else { form })
        .collect()
}

impl ScopePage {
    pub async fn read(site: &Site, scope: &Scope, place: Place, visit: &Visit) -> Result<Self, Error> {
        let (fleet, group, here, why) =
            tokio::try_join!(site.gate.status(), scope.group_status(), scope.status(), scope.why())?;
        let group_name = &group.total.name;
        let whole = place.key.is_none() && here.name == *group_name;

        // This searches the group's keys, so an open page keeps its first answer.
        let doubt = if is_unknown_key(&here) && !visit.is_update { scope.doubt_about_key().await? } else { None };
        let similar = doubt.map(|doubt| doubt.similar).unwrap_or_default();

        let mut keys = Vec::new();
        if whole && place.state.is_none() {
            keys = scope.keys(place.skip as usize, KEYS as usize).await?;
        }
        let keyed = keys.iter().any(|key| key.level == Level::Key) || (place.state.is_none() && place.skip > 0);
        keys.retain(|_| keyed);

        let mut lists = Vec::new();
        for state in State::ALL {
            // Where there are keys, jobs are a step further down, but for those that are in no lane.
            if place.state.map_or(!keyed || state == State::SetAside, |only| only == state) {
                lists.extend(JobList::read(site, scope, &place, state, &group, &here).await?);
            }
        }

        let mut changes = scope.changes(CHANGES_READ).await?;
        changes.retain(|change| concerns(change, &here, group_name));
        changes.truncate(CHANGES);

        let subject = match &place.key {
            Some(_) => Subject::key(group_name, &here),
            None => Subject::Named(here.name.clone()),
        };
        let samples = site.history.up_to(subject, Sample::of(&here));
        let chart = Chart::new(&samples, &changes, fleet.since_state_loss, "limit");
        let key_pager = Pager::new(&place, KEYS, u64::from(place.skip) + u64::from(KEYS) < group.keys);
        let forms = if visit.has_controls { forms(&here, visit.refused.clone()) } else { Vec::new() };
        Ok(Self { place, fleet, group, here, why, similar, chart, keys, key_pager, lists, changes, forms })
    }

    /// How many of its jobs are set aside, in words, if any are.
    fn set_aside(&self) -> Option<String> {
        self.lists.iter().find(|list| list.state == State::SetAside)?.amount()
    }

    /// Whether `why` has something to say, beside a headline about an unknown key or jobs set aside.
    fn explains(&self) -> bool {
        let has_headline = is_unknown_key(&self.here) || self.set_aside().is_some();
        !has_headline || self.here.parked + self.here.ready > 0
    }

    /// The controls that act on its jobs: its own, and those of what it is in, or has in it.
    fn layers(&self) -> Vec<Layer<'_>> {
        let group = &self.group.total;
        let is_another_worker =
            |worker: &ScopeStatus| self.here.level == Level::Worker && worker.name != self.here.name;
        let workers =
            self.group.workers.iter().filter(|worker| worker.name != group.name && !is_another_worker(worker));
        let others =
            [group].into_iter().chain(workers).filter(|other| self.place.key.is_some() || other.name != self.here.name);
        Layer::own(&self.here).chain(others.flat_map(Layer::elsewhere)).collect()
    }

    /// For its hold, the value of `control` and the words of each button.
    fn ways_out_of_hold(&self) -> &'static [(&'static str, &'static str)] {
        if self.here.is_stopped() {
            &[("restart", "Try that job again"), ("pass", "Go on without it")]
        } else {
            &[("end_hold", "End the hold")]
        }
    }

    fn is_group(&self) -> bool {
        self.place.key.is_none() && self.here.name == self.group.total.name
    }

    fn kind(&self) -> &'static str {
        match self.here.level {
            Level::Group => "group",
            Level::Worker => "worker",
            _ => "key",
        }
    }

    fn link_to_key(&self, key: &ScopeStatus) -> String {
        match key.level {
            Level::Key => Place { per: key.per.clone(), ..Place::of(&self.group.total.name, Some(&key.name)) }.link(),
            _ if key.name == self.here.name => self.place.page(Some(State::Parked), 0).link(),
            _ => place::link(&key.name),
        }
    }
}
