//! What a form sends, and how its fields are read.

use std::{str::FromStr, time::Duration};

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_decode_str, utf8_percent_encode};

use super::{button::Button, seen::Seen};
use crate::{Error, dashboard::problem::Problem, text::Quoted};

#[derive(Clone, Copy, PartialEq)]
pub(in crate::dashboard) enum Field {
    /// The worker to defer, where the page is not about one. It need not have been seen yet.
    Worker,
    Allow,
    Over,
    To,
    For,
    Why,
    /// Ticked once the operator has said that a doubtful name is meant.
    Confirm,
    /// Present once the operator has been told that a control may not do what they expect.
    Anyway,
    /// The id of a job, as `job_value` gives it. There may be several.
    Job,
    /// The time up to which the jobs were counted that the operator has been asked about.
    Cutoff,
    Seen,
}

#[derive(Clone)]
pub(in crate::dashboard) struct Order {
    pub control: Button,
    pub who: String,
    /// `None` if it comes from a script rather than a page.
    pub seen: Option<Seen>,
    fields: Vec<(String, String)>,
}

/// Why an order was not carried out.
pub(in crate::dashboard) enum Refusal {
    /// What is wrong with a field.
    Mistake(Field, String),
    /// The worker is unknown, and its name is close to a known one.
    Doubt(String),
    Other(Problem),
}

/// A job's id as a form has it. A browser would change some characters, such as a line break.
pub(in crate::dashboard) fn job_value(id: &str) -> String {
    const ENCODED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_');
    utf8_percent_encode(id, ENCODED).to_string()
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
    pub fn name(self) -> &'static str {
        match self {
            Self::Worker => "worker",
            Self::Allow => "allow",
            Self::Over => "over",
            Self::To => "to",
            Self::For => "for",
            Self::Why => "why",
            Self::Confirm => "confirm",
            Self::Anyway => "anyway",
            Self::Job => "job",
            Self::Cutoff => "cutoff",
            Self::Seen => "seen",
        }
    }

    /// Blames this field if the error is about a value.
    pub fn blame(self, error: Error) -> Refusal {
        match error {
            Error::Setting { .. } | Error::TooLarge { .. } => Refusal::Mistake(self, error.to_string()),
            _ => error.into(),
        }
    }
}

impl Order {
    pub fn read(fields: Vec<(String, String)>) -> Result<Self, Problem> {
        let value = |name| fields.iter().find(|(its_name, _)| its_name == name).map(|(_, value)| &**value);
        let given = value("control").unwrap_or_default();
        let unknown = || Problem::bad_request(format!("The dashboard has no control named {}.", Quoted(given)));
        let damaged = || Problem::bad_request("The form is damaged. Open its page again.");
        let control = Button::named(given).ok_or_else(unknown)?;
        let seen = value(Field::Seen.name()).map(|seen| Seen::read(seen).ok_or_else(damaged)).transpose()?;
        Ok(Self { control, who: String::new(), seen, fields })
    }

    pub fn by(self, who: String) -> Self {
        Self { who, ..self }
    }

    pub fn all(&self, field: Field) -> impl Iterator<Item = &str> {
        self.fields.iter().filter(move |(name, _)| name == field.name()).map(|(_, value)| &**value)
    }

    /// A field as it was typed.
    pub fn text(&self, field: Field) -> &str {
        self.all(field).next().unwrap_or_default()
    }

    pub fn has(&self, field: Field) -> bool {
        !self.text(field).trim().is_empty()
    }

    pub fn why(&self) -> &str {
        self.text(Field::Why).trim()
    }

    /// Whether it defers a worker that it names itself.
    pub fn is_by_name(&self) -> bool {
        self.control == Button::Defer && self.all(Field::Worker).next().is_some()
    }

    pub fn job_ids(&self) -> Vec<String> {
        self.all(Field::Job).map(|value| percent_decode_str(value).decode_utf8_lossy().into()).collect()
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
