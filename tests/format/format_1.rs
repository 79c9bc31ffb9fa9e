//! Format 1: limits, flags and rates, with jobs in every state.

use std::{collections::BTreeMap, time::Duration};

use jobgate::{
    ControlKind, Defer, Gate, Health, Job, JobState, LimitSource, Performed, Rate, Rule, testing::eventually,
};
use serde_json::json;

use crate::{
    snapshot,
    support::*,
    ways::{Way, each_way},
};

const YEARS: Duration = Duration::from_secs(9 * 365 * 24 * 3600);

fn rules() -> [Rule; 6] {
    let member = |name| Rule::worker(name).in_group("billing").key(|job| Ok(job.arg(0)?));
    [
        Rule::group("billing").limit(9).key_limit_with(async |_| Ok(2)),
        member("Charge").recover(1),
        member("Refund").limit(1).defer_mapping(Into::into),
        Rule::worker("Report").limit(4).health(YEARS / 3, async || Ok(Health::Failing)),
        Rule::worker("Index").limit(40),
        Rule::worker("Export").rate(Rate::new(1, Duration::from_secs(3600)).unwrap()),
    ]
}

fn jobs(worker: &str, key: &str, count: usize) -> Vec<Job> {
    (0..count).map(|n| job(format!("{worker}/{key}/{n}"), worker, json!([key]))).collect()
}

each_way!(converts_and_drains);

async fn converts_and_drains(way: Way) {
    let bench = snapshot::open("1").await;
    let converted = way.convert(&bench).await;
    let gate = converted.builder().connect().await.unwrap();
    let status = gate.status().await.unwrap();
    assert_eq!((status.running, status.ready, status.parked, status.set_aside), (22, 7, 617, 1));
    let limit = async |scope: jobgate::Scope| {
        scope.status().await.map(|status| (i64::from(status.limit), status.source)).unwrap()
    };
    assert_eq!(limit(gate.scope("billing")).await, (9, LimitSource::Constant));
    assert_eq!(limit(gate.scope("billing").key("a")).await, (2, LimitSource::Function));
    assert_eq!(limit(gate.scope("billing").key("b")).await, (3, LimitSource::Refresh));
    assert_eq!(limit(gate.scope("billing").key("paused")).await, (0, LimitSource::Override));
    assert_eq!(limit(gate.scope("Mail")).await, (0, LimitSource::Flag));
    assert!(gate.scope("Spam").status().await.unwrap().flags[0].drop);
    assert_eq!(gate.scope("billing").key("a").status().await.unwrap().rate, Some("1000/s".parse().unwrap()));
    assert_eq!(gate.changes(100).await.unwrap().last().unwrap().what, "defer");
    assert_sound(&gate).await;
    let kinds = async |scope: jobgate::Scope| {
        Vec::from_iter(scope.status().await.unwrap().controls.iter().map(|control| control.kind))
    };
    assert_eq!(kinds(gate.scope("Ramped")).await, [ControlKind::Ramp]);
    assert_eq!(gate.scope("Shared").status().await.unwrap().flags[0].defer, Defer::allow_percent(2.5).unwrap());
    assert_eq!(gate.scope("Report").status().await.unwrap().source, LimitSource::Health);
    let mail = status.groups.iter().find(|group| group.total.name == "Mail").unwrap();
    assert_eq!(mail.max_queue_depth, Some(500));
    let parked = gate.scope("Mail").jobs(JobState::Parked).list(0, 1000).await.unwrap();
    assert!(parked.iter().map(|job| &*job.id).eq(jobs("Mail", "", 606).iter().map(Job::id)));

    gate.defer("Mail", Defer::OFF).await.unwrap();
    gate.defer("Ramped", Defer::OFF).await.unwrap();
    gate.scope("billing").key("paused").unpause().await.unwrap();
    gate.scope("Export").override_rate(Some("1000/s".parse().unwrap())).await.unwrap();
    assert_eq!(gate.scope("billing").jobs(JobState::SetAside).replay().await, Ok(1));
    let (_tending, mut runs, mut void) = (resume_loop(&gate), BTreeMap::<String, u32>::new(), 0);
    eventually("everything has run", async || {
        while !bench.queued().is_empty() {
            let job = bench.pop().await;
            let (id, key) = (job.id().to_owned(), job.args::<[serde_json::Value; 1]>().unwrap());
            assert!(id == "keyless" || id.split('/').nth(1) == key[0].as_str(), "{id} has the arguments {key:?}");
            void += u32::from(gate.perform(job, async |_| *runs.entry(id).or_default() += 1).await == Performed::Void);
        }
        counts(&gate).await == (0, 0, 0)
    })
    .await;

    // Of those that were running, the one whose rule recovers runs again.
    assert_eq!((runs.len(), runs.values().max(), void), (626, Some(&1), 1));
    assert!(runs.contains_key("Charge/a/0") && !runs.contains_key("Report//0"));
    assert_sound(&gate).await;
}

