//! Shutting down while the state Redis is away or full.

use std::{
    sync::Arc,
    task::{Context, Wake},
    time::Duration,
};

use jobgate::{
    Gate, Overflow, Performed, Queue, Rule, Sidekiq,
    testing::{TestRedis, eventually},
};
use tokio::sync::Notify;

use super::{LEASE, Proxied, in_the_end};
use crate::{
    history::{Entry, Event, NotRun},
    rig::{
        fleet::Fleet,
        proxy::{Mode, Proxy},
    },
    roles::Role,
    support::{assert_sound, by_key, counts, counts_become, keyed, redis, resume_loop, start},
    workload::{Lane, Worker},
};

/// Performs what reaches the queue until the gate has nothing left. Returns the ids that ran, sorted.
async fn drain(rig: &Proxied, gate: &Gate) -> Vec<String> {
    let mut ran = Vec::new();
    let _resume = resume_loop(gate);
    eventually("the gate and the queue are empty", async || {
        while !rig.bench.queued().is_empty() {
            let job = rig.bench.pop().await;
            let id = job.id().to_owned();
            ran.extend(gate.perform(job, async |_| id).await.ran());
        }
        counts(gate).await == (0, 0, 0) && rig.bench.queued().is_empty()
    })
    .await;
    assert_sound(gate).await;
    ran.sort();
    ran
}

#[tokio::test]
async fn held_jobs_go_back_on_their_queue_and_each_runs_once() {
    let (rig, rule) = (Proxied::new(), Rule::worker("W").limit(2));
    let (leaving, staying) = (rig.gate(rule.clone()).await, rig.bench.gate([rule]).await);
    for id in 1..=3 {
        staying.enqueue(keyed(id, "")).await.unwrap();
    }
    let taken = [rig.bench.pop().await, rig.bench.pop().await, keyed("no ticket", "")];

    rig.proxy.cut(Mode::Refuse);
    let held = futures_util::future::join_all(taken.map(|job| leaving.perform(job, async |_| ())));
    let stop = async {
        assert!(leaving.enqueue(keyed("refused", "")).await.is_err());
        assert_eq!(rig.bench.queued(), [""; 0], "they are held until the process is quiet");
        assert!(leaving.shutdown().await.is_err());
    };
    assert_eq!(in_the_end("they are put back", async { tokio::join!(held, stop).0 }).await, [Performed::Requeued; 3]);
    assert_eq!(drain(&rig, &staying).await, ["1", "2", "3", "no ticket"]);
}

/// A consumer claims a job, never hears the answer, puts the job back and is not heard of again.
async fn put_back_after_a_lost_reply(rule: Rule, ticketed: bool, claim_leaves: (u64, u64, u64)) {
    let rig = Proxied::new();
    let leaving = rig.builder().lease(LEASE).rule(rule.clone()).connect().await.unwrap();
    let staying = rig.bench.gate([rule]).await;
    // With the script loaded, the next call is one round trip.
    staying.enqueue(keyed("earlier", "")).await.unwrap();
    rig.bench.run(&staying, 1).await;
    let job = if ticketed {
        staying.enqueue(keyed("in-doubt", "its payload")).await.unwrap();
        rig.bench.pop().await
    } else {
        keyed("in-doubt", "its payload")
    };
    if claim_leaves.2 > 0 {
        staying.scope("W").pause(None).await.unwrap();
    }

    // Every claim names its job, but only one that parks it carries the payload.
    rig.proxy.set(Mode::LoseRepliesAfter(if ticketed { "in-doubt" } else { "its payload" }));
    let stop = async {
        counts_become(&staying, claim_leaves).await;
        rig.proxy.cut(Mode::Refuse);
        leaving.quiet();
    };
    let performed = in_the_end("it is put back", async { tokio::join!(leaving.perform(job, async |_| ()), stop).0 });
    assert_eq!(performed.await, Performed::Requeued);
    staying.scope("W").unpause().await.unwrap();
    assert_eq!(drain(&rig, &staying).await, ["in-doubt"]);
}

#[tokio::test]
async fn a_job_put_back_after_an_unheard_grant_runs_once() {
    put_back_after_a_lost_reply(Rule::worker("W").limit(1), true, (1, 0, 0)).await;
}

#[tokio::test]
async fn a_job_put_back_after_an_unheard_grant_is_not_recovered_as_well() {
    put_back_after_a_lost_reply(Rule::worker("W").limit(1).recover(3), true, (1, 0, 0)).await;
}

