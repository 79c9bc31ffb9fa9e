//! While the state Redis is away.

use std::time::Duration;

use jobgate::{
    Enqueued, Error, Gate, Job, OnOutage, Performed, Rule,
    testing::{TestRedis, eventually},
};
use serde_json::json;

use super::{LEASE, Proxied, enqueue_in_the_end, in_the_end};
use crate::{
    history::Event,
    rig::{fleet::Fleet, freeze, proxy::Mode, thaw, wait_for},
    roles::Role,
    support::{Bench, assert_sound, counts, counts_become, job, keyed, resume_loop, start},
};

#[tokio::test]
async fn jobs_are_held_through_an_outage_and_holders_keep_their_slots() {
    let mut rig = Proxied::new();
    let lease = Duration::from_secs(2);
    let gate = rig.builder().lease(lease).rule(Rule::worker("W").limit(2)).connect().await.unwrap();
    let _resume = resume_loop(&gate);
    for id in 1..=3 {
        gate.enqueue(keyed(id, "")).await.unwrap();
    }
    let (first, second) = (start(&gate, rig.bench.pop().await).await.unwrap(), rig.bench.pop().await);

    rig.bench.redis.kill();
    let consumer = gate.clone();
    let held = tokio::spawn(async move { start(&consumer, second).await.unwrap() });
    in_the_end("the outage has outlasted the lease", first.lease.lost()).await;
    assert!(!held.is_finished(), "a job started, or was given up, in the outage");
    rig.bench.redis.restart();

    let second = in_the_end("the held job starts", held).await.unwrap();
    // Long enough for a lease that was not renewed after the outage to be reaped.
    tokio::time::sleep(lease * 3 / 2).await;
    assert_eq!(counts(&gate).await, (2, 0, 1));
    assert_eq!(gate.scope("W").group_status().await.unwrap().lost_leases, 0);
    first.finish().await;
    second.finish().await;
    assert_eq!(rig.bench.run(&gate, 1).await, ["3"]);
    assert_sound(&gate).await;
}

#[tokio::test]
async fn a_rule_may_run_unlimited_in_an_outage_and_is_limited_again_after_it() {
    let rig = Proxied::new();
    let gate = rig.gate(Rule::worker("W").limit(1).on_outage(OnOutage::RunUnlimited)).await;
    gate.enqueue(keyed("ticketed", "")).await.unwrap();
    gate.shutdown().await.unwrap();

    rig.proxy.cut(Mode::Refuse);
    let both = [start(&gate, rig.bench.pop().await).await.unwrap(), start(&gate, keyed("other", "")).await.unwrap()];
    for running in both {
        running.finish().await;
    }
    rig.proxy.cut(Mode::Pass);

    eventually("Redis is back", async || gate.shutdown().await.is_ok()).await;
    assert_eq!(counts(&gate).await, (0, 0, 0), "the ticket of the job that ran is closed");
    let _running = start(&gate, keyed(1, "")).await.unwrap();
    assert_eq!(start(&gate, keyed(2, "")).await.err(), Some(Performed::Parked));
}

#[tokio::test]
async fn workers_with_no_rule_and_no_flag_keep_running() {
    let mut rig = Proxied::new();
    let gate = rig.gate(Rule::worker("W").limit(1)).await;
    rig.bench.redis.kill();
    assert!(gate.enqueue(keyed("gated", "")).await.is_err());

    assert_eq!(gate.enqueue(job("free", "Mail", json!([]))).await.unwrap(), Enqueued::Ready);
    assert_eq!(rig.bench.run(&gate, 1).await, ["free"]);
    let looks_ticketed = job("chance", "Mail", json!([])).with_stamp(Some(1_700_000_000_000));
    assert_eq!(in_the_end("it has run", gate.perform(looks_ticketed, async |_| ())).await, Performed::Ran(()));
}

#[test]
fn enqueues_fail_at_once_and_keep_no_memory_while_redis_is_away() {
    let (mut state, queue) = (TestRedis::start(), TestRedis::start());
    let mut fleet = Fleet::new(state.url(), queue.url());
    fleet.setup.timeout = Duration::from_secs(3);
    let flood = fleet.start(Role::Flood);
    flood.wait_until_up();
    state.kill();
    let [before, after] = wait_for("400 MB of jobs have been refused", || {
        let history = fleet.history();
        let sizes = history.entries.iter().filter_map(|entry| match entry.event {
            Event::Resident(size) => Some(size),
            _ => None,
        });
        <[u64; 2]>::try_from(Vec::from_iter(sizes)).ok()
    });
    println!("resident before and after 40,000 refusals of 10 kB: {before} and {after} KiB");
    assert!(after < before + 4096, "from {before} to {after} KiB");
}

#[tokio::test]
async fn an_enqueue_whose_reply_is_lost_says_so_and_its_repeat_parks_no_second_copy() {
    let rig = Proxied::new();
    let (gate, direct) = (rig.gate(Rule::worker("W").limit(0)).await, rig.bench.gate([]).await);
    // With the script loaded, the next call is one round trip.
    gate.enqueue(keyed("first", "")).await.unwrap();

    rig.proxy.set(Mode::LoseRepliesAfter("in-doubt"));
    let cut = async {
        counts_become(&direct, (0, 0, 2)).await;
        rig.proxy.cut(Mode::Refuse);
    };
    let error = tokio::join!(gate.enqueue(keyed("in-doubt", "")), cut).0.unwrap_err();
    assert!(matches!(error.reason(), Error::OutcomeUnknown(_)), "{error}");
    let error = gate.enqueue(error.into_job()).await.unwrap_err();
    assert!(matches!(error.reason(), Error::OutcomeUnknown(_)), "{error}");

    rig.proxy.cut(Mode::Pass);
    assert_eq!(enqueue_in_the_end(&gate, error.into_job()).await, Enqueued::Parked);
    assert_eq!(counts(&direct).await, (0, 0, 2));
}

