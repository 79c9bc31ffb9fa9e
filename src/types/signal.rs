//! What an application tells the gate from outside: flags and health.

use std::collections::HashMap;

use async_trait::async_trait;

use crate::{BoxError, Defer};

/// A system that already holds a team's flags. Each resume loop reads it once a second.
///
/// Where sources and operators disagree, the stricter wins. While a source fails, what it last
/// said stays in force.
#[async_trait]
pub trait FlagSource: Send + Sync + 'static {
    /// The name under which its flags are stored and shown, such as `flipper`.
    fn name(&self) -> String;

    /// The flags by worker. A worker that is left out has none.
    async fn flags(&self) -> Result<HashMap<String, Flags>, BoxError>;
}

/// One worker's flags, from one source.
///
/// ```
/// let mut flags = jobgate::Flags::default();
/// flags.defer = jobgate::Defer::FULLY;
/// ```
#[derive(Clone, Copy, Debug, Default, PartialEq)]
#[non_exhaustive]
pub struct Flags {
    /// Whether its jobs are deferred.
    pub defer: Defer,
    /// Whether its new jobs are discarded.
    pub drop: bool,
}

/// A reading of whatever a worker's jobs put under load. See [`Rule::health`](crate::Rule::health).
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Health {
    /// The limit rises by a twentieth of the ceiling.
    Healthy,
    /// The limit falls by a fifth.
    Strained,
    /// The limit halves.
    Failing,
}
