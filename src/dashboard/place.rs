//! Which page a query names. Names and keys never go in a path, where `..` and `/` mean something.

use serde::Deserialize;
use url::form_urlencoded::Serializer;

use crate::{Change, FoundKey, Gate, JobState, Scope, text::Named};

#[derive(Clone, Copy, PartialEq, Deserialize)]
#[serde(try_from = "String")]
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

/// Reads a state as the CLI does: in any case, and with `-` or `_`.
impl TryFrom<String> for State {
    type Error = String;

    fn try_from(given: String) -> Result<Self, String> {
        let word = given.trim().to_lowercase().replace('_', "-");
        let unknown = || format!("{given:?} is not one of {}", Self::ALL.map(Self::word).join(", "));
        Self::ALL.into_iter().find(|state| state.word() == word).ok_or_else(unknown)
    }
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

#[derive(Clone, Default, Deserialize)]
#[serde(default)]
pub(super) struct Place {
    /// A group or a worker. Without one, the page is the overview.
    pub group: Option<String>,
    pub key: Option<String>,
    /// If the key is a further key, its name.
    pub per: Option<String>,
    /// Lists only the jobs in this state.
    pub state: Option<State>,
    /// How many keys, or with a state how many jobs, come before this page.
    pub skip: u32,
    /// What to search for, instead of a group's page.
    pub find: Option<String>,
    /// Names a style sheet or a script instead of a page.
    pub asset: Option<String>,
}

impl Place {
    pub fn of(group: &str, key: Option<&str>) -> Self {
        Self { group: Some(group.into()), key: key.map(str::to_owned), ..Self::default() }
    }

    pub fn page(&self, state: Option<State>, skip: u32) -> Self {
        Self { state, skip, ..self.clone() }
    }

    pub fn scope(&self, gate: &Gate) -> Option<Scope> {
        Some(match (gate.scope(self.group.as_ref()?), &self.key, &self.per) {
            (scope, Some(key), Some(per)) => scope.per(per, key),
            (scope, Some(key), None) => scope.key(key),
            (scope, None, _) => scope,
        })
    }

    /// The `jobgate` command with this verb, for this place.
    pub fn command(&self, verb: &str, options: &str) -> String {
        let (name, key) = (self.group.as_deref().unwrap_or_default(), self.key.as_deref());
        Named { name, key, per: key.and(self.per.as_deref()) }.command(verb, options)
    }

    pub fn link(&self) -> String {
        let state = self.state.map(|state| state.word());
        let skip = (self.skip > 0).then(|| self.skip.to_string());
        let pairs = [
            ("group", &self.group),
            ("key", &self.key),
            ("per", &self.per),
            ("state", &state),
            ("skip", &skip),
            ("find", &self.find),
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
        let at = |skip| place.page(place.state, skip).link();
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
