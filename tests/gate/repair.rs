//! Damage to the stored state is found, and mended from the jobs themselves.

use std::{collections::BTreeSet, time::Duration};

use jobgate::{Defer, Gate, JobState, Rule, testing::eventually};

use crate::support::*;

const GROUP: &str = "jobgate:group:{W}:";
const REGISTRY: &str = "jobgate:{registry}";

fn rule() -> Rule {
    let key = |job: &jobgate::Job| if job.id() == "bad" { Err("no key".into()) } else { Ok(job.arg(0)?) };
    Rule::worker("W").key(key).limit(4).key_limit(2).recover(1)
}

/// A group that has most kinds of key: 2 jobs running, 2 ready, 26 parked, one set aside and a void mark.
async fn busy(bench: &Bench) -> (Gate, Vec<Running>) {
    let gate = bench.gate([rule()]).await;
    enqueue(&gate, (0..30).map(|n| keyed(n, ["a", "a", "a", "b", "c"][n % 5]))).await;
    let running = start_together(&gate, [bench.pop().await, bench.pop().await]).await;
    assert_eq!(gate.perform(keyed("bad", ""), async |_| ()).await, jobgate::Performed::SetAside);
    gate.scope("W").key("c").pause(None).await.unwrap();
    gate.scope("W").key("c").override_limit(2, Some(Duration::from_secs(3600))).await.unwrap();
    gate.scope("W").key("c").unpause().await.unwrap();
    gate.shutdown().await.unwrap();
    assert_eq!(counts(&gate).await, (2, 2, 26));
    (gate, running)
}

fn keys(bench: &Bench) -> BTreeSet<String> {
    let all: Vec<String> = redis(&bench.redis, &["KEYS", "*"]);
    // The keys beside the registry hold nothing to repair; `deploys` shows that they can be lost.
    all.into_iter()
        .filter(|key| !key.contains(":call:") && !key.contains("{registry}:") || key.contains("damaged"))
        .collect()
}

/// Runs all that is left. Returns the ids in the order in which they ran.
async fn drain(bench: &Bench, gate: &Gate) -> Vec<String> {
    let mut ran = Vec::new();
    while !bench.queued().is_empty() {
        let job = bench.pop().await;
        let id = job.id().to_owned();
        ran.extend(gate.perform(job, async |_| id).await.ran());
        gate.shutdown().await.unwrap();
    }
    ran
}

async fn damaged_and_repaired(key: &str, overwritten: bool) {
    let (bench, case) = (Bench::new(), format!("{key}, overwritten: {overwritten}"));
    let (gate, running) = busy(&bench).await;
    let name = key.strip_prefix(GROUP).unwrap_or(key);
    let in_lane: usize = if name.starts_with("lane:") { redis(&bench.redis, &["LLEN", key]) } else { 0 };
    redis::<()>(&bench.redis, &if overwritten { vec!["SET", key, "mine"] } else { vec!["DEL", key] });

    // The gate enters its own worker in the registry again, and nothing depends on `changes`. The rules in force
    // outlast `versions`, which the next declaration writes again.
    let noticed = key != REGISTRY && (overwritten || !["changes", "versions"].contains(&name));
    assert!(!noticed || !gate.audit().await.unwrap().faults.is_empty(), "{case}");
    let repair = gate.repair().await.unwrap();
    assert!(!noticed || !repair.mended.is_empty(), "{case}");
    assert_eq!(gate.audit().await.unwrap().faults, [""; 0], "{case}: {repair:?}");
    assert_eq!(gate.repair().await.unwrap(), jobgate::Repair::default(), "{case}");
    assert_eq!(keys(&bench).iter().filter(|key| key.contains("damaged")).count(), usize::from(overwritten), "{case}");
    let loses = ["semaphores", "jobs", "entries", "controls"].contains(&name) || in_lane > 0;
    assert!(overwritten || repair.lost.is_empty() != loses, "{case}: {repair:?}");
    assert!(in_lane == 0 || repair.lost.iter().any(|lost| lost.ends_with(&format!("({in_lane} times)"))), "{repair:?}");

    // Only the jobs whose holders are gone stop counting against the limit.
    let newcomer = start(&gate, keyed("new", "a")).await;
    assert!(name == "jobs" || newcomer.is_err(), "{case}");
    let (held, started) = (counts(&gate).await, usize::from(newcomer.is_ok()));
    assert!(held.0 + held.1 <= 4, "{case}: {held:?}");
    for job in running.into_iter().chain(newcomer.ok()) {
        job.finish().await;
    }
    let ran = drain(&bench, &gate).await;
    // The job that the pause parked again is in `entries`, and not in its lane's list.
    let expected = 29 - in_lane - started - usize::from(name == "entries");
    assert_eq!((BTreeSet::from_iter(&ran).len(), ran.len()), (expected, expected), "{case}: {ran:?}");
    assert_eq!(counts(&gate).await, (0, 0, 0), "{case}");
    assert_eq!(gate.audit().await.unwrap().faults, [""; 0], "{case}");
}

