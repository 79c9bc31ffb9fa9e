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
use crate::workload::{IDS_OF_A_PRODUCER, Lane, Semaphore, Worker};

#[derive(Debug, PartialEq)]
pub enum Violation {
    OverLimit {
        job: u64,
        semaphore: Semaphore,
        running: usize,
        limit: u32,
    },
    OverRate {
        worker: Worker,
        starts: u64,
        allowed: u64,
    },
    Lost(u64),
    RunTwice(u64),
    /// It ran, though the gate said that it had refused or dropped it.
    RanAfterAll(u64),
    DroppedWithoutFlag(u64),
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
    },
    Audit(String),
    /// The history does not say what the gate had at the end.
    Unfinished,
}

impl Violation {
    pub fn job(&self) -> Option<u64> {
        match *self {
            Self::OverLimit { job, .. } | Self::OutOfOrder { overtook: job, .. } => Some(job),
            Self::Lost(job) | Self::RunTwice(job) | Self::RanAfterAll(job) | Self::DroppedWithoutFlag(job) => Some(job),
            _ => None,
        }
    }
}

/// How many jobs met each fate, and each edge of a promise.
#[derive(Debug, Default)]
pub struct Tally {
    pub accepted: u64,
    pub runs: u64,
    pub runs_on_first_release: u64,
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
    /// The jobs among those that the first release put back in doubt, rather than recovered.
    pub put_back_twice: u64,
    /// Lost by the runner: taken from the queue while the gate kept no copy.
    pub died_with_runner: u64,
    pub in_order: u64,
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
        if self.facts.may_be_reaped(run) { end.min(run.asked + self.lease - 1000) } else { end }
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
        let mut holders: HashMap<Semaphore, BinaryHeap<Reverse<Time>>> = HashMap::new();
        for run in runs {
            let until = self.held_until(run);
            for (semaphore, highest) in self.facts.jobs[&run.job].lane.semaphores() {
                let others = holders.entry(semaphore).or_default();
                while others.peek().is_some_and(|Reverse(end)| *end <= run.started) {
                    others.pop();
                }
                let limit = (lowered.get(&semaphore).into_iter().flatten())
                    .filter(|(_, from, until)| *from <= run.asked && run.started <= *until)
                    .fold(highest, |limit, (to, ..)| limit.min(*to));
                let running = if until < run.started { 1 } else { others.len() + 1 };
                if running > limit as usize {
                    self.violations.push(Violation::OverLimit { job: run.job, semaphore, running, limit });
                }
                others.push(Reverse(until));
            }
        }
    }

    fn rates(&mut self) {
        // The gate charges a resumed job this much earlier than it starts.
        const HAND_OVER: Time = 20_000;
        for event in self.events() {
            let Event::Rated { worker, per_second, burst, from, until } = *event else { continue };
            let within =
                |run: &&Run| from <= run.asked && run.started <= until && self.facts.jobs[&run.job].lane.0 == worker;
            let starts = self.facts.runs.iter().filter(within).count() as u64;
            let allowed = u64::from(burst) + ((until - from + HAND_OVER) * u64::from(per_second)).div_ceil(1_000_000);
            if starts > allowed {
                self.violations.push(Violation::OverRate { worker, starts, allowed });
            }
        }
    }

    /// Only `recover` runs a job again, and only in place of a run that was reaped, cancelled or backed off. In the
    /// first release, a job that is put back may also be in the queue once more for each try in doubt.
    fn repeats(&mut self) {
        let facts = self.facts;
        self.tally.runs = facts.runs.len() as u64;
        self.tally.runs_on_first_release =
            facts.runs.iter().filter(|run| facts.on_first_release.contains(&run.by)).count() as u64;
        self.tally.lost_leases = facts.runs.iter().filter(|run| run.lost_lease).count() as u64;
        self.tally.aborted = self.events().filter(|event| matches!(event, Event::Aborted(_))).count() as u64;
        self.tally.failed_put_backs =
            self.events().filter(|event| matches!(event, Event::PutBackFailed(_))).count() as u64;
        self.tally.cancelled = self.events().filter(|event| matches!(event, Event::Cancelled(_))).count() as u64;
        self.tally.backed_off = self.events().filter(|event| matches!(event, Event::BackedOff(_))).count() as u64;
        let is_permit = |run: &&Run| run.job / IDS_OF_A_PRODUCER % 10 == 9;
        self.tally.permits = facts.runs.iter().filter(is_permit).count() as u64;
        for (&id, job) in facts.jobs.iter().filter(|(_, job)| job.runs.len() > 1) {
            let mut runs: Vec<_> = job.runs.iter().map(|&run| &facts.runs[run]).collect();
            runs.sort_by_key(|run| run.started);
            // A run that is not reaped ends the job, so no other is claimed after it.
            let ends_it = |run: &&&Run| !(job.lane.0.recovers() && (run.cancelled || facts.may_be_reaped(run)));
            let repeated = |last: &&Run| runs.iter().any(|other| other.asked > last.started);
            let (ending, extra) = (runs.iter().filter(ends_it), job.put_back_in_doubt);
            self.tally.put_back_twice += u64::from(extra > 0);
            if ending.clone().count() > 1 + extra || ending.filter(|run| repeated(run)).count() > extra {
                self.violations.push(Violation::RunTwice(id));
            } else {
                self.tally.run_again += runs.len() as u64 - 1;
            }
        }
    }

    fn refusals(&mut self) {
        let flags: Vec<_> = self.events().filter(|event| matches!(event, Event::Dropping { .. })).collect();
        for (&id, job) in &self.facts.jobs {
            let refused = matches!(job.answer, Some((Answer::Refused, _)));
            let dropped = job.answer.filter(|(answer, _)| *answer == Answer::Dropped).map(|(_, at)| at).or(job.dropped);
            self.tally.refused += u64::from(refused);
            self.tally.dropped += u64::from(dropped.is_some());
            self.tally.doubted += u64::from(job.doubted);
            self.tally.requeued += u64::from(job.requeued);
            // The server layer drops one copy. That of a job put back may follow a reaped run, or be
            // one of several that a put-back in doubt has left.
            let runs = job.runs.iter().map(|&run| &self.facts.runs[run]);
            let unreaped = runs.filter(|run| !run.cancelled && !self.facts.may_be_reaped(run)).count();
            let ran = if job.dropped.is_some() { unreaped > job.put_back_in_doubt } else { !job.runs.is_empty() };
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
            let ticketed = job.dropped.is_some() && !job.bypass && !job.requeued;
            if ticketed || dropped.is_some_and(|at| !flagged(at)) {
                self.violations.push(Violation::DroppedWithoutFlag(id));
            }
        }
    }

    /// Whether the runner lost it while the gate kept no copy: before the gate had seen it, after
    /// the gate had put it back, or, without `recover`, once its claim may have been granted.
    fn died_with_runner(&self, id: u64, job: &JobFacts) -> bool {
        let died = |process: u32| self.facts.died.contains_key(&process);
        let mut dead_hands = job.in_hand.iter().filter(|(process, _)| died(*process));
        let ticketless = job.bypass && !job.kept || job.requeued;
        if ticketless && (job.swallowed || dead_hands.clone().next().is_some()) {
            return true;
        }
        let granted = dead_hands.any(|&(process, took)| self.facts.may_be_granted(id, process, took));
        let cut_short = job.runs.iter().any(|&run| died(self.facts.runs[run].by));
        !job.lane.0.recovers() && (granted || cut_short)
    }

    /// Whether a job that was put back, and so had no ticket, was last claimed under a drop flag by a
    /// `perform` that did not stay to hear the answer.
    fn dropped_unheard(&self, job: &JobFacts) -> bool {
        let Some(at) = job.aborted.filter(|_| job.requeued) else { return false };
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
        let finished = |run: &Run| run.ended.is_some() && !run.cancelled;
        for id in &self.facts.accepted {
            let job = &self.facts.jobs[id];
            if job.dropped.is_some() || job.runs.iter().map(|&run| &self.facts.runs[run]).any(finished) {
                continue;
            }
            if self.died_with_runner(*id, job) {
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

    /// Each limit-1 lane has one producer. A job that was put back on its queue comes as a newcomer.
    fn order(&mut self) {
        let mut latest: HashMap<Lane, (Time, u64)> = HashMap::new();
        for &id in &self.facts.accepted {
            let job = &self.facts.jobs[&id];
            let one_at_a_time = matches!(job.lane.0, Worker::Ordered | Worker::Solo | Worker::Import | Worker::Export);
            let first_start = job.runs.iter().map(|&run| self.facts.runs[run].started).min();
            let Some(started) = first_start.filter(|_| one_at_a_time && !job.doubted && !job.requeued) else {
                continue;
            };
            match latest.insert(job.lane, (started, id)) {
                Some((before, overtook)) if before > started => {
                    self.violations.push(Violation::OutOfOrder { job: id, overtook })
                }
                _ => self.tally.in_order += 1,
            }
        }
    }

    fn leftovers(&mut self) {
        let Some(&Event::Left { running, ready, parked, ref audit }) =
            self.events().find(|event| matches!(event, Event::Left { .. }))
        else {
            return self.violations.push(Violation::Unfinished);
        };
        if running + ready + parked > 0 {
            self.violations.push(Violation::LeftBehind { running, ready, parked });
        }
        self.violations.extend(audit.iter().cloned().map(Violation::Audit));
    }
}
