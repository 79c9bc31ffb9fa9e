//! How many slots a group, a worker or a key has.

use std::{fmt, num::NonZeroU32, str::FromStr};

use serde::{Deserialize, Serialize};

use crate::{Error, text::Quoted};

/// How many jobs may be ready or running at once. In Redis, JSON and the CLI it is a number:
/// -1, 0 or n.
///
/// ```
/// use jobgate::Limit;
///
/// assert_eq!(Limit::from(0), Limit::Paused);
/// assert_eq!("Unlimited".parse(), Ok(Limit::Unlimited));
/// assert_eq!(" 8 ".parse(), Ok(Limit::from(8)));
/// assert!("-2".parse::<Limit>().is_err());
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(into = "i64", try_from = "i64")]
#[non_exhaustive]
pub enum Limit {
    /// Any number: -1.
    Unlimited,
    /// None: 0.
    Paused,
    /// At most this many.
    AtMost(NonZeroU32),
}

impl From<u32> for Limit {
    fn from(count: u32) -> Self {
        NonZeroU32::new(count).map_or(Self::Paused, Self::AtMost)
    }
}

impl From<Limit> for i64 {
    fn from(limit: Limit) -> Self {
        match limit {
            Limit::Unlimited => -1,
            Limit::Paused => 0,
            Limit::AtMost(count) => count.get().into(),
        }
    }
}

fn not_a_limit(given: impl fmt::Display) -> Error {
    let allowed = "a whole number from 0 (paused) to 4294967295, or -1 or \"unlimited\"";
    Error::setting("limit", format!("{} is not {allowed}", Quoted(given)))
}

impl TryFrom<i64> for Limit {
    type Error = Error;

    fn try_from(number: i64) -> Result<Self, Error> {
        match number {
            -1 => Ok(Self::Unlimited),
            _ => u32::try_from(number).map(Self::from).map_err(|_| not_a_limit(number)),
        }
    }
}

impl FromStr for Limit {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        match text.trim().to_lowercase().as_str() {
            "unlimited" => Ok(Self::Unlimited),
            "paused" => Ok(Self::Paused),
            number => number.parse::<i64>().map_err(|_| not_a_limit(text))?.try_into(),
        }
    }
}

impl fmt::Display for Limit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Unlimited => f.pad("unlimited"),
            _ => i64::from(*self).fmt(f),
        }
    }
}
