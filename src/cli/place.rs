//! The group, worker or key that a command names, and warnings about one that may be mistyped.

use super::{Stop, args::Place};
use crate::{Error, Gate, Scope, types::name::Word};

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

    /// The same, but a name never seen is only warned of: it may be that of a worker about to appear.
    pub async fn checked_or_new(&self, gate: &Gate) -> Result<Scope, Stop> {
        match self.checked(gate).await {
            Err(Stop::Gate(unknown @ Error::UnknownName { .. })) => {
                eprintln!("jobgate: warning: {unknown}");
                eprintln!(
                    "jobgate: it applies once a worker of exactly that name has jobs; `jobgate forget {}` undoes it",
                    Word(self.name())
                );
                Ok(self.scope(gate))
            }
            checked => checked,
        }
    }
}

impl std::fmt::Display for Place {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&Vec::from_iter(self.names().into_iter().map(|name| Word(name).to_string())).join(" "))
    }
}
