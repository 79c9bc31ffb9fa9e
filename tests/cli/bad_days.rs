//! A wrong `REDIS_URL`, and a state Redis that is full or damaged.

use jobgate::testing::{TestRedis, eventually};

use crate::{
    fleet::{Fleet, job},
    support::*,
};

const WRONG: &str = "is not this fleet's job queue";

async fn paused() -> Fleet {
    let fleet = Fleet::new().await;
    fleet.gate.scope("Report").pause(None).await.unwrap();
    enqueue(&fleet.gate, (0..20).map(|_| job("Report", [0]))).await;
    eventually("the queue is marked", async || {
        redis(&fleet.state, &["HEXISTS", "jobgate:{registry}", "queue:sidekiq"])
    })
    .await;
    fleet
}

fn queued(fleet: &Fleet) -> u64 {
    redis(&fleet.queue, &["LLEN", "queue:default"])
}

async fn unpause_with(fleet: &Fleet, other: &TestRedis) {
    let (url, before) = (other.url(), redis::<u64>(other, &["DBSIZE"]));
    let output = fleet.shell(&format!("REDIS_URL={url} jobgate unpause Report")).await;
    assert_eq!((output.code, redis::<u64>(other, &["DBSIZE"])), (0, before), "{output:?}");
    assert!(output.err.contains(WRONG), "{output:?}");
    assert!(fleet.run(&format!("REDIS_URL={url} jobgate doctor")).await.contains(WRONG));
    fleet.gate.resume_loop().pass().await.unwrap();
    assert_eq!(queued(fleet), 8);
    assert!(!fleet.run("jobgate doctor").await.contains(WRONG));
}

#[tokio::test]
async fn nothing_is_pushed_to_a_cache_or_to_another_fleets_queue() {
    unpause_with(&paused().await, &TestRedis::start()).await;
    let other = paused().await;
    redis::<()>(&other.queue, &["SADD", "queues", "default"]);
    unpause_with(&paused().await, &other.queue).await;
}

#[tokio::test]
async fn a_queue_that_restarts_empty_is_soon_known_again() {
    let mut fleet = paused().await;
    let _tending = resume_loop(&fleet.gate);
    fleet.queue.restart();
    eventually("it is marked again", async || !fleet.run("jobgate doctor").await.contains(WRONG)).await;
    assert_eq!(fleet.shell("jobgate unpause Report").await.err, "");
    eventually("the jobs are queued", async || queued(&fleet) == 8).await;
}

#[tokio::test]
async fn status_why_and_doctor_say_that_redis_is_full() {
    let fleet = paused().await;
    for (maxmemory, full) in [("1", true), ("0", false)] {
        redis::<()>(&fleet.state, &["CONFIG", "SET", "maxmemory", maxmemory]);
        for command in ["status", "why Report", "doctor"] {
            let said = fleet.run(&format!("jobgate {command}")).await;
            assert_eq!(said.contains("state Redis is full"), full, "{command}: {said}");
        }
    }
}

#[tokio::test]
async fn doctor_repairs_only_when_told_to_and_says_what_is_lost() {
    let fleet = paused().await;
    redis::<()>(&fleet.state, &["DEL", "jobgate:group:{Report}:lane:Report"]);
    redis::<()>(&fleet.state, &["SET", "jobgate:{registry}", "mine"]);
    let output = fleet.shell("jobgate doctor").await;
    assert!(output.code == 1 && output.out.contains("fault: the registry is a key of the wrong type"), "{output:?}");
    assert!(fleet.shell("jobgate doctor --repair").await.err.contains("nothing was changed"));
    assert_eq!(redis::<String>(&fleet.state, &["GET", "jobgate:{registry}"]), "mine");

    let said = fleet.run("jobgate doctor --repair --yes").await;
    assert!(said.contains("lost: Report: a parked job that is gone from its lane (20 times)\n"), "{said}");
    assert!(said.contains("mended: a registry of the wrong type") && said.ends_with("Faults: 0.\n"), "{said}");
    let again: serde_json::Value = serde_json::from_str(&fleet.run("jobgate doctor --repair -y --json").await).unwrap();
    assert_eq!([&again["mended"], &again["faults"]], [&serde_json::json!([]); 2]);
}

#[tokio::test]
async fn doctor_names_the_key_of_a_fault_and_its_counts() {
    let fleet = Fleet::new().await;
    fleet.run("jobgate pause SyncTenant").await;
    enqueue(&fleet.gate, ["acme", "acme", "acme", "globex"].map(|tenant| job("SyncTenant", (tenant, 1)))).await;
    fleet.gate.shutdown().await.unwrap();
    redis::<redis::Value>(&fleet.state, &["LPOP", "jobgate:group:{SyncTenant}:lane:SyncTenant\ttenant/acme"]);
    let case = ": worker SyncTenant key tenant/acme has 3, but should have 2";
    let found = fleet.shell("jobgate doctor").await.out;
    assert!(found.contains("key tenant/acme has 3, but should have 2") && !found.contains("globex"), "{found}");
    fleet.says("doctor --repair --yes", &["mended: ", case, "Faults: 0."]).await;
}
