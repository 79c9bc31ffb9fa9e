//! The checker catches each kind of violation, and each excuse covers its own case only.

use std::time::Duration;

use super::{
    Answer, Entry, Event, NotRun,
    check::{Violation, Violation::*, check},
};
use crate::workload::{Lane, Quota, Semaphore, Worker};

const ORDERED: Lane = Lane(Worker::Ordered, 0);
const PLAIN: Lane = Lane(Worker::Plain, 0);
const MS: u64 = 1000;

/// A history with times in milliseconds, and a lease of 100.
#[derive(Clone, Default)]
struct Story(Vec<Entry>);

impl Story {
    fn of(lane: Lane, jobs: &[u64], answer: Answer) -> Self {
        Self::default().and(0, 9, Event::Sending { lane, jobs: jobs.into(), bypass: false }).and(
            0,
            9,
            Event::Answered(jobs.iter().map(|&job| (job, answer)).collect()),
        )
    }

    fn accepted(lane: Lane, jobs: &[u64]) -> Self {
        Self::of(lane, jobs, Answer::Accepted)
    }

    fn and(mut self, at: u64, by: u32, event: Event) -> Self {
        self.0.push(Entry { at: at * MS, by, event });
        self
    }

    /// The run's number is its start.
    fn start(self, by: u32, job: u64, at: u64) -> Self {
        self.and(at, by, Event::Took(vec![job])).and(at, by, Event::Started { job, run: at, asked: at * MS - 1 })
    }

    fn run(self, by: u32, job: u64, from: u64, to: u64) -> Self {
        self.start(by, job, from).and(to, by, Event::Ended(from))
    }

    fn violations(self) -> Vec<Violation> {
        let left = Event::Left { running: 0, ready: 0, parked: 0, set_aside: 0, audit: Vec::new() };
        check(&self.and(9999, 0, left).0, Duration::from_millis(100)).violations
    }
}

fn over(job: u64) -> Violation {
    OverLimit { job, semaphore: Semaphore::Key(ORDERED), slots: 2, limit: 1 }
}

#[test]
fn an_overlap_is_excused_only_past_the_lease_of_the_holder_that_lost_it() {
    let story = |second| Story::accepted(ORDERED, &[1, 2]).run(1, 1, 10, 500).run(2, 2, second, second + 10);
    assert_eq!(story(500).violations(), []);
    assert_eq!(story(200).violations(), [over(2)]);
    assert_eq!(story(200).and(499, 1, Event::LostLease(10)).violations(), []);
    assert_eq!(story(50).and(499, 1, Event::LostLease(10)).violations(), [over(2)]);
    assert_eq!(story(200).and(600, 0, Event::Died(3)).violations(), [over(2)]);
    assert_eq!(story(200).and(501, 1, Event::Released(vec![10])).and(600, 0, Event::Died(1)).violations(), [over(2)]);
}

#[test]
fn a_start_during_a_pause_is_caught() {
    let semaphore = Semaphore::Worker(Worker::Plain);
    let paused =
        Story::accepted(PLAIN, &[1]).and(0, 0, Event::Limited { semaphore, to: 0, from: 20 * MS, until: 40 * MS });
    assert_eq!(paused.clone().run(1, 1, 10, 30).violations(), []);
    assert_eq!(paused.run(1, 1, 30, 35).violations(), [OverLimit { job: 1, semaphore, slots: 1, limit: 0 }]);
}

#[test]
fn one_start_too_many_in_any_span_is_caught() {
    let (quota, semaphore) = (Quota::of_costs(2, 100), Semaphore::Worker(Worker::Plain));
    let rated = Event::Rated { worker: Worker::Plain, quota, from: 0, until: 900 * MS };
    let story = Story::accepted(PLAIN, &[1, 2, 3]).and(0, 0, rated).run(1, 1, 90, 91).run(1, 2, 120, 121);
    assert_eq!(story.clone().run(1, 3, 190, 191).violations(), []);
    assert_eq!(story.run(1, 3, 189, 190).violations(), [OverRate { job: 1, semaphore, spent: 3, quota }]);
}

#[test]
fn a_keys_rate_counts_costs_as_they_were_reported() {
    let lane = Lane(Worker::Prompt, 0);
    let after_costs_of_13 = |last| {
        let jobs = [1, 3, 21, last];
        let run = |story: Story, (job, at)| story.run(1, job, at, at + 1);
        jobs.into_iter().zip([10, 20, 30, 40]).fold(Story::accepted(lane, &jobs), run).violations()
    };
    let (semaphore, quota) = (Semaphore::Key(lane), Quota::of_costs(20, 1000));
    // Both are estimated at 9, and the second reports 1.
    assert_eq!(after_costs_of_13(37), [OverRate { job: 1, semaphore, spent: 22, quota }]);
    assert_eq!(after_costs_of_13(5), []);
}

