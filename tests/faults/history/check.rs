//! The promises, each with its edges and no more.

use std::{
    cmp::Reverse,
    collections::{BinaryHeap, HashMap, HashSet},
    time::Duration,
};

use super::{
    Answer, Entry, Event, Time,
    facts::{Facts, JobFacts, Run},
};
use crate::workload::{DELAY, Lane, MAX_DELAY, Quota, Semaphore, Worker, is_permit};

/// The gate keeps its times in whole milliseconds.
const ROUNDING: Time = 1000;

#[derive(Debug, PartialEq)]
pub enum Violation {
    OverLimit {
        job: u64,
        semaphore: Semaphore,
        slots: u32,
        limit: u32,
    },
    /// So much was spent within one period, from this job's start on.
    OverRate {
        job: u64,
        semaphore: Semaphore,
        spent: u32,
        quota: Quota,
    },
    Lost(u64),
    RunTwice(u64),
    /// It ran, though the gate said that it had refused or dropped it.
    RanAfterAll(u64),
    DroppedWithoutFlag(u64),
    /// It started while its key was held, or before the time for which it was put off.
    TooEarly(u64),
    /// Purges reported more or fewer jobs than are gone.
    Miscounted {
        reported: u64,
        gone: u64,
    },
    OutOfOrder {
        job: u64,
        overtook: u64,
    },
    LeftBehind {
        running: u64,
        ready: u64,
        parked: u64,
        set_aside: u64,
    },
    Audit(String),
    /// The history does not say what the gate had at the end.
    Unfinished,
}

impl Violation {
    pub fn job(&self) -> Option<u64> {
        match *self {
            Self::OverLimit { job, .. } | Self::OverRate { job, .. } | Self::OutOfOrder { overtook: job, .. } => {
                Some(job)
            }
            Self::Lost(job)
            | Self::RunTwice(job)
            | Self::RanAfterAll(job)
            | Self::DroppedWithoutFlag(job)
            | Self::TooEarly(job) => Some(job),
            _ => None,
        }
    }
}

/// How many jobs met each fate, and each edge of a promise.
#[derive(Debug, Default)]
pub struct Tally {
    pub accepted: u64,
    pub runs: u64,
    pub refused: u64,
    pub dropped: u64,
    pub purged: u64,
    pub doubted: u64,
    pub requeued: u64,
    /// Tries at a put-back that failed, or whose reply was lost.
    pub failed_put_backs: u64,
    /// Dropped futures of `perform`: before the job started, and in its run.
    pub aborted: u64,
    pub cancelled: u64,
    pub backed_off: u64,
    pub permits: u64,
    pub lost_leases: u64,
    /// Second runs that an edge allows.
    pub run_again: u64,
    /// Those among them that an operator's replay brought about.
    pub replayed: u64,
    /// Lost by the runner between the queue and the gate, which did not have them.
    pub died_with_runner: u64,
    /// Starts after which a rate's period was used to the full.
    pub at_a_rate: u64,
    pub in_order: u64,
    /// Starts that waited for a key which failures had held.
    pub after_a_hold: u64,
    /// Requests for a debounced or scheduled job that a run of another stood for.
    pub merged: u64,
}

pub struct Verdict {
    pub violations: Vec<Violation>,
    pub tally: Tally,
}

struct Check<'a> {
    entries: &'a [Entry],
    facts: &'a Facts,
    lease: Time,
    violations: Vec<Violation>,
    tally: Tally,
}

pub fn check(entries: &[Entry], lease: Duration) -> Verdict {
    let (facts, lease) = (&Facts::gather(entries), lease.as_micros() as Time);
    let mut check = Check { entries, facts, lease, violations: Vec::new(), tally: Tally::default() };
    check.limits();
    check.rates();
    check.repeats();
    check.refusals();
    check.losses();
    check.order();
    check.holds();
    check.merges();
    check.leftovers();
    Verdict { violations: check.violations, tally: check.tally }
}

