//! The order of jobs within a lane.

use std::{fmt, str::FromStr};

use serde::{Deserialize, Serialize};

use crate::Error;

/// Which of a lane's parked jobs start first. See [`Rule::priority`](crate::Rule::priority).
///
/// ```
/// assert_eq!(" High".parse(), Ok(jobgate::Priority::High));
/// ```
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Priority {
    /// Before the lane's other jobs.
    High,
    /// What a job has if its rule gives no priorities.
    #[default]
    Normal,
    /// Only while the lane has no other job.
    Low,
}

impl Priority {
    /// Highest first.
    pub(crate) const ALL: [Self; 3] = [Self::High, Self::Normal, Self::Low];

    fn word(self) -> &'static str {
        match self {
            Self::High => "high",
            Self::Normal => "normal",
            Self::Low => "low",
        }
    }
}

/// Reads `high`, `normal` or `low`, in any case. The error does not quote the text, which may be a job's argument.
impl FromStr for Priority {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        let found = Self::ALL.into_iter().find(|priority| text.trim().eq_ignore_ascii_case(priority.word()));
        found.ok_or_else(|| Error::setting("priority", "it must be high, normal or low"))
    }
}

impl fmt::Display for Priority {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.word())
    }
}
