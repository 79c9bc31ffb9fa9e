//! What became of a job. Being parked or dropped is an outcome, not an error.

use std::fmt;

use serde::{Deserialize, Deserializer, de};

use super::name::check_length;
use crate::Error;

/// What the client layer did with a job.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Enqueued {
    /// It is in the job queue, or on its way there, and holds whatever slots it needs.
    Ready,
    /// It waits in its lane, or for its [debounce](crate::Rule::debounce).
    Parked,
    /// It was discarded, by a drop flag or by its rule's overflow policy.
    Dropped,
    /// It is scheduled for later, and went to the runner untouched. The gate itself keeps one that is
    /// [unique](crate::Rule::unique).
    Scheduled,
    /// Its rule makes jobs [unique](crate::Rule::unique), and one with its name is there already.
    /// Only one of the two will run.
    Duplicate(Survivor),
}

/// What the server layer did with a job. For every outcome but `Ran`, tell the runner that the
/// job is finished: it must not be retried.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
#[must_use = "the job's own result is inside"]
pub enum Performed<T> {
    /// It ran, with this result.
    Ran(T),
    /// It waits in its lane, and will come through the queue again. It may have run and
    /// [backed off](crate::Lease::back_off), or failed under an [ordered](crate::Rule::ordered) rule.
    Parked,
    /// It was discarded, by a drop flag or by its rule's overflow policy.
    Dropped,
    /// This copy is void: another copy of the job has run, or will.
    Void,
    /// Its key, priority, cost, slots or name could not be computed, and it is kept for an operator.
    SetAside,
    /// The state Redis could not take it, so it is back on its queue.
    Requeued,
    /// Its rule makes jobs [unique](crate::Rule::unique), and this one does not run now.
    Duplicate(Survivor),
}

impl<T> Performed<T> {
    /// The job's result, if it ran.
    pub fn ran(self) -> Option<T> {
        match self {
            Self::Ran(result) => Some(result),
            _ => None,
        }
    }
}

/// Of two jobs with one name, the one that runs: the first, or with
/// [`keep_newest`](crate::Rule::keep_newest) or a debounce the newer.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Survivor {
    // Inline, because outcomes are `Copy`.
    id: [u8; Self::LONGEST_ID],
    length: u8,
}

impl Survivor {
    const LONGEST_ID: usize = 64;

    pub(crate) fn new(id: &str) -> Result<Self, Error> {
        check_length("id of a unique job", id.len(), Self::LONGEST_ID)?;
        let mut survivor = Self { id: [0; Self::LONGEST_ID], length: id.len() as u8 };
        survivor.id[..id.len()].copy_from_slice(id.as_bytes());
        Ok(survivor)
    }

    /// Its [id](crate::Job::id).
    pub fn id(&self) -> &str {
        str::from_utf8(&self.id[..self.length.into()]).expect("it was made from a string")
    }

    pub(crate) fn read<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Self::new(&String::deserialize(deserializer)?).map_err(de::Error::custom)
    }
}

impl fmt::Debug for Survivor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.id().fmt(f)
    }
}