#[tokio::test]
#[ignore = "says how the release of format 1 wrote the snapshot"]
async fn write_the_snapshot() {
    let bench = Bench::new();
    let gate: Gate = bench.builder().lease(Duration::from_secs(1)).rules(rules()).connect().await.unwrap();
    let gate = gate.acting_as("on-call", "for the snapshot");
    gate.defer("Mail", Defer::FULLY).await.unwrap();
    gate.resume_loop().pass().await.unwrap();

    enqueue(&gate, [jobs("Charge", "a", 1), jobs("Report", "", 1), jobs("Export", "", 1)].concat()).await;
    let _running = [start(&gate, bench.pop().await).await.unwrap(), start(&gate, bench.pop().await).await.unwrap()];
    bench.run(&gate, 1).await;
    let billing = [
        jobs("Charge", "a", 4).split_off(1),
        jobs("Refund", "a", 2),
        jobs("Charge", "b", 5),
        jobs("Charge", "paused", 1),
    ];
    enqueue(&gate, billing.concat()).await;
    enqueue(
        &gate,
        [jobs("Report", "", 4).split_off(1), jobs("Export", "", 3).split_off(1), jobs("Mail", "", 606)].concat(),
    )
    .await;
    gate.scope("billing").key("b").refresh(3).await.unwrap();
    gate.scope("billing").key("paused").pause(Some(YEARS)).await.unwrap();
    gate.scope("billing").key("a").override_rate(Some("1000/s".parse().unwrap())).await.unwrap();
    gate.scope("Mail").override_max_queue_depth(Some(500)).await.unwrap();
    // These share holders, in which half of the places are then vacant.
    let mut together = start_together(&gate, jobs("Index", "", 40)).await;
    for ended in (0..20).map(|n| together.remove(n)).collect::<Vec<_>>() {
        ended.finish().await;
    }
    assert!(redis::<u32>(&bench.redis, &["HLEN", "jobgate:group:{Index}:running"]) < 10);
    gate.drop_new_jobs("Spam", true).await.unwrap();
    gate.ramp("Ramped", YEARS).await.unwrap();
    enqueue(&gate, jobs("Ramped", "", 1)).await;
    gate.defer("Shared", Defer::allow_percent(2.5).unwrap()).await.unwrap();
    enqueue(&gate, jobs("Shared", "", 1)).await;
    assert_eq!(gate.perform(job("keyless", "Refund", json!([true])), async |_| ()).await, Performed::SetAside);

    // A filtered purge that stops halfway leaves its lane in two lists.
    let (step, mut stepped) = tokio::sync::watch::channel(());
    let purge =
        gate.scope("Mail").jobs(JobState::Parked).matching(|_| false).on_progress(move |_| step.send_replace(()));
    tokio::select! {
        biased;
        _ = stepped.changed() => {}
        _ = purge.purge() => unreachable!("it takes several steps"),
    }
    gate.shutdown().await.unwrap();
    snapshot::save(&bench, "1");
}
