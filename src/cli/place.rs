//! The group, worker or key that a command names, and warnings about one that may be mistyped.

use super::{Stop, args::Place};
use crate::{
    Error, FoundKey, Gate, Scope,
    text::{Key, Likeness, Named, Wanted, Word},
};

impl Place {
    pub fn new(group: &str, key: Option<&str>) -> Self {
        Self { group: group.into(), key: key.map(str::to_owned), per: None }
    }

    pub fn of(found: &FoundKey) -> Self {
        Self { per: found.per.clone(), ..Self::new(&found.group, Some(&found.key)) }
    }

    pub fn name(&self) -> &str {
        self.group.trim()
    }

    pub fn named(&self) -> Named<'_> {
        Named { name: self.name(), key: self.key.as_deref(), per: self.per.as_deref() }
    }

    pub fn scope(&self, gate: &Gate) -> Scope {
        match (gate.scope(self.name()), &self.key, &self.per) {
            (scope, Some(key), Some(per)) => scope.per(per, key),
            (scope, Some(key), None) => scope.key(key),
            (scope, None, _) => scope,
        }
    }

    /// Its scope, after a warning if no job has its key. The key may be that of jobs still to come.
    pub async fn checked(&self, gate: &Gate) -> Result<Scope, Stop> {
        let scope = self.scope(gate);
        if let Some(doubt) = scope.doubt_about_key().await? {
            eprintln!("jobgate: warning: {}", doubt.sentence);
        }
        Ok(scope)
    }

    /// The same warning, and one for a name never seen, which may be that of a worker about to appear.
    /// Returns whether it is new.
    pub async fn check_or_new(&self, gate: &Gate) -> Result<bool, Stop> {
        match self.checked(gate).await {
            Err(Stop::Gate(unknown @ Error::UnknownName { .. })) => {
                eprintln!("jobgate: warning: {unknown}");
                eprintln!(
                    "jobgate: it applies once a worker of exactly that name has jobs; `jobgate forget {}` undoes it",
                    Word(self.name())
                );
                Ok(true)
            }
            checked => checked.map(|_| false),
        }
    }
}

/// For a name that is no worker's or group's: a line for each of the first groups that have it as a key.
pub(super) async fn as_a_key(gate: &Gate, name: &str) -> Vec<String> {
    let found = gate.search_keys(name, 3).await.unwrap_or_default().found;
    let is_alike = |key| Wanted::new(name).likeness(key).is_some_and(|likeness| likeness <= Likeness::WholePart);
    let hint = |found: &FoundKey| {
        let key = Key { per: found.per.as_deref(), key: &found.key };
        format!("{key} is a key of {}, so name both: {}", Word(&found.group), Place::of(found))
    };
    found.iter().filter(|found| is_alike(&found.key)).map(hint).collect()
}

impl std::fmt::Display for Place {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.named().fmt(f)
    }
}
