//! The checks that every adapter must pass.

mod fleet;
pub(super) mod probe;
pub(super) mod runner;

use std::{
    sync::{
        Arc,
        atomic::{AtomicU32, Ordering::SeqCst},
    },
    time::UNIX_EPOCH,
};

use self::{fleet::Fleet, probe::Probe, runner::Runner};
use crate::{Defer, JobState, Presence, Priority, PushedCopy, Queue};

/// Checks that an adapter and its runner keep the gate's promises, on real state Redis servers.
///
/// | check | what must hold |
/// |---|---|
/// | queue | arguments can be read; `locate` and `depth` say nothing false |
/// | front | jobs pushed to the front keep their order, and no copy behind them is called gone |
/// | put back | a job that is put back runs once |
/// | limit | one consumer's running jobs hold back another's, whoever enqueued them |
/// | order | a lane's jobs start in order, under the ids they were enqueued with |
/// | refresh | a limit that rises starts jobs; one that falls voids the copies in the queue, and lets running jobs finish |
/// | defer | deferred jobs park, a share is let through, and none has used an attempt |
/// | retry | the retry of a resumed job is limited, and keeps its id and its count of attempts |
/// | back-off | a job that backs off and fails runs again, first in its lane, with no attempt used |
/// | asks | unique names, priorities and costs hold, whoever enqueued the jobs |
/// | shutdown | a consumer that stops finishes its job and frees its slot, and another runs the rest |
/// | outage | a consumer can stop while the state Redis is away, and the jobs that it held run later |
///
/// Each consumer has a gate, connections and a resume loop of its own, but all are tasks of the
/// calling process. The suite kills no consumer, so it does not show what a runner loses or
/// repeats in a crash.
///
/// Dropping the future ends the consumers and the servers.
///
/// # Panics
/// At the first check that fails, or that waits a minute for one thing.
pub async fn check_conformance<R: Runner>() {
    queue::<R>().await;
    front::<R>().await;
    put_back::<R>().await;
    limit::<R>().await;
    order::<R>().await;
    refresh::<R>().await;
    defer::<R>().await;
    retry::<R>().await;
    back_off::<R>().await;
    asks::<R>().await;
    shutdown::<R>().await;
    outage::<R>().await;
}

async fn queue<R: Runner>() {
    let fleet = Fleet::<R>::start("queue", |rule| rule.limit(1)).await;
    let (queue, job) = (fleet.runner.queue(), fleet.runner.job(0));
    assert_eq!((job.worker(), job.args(), job.stamp()), (Probe::WORKER, Ok(0), None), "a new job");
    assert_ne!(job.id(), fleet.runner.job(0).id(), "each job has an id of its own");

    let stamp = UNIX_EPOCH.elapsed().unwrap_or_default().as_millis() as u64;
    let copy = [PushedCopy { id: job.id().into(), queue: job.queue().into(), stamp, pushed_by: stamp }];
    let locate = async || queue.locate(&copy).await.expect("locate answers");
    let depth = async || queue.depth(job.queue()).await.expect("depth answers");
    queue.push(&[job.clone().with_stamp(Some(stamp))]).await.expect("the queue takes the job");
    assert!(matches!(locate().await[..], [Presence::Present | Presence::Unknown]), "a copy in the queue is not gone");
    assert!(matches!(depth().await, None | Some(1)), "the depth of a queue with one job");

    let _consumer = fleet.consumer(1).await;
    fleet.runs_each_once(1).await;
    fleet.until("a finished copy is no longer present", async || locate().await != [Presence::Present]).await;
    assert!(matches!(depth().await, None | Some(0)), "the depth of an empty queue");
}

/// A queue may send any of these jobs to the back, as the default does.
async fn front<R: Runner>() {
    let fleet = Fleet::<R>::start("front", |rule| rule.limit(4)).await;
    let queue = fleet.runner.queue();
    let now = UNIX_EPOCH.elapsed().unwrap_or_default().as_millis() as u64;
    let old = fleet.runner.job(0).with_stamp(Some(now - 60_000));
    let new = Vec::from_iter((1..4).map(|number| fleet.runner.job(number).with_stamp(Some(now - 1000))));
    queue.push(std::slice::from_ref(&old)).await.expect("the queue takes the job");
    queue.push_front(&new).await.expect("the queue takes the jobs");
    let copies = Vec::from_iter(new.iter().chain([&old]).filter_map(PushedCopy::of));
    let presences = queue.locate(&copies).await.expect("locate answers");
    assert!(!presences.contains(&Presence::Gone), "a copy in the queue is not gone, after a push to the front");

    let _consumer = fleet.consumer(1).await;
    fleet.runs_each_once(4).await;
    let started = Vec::from_iter(fleet.started().into_iter().filter(|number| *number > 0));
    assert_eq!(started, [1, 2, 3], "the order of the jobs of one push to the front");
}

