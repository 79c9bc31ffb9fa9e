//! What Ruby's functions said of a call's jobs, kept for the rule's functions in Rust to find.

use std::collections::HashMap;

use jobgate::{BoxError, Job};

/// For each function: its name, its answer, and why it has none.
pub type Facts = Vec<(String, Option<String>, Option<String>)>;

pub enum Known {
    OfOne(Facts),
    ById(HashMap<String, Facts>),
}

tokio::task_local! {
    static KNOWN: Known;
}

impl Known {
    /// The library calls a job's functions from the future of the call that was given the job.
    pub fn during<F: Future>(self, call: F) -> impl Future<Output = F::Output> {
        KNOWN.scope(self, call)
    }

    /// The same, for a call that does not wait.
    pub fn while_calling<T>(self, call: impl FnOnce() -> T) -> T {
        KNOWN.sync_scope(self, call)
    }
}

/// The answer of Ruby's function of this name.
pub fn answer(function: &str, job: &Job) -> Result<String, BoxError> {
    KNOWN.with(|known| {
        let facts = match known {
            Known::OfOne(facts) => Some(facts),
            Known::ById(jobs) => jobs.get(job.id()),
        };
        match facts.into_iter().flatten().find(|(name, ..)| name == function) {
            Some((_, Some(answer), _)) => Ok(answer.clone()),
            Some((_, _, Some(failure))) => Err(failure.as_str().into()),
            _ => Err(format!("the class has no {function} function any more").into()),
        }
    })
}
