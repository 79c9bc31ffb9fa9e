//! The page of a group, a worker or a key.

use askama::Template;

use super::{
    Site, badges,
    chart::Chart,
    control::{button::Button, form::Form, layer::Layer, order::job_value},
    history::{Sample, Subject},
    job_list::JobList,
    listing::{Listing, Window},
    page::Visit,
    place::{self, List, Pager, Place, State},
    text,
};
use crate::{Change, Error, Explanation, FoundKey, GroupStatus, Level, Scope, ScopeStatus, Status};

const KEYS: u32 = 25;

/// How many of the keys that have a control are shown on the group's main page.
const CONTROLLED_KEYS: u32 = 10;

#[derive(Template)]
#[template(path = "scope.html", config = "src/dashboard/askama.toml")]
pub(super) struct ScopePage {
    visit: Visit,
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
    controlled: Listing<ScopeStatus>,
    changes: Listing<Change>,
    forms: Vec<Form>,
}

/// The gate keeps nothing of a key that has no jobs and no controls, so it cannot be told from a mistyped one.
fn is_unknown_key(here: &ScopeStatus) -> bool {
    here.level == Level::Key && !here.is_known()
}

fn forms(here: &ScopeStatus) -> Vec<Form> {
    let forms = Form::all_for(here).into_iter();
    forms
        .map(|form| if is_unknown_key(here) { form.confirmed_by("This key has no jobs, and I mean it") } else { form })
        .collect()
}

impl ScopePage {
    pub async fn read(site: &Site, scope: &Scope, mut visit: Visit) -> Result<Self, Error> {
        let (fleet, group, here, why) =
            tokio::try_join!(site.gate.status(), scope.group_status(), scope.status(), scope.why())?;
        visit.seen.version = Some(here.controls_version.clone());
        let (place, group_name) = (&visit.place, &group.total.name);
        let whole = place.key.is_none() && here.name == *group_name;

        // This searches the group's keys, so an open page keeps its first answer.
        let doubt = if is_unknown_key(&here) && !visit.is_update { scope.doubt_about_key().await? } else { None };
        let similar = doubt.map(|doubt| doubt.similar).unwrap_or_default();

        let mut keys = Vec::new();
        if whole && !place.is_a_list() {
            keys = scope.keys(place.skip as usize, KEYS as usize).await?;
        }
        let keyed = keys.iter().any(|key| key.level == Level::Key) || (!place.is_a_list() && place.skip > 0);
        keys.retain(|_| keyed);

        let mut lists = Vec::new();
        for state in State::ALL {
            let is_shown = match place.state {
                // Ready jobs hold slots as running ones do.
                Some(only) => only == state || (only, state) == (State::Running, State::Ready),
                // Where there are keys, jobs are a step further down, but for those that are in no lane.
                None => place.list.is_none() && (!keyed || state == State::SetAside),
            };
            if is_shown {
                lists.extend(JobList::read(site, scope, place, state, &group, &here).await?);
            }
        }

        let window = Window::new(place, place.listing(List::Controls), CONTROLLED_KEYS);
        let is_listed = whole && (window.is_alone() || !place.is_a_list());
        let controlled =
            if is_listed { scope.controlled_keys(window.skip, window.wanted()).await? } else { Vec::new() };
        let mut controlled = window.fill(controlled);
        controlled.items.sort_by(|a, b| (&a.per, &a.name).cmp(&(&b.per, &b.name)));
        let changes = Window::of_changes(place).cut(&scope.history().await?);

        let subject = match &place.key {
            Some(_) => Subject::key(group_name, &here),
            None => Subject::Named(here.name.clone()),
        };
        let samples = site.history.up_to(subject, Sample::of(&here));
        let chart = Chart::new(&samples, &changes.items, fleet.since_state_loss, "limit");
        let key_pager = Pager::new(place, KEYS, u64::from(place.skip) + u64::from(KEYS) < group.keys);
        let forms = visit.offer(forms(&here));
        Ok(Self { visit, fleet, group, here, why, similar, chart, keys, key_pager, lists, controlled, changes, forms })
    }

    /// How many of its jobs are set aside, in words, if any are.
    fn set_aside(&self) -> Option<String> {
        (self.here.set_aside > 0).then(|| text::jobs_are(self.here.set_aside))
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
        let others = [group]
            .into_iter()
            .chain(workers)
            .filter(|other| self.visit.place.key.is_some() || other.name != self.here.name);
        Layer::own(&self.here).chain(others.flat_map(Layer::elsewhere)).collect()
    }

    fn form_for_hold(&self) -> Form {
        let buttons: &[_] = if self.here.is_stopped() { &[Button::Restart, Button::Pass] } else { &[Button::EndHold] };
        self.visit.form(&Form::ending(buttons))
    }

    fn form_for_list(&self) -> Form {
        self.visit.form(&Form::for_list())
    }

    fn is_group(&self) -> bool {
        self.visit.place.key.is_none() && self.here.name == self.group.total.name
    }

    fn kind(&self) -> &'static str {
        match self.here.level {
            Level::Group => "group",
            Level::Worker => "worker",
            _ => "key",
        }
    }

    /// The page of a row of the table of keys.
    fn place_of(&self, key: &ScopeStatus) -> Place {
        match key.level {
            Level::Key => Place { per: key.per.clone(), ..Place::of(&self.group.total.name, Some(&key.name)) },
            _ if key.name == self.here.name => self.visit.place.jobs(State::Parked),
            _ => place::of_group(&key.name),
        }
    }
}
