//! A fleet of format 2 in the middle of things: purges, pushes, recoveries and a write that failed halfway.

use std::time::Duration;

use jobgate::{
    Defer, Enqueued, Gate, Job, JobState, Limit, LimitSource, Performed, Priority, Rule, testing::eventually,
};
use serde_json::json;

use crate::{
    snapshot,
    support::*,
    ways::{Way, each_way},
};

/// So many jobs of 8 KB are a long backlog.
pub const LONG: usize = 400;

fn rules() -> [Rule; 8] {
    let named = |worker| Rule::worker(worker).unique(|job| Ok(job.arg(0)?));
    [
        Rule::worker("Plain").limit(1),
        Rule::worker("Sifted").limit(1).priority(|job| Ok(job.arg::<String>(0)?.parse::<Priority>()?)),
        named("Newest").limit(2).keep_newest(true),
        named("Single").limit(2).unique_while_running(true).recover(1),
        Rule::worker("Voided").limit(2),
        Rule::worker("Quota").rate("30/h, burst 30".parse().unwrap()),
        Rule::worker("Mapped").defer_mapping(|percent| (percent * 2).into()),
        Rule::worker("Halfway").limit(0),
    ]
}

fn one(worker: &str, id: impl ToString, first: &str) -> Job {
    job(id, worker, json!([first]))
}

fn long(worker: &str) -> impl Iterator<Item = Job> {
    (0..LONG).map(move |n| job(n, worker, json!(["high", "x".repeat(8000)])))
}

async fn ids(gate: &Gate, worker: &str, state: JobState) -> Vec<String> {
    gate.scope(worker).jobs(state).list(0, 1000).await.unwrap().into_iter().map(|job| job.id).collect()
}

each_way!(converts_and_drains);

async fn converts_and_drains(way: Way) {
    let bench = snapshot::open("2-busy").await;
    assert_eq!(redis::<u32>(&bench.redis, &["EXISTS", "jobgate:group:{Sifted}:chunks-sifted-high:Sifted"]), 1);
    assert_eq!(redis::<u32>(&bench.redis, &["HEXISTS", "jobgate:group:{Halfway}:semaphores", "unfinished"]), 1);
    let converted = way.convert(&bench).await;
    let gate = converted.builder().rules(rules()).connect().await.unwrap();
    assert_sound(&gate).await;

    assert_eq!(ids(&gate, "Halfway", JobState::Parked).await, ["halfway"]);
    assert_eq!(ids(&gate, "Single", JobState::Running).await, ["running"]);
    let outcome = gate.enqueue(one("Single", "again", "x")).await.unwrap();
    assert!(matches!(outcome, Enqueued::Duplicate(_)), "a running job keeps its name: {outcome:?}");
    let mapped = gate.scope("Mapped").status().await.unwrap();
    assert_eq!((mapped.limit, mapped.source), (Limit::from(20), LimitSource::Flag));
    assert!(mapped.controls[0].ends_in.is_some() && mapped.controls[0].who.as_deref() == Some("on-call"));
    assert_eq!(gate.scope("Spam").status().await.unwrap().dropped, 1);

    for worker in ["Plain", "Sifted"] {
        gate.defer(worker, Defer::OFF).await.unwrap();
    }
    gate.scope("Voided").unpause().await.unwrap();
    let (_tending, mut runs, mut void) = (resume_loop(&gate), Vec::new(), 0);
    eventually("everything has run", async || {
        while !bench.queued().is_empty() {
            let job = bench.pop().await;
            let run = (job.worker().to_owned(), job.id().to_owned());
            void += u32::from(gate.perform(job, async |_| runs.push(run)).await == Performed::Void);
        }
        counts(&gate).await == (0, 0, 1)
    })
    .await;

    let of = |worker: &str| Vec::from_iter(runs.iter().filter(|run| run.0 == worker).map(|run| run.1.clone()));
    let numbers = Vec::from_iter((0..LONG).map(|n| n.to_string()));
    assert_eq!(of("Plain"), numbers);
    assert_eq!(of("Sifted"), [&numbers[..], &["normal".into(), "low".into()]].concat());
    assert_eq!([of("Newest"), of("Single")], [["newest"], ["running"]]);
    assert_eq!((of("Voided"), void), (vec!["first".into(), "second".into()], 2));
    assert_sound(&gate).await;
}

#[tokio::test]
async fn a_plain_backlog_is_not_rewritten_and_keeps_its_age() {
    let bench = snapshot::open("2-busy").await;
    let index = ["ZRANGE", "jobgate:group:{Plain}:chunks-lane:Plain", "0", "-1"];
    let chunks: Vec<String> = redis(&bench.redis, &index);
    let gate = Way::InOneGo.convert(&bench).await.builder().connect().await.unwrap();
    assert!(chunks.len() > 2 && chunks == redis::<Vec<String>>(&bench.redis, &index));
    let packed_at: u64 = chunks[0].split(':').nth(3).unwrap().parse().unwrap();
    let at_least = snapshot::time_in(&bench, 0).parse::<u64>().unwrap().saturating_sub(packed_at + 1000);
    for worker in ["Plain", "Sifted"] {
        assert!(gate.scope(worker).status().await.unwrap().oldest_wait >= Some(Duration::from_millis(at_least)));
    }
}

