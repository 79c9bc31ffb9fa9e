//! Metrics, and an event for each transition. Keys are never labels, and arguments never appear.

use std::{borrow::Cow, time::Duration};

use metrics::{Histogram, Unit, counter, describe_counter, describe_gauge, describe_histogram, gauge, histogram};

use crate::{
    Error, GroupStatus, Job, ScopeStatus, Status,
    log::shielded,
    protocol::{
        backlog::entry::Asks,
        call::{
            op::{Ending, Op, Release},
            outcome::{Event, EventKind, Outcome, Submitted},
            reply::Reply,
        },
        ids::LaneId,
    },
};

type Reading = fn(&GroupStatus) -> f64;

fn seconds(time: Option<Duration>) -> f64 {
    time.unwrap_or_default().as_secs_f64()
}

/// The group's own limit and its workers', each once.
fn wider_limits(group: &GroupStatus) -> impl Iterator<Item = &ScopeStatus> {
    group.workers.iter().filter(|worker| worker.name != group.total.name).chain([&group.total])
}

const GAUGES: [(&str, &str, Reading); 14] = [
    ("jobgate_parked_jobs", "Jobs waiting in lanes.", |group| group.total.parked as f64),
    ("jobgate_ready_jobs", "Jobs that hold their slots and have not started.", |group| group.total.ready as f64),
    ("jobgate_running_jobs", "Jobs under a lease.", |group| group.total.running as f64),
    ("jobgate_set_aside_jobs", "Jobs kept for an operator.", |group| group.set_aside as f64),
    ("jobgate_limit", "The group's limit in force; -1 is unlimited.", |group| i64::from(group.total.limit) as f64),
    ("jobgate_width", "How many workers can usefully run.", |group| group.total.width as f64),
    ("jobgate_urgency_seconds", "The age of the oldest ready job.", |group| seconds(group.urgency)),
    ("jobgate_oldest_wait_seconds", "How long the oldest parked job has waited.", |group| {
        seconds(group.total.oldest_wait)
    }),
    ("jobgate_slots_in_use", "The slots that ready and running jobs hold.", |group| group.total.slots_in_use as f64),
    ("jobgate_held_keys", "Keys with a backlog that wait for a hold to end.", |group| group.held_keys as f64),
    ("jobgate_stopped_keys", "Ordered keys with a backlog that wait for an operator.", |group| {
        group.stopped_keys as f64
    }),
    ("jobgate_tripped_breakers", "Tripped breakers: those of keys with a backlog, and of workers.", |group| {
        (group.tripped_keys + wider_limits(group).filter(|of| of.breaker_tripped).count() as u64) as f64
    }),
    ("jobgate_held_permits", "Permits among the running jobs.", |group| group.total.held_permits as f64),
    ("jobgate_rate_debt_seconds", "How long the group's or a worker's rate needs to pay off jobs' costs.", |group| {
        let rates = wider_limits(group).flat_map(|of| &of.rates);
        seconds(rates.filter(|rate| rate.debt > 0).filter_map(|rate| rate.next_start_in).max())
    }),
];

pub(crate) fn describe() {
    describe_counter!("jobgate_jobs_total", "What this process saw become of jobs, by outcome.");
    describe_counter!("jobgate_lost_leases_total", "Leases that this process lost, or reaped from another.");
    describe_counter!("jobgate_priority_starts_total", "Jobs of high or low priority that started in this process.");
    describe_counter!("jobgate_cost_total", "What jobs in this process took from rates, or gave back.");
    describe_counter!("jobgate_permits_total", "Permits that this process asked for, by outcome.");
    describe_counter!("jobgate_call_failures_total", "Failed tries at calling the state Redis.");
    describe_histogram!("jobgate_call_duration_seconds", Unit::Seconds, "Time from sending a batch to its answer.");
    describe_histogram!("jobgate_parked_duration_seconds", Unit::Seconds, "Time that resumed jobs spent parked.");
}

impl Status {
    /// Gives the fleet's figures to the current `metrics` recorder, as a resume loop does every ten seconds.
    pub fn record_metrics(&self) {
        publish(self);
    }
}

