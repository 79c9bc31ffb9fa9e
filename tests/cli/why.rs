//! What `why` and the other commands tell an operator who does not yet know what is wrong.

use jobgate::{Job, Performed, Rule, Sidekiq};
use serde_json::Value;

use crate::{
    fleet::{Fleet, by_tenant, job},
    support::*,
};

fn sync(tenant: &str) -> Job {
    job("SyncTenant", (tenant, 1))
}

#[tokio::test]
async fn a_defer_comes_before_a_keys_limit() {
    let fleet = Fleet::new().await;
    enqueue(&fleet.gate, (0..3).map(|_| sync("acme"))).await;
    let _running = start(&fleet.gate, fleet.fetch("default").unwrap()).await.unwrap();
    fleet.run("jobgate defer SyncTenant --by ana -m 'it lags'").await;
    let causes = [
        "because SyncTenant is deferred (set by ana",
        "it lags). Also, the key tenant/acme is at its limit of 1 (1 running, 0 ready)",
        "\nTo change that: jobgate undefer SyncTenant && jobgate limit SyncTenant tenant/acme --to 2 --for 1h\n",
    ];
    for place in ["SyncTenant", "SyncTenant tenant/acme"] {
        fleet.says(&format!("why {place}"), &causes).await;
    }
}

#[tokio::test]
async fn a_queue_that_nobody_reads_is_named_and_no_limit_is_raised() {
    let fleet = Fleet::new().await;
    let _running = fleet.consume();
    enqueue(&fleet.gate, [Sidekiq::job("SyncTenant", "lwo", ("acme", 1)).unwrap(), sync("acme")]).await;
    let causes = ["because ready jobs have waited ", " in the queue lwo: no consumer", "is at its limit of 1"];
    let said = fleet.says("why SyncTenant tenant/acme", &causes).await;
    assert!(!said.contains("jobgate limit"), "{said}");
}

#[tokio::test]
async fn every_command_suggests_a_close_key() {
    let fleet = Fleet::new().await;
    enqueue(&fleet.gate, [sync("acme"), sync("acme"), sync("globex")]).await;
    for typed in ["acme", "Tenant/ACME", "tenant/amce"] {
        for (verb, options) in [
            ("why", ""),
            ("jobs", ""),
            ("purge", "--yes"),
            ("replay", "--yes"),
            ("pause", ""),
            ("unpause", ""),
            ("limit", "--to 2"),
            ("limit", "--clear"),
            ("rate", "--to 2/s"),
            ("weight", "--to 2"),
            ("refresh", "--to 2"),
        ] {
            fleet.says(&format!("{verb} SyncTenant {typed} {options}"), &["Did you mean tenant/acme"]).await;
            let key = fleet.gate.scope("SyncTenant").key(typed);
            tokio::try_join!(key.unpause(), key.clear_override(), key.override_rate(None), key.override_weight(None))
                .unwrap();
        }
    }
    assert_eq!(counts(&fleet.gate).await, (0, 2, 1));
    assert!(!fleet.says("pause SyncTenant tenant/acme", &[]).await.contains("warning"));
}

#[tokio::test]
async fn a_key_given_in_place_of_a_worker_is_recognised() {
    let fleet = Fleet::new().await;
    enqueue(&fleet.gate, [sync("acme")]).await;
    let hint = "tenant/acme is a key of SyncTenant, so name both: SyncTenant tenant/acme";
    for (words, code) in [("why acme", 4), ("status ACME", 4), ("purge tenant/acme", 4), ("pause tenant/acme", 0)] {
        let output = fleet.shell(&format!("jobgate {words}")).await;
        assert!(output.code == code && output.err.contains(hint), "{words}: {output:?}");
    }
    assert_eq!(fleet.shell("jobgate why globex").await.err.lines().count(), 1);
}

#[tokio::test]
async fn a_key_on_a_worker_without_keys_is_refused() {
    let fleet = Fleet::new().await;
    for words in
        ["why", "jobs", "purge -y", "replay -y", "pause", "unpause", "limit --to 1", "rate --to 1/s", "weight --to 2"]
    {
        let output = fleet.shell(&format!("jobgate {words} Report acme")).await;
        assert!(output.code == 2 && output.err.contains("the jobs of Report have no keys"), "{words}: {output:?}");
    }
    assert!(fleet.gate.changes(1).await.unwrap().is_empty());
}

#[tokio::test]
async fn an_idle_key_is_called_idle() {
    let fleet = Fleet::new().await;
    for words in ["why SyncTenant tenant/a", "weight SyncTenant tenant/a --to 2", "why SyncTenant tenant/a", "key a"] {
        let said = fleet.says(words, &["idle"]).await + &fleet.run("jobgate status SyncTenant").await;
        assert!(!said.contains("limit 0") && !said.contains("answer"), "{words}: {said}");
    }
}