impl<'a> Check<'a> {
    fn events(&self) -> impl Iterator<Item = &'a Event> + use<'a> {
        self.entries.iter().map(|entry| &entry.event)
    }

    /// Until when a run certainly held its slots. Even a lease that was reaped lasted its length.
    fn held_until(&self, run: &Run) -> Time {
        let end = run.ended.or(self.facts.died.get(&run.by).copied()).unwrap_or(Time::MAX);
        if self.facts.may_be_reaped(run) { end.min(run.asked + self.lease - ROUNDING) } else { end }
    }

    /// Of the runs that hold a semaphore as one starts, the last to be claimed saw all the others,
    /// and that was after this one asked. So they fit any limit in force for all of that time.
    fn limits(&mut self) {
        let mut lowered: HashMap<Semaphore, Vec<(u32, Time, Time)>> = HashMap::new();
        for event in self.events() {
            if let Event::Limited { semaphore, to, from, until } = *event {
                lowered.entry(semaphore).or_default().push((to, from, until));
            }
        }
        let mut runs: Vec<_> = self.facts.runs.iter().collect();
        runs.sort_by_key(|run| run.started);
        let mut holders: HashMap<Semaphore, BinaryHeap<(Reverse<Time>, u32)>> = HashMap::new();
        for run in runs {
            let (until, lane) = (self.held_until(run), self.facts.jobs[&run.job].lane);
            let own = lane.0.slots(run.job);
            for (semaphore, highest) in lane.semaphores() {
                let others = holders.entry(semaphore).or_default();
                while others.peek().is_some_and(|(Reverse(end), _)| *end <= run.started) {
                    others.pop();
                }
                let limit = (lowered.get(&semaphore).into_iter().flatten())
                    .filter(|(_, from, until)| *from <= run.asked && run.started <= *until)
                    .fold(highest, |limit, (to, ..)| limit.min(*to));
                let beside: u32 = if until < run.started { 0 } else { others.iter().map(|(_, slots)| slots).sum() };
                // A job that is larger than a limit runs alone there.
                if beside + own > limit && (beside > 0 || limit == 0) {
                    self.violations.push(Violation::OverLimit { job: run.job, semaphore, slots: beside + own, limit });
                }
                others.push((Reverse(until), own));
            }
        }
    }

    fn rates(&mut self) {
        let mut runs: Vec<_> = self.facts.runs.iter().collect();
        runs.sort_by_key(|run| run.asked);
        let mut under: HashMap<(Semaphore, Quota), Vec<&Run>> = HashMap::new();
        let replaced = Vec::from_iter(self.events().filter_map(|event| match *event {
            Event::RateReplaced { worker, from, until } => Some((Semaphore::Worker(worker), from, until)),
            _ => None,
        }));
        for &run in &runs {
            for rate in self.facts.jobs[&run.job].lane.quotas() {
                if rate.1.of_jobs
                    || !replaced
                        .iter()
                        .any(|&(of, from, until)| of == rate.0 && from <= run.started && run.asked <= until)
                {
                    under.entry(rate).or_default().push(run);
                }
            }
        }
        for ((semaphore, quota), runs) in under {
            self.rate(semaphore, quota, &runs);
        }
        for event in self.events() {
            let Event::Rated { worker, quota, from, until } = *event else { continue };
            let later = runs[runs.partition_point(|run| run.asked < from)..].iter().copied();
            let within = (later.take_while(|run| run.asked <= until))
                .filter(|run| run.started <= until && self.facts.jobs[&run.job].lane.0 == worker);
            self.rate(Semaphore::Worker(worker), quota, &Vec::from_iter(within));
        }
    }

