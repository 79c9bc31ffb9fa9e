//! Two resume loops, of which one stops halfway through handing jobs to the queue.

use std::time::Duration;

use jobgate::testing::TestRedis;

use crate::{
    history::{Answer, Event, NotRun, check::check},
    rig::{fleet::Fleet, thaw, wait_until},
    roles::{Role, Step},
    support::{counts, counts_become},
    workload::{Lane, Worker},
};

async fn stop_at(step: Step, killed: bool) {
    let (state, queue) = (TestRedis::start(), TestRedis::start());
    let mut fleet = Fleet::new(state.url(), queue.url());
    fleet.setup.timeout = Duration::from_secs(10);
    let (producer, operator) =
        (fleet.setup.builder().connect().await.unwrap(), fleet.setup.operator().connect().await.unwrap());
    let (lane, jobs) = (Lane(Worker::Shed, 0), Vec::from_iter(1..=20));
    // Until its first claim, a group goes by the default lease.
    producer.perform(lane.job(0, 0), async |_| ()).await.ran().unwrap();
    operator.scope("Shed").pause(None).await.unwrap();
    fleet.journal.write(Event::Sending { lane, jobs: jobs.clone(), bypass: false });
    for id in jobs {
        producer.enqueue(lane.job(id, 1)).await.unwrap();
        fleet.journal.write(Event::Answered(vec![(id, Answer::Accepted)]));
    }
    // A gate without a queue leaves the hand-over to a resume loop.
    operator.scope("Shed").unpause().await.unwrap();
    let first = fleet.start(Role::Stalling(step));
    fleet.wait_for("the first loop stalls", |entry| (entry.event == Event::Stalled).then_some(()));
    assert_eq!(counts(&operator).await, (0, 8, 12));
    let frozen = if killed { (first.kill(), None).1 } else { Some(first) };

    let second = fleet.start(Role::ResumeLoop);
    let queued = || crate::support::redis::<u64>(&queue, &["LLEN", "queue:default"]);
    let copies = if step == Step::BeforePush { 8 } else { 16 };
    wait_until("the second loop has sent them again", || queued() >= copies);
    let consumer = fleet.start(Role::Consumer);
    counts_become(&operator, (0, 0, 0)).await;
    if let Some(first) = frozen {
        thaw(first.id());
        first.stop();
    }
    second.stop();
    wait_until("the queue is empty", || queued() == 0);
    consumer.stop();

    let ((running, ready, parked), audit) = (counts(&operator).await, operator.audit().await.unwrap().faults);
    let set_aside = operator.status().await.unwrap().set_aside;
    fleet.journal.write(Event::Left { running, ready, parked, set_aside, audit });
    let history = fleet.history();
    let verdict = check(&history.entries, fleet.setup.lease);
    assert_eq!((verdict.violations, verdict.tally.runs), (Vec::new(), 20));
    let void = history.entries.iter().filter(|entry| matches!(entry.event, Event::NotRun(_, NotRun::Void))).count();
    assert!(void >= 8 || killed && step == Step::BeforePush, "{void} copies were void");
}

#[tokio::test]
async fn every_job_runs_once_if_a_loop_is_killed_before_its_push() {
    stop_at(Step::BeforePush, true).await;
}

#[tokio::test]
async fn every_job_runs_once_if_a_loop_is_killed_before_it_confirms() {
    stop_at(Step::BeforeConfirm, true).await;
}

#[tokio::test]
async fn every_job_runs_once_if_a_loop_is_frozen_before_its_push() {
    stop_at(Step::BeforePush, false).await;
}

#[tokio::test]
async fn every_job_runs_once_if_a_loop_is_frozen_before_it_confirms() {
    stop_at(Step::BeforeConfirm, false).await;
}