#[test]
fn a_job_that_the_gate_has_had_is_never_excused_for_being_lost() {
    let taken = Story::accepted(PLAIN, &[1]).and(5, 1, Event::Took(vec![1]));
    assert_eq!(Story::accepted(PLAIN, &[1]).violations(), [Lost(1)]);
    assert_eq!(Story::of(PLAIN, &[1], Answer::Unknown).violations(), []);
    assert_eq!(taken.clone().and(9, 0, Event::Died(1)).violations(), [Lost(1)]);
    let put_back = taken.and(6, 1, Event::NotRun(1, NotRun::Requeued));
    assert_eq!(put_back.and(9, 0, Event::Swallowed(vec![1])).violations(), [Lost(1)]);
    for lane in [PLAIN, ORDERED] {
        assert_eq!(Story::accepted(lane, &[1]).start(1, 1, 5).and(9, 0, Event::Died(1)).violations(), [Lost(1)]);
    }
}

#[test]
fn a_job_that_bypassed_the_client_layer_may_die_with_its_runner_until_the_gate_has_it() {
    let sent = Story::default().and(0, 9, Event::Sending { lane: PLAIN, jobs: vec![1], bypass: true });
    let taken = sent.and(0, 9, Event::Answered(vec![(1, Answer::Accepted)])).and(5, 1, Event::Took(vec![1]));
    assert_eq!(taken.clone().and(9, 0, Event::Died(2)).violations(), [Lost(1)]);
    let died = taken.and(9, 0, Event::Died(1));
    assert_eq!(died.clone().violations(), []);
    assert_eq!(died.clone().and(2, 2, Event::NotRun(1, NotRun::Kept)).violations(), [Lost(1)]);
    assert_eq!(died.start(1, 1, 6).violations(), [Lost(1)]);
}

#[test]
fn a_second_run_is_excused_only_under_recover_after_a_reaped_one() {
    let twice = |lane| Story::accepted(lane, &[1]).run(1, 1, 10, 20).run(2, 1, 300, 310);
    assert_eq!(twice(ORDERED).violations(), [RunTwice(1)]);
    assert_eq!(twice(ORDERED).and(25, 0, Event::Died(1)).violations(), []);
    assert_eq!(twice(ORDERED).and(400, 1, Event::LostLease(10)).violations(), []);
    assert_eq!(twice(ORDERED).and(400, 0, Event::Died(2)).violations(), [RunTwice(1)]);
    assert_eq!(
        twice(ORDERED).and(21, 1, Event::Released(vec![10])).and(25, 0, Event::Died(1)).violations(),
        [RunTwice(1)]
    );
    assert_eq!(twice(PLAIN).and(25, 0, Event::Died(1)).violations(), [RunTwice(1)]);
}

#[test]
fn a_cancelled_run_must_be_followed_by_another() {
    let cancelled = Story::accepted(ORDERED, &[1]).start(1, 1, 10).and(20, 1, Event::Cancelled(10));
    assert_eq!(cancelled.clone().violations(), [Lost(1)]);
    assert_eq!(cancelled.clone().run(2, 1, 30, 40).violations(), []);
    assert_eq!(cancelled.run(2, 1, 30, 40).run(2, 1, 50, 60).violations(), [RunTwice(1)]);
}

#[test]
fn without_recover_a_second_run_takes_a_replay_of_one_that_was_cut_short() {
    let twice = Story::accepted(PLAIN, &[1]).run(1, 1, 10, 20).run(2, 1, 300, 310);
    let replayed =
        |at| twice.clone().and(at, 0, Event::Replayed { worker: Worker::Plain, from: at * MS, until: at * MS });
    assert_eq!(replayed(200).violations(), [RunTwice(1)]);
    assert_eq!(replayed(200).and(25, 0, Event::Died(1)).violations(), []);
    assert_eq!(replayed(5).and(25, 0, Event::Died(1)).violations(), [RunTwice(1)]);
    assert_eq!(replayed(400).and(25, 0, Event::Died(1)).violations(), [RunTwice(1)]);
}

#[test]
fn overtaking_is_caught_even_if_the_job_was_put_back() {
    let swapped = Story::accepted(ORDERED, &[1, 2]).run(1, 2, 10, 20).run(1, 1, 30, 40);
    let put_back = swapped.clone().and(5, 1, Event::NotRun(1, NotRun::Requeued));
    assert_eq!(swapped.violations(), [OutOfOrder { job: 2, overtook: 1 }]);
    assert_eq!(put_back.violations(), [OutOfOrder { job: 2, overtook: 1 }]);
}