    /// At most the count is spent in any span of the period. A run spends at some time between `asked`, by which
    /// these are sorted, and `started`. It counts in the spans that hold both, and with the least that it was said to cost.
    fn rate(&mut self, semaphore: Semaphore, quota: Quota, runs: &[&Run]) {
        let cost = |run: &Run| {
            let worker = self.facts.jobs[&run.job].lane.0;
            if quota.of_jobs || is_permit(run.job) {
                1
            } else {
                worker.reported_cost(run.job).unwrap_or(worker.cost(run.job))
            }
        };
        let mut by_start = Vec::from_iter(0..runs.len());
        by_start.sort_by_key(|&position| runs[position].started);
        let (mut by_start, mut counted, mut spent) = (by_start.into_iter().peekable(), vec![0; runs.len()], 0);
        for (first, run) in runs.iter().enumerate() {
            while let Some(next) = by_start.next_if(|&next| runs[next].started < run.asked + quota.millis * 1000) {
                counted[next] = if next >= first { cost(runs[next]) } else { 0 };
                spent += counted[next];
            }
            self.tally.at_a_rate += u64::from(spent == quota.count);
            if spent > quota.count {
                self.violations.push(Violation::OverRate { job: run.job, semaphore, spent, quota });
            }
            spent -= counted[first];
        }
    }

    /// A job runs again only in place of a run that backed off, or that was reaped or cancelled. For those two, it
    /// takes `recover` or an operator's replay.
    fn repeats(&mut self) {
        let facts = self.facts;
        let count = |is_it: fn(&Event) -> bool| self.entries.iter().filter(|entry| is_it(&entry.event)).count() as u64;
        self.tally.runs = facts.runs.len() as u64;
        self.tally.lost_leases = facts.runs.iter().filter(|run| run.lost_lease).count() as u64;
        self.tally.permits = facts.runs.iter().filter(|run| is_permit(run.job)).count() as u64;
        self.tally.aborted = count(|event| matches!(event, Event::Aborted(_)));
        self.tally.failed_put_backs = count(|event| matches!(event, Event::PutBackFailed(_)));
        self.tally.cancelled = count(|event| matches!(event, Event::Cancelled(_)));
        self.tally.backed_off = count(|event| matches!(event, Event::BackedOff(_)));
        let replays = Vec::from_iter(self.events().filter_map(|event| match *event {
            Event::Replayed { worker, from, until } => Some((worker, from, until)),
            _ => None,
        }));
        for (&id, job) in facts.jobs.iter().filter(|(_, job)| job.runs.len() > 1) {
            let runs: Vec<_> = facts.runs_of(job).collect();
            let last_start = runs.iter().map(|run| run.started).max().unwrap();
            let is_replayed = |run: &Run| {
                replays
                    .iter()
                    .any(|&(worker, from, until)| worker == job.lane.0 && run.asked < until && from < last_start)
            };
            let is_cut_short = |run: &Run| run.cancelled || facts.may_be_reaped(run);
            // Any other run ends the job, so none is claimed after it.
            let ends_it =
                |run: &&&Run| !(run.backed_off || is_cut_short(run) && (job.lane.0.recovers() || is_replayed(run)));
            let mut ending = runs.iter().filter(ends_it);
            if ending.clone().count() > 1 || ending.any(|last| runs.iter().any(|other| other.asked > last.started)) {
                self.violations.push(Violation::RunTwice(id));
            } else {
                self.tally.run_again += runs.len() as u64 - 1;
                self.tally.replayed += u64::from(!job.lane.0.recovers());
            }
        }
    }