#[tokio::test]
async fn one_command_shows_a_tenant_in_every_group() {
    let bare = Rule::worker("Export").key(|job| Ok(job.arg(0)?)).key_limit(1);
    let fleet = Fleet::with([by_tenant("Import").key_limit(2), bare]).await;
    let jobs = [("Import", "acme", 5), ("Import", "acme-labs", 1), ("Export", "acme", 2)];
    enqueue(&fleet.gate, jobs.iter().flat_map(|&(worker, key, count)| (0..count).map(move |_| job(worker, [key]))))
        .await;
    let found: Vec<Value> = serde_json::from_str(&fleet.run("jobgate key ACME --json").await).unwrap();
    let rows = Vec::from_iter(found.iter().map(|of| format!("{} {} {}", of["group"], of["name"], of["parked"])));
    assert_eq!(rows, [r#""Export" "acme" 1"#, r#""Import" "tenant/acme" 3"#]);
    fleet.says("key acme", &["Export", "key limit 1", "Import", "tenant/acme", "key limit 2"]).await;
    fleet.says("key amce", &["amce is idle", "These keys are close to it", "tenant/acme"]).await;
    fleet.says("key globex", &["globex is idle"]).await;
}

#[tokio::test]
async fn a_job_is_found_by_its_id_in_any_state_and_any_group() {
    let fleet = Fleet::new().await;
    let jobs = [sync("acme"), job("Report", [0]), sync("acme"), job("SyncTenant", [[0]])];
    let ids = jobs.each_ref().map(|job| job.id().to_owned());
    enqueue(&fleet.gate, jobs[..3].to_vec()).await;
    let _running = start(&fleet.gate, fleet.fetch("default").unwrap()).await.unwrap();
    assert_eq!(fleet.gate.perform(jobs[3].clone(), async |_| ()).await, Performed::SetAside);
    for (id, state) in ids.iter().zip(["running", "ready", "parked", "set_aside"]) {
        let found: Vec<Value> =
            serde_json::from_str(&fleet.run(&format!("jobgate jobs --id {id} --json")).await).unwrap();
        assert!(found.len() == 1 && found[0]["state"] == state && found[0]["id"] == **id, "{found:?}");
    }
    fleet.says(&format!("jobs SyncTenant --id {}", ids[0]), &["running", &ids[0]]).await;
    fleet.says("jobs --id nothing", &["No such job."]).await;
}

#[tokio::test]
async fn a_purge_says_what_remains_ready_and_takes_ready_jobs_by_id() {
    let fleet = Fleet::new().await;
    let jobs = Vec::from_iter((0..10).map(|_| job("Report", [0])));
    enqueue(&fleet.gate, jobs.clone()).await;
    let _running = start(&fleet.gate, fleet.fetch("default").unwrap()).await.unwrap();
    let remain = "7 ready jobs remain in the queue, and will run.";
    fleet.says("purge Report --yes", &["Discarded 2.", remain, "`jobgate pause Report`"]).await;
    let by_id = format!("purge Report --yes --id {} --id {}", jobs[0].id(), jobs[1].id());
    fleet.says(&by_id, &["Discarded 1.", jobs[0].id(), " has started"]).await;
    fleet.says("pause Report && jobgate purge Report --yes", &["Discarded 6."]).await;
    assert_eq!(counts(&fleet.gate).await, (1, 0, 0));
}

#[tokio::test]
async fn jobs_set_aside_come_with_the_commands_that_deal_with_them() {
    let fleet = Fleet::new().await;
    assert_eq!(fleet.gate.perform(job("SyncTenant", [[0]]), async |_| ()).await, Performed::SetAside);
    let commands = ["jobs SyncTenant --state set-aside", "replay SyncTenant", "purge SyncTenant --set-aside"];
    for words in ["status", "status SyncTenant", "why SyncTenant", "jobs SyncTenant"] {
        fleet.says(words, &commands).await;
    }
    let reason = fleet.says(commands[0], &["key failed", "argument 0 is not text"]).await;
    assert!(!reason.contains("::"), "{reason}");
    fleet.says(&format!("{} --yes", commands[2]), &["Discarded 1."]).await;
}

#[tokio::test]
async fn durations_are_shown_as_people_write_them() {
    let fleet = Fleet::new().await;
    for (words, says) in [
        ("pause Report --for 0s", "0s is not from 1ms to ten years"),
        ("pause Report --for 100years", "100years is not from 1ms to ten years"),
        ("ramp Report --over 0s", "0s is not from 7ms to ten years"),
        ("defer Report --for 100years", "100years is not"),
        ("rate Report --to 1/100years", "period"),
        ("rate Report --to 1/0s", "period"),
    ] {
        let output = fleet.shell(&format!("jobgate {words}")).await;
        assert!(output.code == 2 && output.err.contains(says), "{words}: {output:?}");
        assert!(!output.err.contains("0ns") && !output.err.contains("0000s"), "{words}: {output:?}");
    }
    fleet.says("pause Report --for 9years && jobgate changes", &["ends in ", "years", "pause for 9years"]).await;
}