async fn each_key(overwritten: bool) {
    let bench = Bench::new();
    let _busy = busy(&bench).await;
    let keys = keys(&bench);
    assert!(keys.len() >= 19, "{keys:?}");
    for key in keys {
        damaged_and_repaired(&key, overwritten).await;
    }
}

#[tokio::test]
async fn each_key_may_be_deleted() {
    each_key(false).await;
}

#[tokio::test]
async fn each_key_may_be_overwritten_with_another_type() {
    each_key(true).await;
}

#[tokio::test]
async fn a_lost_or_unreadable_record_is_rebuilt() {
    for (field, garbled) in ["g", "w:W", "k:a"].into_iter().flat_map(|field| [(field, false), (field, true)]) {
        let (bench, hash) = (Bench::new(), format!("{GROUP}semaphores"));
        let (gate, running) = busy(&bench).await;
        redis::<()>(&bench.redis, &if garbled { vec!["HSET", &hash, field, "x"] } else { vec!["HDEL", &hash, field] });
        assert_ne!(gate.audit().await.unwrap().faults, [""; 0], "{field}");
        assert_ne!(gate.repair().await.unwrap().lost, [""; 0], "{field}");
        assert_sound(&gate).await;
        futures_util::future::join_all(running.into_iter().map(Running::finish)).await;
        assert_eq!((drain(&bench, &gate).await.len(), counts(&gate).await), (28, (0, 0, 0)), "{field}");
    }
}

#[tokio::test]
async fn a_lost_record_is_rebuilt_where_a_key_has_had_another_lane() {
    for (field, has_had_another) in [("k:a", false), ("k:a", true), ("l:W\ta", true)] {
        let (bench, case) = (Bench::new(), format!("{field}, {has_had_another}"));
        let member = |name| Rule::worker(name).in_group("G").key(|job| Ok(job.arg(0)?));
        let gate = bench.gate([Rule::group("G").key_limit(1), member("V"), member("W")]).await;
        let other = job("other", "V", serde_json::json!(["a"]));
        enqueue(&gate, has_had_another.then_some(other).into_iter().chain((0..6).map(|n| keyed(n, "a")))).await;
        bench.run(&gate, usize::from(has_had_another)).await;
        let running = start(&gate, bench.pop().await).await.unwrap();

        redis::<()>(&bench.redis, &["HDEL", "jobgate:group:{G}:semaphores", field]);
        gate.repair().await.unwrap();
        assert_eq!((counts(&gate).await, bench.queued().len()), ((1, 0, 5), 0), "{case}");
        assert_eq!(gate.scope("G").key("a").status().await.unwrap().parked, 5, "{case}");
        running.finish().await;
        assert_eq!(bench.run(&gate, 5).await, ["1", "2", "3", "4", "5"], "{case}");
        assert_sound(&gate).await;
    }
}

#[tokio::test]
async fn a_worker_is_not_forgotten_while_it_has_jobs_set_aside() {
    let bench = Bench::new();
    let gate = bench.gate([rule()]).await;
    assert_eq!(gate.perform(keyed("bad", ""), async |_| ()).await, jobgate::Performed::SetAside);
    gate.shutdown().await.unwrap();
    let operator = bench.gate([]).await;
    assert_eq!(operator.forget("W").await, Ok(1));
    assert_sound(&operator).await;
}