/// No attempt is repeated, since the default would queue its job twice.
async fn put_back<R: Runner>() {
    let fleet = Fleet::<R>::start("put back", |rule| rule.limit(1)).await;
    let (queue, stamp) = (fleet.runner.queue(), UNIX_EPOCH.elapsed().unwrap_or_default().as_millis() as u64);
    for number in 0..2 {
        let job = fleet.runner.job(number).with_stamp(Some(stamp));
        queue.put_back(&job, &format!("attempt-{number}")).await.expect("the queue takes the job");
    }
    let _consumer = fleet.consumer(1).await;
    fleet.runs_each_once(2).await;
}

async fn limit<R: Runner>() {
    let fleet = Fleet::<R>::start("limit", |rule| rule.limit(3)).await;
    // The first consumer is full, so it is the others that meet the remaining jobs.
    let _full = fleet.consumer(3).await;
    fleet.enqueue(0..3).await;
    fleet.reaches(3, 0, 0).await;
    let _others = (fleet.consumer(4).await, fleet.consumer(4).await);
    fleet.enqueue_directly(3..20).await;
    fleet.enqueue(20..40).await;
    fleet.reaches(3, 0, 37).await;
    fleet.runs_each_once(40).await;
    assert_eq!(fleet.peak(), 3, "the most jobs that ran at once, under a limit of 3");
}

async fn order<R: Runner>() {
    // Five are in the queue at a time, and one handler shows the order in which they leave it.
    let fleet = Fleet::<R>::start("order", |rule| rule.limit(5)).await;
    fleet.worker().pause(None).await.expect("the gate answers");
    let _consumer = fleet.consumer(1).await;
    let ids = fleet.enqueue(0..12).await;
    for number in 12..16 {
        fleet.runner.enqueue_directly(number).await;
        fleet.reaches(0, 0, u64::from(number) + 1).await;
    }
    fleet.worker().unpause().await.expect("the gate answers");
    fleet.runs_each_once(16).await;
    assert_eq!(fleet.started(), Vec::from_iter(0..16), "the order in which a lane's jobs started");
    let seen = Vec::from_iter(fleet.record.borrow().starts[..12].iter().map(|start| start.id.clone()));
    assert_eq!(seen, ids, "the ids that the handler saw");
}

async fn refresh<R: Runner>() {
    let cap = Arc::new(AtomicU32::new(4));
    let source = cap.clone();
    let fleet = Fleet::<R>::start("refresh", move |rule| {
        let source = source.clone();
        rule.key(|_| Ok("tenant".into())).key_limit_with(move |_| std::future::ready(Ok(source.load(SeqCst))))
    })
    .await;
    let refresh = async |limit: u32| {
        cap.store(limit, SeqCst);
        fleet.worker().key("tenant").refresh(limit).await.expect("the gate answers");
    };
    fleet.enqueue(0..8).await;
    fleet.reaches(0, 4, 4).await;
    // Three void copies stay in the queue. Only their stamps keep those jobs from running twice.
    refresh(1).await;
    fleet.reaches(0, 1, 7).await;
    let _consumer = fleet.consumer(4).await;
    fleet.reaches(1, 0, 7).await;

    refresh(3).await;
    fleet.reaches(3, 0, 5).await;
    refresh(1).await;
    fleet.let_finish(&fleet.started()[..2]);
    fleet.reaches(1, 0, 5).await;
    fleet.record.send_modify(|record| record.peak = 0);
    fleet.runs_each_once(8).await;
    assert_eq!(fleet.peak(), 1, "the most jobs that ran at once, after the limit fell to 1");
}

async fn defer<R: Runner>() {
    let fleet = Fleet::<R>::start("defer", |rule| rule.limit(4)).await;
    let defer = async |defer| fleet.gate.defer(Probe::WORKER, defer).await.expect("the gate answers");
    defer(Defer::FULLY).await;
    let _consumer = fleet.consumer(6).await;
    fleet.enqueue_directly(0..4).await;
    fleet.enqueue(4..8).await;
    fleet.reaches(0, 0, 8).await;
    defer(Defer::allow_percent(50.0).expect("it is a percentage")).await;
    fleet.reaches(2, 0, 6).await;
    defer(Defer::OFF).await;
    fleet.reaches(4, 0, 4).await;
    fleet.runs_each_once(8).await;
}

