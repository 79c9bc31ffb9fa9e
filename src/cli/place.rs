//! The group, worker or key that a command names, and warnings about one that may be mistyped.

use super::{Stop, args::Place};
use crate::{
    Error, Gate, Scope,
    types::name::{Likeness, Word},
};

impl Place {
    pub fn new(group: &str, key: Option<&str>) -> Self {
        Self { group: group.into(), key: key.map(str::to_owned) }
    }

    pub fn name(&self) -> &str {
        self.group.trim()
    }

    /// Its words on a command line.
    pub fn names(&self) -> Vec<&str> {
        [self.name()].into_iter().chain(self.key.as_deref()).collect()
    }

    pub fn scope(&self, gate: &Gate) -> Scope {
        self.key.iter().fold(gate.scope(self.name()), |scope, key| scope.key(key))
    }

    /// Its scope, after a warning if no job has its key. The key may be that of jobs still to come.
    pub async fn checked(&self, gate: &Gate) -> Result<Scope, Stop> {
        let scope = self.scope(gate);
        if let Some(doubt) = scope.doubt_about_key().await? {
            eprintln!("jobgate: warning: {doubt}");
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
    let alike = found.iter().filter(|found| found.likeness <= Likeness::WholePart);
    let words = alike.map(|found| (Word(&found.group), Word(&found.key)));
    words.map(|(group, key)| format!("{key} is a key of {group}, so name both: {group} {key}")).collect()
}

impl std::fmt::Display for Place {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&Vec::from_iter(self.names().into_iter().map(|name| Word(name).to_string())).join(" "))
    }
}
