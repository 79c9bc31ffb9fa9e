//! Whether a failover of the state Redis can lose jobs.

use serde::Serialize;

/// What stands between a failover of the state Redis and the last writes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Protection {
    /// So many replicas keep up with the primary that has the fewest.
    Replicas(u32),
    /// The server refuses this command, without which no write can wait.
    Refused(&'static str),
}

impl Protection {
    /// How many replicas have every write.
    pub fn replicas(self) -> u32 {
        match self {
            Self::Replicas(count) => count,
            Self::Refused(_) => 0,
        }
    }
}
