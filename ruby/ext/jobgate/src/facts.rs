//! What Ruby's functions said of a job, kept for the rule's functions in Rust to find.

use std::{
    collections::HashMap,
    sync::{Arc, Mutex, MutexGuard},
};

use jobgate::{BoxError, Job};

/// For each function: its name, its answer, and why it has none.
pub type Facts = Vec<(String, Option<String>, Option<String>)>;

/// By the address of a job's payload, which its clones share. Two jobs may have one id.
#[derive(Clone, Default)]
pub struct FactTable(Arc<Mutex<HashMap<usize, Facts>>>);

/// Keeps a job's facts in the table, and its payload at that address.
pub struct Entered(FactTable, Job);

fn address(job: &Job) -> usize {
    job.payload().as_ptr().addr()
}

impl FactTable {
    fn lock(&self) -> MutexGuard<'_, HashMap<usize, Facts>> {
        self.0.lock().expect("no panic holds this lock")
    }

    pub fn enter(&self, job: &Job, facts: Facts) -> Option<Entered> {
        (!facts.is_empty()).then(|| {
            self.lock().insert(address(job), facts);
            Entered(self.clone(), job.clone())
        })
    }

    /// A function for a rule, which gives the answer of Ruby's function of this name.
    pub fn reader(&self, function: &'static str) -> impl Fn(&Job) -> Result<String, BoxError> + use<> {
        let table = self.clone();
        move |job| {
            let table = table.lock();
            match table.get(&address(job)).into_iter().flatten().find(|(name, ..)| name == function) {
                Some((_, Some(answer), _)) => Ok(answer.clone()),
                Some((_, _, Some(failure))) => Err(failure.as_str().into()),
                _ => Err(format!("the class has no {function} function any more").into()),
            }
        }
    }
}

impl Drop for Entered {
    fn drop(&mut self) {
        self.0.lock().remove(&address(&self.1));
    }
}
