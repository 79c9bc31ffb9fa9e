//! What a form sends, and how its fields are read.

use std::{str::FromStr, time::Duration};

use serde::Deserialize;

use super::problem::Problem;
use crate::Error;

#[derive(Clone, Copy, PartialEq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Action {
    Defer,
    /// As `Defer`, but the share must be given. Only scripts send it.
    Allow,
    Undefer,
    Ramp,
    Pause,
    Unpause,
    Limit,
    Clear,
    Rate,
    ClearRate,
    Weight,
    ClearWeight,
    EndHold,
    /// Replays the job that has stopped an ordered key.
    Restart,
    /// Lets an ordered key's other jobs go on without that one.
    Pass,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Field {
    Worker,
    Allow,
    Over,
    To,
    For,
    Why,
}

#[derive(Deserialize)]
pub(super) struct Order {
    pub control: Action,
    /// The worker to defer, where the page is not about one. It need not have been seen yet.
    pub worker: Option<String>,
    /// Present once the operator has said that a doubtful name is meant.
    pub confirm: Option<String>,
    #[serde(default)]
    why: String,
    #[serde(default)]
    allow: String,
    #[serde(default)]
    over: String,
    #[serde(default)]
    to: String,
    #[serde(default, rename = "for")]
    lasts: String,
}

/// Why an order was not carried out.
pub(super) enum Refusal {
    /// What is wrong with a field.
    Mistake(Field, String),
    /// The worker is unknown, and its name is close to a known one.
    Doubt(String),
    Other(Problem),
}

impl From<Error> for Refusal {
    fn from(error: Error) -> Self {
        Self::Other(error.into())
    }
}

impl Refusal {
    /// For a control that does not apply to the page that it was sent to.
    pub fn misplaced(problem: &str) -> Self {
        Self::Other(Error::setting("control", problem).into())
    }
}

impl Field {
    /// Blames this field if the error is about a value.
    pub fn blame(self, error: Error) -> Refusal {
        match error {
            Error::Setting { .. } | Error::TooLarge { .. } => Refusal::Mistake(self, error.to_string()),
            _ => error.into(),
        }
    }
}

impl Order {
    /// A field as it was typed.
    pub fn text(&self, field: Field) -> &str {
        match field {
            Field::Worker => self.worker.as_deref().unwrap_or_default(),
            Field::Allow => &self.allow,
            Field::Over => &self.over,
            Field::To => &self.to,
            Field::For => &self.lasts,
            Field::Why => &self.why,
        }
    }

    pub fn has(&self, field: Field) -> bool {
        !self.text(field).trim().is_empty()
    }

    pub fn parse<T: FromStr<Err = Error>>(&self, field: Field) -> Result<T, Refusal> {
        self.text(field).parse().map_err(|error| field.blame(error))
    }

    pub fn duration(&self, field: Field) -> Result<Duration, Refusal> {
        humantime::parse_duration(&self.text(field).trim().to_lowercase())
            .map_err(|_| field.blame(Error::setting("duration", "give a number and a unit, such as 90s, 10m or 1h30m")))
    }

    /// How long the control is to last, if not until it is ended.
    pub fn lasts(&self) -> Result<Option<Duration>, Refusal> {
        self.has(Field::For).then(|| self.duration(Field::For)).transpose()
    }
}