    fn refusals(&mut self) {
        let flags: Vec<_> = self.events().filter(|event| matches!(event, Event::Dropping { .. })).collect();
        for (&id, job) in &self.facts.jobs {
            // A debounce runs the newest request.
            let is_duplicate = matches!(job.answer, Some((Answer::Merged, _))) && job.lane.0 != Worker::Reindex;
            let refused = is_duplicate || matches!(job.answer, Some((Answer::Refused, _)));
            let dropped = job.answer.filter(|(answer, _)| *answer == Answer::Dropped).map(|(_, at)| at).or(job.dropped);
            self.tally.refused += u64::from(refused);
            self.tally.dropped += u64::from(dropped.is_some());
            self.tally.doubted += u64::from(job.doubted);
            self.tally.requeued += u64::from(job.requeued);
            // A job that was put back, and is then dropped, may have had a run that did not finish it.
            let mut runs = self.facts.runs_of(job);
            let ran = runs.any(|run| job.dropped.is_none() || !run.cancelled && !self.facts.may_be_reaped(run));
            if ran && (refused || dropped.is_some()) {
                self.violations.push(Violation::RanAfterAll(id));
            }
            let flagged = |at: Time| {
                flags.iter().any(|flag| {
                    matches!(**flag, Event::Dropping { worker, from, until }
                        if worker == job.lane.0 && from <= at && job.sent <= until)
                })
            };
            // The server layer never drops a job that has a ticket.
            let ticketed = job.dropped.is_some() && !job.bypass;
            if ticketed || dropped.is_some_and(|at| !flagged(at)) {
                self.violations.push(Violation::DroppedWithoutFlag(id));
            }
        }
    }

    /// Whether the runner lost it on its way to a gate that did not have it. Once a job is parked or has started, the
    /// gate has it, whatever becomes of the process.
    fn died_with_runner(&self, job: &JobFacts) -> bool {
        let is_unknown = job.bypass && !job.kept && job.runs.is_empty();
        is_unknown && (job.swallowed || job.in_hand.iter().any(|process| self.facts.died.contains_key(process)))
    }

    /// Whether a job that was put back, and so had no ticket, was last claimed under a drop flag by a
    /// `perform` that did not stay to hear the answer.
    fn dropped_unheard(&self, job: &JobFacts) -> bool {
        let Some(at) = job.aborted.filter(|_| job.requeued && job.bypass) else {
            return false;
        };
        self.events().any(|event| {
            matches!(*event, Event::Dropping { worker, from, until }
                if worker == job.lane.0 && from <= at + self.lease && at <= until + self.lease)
        })
    }

    fn losses(&mut self) {
        let (mut chosen, mut reported, mut unreported) = (HashSet::<u64>::new(), 0, 0);
        for event in self.events() {
            let Event::Purged { chosen: jobs, count } = event else { continue };
            chosen.extend(jobs);
            reported += count.unwrap_or(0);
            unreported += if count.is_none() { jobs.len() as u64 } else { 0 };
        }
        self.tally.accepted = self.facts.accepted.len() as u64;
        for id in &self.facts.accepted {
            let job = &self.facts.jobs[id];
            if job.dropped.is_some() || job.lane.0.merges() || self.facts.runs_of(job).any(Run::is_finished) {
                continue;
            }
            if self.died_with_runner(job) {
                self.tally.died_with_runner += 1;
            } else if self.dropped_unheard(job) {
                self.tally.dropped += 1;
            } else if chosen.contains(id) {
                self.tally.purged += 1;
            } else {
                self.violations.push(Violation::Lost(*id));
            }
        }
        let never_ran = chosen.iter().filter(|id| self.facts.jobs[id].runs.is_empty()).count() as u64;
        if self.tally.purged > reported + unreported {
            self.violations.push(Violation::Miscounted { reported, gone: self.tally.purged });
        } else if never_ran < reported {
            self.violations.push(Violation::Miscounted { reported, gone: never_ran });
        }
    }

    /// Each of these lanes has one producer, and a limit of 1. No job starts before the one ahead of it has, or under
    /// `ordered` before the run that finishes that one. A job whose enqueue was repeated
    /// has no certain place.
    fn order(&mut self) {
        use Worker::*;
        let mut latest: HashMap<Lane, (Time, u64)> = HashMap::new();
        for &id in &self.facts.accepted {
            let job = &self.facts.jobs[&id];
            let one_at_a_time = matches!(job.lane.0, Ordered | Solo | Import | Export | Ledger);
            let runs = self.facts.runs_of(job);
            let first_start = runs.clone().map(|run| run.started).min();
            let Some(started) = first_start.filter(|_| one_at_a_time && !job.doubted) else {
                continue;
            };
            // A process that was frozen may have written its start down long after its claim.
            let claimed = |run: &Run| if self.facts.may_be_reaped(run) { run.asked } else { run.started };
            let lets_pass = runs.filter(|run| job.lane.0 != Ledger || run.is_finished()).map(claimed).min();
            match latest.insert(job.lane, (lets_pass.unwrap_or(Time::MAX), id)) {
                Some((before, overtook)) if before > started => {
                    self.violations.push(Violation::OutOfOrder { job: id, overtook })
                }
                _ => self.tally.in_order += 1,
            }
        }
    }