#[tokio::test]
async fn a_job_put_back_while_the_gate_keeps_it_is_no_overflow() {
    put_back_after_a_lost_reply(Rule::worker("W").limit(1).recover(3).overflow(Overflow::Discard), true, (1, 0, 0))
        .await;
}

#[tokio::test]
async fn a_job_put_back_after_it_was_parked_unheard_runs_once() {
    put_back_after_a_lost_reply(Rule::worker("W").limit(1), false, (0, 0, 1)).await;
}

struct Woken(Notify);

impl Wake for Woken {
    fn wake(self: Arc<Self>) {
        self.0.notify_one();
    }
}

/// A claim is granted unheard and is given up. Its future never gets to put the job back, and Redis then returns.
async fn never_put_back(rule: Rule, dropped: bool) {
    let rig = Proxied::new();
    let (leaving, staying) = (rig.gate(rule.clone()).await, rig.bench.gate([rule]).await);
    staying.enqueue(keyed("earlier", "")).await.unwrap();
    rig.bench.run(&staying, 1).await;
    staying.enqueue(keyed("in-doubt", "")).await.unwrap();
    let mut performing = Box::pin(leaving.perform(rig.bench.pop().await, async |_| ()));
    rig.proxy.set(Mode::LoseRepliesAfter("in-doubt"));
    tokio::select! {
        _ = &mut performing => unreachable!(),
        () = counts_become(&staying, (1, 0, 0)) => {}
    }
    let woken = Arc::new(Woken(Notify::new()));
    assert!(performing.as_mut().poll(&mut Context::from_waker(&woken.clone().into())).is_pending());
    rig.proxy.cut(Mode::Refuse);
    leaving.quiet();
    in_the_end("the claim is given up", woken.0.notified()).await;
    let _stuck = (!dropped).then_some(performing);
    // A new job would now be turned away.
    staying.drop_new_jobs("W", true).await.unwrap();
    staying.scope("W").pause(None).await.unwrap();
    redis::<()>(&rig.bench.redis, &["CONFIG", "SET", "maxmemory", "1"]);
    rig.proxy.cut(Mode::Pass);
    eventually("the grant is given back", async || counts(&staying).await.0 == 0).await;
    staying.scope("W").unpause().await.unwrap();
    assert_eq!(drain(&rig, &staying).await, ["in-doubt"]);
}

#[tokio::test]
async fn a_job_whose_future_is_dropped_before_its_put_back_returns_to_its_lane() {
    never_put_back(Rule::worker("W").limit(1), true).await;
    never_put_back(Rule::worker("W").limit(1).recover(3), true).await;
}

#[tokio::test]
async fn under_recover_a_job_does_not_depend_on_its_put_back() {
    never_put_back(Rule::worker("W").limit(1).recover(3), false).await;
}

/// A job backs off while its consumer cannot hear from Redis, and the consumer then stops.
async fn back_off_in_an_outage(rule: Rule, arrives: bool) {
    let rig = Proxied::new();
    let leaving = rig.builder().lease(LEASE).rule(rule.clone()).connect().await.unwrap();
    let staying = rig.bench.gate([rule]).await;
    staying.enqueue(keyed("backs-off", "its payload")).await.unwrap();
    let running = start(&leaving, rig.bench.pop().await).await.unwrap();
    running.lease.back_off(Duration::ZERO).unwrap();
    staying.scope("W").pause(None).await.unwrap();

    if arrives {
        rig.proxy.set(Mode::LoseRepliesAfter("back_off"))
    } else {
        rig.proxy.cut(Mode::Refuse)
    };
    let stop = async {
        if arrives {
            counts_become(&staying, (0, 0, 1)).await;
            rig.proxy.cut(Mode::Refuse);
        }
        assert!(leaving.enqueue(keyed("refused", "")).await.is_err());
        leaving.quiet();
    };
    let ended = in_the_end("it is put back", async { tokio::join!(running.end(), stop).0 });
    assert_eq!(ended.await, Performed::Requeued);
    staying.scope("W").unpause().await.unwrap();
    assert_eq!(drain(&rig, &staying).await, ["backs-off"]);
}

#[tokio::test]
async fn a_job_that_backs_off_in_an_outage_outlives_its_consumer_and_runs_once_more() {
    for arrives in [false, true] {
        let rule = || Rule::worker("W").limit(1);
        tokio::join!(back_off_in_an_outage(rule(), arrives), back_off_in_an_outage(rule().recover(3), arrives));
    }
}