#[tokio::test]
async fn what_was_spent_of_a_rate_stays_spent_and_a_hold_goes_on() {
    let bench = snapshot::open("2-busy").await;
    snapshot::set_time(&bench, "Quota", "w:Quota", "refilled", 40 * 60_000);
    snapshot::set_time(&bench, "Voided", "w:Voided", "hold_until", 3_600_000);
    let gate = Way::InOneGo.convert(&bench).await.builder().rules(rules()).connect().await.unwrap();
    let outcomes = enqueue(&gate, (0..30).map(|n| one("Quota", n, ""))).await;
    assert_eq!(outcomes.iter().filter(|outcome| **outcome == Enqueued::Ready).count(), 10);
    assert!(gate.scope("Voided").status().await.unwrap().back_off_ends_in > Some(Duration::from_secs(3000)));
}

#[tokio::test]
async fn an_older_job_keeps_its_slot_until_its_lease_lapses_and_is_not_recovered_if_its_runner_brings_it_back() {
    let bench = snapshot::open("2-busy").await;
    let set_lease = |index: &str, millis| {
        let key = format!("jobgate:group:{{Single}}:{index}");
        let [lease]: [String; 1] = redis(&bench.redis, &["ZRANGE", &key, "0", "-1"]);
        redis::<()>(&bench.redis, &["ZADD", &key, &snapshot::time_in(&bench, millis), &lease]);
    };
    set_lease("leases", 3_600_000);
    let gate = Way::InOneGo.convert(&bench).await.builder().rules(rules()).connect().await.unwrap();
    gate.resume_loop().pass().await.unwrap();
    assert_eq!(ids(&gate, "Single", JobState::Running).await, ["running"]);

    assert_eq!(gate.perform(one("Single", "running", "x").with_stamp(Some(1)), async |_| ()).await, Performed::Ran(()));
    set_lease("running", -1);
    let _tending = resume_loop(&gate);
    eventually("the lease is reaped", async || ids(&gate, "Single", JobState::Running).await.is_empty()).await;
    let status = gate.scope("Single").status().await.unwrap();
    assert_eq!((status.ready, status.parked), (0, 0));
}

#[tokio::test]
#[ignore = "says how the last release of format 2 wrote the snapshot"]
async fn write_the_snapshot() {
    let bench = Bench::new();
    let gate = bench.builder().lease(Duration::from_secs(1)).rules(rules()).connect().await.unwrap();
    let gate = gate.acting_as("on-call", "for the snapshot");

    enqueue(&gate, (0..30).map(|n| one("Quota", n, ""))).await;
    bench.run(&gate, 30).await;
    enqueue(&gate, [one("Single", "running", "x")]).await;
    let _running = start(&gate, bench.pop().await).await.unwrap();
    enqueue(&gate, [one("Newest", "oldest", "x")]).await;
    enqueue(&gate, [one("Newest", "newest", "x")]).await;
    enqueue(&gate, ["first", "second"].map(|id| one("Voided", id, ""))).await;
    eventually("the copies are pushed", async || bench.queued().len() == 3).await;
    gate.scope("Voided").pause(None).await.unwrap();
    let years = Duration::from_secs(9 * 365 * 24 * 3600);
    gate.defer_for("Mapped", Defer::allow_percent(10.0).unwrap(), years).await.unwrap();
    gate.drop_new_jobs("Spam", true).await.unwrap();
    enqueue(&gate, [one("Spam", "dropped", "")]).await;

    for worker in ["Plain", "Sifted"] {
        gate.defer(worker, Defer::FULLY).await.unwrap();
    }
    enqueue(&gate, long("Plain").chain(["low", "normal"].map(|id| one("Sifted", id, id))).chain(long("Sifted"))).await;
    gate.resume_loop().pass().await.unwrap();
    // A filtered purge that stops halfway leaves a tier in two lists, each of which may have chunks.
    let (step, mut stepped) = tokio::sync::watch::channel(());
    let purge =
        gate.scope("Sifted").jobs(JobState::Parked).matching(|_| false).on_progress(move |_| step.send_replace(()));
    let part_of_the_way = async {
        while redis::<usize>(&bench.redis, &["LLEN", "jobgate:group:{Sifted}:sifted-high:Sifted"]) < LONG / 2 {
            stepped.changed().await.unwrap();
        }
    };
    tokio::select! {
        biased;
        () = part_of_the_way => {}
        _ = purge.purge() => unreachable!("it takes several steps"),
    }
    let has = |name: &str| redis::<bool>(&bench.redis, &["EXISTS", &format!("jobgate:group:{name}")]);
    eventually("what was sifted is packed", async || {
        gate.resume_loop().pass().await.unwrap();
        has("{Sifted}:chunks-sifted-high:Sifted")
    })
    .await;

    redis::<()>(&bench.redis, &["ACL", "SETUSER", "default", "-rpush"]);
    let _ = tokio::time::timeout(Duration::from_secs(1), gate.enqueue(one("Halfway", "halfway", ""))).await;
    snapshot::save(&bench, "2-busy");
}
