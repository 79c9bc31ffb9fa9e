//! What format 2 adds: what jobs ask for, permits, layered controls, versions of rules, and chunks.

use std::{collections::BTreeMap, time::Duration};

use jobgate::{
    ControlKind, Defer, Enqueued, Job, JobState, Limit, Performed, Priority, Rate, Rule, testing::eventually,
};
use serde_json::{Value, json};

use crate::{
    snapshot,
    support::*,
    ways::{Way, each_way},
};

const YEARS: Duration = Duration::from_secs(9 * 365 * 24 * 3600);

/// So many jobs of 8 KB are a long backlog.
const ARCHIVED: usize = 320;

pub fn rules() -> [Rule; 6] {
    let by_key = |name| Rule::worker(name).key(|job| Ok(job.arg(1)?));
    let priority = |job: &Job| Ok(job.arg::<String>(2)?.parse::<Priority>()?);
    let rates = ["1000/s", "1/h"].map(|rate| rate.parse::<Rate>().unwrap());
    [
        by_key("Mail").limit(1).priority(priority),
        Rule::worker("Reindex").limit(1).unique(|job| Ok(job.arg(1)?)).keep_newest(true),
        Rule::worker("Summarize").rates(rates).cost(|job| Ok(job.arg(1)?)),
        by_key("Webhook").key_limit(1),
        by_key("Sync").limit(1).recover(1),
        Rule::worker("Archive").limit(1).unique(|job| Ok(job.arg(0)?)),
    ]
}

/// A job whose first argument is its id, which starts with its worker.
fn asking(id: &str, args: Value) -> Job {
    let args = [&[json!(id)], &args.as_array().unwrap()[..]].concat();
    job(id, id.split('/').next().unwrap(), args.into())
}

fn archived(n: usize) -> Job {
    asking(&format!("Archive/{n}"), json!(["x".repeat(8000)]))
}

each_way!(converts_and_drains);

async fn converts_and_drains(way: Way) {
    let bench = snapshot::open("2").await;
    assert!(redis::<Vec<String>>(&bench.redis, &["KEYS", "jobgate:chunk:*"]).len() > 2);
    let converted = way.convert(&bench).await;
    let gate = converted.builder().connect().await.unwrap();
    assert_eq!(counts(&gate).await, (1, 2, 9 + ARCHIVED as u64));
    assert_sound(&gate).await;

    let mail = gate.scope("Mail").key("a").status().await.unwrap();
    assert_eq!((mail.lanes[0].parked_high, mail.lanes[0].parked_low, mail.lanes[0].weight), (1, 1, 4));
    let first = async |worker| gate.scope(worker).jobs(JobState::Parked).list(0, 1).await.unwrap().remove(0);
    assert_eq!((first("Summarize").await.cost, first("Webhook").await.back_offs), (Some(7), 1));
    let summarize = gate.scope("Summarize").status().await.unwrap();
    assert!(summarize.rates.len() == 2 && summarize.rates[1].debt > 0, "{summarize:?}");
    assert_eq!(gate.scope("Sync").status().await.unwrap().held_permits, 1);
    let controls = gate.scope("Webhook").key("a").status().await.unwrap().controls;
    let kinds = Vec::from_iter(controls.iter().map(|control| control.kind));
    assert_eq!(kinds, [ControlKind::Pause, ControlKind::Limit]);
    assert!(controls.iter().all(|control| control.to_string().contains("on-call")), "{controls:?}");

    // The names are held, also those of jobs that were in a chunk.
    let gate = converted.builder().rules(rules()).connect().await.unwrap();
    for again in [archived(ARCHIVED / 2).payload(), archived(0).payload()] {
        let outcome = gate.enqueue(Job::new("again", "Archive", "default", again.to_vec())).await.unwrap();
        assert!(matches!(outcome, Enqueued::Duplicate(_)), "{outcome:?}");
    }

    let changes = gate.changes(100).await.unwrap();
    assert!(!changes.iter().any(|change| change.what.starts_with("rule")), "the same rules are no change: {changes:?}");

    gate.defer("Archive", Defer::OFF).await.unwrap();
    gate.scope("Webhook").key("a").unpause().await.unwrap();
    assert_eq!(gate.scope("Webhook").key("a").status().await.unwrap().limit, Limit::from(3));
    gate.scope("Summarize").override_rate(Some("1000000/s".parse().unwrap())).await.unwrap();
    let (_tending, mut runs) = (resume_loop(&gate), BTreeMap::<String, Vec<String>>::new());
    eventually("everything has run", async || {
        while !bench.queued().is_empty() {
            let job = bench.pop().await;
            assert_eq!(job.arg::<String>(0).unwrap(), job.id());
            let (worker, rest) = job.id().split_once('/').map(|(a, b)| (a.to_owned(), b.to_owned())).unwrap();
            let _ = gate.perform(job, async |_| runs.entry(worker).or_default().push(rest)).await;
        }
        counts(&gate).await == (0, 0, 0)
    })
    .await;

    assert_eq!(runs["Mail"], ["ready", "high", "normal", "low"]);
    assert_eq!(runs["Reindex"], ["ready", "newest", "other"]);
    assert_eq!([&runs["Summarize"], &runs["Sync"]], [&["cheap"], &["waiting"]]);
    assert_eq!(runs["Webhook"], ["backed-off", "next"]);
    assert_eq!(runs["Archive"], Vec::from_iter((0..ARCHIVED).map(|n| n.to_string())));
    assert_sound(&gate).await;
}

#[tokio::test]
#[ignore = "says how the release of format 2 wrote the snapshot"]
async fn write_the_snapshot() {
    let bench = Bench::new();
    let gate = bench.builder().lease(Duration::from_secs(1)).rules(rules()).connect().await.unwrap();
    let gate = gate.acting_as("on-call", "for the snapshot");

    // This debt takes a century to pay.
    enqueue(&gate, [asking("Summarize/dear", json!([900_000])), asking("Summarize/cheap", json!([7]))]).await;
    bench.run(&gate, 1).await;

    enqueue(&gate, ["backed-off", "next"].map(|id| asking(&format!("Webhook/{id}"), json!(["a"])))).await;
    let (running, key) = (start(&gate, bench.pop().await).await.unwrap(), gate.scope("Webhook").key("a"));
    key.override_limit(3, Some(YEARS)).await.unwrap();
    key.pause(None).await.unwrap();
    running.lease.back_off(Duration::ZERO).unwrap();
    assert_ne!(running.end().await, Performed::Void);

    let _permit = gate.permit("Sync", ["", "a"], Duration::ZERO).await.unwrap();
    enqueue(&gate, [asking("Sync/waiting", json!(["a"]))]).await;

    let mail = [("ready", "normal"), ("low", "low"), ("normal", "normal"), ("high", "high")];
    enqueue(&gate, mail.map(|(id, priority)| asking(&format!("Mail/{id}"), json!(["a", priority])))).await;
    gate.scope("Mail").key("a").override_weight(Some(4)).await.unwrap();

    for (id, name) in [("ready", "x"), ("oldest", "y"), ("other", "z"), ("newest", "y")] {
        enqueue(&gate, [asking(&format!("Reindex/{id}"), json!([name]))]).await;
    }

    gate.defer("Archive", Defer::FULLY).await.unwrap();
    enqueue(&gate, (0..ARCHIVED).map(archived)).await;
    gate.resume_loop().pass().await.unwrap();
    snapshot::save(&bench, "2");
}