#[tokio::test]
async fn a_shutdown_waits_for_a_job_that_has_backed_off_though_its_runner_does_not() {
    let rig = Proxied::new();
    let gate = rig.gate(Rule::worker("W").limit(1)).await;
    let jobgate::Claimed::Granted(permit) = gate.claim(keyed(0, "")).await else { panic!("there is room") };
    permit.lease().back_off(Duration::ZERO).unwrap();
    gate.quiet();
    rig.proxy.set(Mode::LoseRequests);
    assert_eq!(futures_util::FutureExt::now_or_never(permit.finish()), None);
    eventually("the call is lost", async || rig.proxy.losses() > 0).await;
    rig.proxy.cut(Mode::Pass);
    gate.shutdown().await.unwrap();
    assert_eq!(counts(&gate).await.0, 0);
    assert_eq!(drain(&rig, &rig.bench.gate([Rule::worker("W").limit(1)]).await).await, ["0"]);
}

#[tokio::test]
async fn a_job_that_is_put_back_after_a_back_off_runs_although_its_release_arrives_after_its_lease() {
    for rule in [Rule::worker("W").limit(1), Rule::worker("W").limit(1).recover(3), by_key().ordered(true)] {
        let rig = Proxied::new();
        let leaving = rig.builder().lease(LEASE).rule(rule.clone()).connect().await.unwrap();
        let staying = rig.bench.gate([rule]).await;
        staying.enqueue(keyed("backs-off", "")).await.unwrap();
        let running = start(&leaving, rig.bench.pop().await).await.unwrap();
        running.lease.back_off(Duration::ZERO).unwrap();
        rig.proxy.cut(Mode::Refuse);
        leaving.quiet();
        assert_ne!(running.end().await, Performed::Ran(()));
        let _resume = resume_loop(&staying);
        eventually("its lease is reaped", async || counts(&staying).await.0 == 0).await;

        rig.proxy.cut(Mode::Pass);
        eventually("the release has arrived", async || leaving.shutdown().await.is_ok()).await;
        assert_eq!(drain(&rig, &staying).await, ["backs-off"]);
    }
}

#[tokio::test]
async fn a_job_whose_put_back_is_in_doubt_is_queued_once_and_not_claimed_again() {
    let (state, queue) = (TestRedis::start(), TestRedis::start());
    let (to_state, to_queue) = (Proxy::to(state.port()), Proxy::to(queue.port()));
    let builder = Gate::builder(to_state.url()).queue(Sidekiq::new(&to_queue.url()).unwrap());
    let gate = builder.rule(Rule::worker("W").limit(1)).connect().await.unwrap();
    let queued = || redis::<u64>(&queue, &["LLEN", "queue:default"]);
    to_state.cut(Mode::Refuse);
    to_queue.set(Mode::LoseRepliesAfter("its payload"));
    gate.quiet();
    let mend = async {
        eventually("the job is back, unheard", async || queued() == 1).await;
        to_state.cut(Mode::Pass);
        to_queue.cut(Mode::Pass);
    };
    let performing = gate.perform(Sidekiq::job("W", "default", ["its payload"]).unwrap(), async |_| ());
    let performed = in_the_end("it is put back", async { tokio::join!(performing, mend).0 }).await;
    assert_eq!((performed, queued()), (Performed::Requeued, 1));
}

#[tokio::test]
async fn a_consumer_stops_when_told_to_though_a_full_redis_can_park_none_of_its_jobs() {
    let (state, queue) = (TestRedis::start(), TestRedis::start());
    let fleet = Fleet::new(state.url(), queue.url());
    let consumer = fleet.start(Role::Consumer);
    fleet.setup.operator().connect().await.unwrap().scope("Plain").pause(None).await.unwrap();
    redis::<()>(&state, &["CONFIG", "SET", "maxmemory", "1"]);
    let jobs = Vec::from_iter((0..300).map(|id| Lane(Worker::Plain, 0).job(id, 0)));
    Sidekiq::new(&queue.url()).unwrap().push(&jobs).await.unwrap();
    let requeued = |entry: &Entry| matches!(entry.event, Event::NotRun(_, NotRun::Requeued)).then_some(());
    fleet.wait_for("a job goes round", requeued);
    consumer.stop();
    assert_eq!(redis::<u64>(&queue, &["LLEN", "queue:default"]), 300);
}