async fn retry<R: Runner>() {
    let fleet = Fleet::<R>::start("retry", |rule| rule.limit(1)).await;
    fleet.worker().pause(None).await.expect("the gate answers");
    let _consumer = fleet.consumer(2).await;
    fleet.enqueue_directly(0..1).await;
    fleet.reaches(0, 0, 1).await;
    let id = fleet.worker().jobs(JobState::Parked).list(0, 1).await.expect("the gate answers").remove(0).id;
    fleet.worker().unpause().await.expect("the gate answers");
    fleet.reaches(1, 0, 0).await;

    fleet.worker().pause(None).await.expect("the gate answers");
    fleet.record.send_modify(|record| record.to_fail = 1);
    fleet.let_finish(&[0]);
    let retry_is_parked = async || {
        fleet.runner.hasten_retries().await;
        fleet.counts().await == Some((0, 0, 1))
    };
    fleet.until("the retry is parked", retry_is_parked).await;
    fleet.worker().unpause().await.expect("the gate answers");
    fleet.drain(2).await;
    let seen = Vec::from_iter(fleet.record.borrow().starts.iter().map(|start| (start.id.clone(), start.failures)));
    assert_eq!(seen, [(id.clone(), 0), (id, 1)], "the id and the failures of each attempt");
}

async fn back_off<R: Runner>() {
    let fleet = Fleet::<R>::start("back-off", |rule| rule.limit(1)).await;
    let _consumer = fleet.consumer(2).await;
    fleet.enqueue_directly(0..1).await;
    fleet.reaches(1, 0, 0).await;
    fleet.enqueue(1..2).await;
    fleet.record.send_modify(|record| (record.backs_off, record.to_fail) = (true, 1));
    fleet.drain(3).await;
    let seen = Vec::from_iter(fleet.record.borrow().starts.iter().map(|start| (start.number, start.failures)));
    assert_eq!(seen, [(0, 0), (0, 0), (1, 0)], "the number and the failures of each start, around a back-off");
}

/// The job 9 is urgent, and costs all that the rate has. Jobs with the same last digit are duplicates.
async fn asks<R: Runner>() {
    let fleet = Fleet::<R>::start("asks", |rule| {
        rule.rate("1/h, burst 5".parse().expect("it is a rate"))
            .unique(|job| Ok((job.args::<u32>()? % 10).to_string()))
            .priority(|job| Ok(if job.args::<u32>()? == 9 { Priority::High } else { Priority::Normal }))
            .cost(|job| Ok(if job.args::<u32>()? == 9 { 5 } else { 1 }))
    })
    .await;
    fleet.worker().pause(None).await.expect("the gate answers");
    let _consumer = fleet.consumer(1).await;
    fleet.enqueue(0..2).await;
    fleet.enqueue(10..11).await;
    fleet.enqueue_directly(11..12).await;
    fleet.enqueue_directly(9..10).await;
    fleet.reaches(0, 0, 3).await;
    fleet.worker().unpause().await.expect("the gate answers");
    fleet.reaches(1, 0, 2).await;
    let faster = "1000/s".parse().expect("it is a rate");
    fleet.worker().override_rate(Some(faster)).await.expect("the gate answers");
    fleet.drain(3).await;
    assert_eq!(fleet.started(), [9, 0, 1], "the jobs that started, by priority and without their duplicates");
}

async fn shutdown<R: Runner>() {
    let fleet = Fleet::<R>::start("shutdown", |rule| rule.limit(1)).await;
    let first = fleet.consumer(1).await;
    fleet.enqueue(0..4).await;
    fleet.reaches(1, 0, 3).await;
    first.stop.cancel();
    fleet.let_finish(&[0]);
    fleet.stopped(first).await.shutdown().await.expect("the gate shuts down");
    assert_eq!(fleet.counts().await, Some((0, 1, 2)), "running, ready and parked, once the consumer has stopped");

    let _second = fleet.consumer(1).await;
    fleet.runs_each_once(4).await;
}

async fn outage<R: Runner>() {
    // A call of the key function shows that a job has reached a gate.
    let calls = Arc::new(AtomicU32::new(0));
    let counted = calls.clone();
    let mut fleet = Fleet::<R>::start("outage", move |rule| {
        let counted = counted.clone();
        rule.limit(2).key(move |_| {
            counted.fetch_add(1, SeqCst);
            Ok("tenant".into())
        })
    })
    .await;
    // One job has a stamp, and one has none.
    fleet.enqueue(0..1).await;
    fleet.gate.shutdown().await.expect("the push is confirmed");
    fleet.enqueue_directly(1..2).await;
    let gate = fleet.another_gate().await;
    fleet.state.kill();

    calls.store(0, SeqCst);
    let first = fleet.consumer_on(gate, 2);
    fleet.until("the consumer holds both jobs", async || calls.load(SeqCst) >= 2).await;
    first.stop.cancel();
    drop(fleet.stopped(first).await);
    assert_eq!(fleet.started(), [0; 0], "the jobs that started without the state Redis");

    fleet.state.restart();
    let _second = fleet.consumer(2).await;
    fleet.runs_each_once(2).await;
}
