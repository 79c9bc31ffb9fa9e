//! Constant limits, order, and turns.

use std::{
    collections::BTreeSet,
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering::SeqCst},
    },
    time::Duration,
};

use jobgate::{Enqueued, Limit, Performed, Rule, testing::eventually};
use serde_json::json;

use crate::support::*;

#[tokio::test]
async fn a_job_takes_all_its_slots_or_none() {
    let bench = Bench::new();
    let gate = bench.gate([by_key().limit(10).key_limit(1)]).await;
    enqueue(&gate, (0..20).map(|n| keyed(n, "noisy"))).await;
    assert_eq!(counts(&gate).await, (0, 1, 19));
    for n in 0..10 {
        let outcome = gate.enqueue(keyed(format!("other{n}"), &n.to_string())).await.unwrap();
        assert_eq!(outcome, if n < 9 { Enqueued::Ready } else { Enqueued::Parked });
    }
    assert_sound(&gate).await;
}

#[tokio::test]
async fn workers_of_a_group_share_its_keys_and_its_total() {
    let bench = Bench::new();
    let member = |name| Rule::worker(name).in_group("billing").key(|job| Ok(job.arg(0)?));
    let gate =
        bench.gate([Rule::group("billing").limit(3).key_limit(2), member("Charge"), member("Refund").limit(1)]).await;
    let jobs = [("Charge", "a"), ("Refund", "a"), ("Charge", "a"), ("Refund", "b"), ("Charge", "b"), ("Charge", "c")];
    enqueue(&gate, jobs.iter().enumerate().map(|(n, (worker, key))| job(n, worker, json!([key])))).await;
    assert_eq!(bench.queued(), ["0", "1", "4"]);
    assert_eq!(bench.run(&gate, 6).await.len(), 6);
    assert_eq!(counts(&gate).await, (0, 0, 0));
}

#[tokio::test]
async fn a_lane_is_first_in_first_out_and_lanes_take_turns() {
    let bench = Bench::new();
    let gate = bench.gate([by_key().limit(1).key_limit(1)]).await;
    enqueue(&gate, ["a1", "a2", "a3", "a4", "b1", "b2", "c1"].map(|id| keyed(id, &id[..1]))).await;
    assert_eq!(bench.run(&gate, 7).await, ["a1", "b1", "c1", "a2", "b2", "a3", "a4"]);
}

#[tokio::test]
async fn a_job_from_another_producer_parks_behind_the_backlog() {
    let bench = Bench::new();
    let gate = bench.gate([by_key().key_limit(1)]).await;
    enqueue(&gate, [keyed(1, "a"), keyed(2, "a")]).await;
    assert_eq!(gate.perform(keyed(3, "a"), async |_| ()).await, Performed::Parked);
    assert_eq!(gate.perform(keyed(4, "b"), async |_| ()).await, Performed::Ran(()));
    assert_eq!(bench.run(&gate, 3).await, ["1", "2", "3"]);
}

