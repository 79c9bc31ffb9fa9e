//! Which page a query names. Names and keys never go in a path, where `..` and `/` mean something.

use axum::http::request::Parts;
use url::form_urlencoded::{Serializer, parse};

use super::problem::Problem;
use crate::{
    Change, FoundKey, Gate, JobState, Scope,
    text::{Named, Quoted},
};

#[derive(Clone, Copy, PartialEq)]
pub(super) enum State {
    Running,
    Ready,
    Parked,
    SetAside,
}

impl State {
    pub const ALL: [Self; 4] = [Self::Running, Self::Ready, Self::Parked, Self::SetAside];

    /// As a query and the CLI spell it.
    pub fn word(self) -> String {
        self.title().to_lowercase().replace(' ', "-")
    }

    pub fn title(self) -> &'static str {
        match self {
            Self::Running => "Running",
            Self::Ready => "Ready",
            Self::Parked => "Parked",
            Self::SetAside => "Set aside",
        }
    }
}

/// A list, other than of jobs, that has pages of its own.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum List {
    Changes,
    /// The keys that have a control.
    Controls,
}

impl List {
    const ALL: [Self; 2] = [Self::Changes, Self::Controls];

    fn word(self) -> String {
        if self == Self::Changes { "changes" } else { "controls" }.into()
    }
}

/// Reads a word as the CLI does: in any case, and with `-` or `_`.
fn one_of<T: Copy>(all: &[T], word: fn(T) -> String, given: &str) -> Result<T, String> {
    let wanted = given.trim().to_lowercase().replace('_', "-");
    let unknown = || format!("one of {}", Vec::from_iter(all.iter().copied().map(word)).join(", "));
    all.iter().copied().find(|&one| word(one) == wanted).ok_or_else(unknown)
}

impl From<State> for JobState {
    fn from(state: State) -> Self {
        match state {
            State::Running => Self::Running,
            State::Ready => Self::Ready,
            State::Parked => Self::Parked,
            State::SetAside => Self::SetAside,
        }
    }
}

#[derive(Clone, Default)]
pub(super) struct Place {
    /// A group or a worker. Without one, the page is the overview.
    pub group: Option<String>,
    pub key: Option<String>,
    /// If the key is a further key, its name.
    pub per: Option<String>,
    /// Lists only the jobs in this state.
    pub state: Option<State>,
    /// Shows this list first, and more of it.
    pub list: Option<List>,
    /// How many items of its list, or else how many keys, come before this page.
    pub skip: u32,
    /// What to search for, instead of a group's page.
    pub find: Option<String>,
    /// Has the search read every job, however long that takes.
    pub thorough: bool,
    /// Names a style sheet or a script instead of a page.
    pub asset: Option<String>,
}

impl Place {
    pub fn of(group: &str, key: Option<&str>) -> Self {
        Self { group: Some(group.into()), key: key.map(str::to_owned), ..Self::default() }
    }

    pub fn read(request: &Parts) -> Result<Self, Problem> {
        let mut place = Self::default();
        for (name, value) in parse(request.uri.query().unwrap_or_default().as_bytes()) {
            place.set(&name, value.to_string()).map_err(|allowed| {
                Problem::bad_request(format!("In the address, the {name} {} is not {allowed}.", Quoted(&value)))
            })?;
        }
        Ok(place)
    }

    /// The error is what the value has to be.
    fn set(&mut self, name: &str, value: String) -> Result<(), String> {
        match name {
            "group" => self.group = Some(value),
            "key" => self.key = Some(value),
            "per" => self.per = Some(value),
            "state" => self.state = Some(one_of(&State::ALL, State::word, &value)?),
            "list" => self.list = Some(one_of(&List::ALL, List::word, &value)?),
            "skip" => self.skip = value.trim().parse().map_err(|_| format!("a whole number from 0 to {}", u32::MAX))?,
            "find" => self.find = Some(value),
            "thorough" => self.thorough = true,
            "asset" => self.asset = Some(value),
            _ => {}
        }
        Ok(())
    }

    /// The main page of the same group, worker or key.
    pub fn main(&self) -> Self {
        Self { state: None, list: None, skip: 0, ..self.clone() }
    }

    pub fn jobs(&self, state: State) -> Self {
        Self { state: Some(state), ..self.main() }
    }

    pub fn listing(&self, list: List) -> Self {
        Self { list: Some(list), ..self.main() }
    }

    /// Whether the page is about one list, which then comes first.
    pub fn is_a_list(&self) -> bool {
        self.state.is_some() || self.list.is_some()
    }

    pub fn scope(&self, gate: &Gate) -> Option<Scope> {
        Some(match (gate.scope(self.group.as_ref()?), &self.key, &self.per) {
            (scope, Some(key), Some(per)) => scope.per(per, key),
            (scope, Some(key), None) => scope.key(key),
            (scope, None, _) => scope,
        })
    }

    pub fn named(&self) -> Named<'_> {
        let (name, key) = (self.group.as_deref().unwrap_or_default(), self.key.as_deref());
        Named { name, key, per: key.and(self.per.as_deref()) }
    }

    /// The `jobgate` command with this verb, for this place.
    pub fn command(&self, verb: &str, options: &str) -> String {
        self.named().command(verb, options)
    }

    pub fn link(&self) -> String {
        let (state, list) = (self.state.map(State::word), self.list.map(List::word));
        let thorough = self.thorough.then(|| "yes".to_owned());
        let skip = (self.skip > 0).then(|| self.skip.to_string());
        let pairs = [
            ("group", &self.group),
            ("key", &self.key),
            ("per", &self.per),
            ("state", &state),
            ("list", &list),
            ("skip", &skip),
            ("find", &self.find),
            ("thorough", &thorough),
        ];
        let given = pairs.into_iter().filter_map(|(name, value)| Some((name, value.as_ref()?)));
        format!("?{}", Serializer::new(String::new()).extend_pairs(given).finish())
    }
}

/// Links to the pages on either side.
pub(super) struct Pager {
    pub previous: Option<String>,
    pub next: Option<String>,
}

impl Pager {
    pub fn new(place: &Place, size: u32, more: bool) -> Self {
        let at = |skip| Place { skip, ..place.clone() }.link();
        Self {
            previous: (place.skip > 0).then(|| at(place.skip.saturating_sub(size))),
            next: more.then(|| at(place.skip.saturating_add(size))),
        }
    }
}

pub(super) fn link(group: &str) -> String {
    of_group(group).link()
}

pub(super) fn of_group(group: &str) -> Place {
    Place::of(group, None)
}

pub(super) fn link_to_found(found: &FoundKey) -> String {
    Place { per: found.per.clone(), ..Place::of(&found.group, Some(&found.key)) }.link()
}

pub(super) fn link_to_change(change: &Change) -> String {
    Place { per: change.per.clone(), ..Place::of(&change.name, change.key.as_deref()) }.link()
}