    /// The runs of the workers that are wanted, by lane and in the order of their starts.
    fn runs_by_lane(&self, wanted: impl Fn(Worker) -> bool) -> HashMap<Lane, Vec<&'a Run>> {
        let mut lanes: HashMap<Lane, Vec<&Run>> = HashMap::new();
        for job in self.facts.jobs.values().filter(|job| wanted(job.lane.0)) {
            lanes.entry(job.lane).or_default().extend(self.facts.runs_of(job));
        }
        lanes.values_mut().for_each(|runs| runs.sort_by_key(|run| run.started));
        lanes
    }

    /// A key that runs one job at a time is held after its failures. A run that was reaped may not have been counted.
    fn holds(&mut self) {
        let facts = self.facts;
        for (lane, runs) in self.runs_by_lane(|worker| worker.held_after().is_some()) {
            let (failures, hold) = lane.0.held_after().unwrap();
            for runs in runs.windows(failures as usize + 1) {
                let (next, before) = runs.split_last().unwrap();
                if before.iter().all(|run| run.failed) && !runs.iter().any(|run| facts.may_be_reaped(run)) {
                    self.tally.after_a_hold += 1;
                    let ends = before[before.len() - 1].ended.unwrap() + hold.as_micros() as Time - ROUNDING;
                    self.violations.extend((next.started < ends).then_some(Violation::TooEarly(next.job)));
                }
            }
        }
    }

    /// Each request for a debounced or scheduled job is followed by a run, under a debounce with arguments at least as
    /// new. No job starts before its time, which each request that comes before then puts off under a debounce.
    fn merges(&mut self) {
        let (runs, [delay, max_delay]) =
            (self.runs_by_lane(Worker::merges), [DELAY, MAX_DELAY].map(|time| time.as_micros() as Time - ROUNDING));
        let mut requests = Vec::from_iter(self.facts.jobs.iter().filter(|(_, job)| job.lane.0.merges()));
        requests.sort_by_key(|(id, _)| **id);
        let mut times: HashMap<Lane, (Time, Time)> = HashMap::new();
        for (&id, job) in requests {
            let Some((answer @ (Answer::Accepted | Answer::Merged), answered)) = job.answer else { continue };
            let ((due, latest), debounces) = (times.entry(job.lane).or_default(), job.lane.0 == Worker::Reindex);
            if answer == Answer::Accepted {
                (*due, *latest) = (job.sent + delay, job.sent + max_delay);
            } else if debounces && answered < *due {
                *due = (job.sent + delay).min(*latest);
            }
            self.tally.merged += u64::from(answer == Answer::Merged);
            if self.facts.runs_of(job).any(|run| run.started < *due) {
                self.violations.push(Violation::TooEarly(id));
            }
            let stands_for_it =
                |run: &Run| run.is_finished() && run.started > job.sent && (run.job >= id || !debounces);
            if !runs[&job.lane].iter().rev().any(|run| stands_for_it(run)) {
                self.violations.push(Violation::Lost(id));
            }
        }
    }

    fn leftovers(&mut self) {
        let Some(&Event::Left { running, ready, parked, set_aside, ref audit }) =
            self.events().find(|event| matches!(event, Event::Left { .. }))
        else {
            return self.violations.push(Violation::Unfinished);
        };
        if running + ready + parked + set_aside > 0 {
            self.violations.push(Violation::LeftBehind { running, ready, parked, set_aside });
        }
        self.violations.extend(audit.iter().cloned().map(Violation::Audit));
    }
}