#[tokio::test]
async fn a_constant_zero_admits_nothing_and_a_new_constant_applies_to_the_backlog() {
    let bench = Bench::new();
    let gate = bench.gate([by_key().key_limit(2), Rule::worker("Other").limit(1)]).await;
    enqueue(&gate, (0..300).map(|n| keyed(n, &(n % 100).to_string()))).await;
    assert_eq!(counts(&gate).await, (0, 200, 100));

    let gate = bench.gate([by_key().key_limit(0), Rule::worker("Other").limit(1)]).await;
    counts_become(&gate, (0, 0, 300)).await;
    assert_eq!(gate.enqueue(keyed("late", "0")).await.unwrap(), Enqueued::Parked);
    assert_eq!(gate.enqueue(job("other", "Other", json!([]))).await.unwrap(), Enqueued::Ready);

    let gate = bench.gate([by_key().key_limit(Limit::Unlimited)]).await;
    counts_become(&gate, (0, 302, 0)).await;
    assert_eq!(BTreeSet::from_iter(bench.run(&gate, 302).await).len(), 302);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_release_that_races_a_submit_never_strands_it() {
    let bench = Bench::new();
    let rule = || [Rule::worker("W").limit(1)];
    let (consumer, producer) = (bench.gate(rule()).await, bench.gate(rule()).await);
    let mut running = start(&consumer, keyed("first", "")).await.unwrap();
    for n in 0..10_000 {
        let (submitted, ()) = tokio::join!(producer.enqueue(keyed(n, "")), running.finish());
        submitted.unwrap();
        running = start(&consumer, bench.pop().await).await.unwrap();
    }
    assert_eq!(counts(&consumer).await, (1, 0, 0));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_stalled_queue_holds_one_limit_of_jobs_however_long_it_stalls() {
    let bench = Bench::new();
    let builder = bench.builder().lease(Duration::from_millis(400));
    let gate = builder.rule(Rule::worker("W").limit(200)).connect().await.unwrap();
    enqueue(&gate, (0..5200).map(|n| keyed(n, ""))).await;
    gate.shutdown().await.unwrap();
    let tending = resume_loop(&gate);
    let many_leases = async || gate.status().await.unwrap().urgency.unwrap() > Duration::from_millis(2400);
    eventually("the ready jobs are six leases old", many_leases).await;
    assert_eq!((bench.queued().len(), counts(&gate).await), (200, (0, 200, 5000)));
    drop(tending);

    let gate = bench.gate([Rule::worker("W").limit(200)]).await;
    let [now, peak, ran] = [(); 3].map(|()| Arc::new(AtomicU64::new(0)));
    let (all_in, in_once) = tokio::sync::watch::channel(false);
    let mut consumers = tokio::task::JoinSet::new();
    for _ in 0..250 {
        let (gate, queue, now, peak, ran) = (gate.clone(), bench.queue.clone(), now.clone(), peak.clone(), ran.clone());
        let mut in_once = in_once.clone();
        consumers.spawn(async move {
            loop {
                let work = async |_| {
                    peak.fetch_max(now.fetch_add(1, SeqCst) + 1, SeqCst);
                    in_once.wait_for(|all_in| *all_in).await.unwrap();
                    tokio::task::yield_now().await;
                    now.fetch_sub(1, SeqCst);
                    ran.fetch_add(1, SeqCst);
                };
                let _ = gate.perform(queue.pop().await, work).await;
            }
        });
    }
    counts_become(&gate, (200, 0, 5000)).await;
    eventually("all 200 have begun", async || now.load(SeqCst) == 200).await;
    all_in.send(true).unwrap();
    counts_become(&gate, (0, 0, 0)).await;
    assert_eq!((peak.load(SeqCst), ran.load(SeqCst)), (200, 5200));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_large_backlog_drains_through_its_window_beside_new_jobs_and_other_groups() {
    let bench = Bench::new();
    let gate = bench.gate([Rule::worker("W"), Rule::worker("Small").limit(1)]).await;
    gate.scope("W").pause(None).await.unwrap();
    enqueue(&gate, (0..100_000).map(|n| keyed(n, ""))).await;
    gate.scope("W").unpause().await.unwrap();
    counts_become(&gate, (0, 1000, 99_000)).await;

    let mut backlog = 99_000;
    for round in 0..4 {
        enqueue(&gate, (0..500).map(|n| keyed(format!("new{round}-{n}"), ""))).await;
        let mut batch = Vec::new();
        while batch.len() < 900 {
            batch.push(gate.perform(bench.pop().await, async |_| ()));
        }
        futures_util::future::join_all(batch).await;
        eventually("the window is full again", async || counts(&gate).await.1 > 900).await;
        let (_, ready, parked) = counts(&gate).await;
        assert!(parked < backlog && ready <= 1000, "{ready} ready, {parked} parked");
        backlog = parked;
    }

    let other_queue = Bench { queue: Default::default(), ..bench };
    let gate = other_queue.gate([Rule::worker("Small").limit(1)]).await;
    enqueue(&gate, (0..10).map(|n| job(n, "Small", json!([])))).await;
    assert_eq!(other_queue.run(&gate, 10).await.len(), 10);
}

#[tokio::test]
async fn a_worker_with_no_rule_and_no_flag_costs_no_call() {
    let bench = Bench::new();
    let gate = bench.gate([Rule::worker("Ruled").limit(1)]).await;
    let before = script_calls(&bench.redis);
    enqueue(&gate, (0..100).map(|n| keyed(n, ""))).await;
    assert_eq!(bench.run(&gate, 100).await.len(), 100);
    assert_eq!(script_calls(&bench.redis), before);

    for n in 0..100 {
        assert_eq!(gate.perform(job(n, "Ruled", json!([])), async |_| ()).await, Performed::Ran(()));
    }
    assert_eq!(script_calls(&bench.redis), before + 200, "a claim and a release for each");
}

#[tokio::test]
async fn a_paused_backlog_gives_the_resume_loop_nothing_to_do() {
    let bench = Bench::new();
    let gate = bench.gate([by_key().limit(0)]).await;
    enqueue(&gate, (0..2000).map(|n| keyed(n, &n.to_string()))).await;
    gate.resume_loop().pass().await.unwrap();
    assert!(!redis::<bool>(&bench.redis, &["HEXISTS", "jobgate:group:{W}:semaphores", "due"]));
    let keys: Vec<String> = redis(&bench.redis, &["KEYS", "*"]);
    let expiring: Vec<_> = keys
        .iter()
        .filter(|key| !key.contains(":lane:") || key.ends_with("77"))
        .filter(|key| redis::<i64>(&bench.redis, &["TTL", key]) >= 0)
        .collect();
    assert!(expiring.iter().all(|key| key.contains(":call:")), "{expiring:?}");
}

#[tokio::test]
async fn gates_with_different_prefixes_share_nothing() {
    let bench = Bench::new();
    for prefix in ["one", "two"] {
        let gate = bench.builder().prefix(prefix).rule(Rule::worker("W").limit(1)).connect().await.unwrap();
        assert_eq!(gate.enqueue(keyed(prefix, "")).await.unwrap(), Enqueued::Ready);
    }
    let keys: Vec<String> = redis(&bench.redis, &["KEYS", "*"]);
    assert!(keys.iter().all(|key| key.starts_with("one:") || key.starts_with("two:")), "{keys:?}");
}