/// Sets the gauges, and the counters that Redis keeps. Both describe the whole fleet.
pub(crate) fn publish(status: &Status) {
    let set = |name: &'static str, help: &'static str, labels: &[(&'static str, String)], value: f64| {
        describe_gauge!(name, help);
        gauge!(name, labels).set(value);
    };
    describe_counter!("jobgate_reaped_leases_total", "Dead leases reaped, in the whole fleet.");
    describe_counter!("jobgate_dropped_jobs_total", "Jobs dropped, in the whole fleet.");
    for group in &status.groups {
        let label = ("group", group.total.name.clone());
        for (name, help, reading) in GAUGES {
            set(name, help, std::slice::from_ref(&label), reading(group));
        }
        for (counts, of_jobs) in [("jobs", true), ("cost", false)] {
            let rates = wider_limits(group).flat_map(|of| &of.rates).filter(|of| of.rate.counts_jobs() == of_jobs);
            let used = rates.map(|of| of.spent as f64 / f64::from(of.rate.count())).fold(0.0, f64::max);
            let help = "The largest share of its count that the group's or a worker's rate has spent in its period.";
            set("jobgate_rate_used_ratio", help, &[label.clone(), ("counts", counts.into())], used);
        }
        counter!("jobgate_reaped_leases_total", std::slice::from_ref(&label)).absolute(group.lost_leases);
        for worker in &group.workers {
            let (labels, limit) = ([label.clone(), ("worker", worker.name.clone())], i64::from(worker.limit) as f64);
            set("jobgate_worker_limit", "The worker's limit in force; -1 is unlimited.", &labels, limit);
            let (weight, hold) = (worker.weight.unwrap_or(1).into(), seconds(worker.back_off_ends_in));
            set("jobgate_worker_weight", "The weight that the worker's rule gives its lanes.", &labels, weight);
            set("jobgate_worker_back_off_seconds", "How much longer a back-off holds the whole worker.", &labels, hold);
            counter!("jobgate_dropped_jobs_total", &labels).absolute(worker.dropped);
        }
    }
    set("jobgate_unreachable_groups", "Groups whose Redis did not answer.", &[], status.unreachable.len() as f64);
    if let Some(protection) = status.protection {
        let help = "The replicas that keep up with the state Redis; 0 if nothing protects jobs from a failover.";
        set("jobgate_state_replicas", help, &[], protection.replicas().into());
    }
    let last_pass = status.since_resume_pass.and_then(|since| std::time::UNIX_EPOCH.elapsed().ok()?.checked_sub(since));
    let help = "When a resume loop last made a pass; 0 if none ever has.";
    set("jobgate_resume_loop_last_pass_timestamp_seconds", help, &[], seconds(last_pass));
}

fn count_jobs(group: &str, outcome: &'static str, jobs: usize) {
    let jobs = jobs as u64;
    shielded(|| counter!("jobgate_jobs_total", "group" => group.to_owned(), "outcome" => outcome).increment(jobs));
}

fn count_cost(group: &str, kind: &'static str, cost: u64) {
    counter!("jobgate_cost_total", "group" => group.to_owned(), "kind" => kind).increment(cost);
}

/// Counts what a job that starts has asked for, if anything.
fn count_asks(group: &str, asks: &Asks) {
    if let Some(priority) = asks.priority {
        let labels = [("group", group.to_owned()), ("priority", priority.to_string())];
        counter!("jobgate_priority_starts_total", &labels).increment(1);
    }
    if let Some(cost) = asks.cost {
        count_cost(group, "at_start", cost.into());
    }
}

pub(crate) fn permit_asked<T>(group: &str, answer: &Result<T, Error>) {
    let outcome = match answer {
        Ok(_) => "granted",
        Err(Error::NoPermit { .. }) => "refused",
        Err(_) => "failed",
    };
    shielded(|| counter!("jobgate_permits_total", "group" => group.to_owned(), "outcome" => outcome).increment(1));
}

pub(crate) fn call_failed(group: &str) {
    shielded(|| counter!("jobgate_call_failures_total", "group" => group.to_owned()).increment(1));
}

pub(crate) fn lease_lost(group: &str) {
    log!(warn, group, "a job has lost its lease");
    shielded(|| counter!("jobgate_lost_leases_total", "group" => group.to_owned(), "side" => "holder").increment(1));
}

pub(crate) fn dropped(lane: &LaneId, job: &Job) {
    log!(warn, worker = lane.worker(), key = lane.key(), job = job.id(), "dropped");
}

/// For what happens to a job without a call: `requeued` and `ran_unlimited`.
pub(crate) fn outside_the_gate(group: &str, job: &Job, outcome: &'static str) {
    log!(warn, group, worker = job.worker(), job = job.id(), outcome, "the state Redis could not take a job");
    count_jobs(group, outcome, 1);
}

pub(crate) fn call_answered<'a>(group: &str, took: Duration, ops: impl Iterator<Item = Cow<'a, Op>>, reply: &Reply) {
    histogram!("jobgate_call_duration_seconds", "group" => group.to_owned()).record(took);
    let mut counts: Vec<(&'static str, usize)> = Vec::new();
    let mut count = |outcome: Option<&'static str>, jobs: usize| match (
        outcome,
        counts.iter_mut().find(|c| Some(c.0) == outcome),
    ) {
        (_, Some(counted)) => counted.1 += jobs,
        (Some(outcome), None) if jobs > 0 => counts.push((outcome, jobs)),
        _ => {}
    };
    let word = |outcome: &Outcome| match outcome {
        Outcome::Parked => Some("parked"),
        Outcome::Dropped => Some("dropped"),
        Outcome::Void => Some("void"),
        Outcome::Duplicate(_) => Some("duplicate"),
        Outcome::BacklogFull | Outcome::OutOfMemory => Some("refused"),
        _ => None,
    };
    for (op, outcome) in ops.zip(&reply.answers.results) {
        match (&*op, outcome) {
            (_, Outcome::Failed(cause)) => log!(error, group, cause, "an operation failed in the state Redis"),
            (_, Outcome::Submitted(Submitted { ready, parked, rest })) => {
                count(Some("ready"), *ready);
                count(Some("parked"), *parked);
                count(rest.as_deref().and_then(word), op.entries().len() - ready - parked);
            }
            (Op::Claim { claim, job: None, .. }, Outcome::Granted(grant)) if !grant.moved => {
                count(Some("started"), 1);
                count_asks(group, &claim.asks);
            }
            (Op::Release(Release { cost, paid, job, how, .. }), _) => {
                count(Some("released").filter(|_| !job.is_permit() || *outcome == Outcome::Done), 1);
                count(matches!(how, Ending::Failed | Ending::Retry | Ending::Panicked).then_some("failed"), 1);
                if let Some(cost) = cost.filter(|cost| cost != paid) {
                    count_cost(group, if cost > *paid { "charged" } else { "refunded" }, cost.abs_diff(*paid).into());
                }
            }
            _ => count(word(outcome), 1),
        }
    }
    for Event { kind, lane, job_id: job, detail } in &reply.answers.events {
        let (worker, key) = (lane.worker(), lane.key());
        let outcome = match kind {
            EventKind::SetAside => {
                // The Ruby gem knows this event by its name.
                log!(error, name: "set_aside", group, worker, key, job, reason = detail, "a job was set aside");
                "set_aside"
            }
            EventKind::Reaped => {
                log!(warn, group, worker, key, job, holder = detail, "a dead lease was reaped");
                counter!("jobgate_lost_leases_total", "group" => group.to_owned(), "side" => "reaper").increment(1);
                continue;
            }
            EventKind::Recovered => {
                log!(warn, group, worker, key, job, "a lost job is back at the front of its lane");
                "recovered"
            }
            EventKind::Returned => {
                log!(debug, group, worker, key, job, "parked again, as its limit fell");
                "returned"
            }
            EventKind::Abandoned => {
                log!(debug, group, worker, key, job, "parked again, as it never started");
                "returned"
            }
            EventKind::BackedOff => {
                log!(debug, group, worker, key, job, "parked again, as it backed off");
                "backed_off"
            }
            EventKind::KeysChanged => {
                let advice = "`jobgate status` lists them, and they do not apply to new jobs";
                log!(warn, group, worker, "a rule makes its keys in another way, but old keys have controls: {advice}");
                continue;
            }
            EventKind::Resent => {
                log!(info, group, worker, key, job, "a job that may not be in its queue is pushed again");
                "resent"
            }
        };
        count(Some(outcome), 1);
    }
    counts.into_iter().for_each(|(outcome, jobs)| count_jobs(group, outcome, jobs));
}

/// Records the jobs of one push that come from the backlog.
pub(crate) struct Resumed<'a> {
    group: &'a str,
    waits: Option<Histogram>,
    jobs: usize,
}

impl<'a> Resumed<'a> {
    pub fn new(group: &'a str) -> Self {
        Self { group, waits: None, jobs: 0 }
    }

    pub fn add(&mut self, lane: &LaneId, job: &Job, waited: Duration) {
        log!(debug, group = self.group, worker = lane.worker(), key = lane.key(), job = job.id(), ?waited, "resumed");
        let waits = || histogram!("jobgate_parked_duration_seconds", "group" => self.group.to_owned());
        shielded(|| self.waits.get_or_insert_with(waits).record(waited));
        self.jobs += 1;
    }
}

impl Drop for Resumed<'_> {
    fn drop(&mut self) {
        if self.jobs > 0 {
            count_jobs(self.group, "resumed", self.jobs);
        }
    }
}