#[tokio::test]
async fn a_lost_registry_gets_back_a_flagged_worker_that_has_no_rule() {
    let bench = Bench::new();
    let gate = bench.builder().prefix("a[*]").connect().await.unwrap();
    gate.defer("Mail {é}", Defer::FULLY).await.unwrap();
    let mail = |id| job(id, "Mail {é}", serde_json::json!([]));
    enqueue(&gate, [mail(1)]).await;
    redis::<()>(&bench.redis, &["DEL", "a[*]:{registry}"]);
    assert!(gate.audit().await.unwrap().faults.iter().any(|fault| fault.ends_with("missing from the registry")));
    assert_eq!(gate.repair().await.unwrap().lost, [""; 0]);
    assert_eq!(enqueue(&gate, [mail(2)]).await, [jobgate::Enqueued::Parked]);
    assert_eq!(gate.scope("Mail {é}").jobs(JobState::Parked).count().await, Ok(2));
}

#[tokio::test]
async fn a_control_just_after_the_registry_was_lost_reaches_the_workers_group() {
    let bench = Bench::new();
    let gate = bench.gate([Rule::group("G"), Rule::worker("W").in_group("G")]).await;
    redis::<()>(&bench.redis, &["DEL", REGISTRY]);
    gate.scope("W").pause(None).await.unwrap();
    assert_eq!(enqueue(&gate, [keyed(0, "")]).await, [jobgate::Enqueued::Parked]);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_fleet_works_on_through_repairs_and_runs_every_job_once() {
    let bench = Bench::new();
    let gate = bench.gate([by_key().limit(8).key_limit(1)]).await;
    let _tending = resume_loop(&gate);
    enqueue(&gate, (0..3000).map(|n| keyed(n, &(n % 1500).to_string()))).await;
    let damage = async {
        for (name, below) in [("line:w:W", 2900), ("semaphores", 2500), ("ready", 2000), ("keys", 1500)] {
            eventually("the backlog drains", async || counts(&gate).await.2 < below).await;
            redis::<()>(&bench.redis, &["DEL", &format!("{GROUP}{name}")]);
            gate.repair().await.unwrap();
            assert_sound(&gate).await;
        }
    };
    let (ran, ()) = tokio::join!(bench.run(&gate, 3000), damage);
    assert_eq!(BTreeSet::from_iter(ran).len(), 3000);
    counts_become(&gate, (0, 0, 0)).await;
    assert_sound(&gate).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn the_totals_of_a_large_group_are_mended_though_it_is_never_still() {
    let bench = Bench::new();
    let gate = bench.gate([by_key().limit(0)]).await;
    enqueue(&gate, (0..4000).map(|n| keyed(n, &n.to_string()))).await;
    redis::<()>(&bench.redis, &["HDEL", &format!("{GROUP}semaphores"), "g"]);
    let busy = async {
        loop {
            gate.shutdown().await.unwrap();
        }
    };
    tokio::select! {
        repair = gate.repair() => assert_ne!(repair.unwrap().mended, [""; 0]),
        never = busy => never,
    }
    assert_eq!(counts(&gate).await, (0, 0, 4000));
    assert_sound(&gate).await;
}

#[tokio::test]
async fn every_process_notices_a_wipe_even_if_another_has_written_the_registry_again() {
    let bench = Bench::new();
    let (consumer, bystander) = (bench.gate([rule()]).await, bench.gate([]).await);
    assert_eq!(bystander.status().await.unwrap().since_state_loss, None);
    // What a process that is quicker to notice leaves.
    let wipe = "redis.call('FLUSHALL') redis.call('HSET', ARGV[1], 'version', ARGV[2], 'born', ARGV[2])";
    let later = (redis::<u64>(&bench.redis, &["HGET", REGISTRY, "version"]) + 1).to_string();
    assert!(redis::<bool>(&bench.redis, &["HEXISTS", REGISTRY, "born"]));
    redis::<()>(&bench.redis, &["EVAL", wipe, "0", REGISTRY, &later]);
    for gate in [consumer, bystander] {
        assert!(gate.status().await.unwrap().since_state_loss.is_some());
    }
    assert_eq!(bench.gate([rule()]).await.status().await.unwrap().since_state_loss, None);
}

#[tokio::test]
async fn a_group_that_is_rolled_back_is_noticed() {
    let mut bench = Bench::new();
    let gate = bench.gate([Rule::worker("W").limit(0)]).await;
    redis::<()>(&bench.redis, &["SAVE"]);
    for id in 0..5 {
        enqueue(&gate, [keyed(id, "")]).await;
    }
    assert_eq!(gate.status().await.unwrap().since_state_loss, None);
    bench.redis.restart();
    enqueue(&gate, [keyed(5, "")]).await;
    let status = gate.status().await.unwrap();
    assert_eq!((status.parked, status.since_state_loss.is_some()), (1, true));
}