#[test]
fn slots_count_at_each_key_and_a_large_job_runs_alone() {
    let (host, other_tenant) = (Semaphore::Host(0), Lane(Worker::Webhook, 1));
    let beside = |large, from| {
        let mut story = Story::accepted(Lane(Worker::Webhook, 0), &[large]);
        story.0.extend(Story::accepted(other_tenant, &[3]).0);
        story.run(1, large, 10, 20).run(1, 3, from, 40).violations()
    };
    assert_eq!(beside(4, 15), []);
    assert_eq!(beside(2, 15), [OverLimit { job: 3, semaphore: host, slots: 3, limit: 2 }]);
    assert_eq!(beside(1, 30), []);
}

#[test]
fn an_ordered_job_that_fails_stays_first_and_waits_out_its_hold() {
    let failed = Story::accepted(Lane(Worker::Ledger, 0), &[1, 2]).start(1, 1, 10).and(20, 1, Event::Failed(10));
    let then = |first, second| failed.clone().run(1, 1, first, first + 1).run(1, 2, second, second + 1).violations();
    assert_eq!(then(1020, 1030), []);
    assert_eq!(then(900, 1030), [TooEarly(1)]);
    assert_eq!(then(1030, 1020), [OutOfOrder { job: 2, overtook: 1 }]);
}

#[test]
fn a_start_behind_a_breaker_is_caught() {
    let one = Story::accepted(Lane(Worker::Call, 0), &[1, 2, 3]).start(1, 1, 10).and(11, 1, Event::Failed(10));
    assert_eq!(one.clone().run(1, 2, 20, 21).run(1, 3, 30, 31).violations(), []);
    let two = one.start(1, 2, 20).and(21, 1, Event::Failed(20));
    assert_eq!(two.clone().run(1, 3, 121, 122).violations(), []);
    assert_eq!(two.run(1, 3, 30, 31).violations(), [TooEarly(3)]);
}

#[test]
fn a_merged_request_needs_a_run_after_it_and_a_debounce_the_newest_arguments() {
    let asked_again = |worker, at| {
        let lane = Lane(worker, 0);
        let sent = Story::accepted(lane, &[1]).and(at, 9, Event::Sending { lane, jobs: vec![2], bypass: false });
        sent.and(at, 9, Event::Answered(vec![(2, Answer::Merged)]))
    };
    assert_eq!(asked_again(Worker::Remind, 100).run(1, 1, 150, 151).violations(), []);
    assert_eq!(asked_again(Worker::Remind, 100).run(1, 1, 120, 121).violations(), [TooEarly(1)]);
    assert_eq!(asked_again(Worker::Remind, 200).run(1, 1, 150, 151).violations(), [Lost(2)]);
    assert_eq!(asked_again(Worker::Reindex, 100).run(1, 2, 250, 251).violations(), []);
    assert_eq!(asked_again(Worker::Reindex, 100).run(1, 2, 200, 201).violations(), [TooEarly(2)]);
    assert_eq!(asked_again(Worker::Reindex, 100).run(1, 1, 250, 251).violations(), [Lost(2)]);
}

#[test]
fn refused_and_dropped_jobs_must_not_run_and_a_drop_needs_its_flag() {
    assert_eq!(Story::of(PLAIN, &[1], Answer::Refused).run(1, 1, 10, 20).violations(), [RanAfterAll(1)]);
    let dropped = Story::of(PLAIN, &[1], Answer::Dropped);
    assert_eq!(dropped.clone().violations(), [DroppedWithoutFlag(1)]);
    let flagged = dropped.and(0, 0, Event::Dropping { worker: Worker::Plain, from: 0, until: MS });
    assert_eq!(flagged.clone().violations(), []);
    assert_eq!(flagged.run(1, 1, 10, 20).violations(), [RanAfterAll(1)]);
}

#[test]
fn a_purge_excuses_the_jobs_that_it_chose_and_as_many_as_it_counted() {
    let purged =
        |count| Story::accepted(PLAIN, &[1, 2]).and(5, 0, Event::Purged { chosen: vec![1], count: Some(count) });
    assert_eq!(purged(1).run(1, 2, 10, 20).violations(), []);
    assert_eq!(purged(1).violations(), [Lost(2)]);
    assert_eq!(purged(0).run(1, 2, 10, 20).violations(), [Miscounted { reported: 0, gone: 1 }]);
    assert_eq!(purged(1).run(1, 1, 10, 20).run(1, 2, 30, 40).violations(), [Miscounted { reported: 1, gone: 0 }]);
}

#[test]
fn slots_left_held_and_a_failed_audit_are_caught() {
    let left = Event::Left { running: 1, ready: 0, parked: 0, set_aside: 0, audit: vec!["wrong".into()] };
    let caught = [LeftBehind { running: 1, ready: 0, parked: 0, set_aside: 0 }, Audit("wrong".into())];
    assert_eq!(Story::default().and(1, 0, left).violations(), caught);
    assert_eq!(check(&[], Duration::ZERO).violations, [Unfinished]);
}