#[tokio::test]
async fn an_enqueue_whose_request_is_lost_is_parked_by_its_repeat() {
    let rig = Proxied::new();
    let gate = rig.gate(Rule::worker("W").limit(0)).await;
    rig.proxy.set(Mode::LoseRequests);
    let error = gate.enqueue(keyed(1, "")).await.unwrap_err();
    rig.proxy.cut(Mode::Pass);
    assert_eq!(enqueue_in_the_end(&gate, error.into_job()).await, Enqueued::Parked);
    assert_eq!(counts(&rig.bench.gate([]).await).await, (0, 0, 1));
}

#[tokio::test]
async fn three_lost_releases_leave_three_usable_slots() {
    let (rig, rule) = (Proxied::new(), Rule::worker("W").limit(3));
    let cut_off = rig.builder().lease(LEASE).rule(rule.clone()).connect().await.unwrap();
    let other = rig.bench.builder().rule(rule).connect().await.unwrap();
    let mut holders = Vec::new();
    for id in 1..=3 {
        holders.push(start(&cut_off, keyed(id, "")).await.unwrap());
    }
    rig.proxy.set(Mode::LoseRequests);
    futures_util::future::join_all(holders.into_iter().map(|holder| holder.finish())).await;
    assert!(rig.proxy.losses() > 0);
    for id in 4..=7 {
        assert_eq!(other.enqueue(keyed(id, "")).await.unwrap(), Enqueued::Parked);
    }

    let _resume = resume_loop(&other);
    let mut holders = Vec::new();
    for _ in 4..=6 {
        holders.push(start(&other, rig.bench.pop().await).await.unwrap());
    }
    // The releases arrive after all, and free nobody else's slots.
    rig.proxy.cut(Mode::Pass);
    eventually("the releases are answered", async || cut_off.shutdown().await.is_ok()).await;
    assert_eq!(counts(&other).await, (3, 0, 1));
    assert_eq!(other.scope("W").jobs(jobgate::JobState::Running).count().await.unwrap(), 3);
    assert_sound(&other).await;
}

#[tokio::test]
async fn a_hung_redis_times_out() {
    let bench = Bench::new();
    let builder =
        || bench.builder().timeout(Duration::from_secs(1)).patience(Duration::ZERO).rule(Rule::worker("W").limit(0));
    let gate: Gate = builder().connect().await.unwrap();

    freeze(bench.redis.process_id().unwrap());
    let calls = async { tokio::join!(gate.enqueue(keyed(1, "")), gate.status(), builder().connect()) };
    let (enqueued, status, started) = in_the_end("every call has failed", calls).await;
    let unsure = enqueued.unwrap_err();
    for error in [unsure.reason().clone(), status.unwrap_err(), started.unwrap_err()] {
        assert!(error.to_string().contains("did not answer within 1s"), "{error}");
    }

    thaw(bench.redis.process_id().unwrap());
    assert_eq!(enqueue_in_the_end(&gate, unsure.into_job()).await, Enqueued::Parked);
    assert_eq!(counts(&bench.gate([]).await).await, (0, 0, 1));
}

#[tokio::test]
async fn an_enqueue_in_doubt_answers_for_its_own_repeat_and_for_no_other_job_with_its_id() {
    let rig = Proxied::new();
    let rules = [Rule::group("G").limit(0), Rule::worker("W").in_group("G"), Rule::worker("V").in_group("G")];
    let gate = rig.builder().timeout(Duration::from_millis(500)).rules(rules).connect().await.unwrap();
    let sent = |worker, queue, payload: &'static str| Job::new("7", worker, queue, payload).with_args_at(0..3);
    gate.enqueue(keyed("which loads the script", "")).await.unwrap();
    let first = sent("W", "default", "[1] at noon");
    rig.proxy.set(Mode::LoseReplies);
    let error = gate.enqueue(first.clone()).await.unwrap_err();
    assert!(matches!(error.reason(), Error::OutcomeUnknown(_)), "{error}");
    rig.proxy.cut(Mode::Pass);
    enqueue_in_the_end(&gate, keyed("afterwards", "")).await;
    assert_eq!(counts(&gate).await.2, 3);

    let others = [
        sent("W", "default", "[2] at noon"),
        sent("V", "default", "[1] at noon"),
        sent("W", "urgent", "[1] at noon"),
        sent("W", "default", "[1] after a failure").with_retry(true),
    ];
    for (other, parked) in others.into_iter().zip(4..) {
        enqueue_in_the_end(&gate, other).await;
        assert_eq!(counts(&gate).await.2, parked, "a job was taken for a repeat");
    }
    enqueue_in_the_end(&gate, sent("W", "default", "[1] a little later")).await;
    assert_eq!(counts(&gate).await.2, 7, "the repeat was parked too");
}
