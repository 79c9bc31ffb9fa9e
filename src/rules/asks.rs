//! What a rule lets its jobs ask for: a priority, a cost, slots, a name, a weight, and back-offs.

use std::{
    panic::{AssertUnwindSafe, catch_unwind},
    sync::Arc,
    time::Duration,
};

use super::rule::{Rule, asking, millis};
use crate::{
    BoxError, Error, Job, Priority, Survivor,
    protocol::{backlog::entry::Asks, call::op::Says},
    types::name::{MAX_KEY_BYTES, check_length},
};

/// The highest weight. The lowest is 1.
const MAX_WEIGHT: u32 = 100;

pub(crate) type OfJob<T> = Arc<dyn Fn(&Job) -> Result<T, BoxError> + Send + Sync>;

pub(crate) fn check_weight(weight: u32) -> Result<u32, Error> {
    if !(1..=MAX_WEIGHT).contains(&weight) {
        return Err(Error::setting("weight", format!("it must be a whole number from 1 to {MAX_WEIGHT}")));
    }
    Ok(weight)
}

/// Calls one of the application's functions. The error says why it gave no value.
pub(crate) fn compute<T>(function: &OfJob<T>, job: &Job) -> Result<T, String> {
    let called = catch_unwind(AssertUnwindSafe(|| function(job)));
    called.unwrap_or_else(|_| Err("it panicked".into())).map_err(|error| error.to_string())
}

#[derive(Clone, Default)]
pub(crate) struct AskFunctions {
    pub priority: Option<OfJob<Priority>>,
    pub cost: Option<OfJob<u32>>,
    pub slots: Option<OfJob<u32>>,
    pub name: Option<OfJob<String>>,
}

fn ask<T>(what: &str, function: &Option<OfJob<T>>, job: &Job) -> Result<Option<T>, Error> {
    let computed = function.as_ref().map(|function| compute(function, job)).transpose();
    computed.map_err(|problem| Error::InvalidJob(format!("its {what} cannot be computed: {problem}")))
}

impl AskFunctions {
    pub fn of_permit(&self, job: &Job) -> Result<Asks, Error> {
        let [cost, slots] = [ask("cost", &self.cost, job)?, ask("slots", &self.slots, job)?];
        if slots == Some(0) {
            return Err(Error::InvalidJob("it asks for 0 slots, and a job takes at least 1".into()));
        }
        Ok(Asks { cost: cost.filter(|cost| *cost != 1), slots: slots.filter(|slots| *slots != 1), ..Asks::default() })
    }

    pub fn of(&self, job: &Job) -> Result<Asks, Error> {
        let name = ask("unique name", &self.name, job)?;
        if let Some(name) = &name {
            check_length("unique name", name.len(), MAX_KEY_BYTES)?;
            Survivor::new(job.id())?;
        }
        let priority = ask("priority", &self.priority, job)?.filter(|priority| *priority != Priority::Normal);
        Ok(Asks { priority, name, ..self.of_permit(job)? })
    }
}

/// If the function of a priority, a cost, slots or a name fails, enqueue hands the job back and the server
/// layer sets it aside.
impl Rule {
    /// Orders the parked jobs of each of the worker's lanes: high, normal, low, and in the order of
    /// their arrival within each. Keys still take turns, so one tenant's urgent jobs delay no other's.
    ///
    /// A low job waits for as long as its lane has others. Only [`max_wait`](Self::max_wait) ends
    /// that wait, by setting the job aside.
    pub fn priority(mut self, function: impl Fn(&Job) -> Result<Priority, BoxError> + Send + Sync + 'static) -> Self {
        self.0.asks.priority = Some(Arc::new(function));
        self
    }

    /// What a job's start takes from each rate of its group, its worker and its keys, but for the rates that
    /// [count jobs](crate::Rate::of_jobs). It takes nothing from a limit: see [`slots`](Self::slots). Default: 1.
    ///
    /// A job starts once the rate's period has room for all of its cost. One that costs more than the rate's
    /// count goes alone, and delays the others for at most ten periods. A job can correct its cost with
    /// [`Lease::report_cost`](crate::Lease::report_cost).
    pub fn cost(mut self, function: impl Fn(&Job) -> Result<u32, BoxError> + Send + Sync + 'static) -> Self {
        self.0.asks.cost = Some(Arc::new(function));
        self
    }

