//! The defer flag.

use std::{fmt, str::FromStr};

use serde::Serialize;

use crate::{Error, text::Quoted};

/// A worker's defer flag: off, fully on, or on with a share allowed through.
///
/// Allowing p% limits the whole worker to `max(1, ceil(p% × ceiling))` jobs at once, where the
/// ceiling is the worker's own limit, or 100 if it has none. A flag only ever lowers a limit.
///
/// ```
/// use jobgate::Defer;
///
/// assert_eq!(Defer::allow_percent(0.0)?, Defer::FULLY);
/// assert_eq!("25%".parse::<Defer>()?, Defer::allow_percent(25.0)?);
/// assert!(Defer::allow_percent(101.0).is_err());
/// # Ok::<(), jobgate::Error>(())
/// ```
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize)]
pub struct Defer(Option<f64>);

impl Defer {
    /// Not deferred.
    pub const OFF: Self = Self(None);
    /// No job starts.
    pub const FULLY: Self = Self(Some(0.0));

    /// Deferred, but for this share of the ceiling: from 0 to 100.
    pub fn allow_percent(percent: f64) -> Result<Self, Error> {
        if !(0.0..=100.0).contains(&percent) {
            return Err(not_a_percentage(percent));
        }
        Ok(Self(Some(percent.abs())))
    }

    /// The share allowed through, or `None` if the flag is off.
    pub fn allowed_percent(self) -> Option<f64> {
        self.0
    }
}

fn not_a_percentage(given: impl fmt::Display) -> Error {
    Error::setting("percentage", format!("{} is not a number from 0 to 100, such as 5 or 5%", Quoted(given)))
}

/// Reads the percentage allowed, as `5` or `5%`.
impl FromStr for Defer {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        let number = text.trim().strip_suffix('%').unwrap_or(text).trim();
        Self::allow_percent(number.parse().map_err(|_| not_a_percentage(text))?)
    }
}

impl fmt::Display for Defer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.0 {
            None => f.write_str("not deferred"),
            Some(0.0) => f.write_str("deferred"),
            Some(percent) => write!(f, "deferred, {percent}% allowed"),
        }
    }
}