    /// How many slots a job takes from each limit of its group, its worker and its keys: at least 1. Default: 1.
    ///
    /// Slots that come free are kept for a large job whose turn it is, so small ones do not starve it. A job that
    /// needs more slots than a limit has runs alone there, unless the limit is 0.
    pub fn slots(mut self, function: impl Fn(&Job) -> Result<u32, BoxError> + Send + Sync + 'static) -> Self {
        self.0.asks.slots = Some(Arc::new(function));
        self
    }

    /// Gives each job a name of up to [`MAX_KEY_BYTES`]. While one of the worker's jobs with that
    /// name is parked or ready, a new one is a [duplicate](crate::Enqueued::Duplicate) and does not run.
    /// The jobs' ids may be up to 64 bytes long.
    ///
    /// The survivor takes the higher priority and the earlier time of the two. A job that is enqueued through the gate
    /// for a [later time](Job::with_scheduled_at) has its name while it waits for that.
    ///
    /// A job that comes back, as a retry or after a back-off, a recovery or a shutdown, is never a duplicate.
    /// Nor is one that a running job of that name [enqueues](crate::Gate::enqueue) from its own task.
    ///
    /// A name needs no expiry, because the gate frees it in the step that starts, ends, purges or sets aside its job.
    pub fn unique(mut self, function: impl Fn(&Job) -> Result<String, BoxError> + Send + Sync + 'static) -> Self {
        self.0.asks.name = Some(Arc::new(function));
        self
    }

    /// Whether a [unique](Self::unique) job keeps its name until it ends, so that one that arrives
    /// while it runs is a duplicate too. Default: it gives the name up when it starts.
    pub fn unique_while_running(mut self, while_running: bool) -> Self {
        self.0.unique.while_running = while_running;
        self
    }

    /// Whether a duplicate of a [unique](Self::unique) job that has not started runs in that job's
    /// place, with its own id, arguments and keys. Its [`max_wait`](Self::max_wait) starts again.
    /// Default: the first job runs.
    pub fn keep_newest(mut self, newest: bool) -> Self {
        self.0.unique.keep_newest = newest;
        self
    }

    /// For how long a [unique](Self::unique) job's name stays taken after it starts. A request in that time is a
    /// duplicate, and never runs. Default: not at all.
    pub fn unique_for(mut self, time: Duration) -> Self {
        self.0.unique.lasts = Some(millis(time));
        self
    }

    /// Makes a [unique](Self::unique) job wait until there has been no request with its name for this long. The last
    /// request is the one that runs, as with [`keep_newest`](Self::keep_newest).
    pub fn debounce(mut self, quiet: Duration) -> Self {
        self.0.unique.debounce = Some(millis(quiet));
        self
    }

    /// The longest that a [debounce](Self::debounce) puts a job off, from the first request. Default: a steady stream
    /// of requests puts it off for ever.
    pub fn max_delay(mut self, delay: Duration) -> Self {
        self.0.unique.max_delay = Some(millis(delay));
        self
    }

    /// The weight of each of the worker's lanes, from 1 to 100. While lanes wait for the same slots,
    /// one of weight 4 gets four times the share of one of weight 1. Default: 1.
    pub fn weight(mut self, weight: u32) -> Self {
        self.0.weight = Some(weight);
        self
    }

    /// *Group.* A key's [weight](Self::weight), which replaces its workers'. The function is asked and
    /// remembered as that of [`key_limit_with`](Self::key_limit_with) is, and no job parks for want of it.
    pub fn key_weight_with<F>(mut self, function: impl FnOnce(Job) -> F + Clone + Send + Sync + 'static) -> Self
    where
        F: Future<Output = Result<u32, BoxError>> + Send + 'static,
    {
        self.0.key_weight = asking(function, |weight| Ok(Says::Weight(check_weight(weight)?)));
        self
    }

    /// How often one of the worker's jobs may [back off](crate::Lease::back_off), or be tried again
    /// [in order](Self::ordered). The next time, it is set aside. Default: 25.
    pub fn max_back_offs(mut self, times: u32) -> Self {
        self.0.max_back_offs = Some(times);
        self
    }
}
