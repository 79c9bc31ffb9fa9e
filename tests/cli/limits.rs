//! Further keys, slots, rates of two kinds, and jobs that are due later.

use std::time::{Duration, SystemTime};

use jobgate::{Rate, Rule};
use serde_json::json;

use crate::{
    fleet::{Fleet, by_tenant, job},
    support::*,
};

const HOUR: Duration = Duration::from_secs(3600);

async fn webhooks() -> Fleet {
    Fleet::with([by_tenant("Hook").key_limit(3).per("host", |host| host.key(|job| Ok(job.arg(1)?)).limit(1))]).await
}

#[tokio::test]
async fn a_further_key_is_shown_and_named_as_the_cause() {
    let fleet = webhooks().await;
    enqueue(&fleet.gate, ["acme", "acme", "acme", "globex"].map(|tenant| job("Hook", (tenant, "a.com")))).await;
    let _running = fleet.start_next().await;
    let cause = "the key host=a.com is at its limit of 1 (1 running, 0 ready)";
    for (place, parked) in [("Hook", "3 jobs"), ("Hook tenant/acme", "2 jobs"), ("Hook a.com --per host", "3 jobs")] {
        let advice = "that: jobgate limit Hook a.com --per host --to 2 --for 1h\n";
        let why = fleet.says(&format!("why {place}"), &[parked, cause, advice]).await;
        assert_eq!(why.matches("host=a.com").count(), 1, "{why}");
    }
    fleet.says("status Hook", &["limits per host", "host=a.com", "tenant/acme", "host limit 1 (constant)"]).await;
    fleet.says("key a.com", &["Hook", "host=a.com"]).await;
    let jobs = fleet.says("jobs Hook a.com --per host --state parked", &["tenant/globex host=a.com"]).await;
    assert_eq!(jobs.matches("parked").count(), 3, "{jobs}");
    assert_eq!(fleet.json("jobs Hook").await[0]["per"], json!({"host": "a.com"}));
    let status = fleet.json("status Hook").await;
    assert_eq!(json!([status["further_keys"], status["largest_keys"][0]["per"]]), json!([["host"], "host"]));

    fleet.follow(&fleet.run("jobgate why Hook").await).await;
    assert_eq!(counts(&fleet.gate).await, (1, 1, 2));
}

#[tokio::test]
async fn a_control_on_a_further_key_leaves_a_first_key_of_the_same_text_alone() {
    let fleet = webhooks().await;
    fleet.says("pause Hook tenant/x --per host", &["host=tenant/x: limit 0", "In force: paused"]).await;
    enqueue(&fleet.gate, [job("Hook", ("x", "a.com")), job("Hook", ("acme", "tenant/x"))]).await;
    assert_eq!(counts(&fleet.gate).await, (0, 1, 1));
    fleet.says("limit Hook tenant/x --per host --to 2", &["only `jobgate unpause Hook tenant/x --per host`"]).await;
    fleet.says("changes", &["Hook host=tenant/x", "limit to 2"]).await;
    fleet.says("purge Hook tenant/x --per host --yes", &["Discarded 1."]).await;
    assert_eq!(counts(&fleet.gate).await, (0, 1, 0));
}

#[tokio::test]
async fn a_further_key_that_is_named_wrongly_gets_a_hint() {
    let fleet = webhooks().await;
    enqueue(&fleet.gate, [job("Hook", ("acme", "a.com"))]).await;
    for typed in ["a.com", "host=a.com", "a.cmo --per host"] {
        fleet.says(&format!("why Hook {typed}"), &["Did you mean a.com --per host?"]).await;
    }
    for (words, code, says) in [
        ("pause Hook a.com --per hots", 2, "no further key named hots, only host"),
        ("pause Hook --per host", 2, "<KEY>"),
        ("why a.com", 4, "so name both: Hook a.com --per host"),
    ] {
        let output = fleet.shell(&format!("jobgate {words}")).await;
        assert!(output.code == code && output.err.contains(says), "{words}: {output:?}");
    }
    assert!(fleet.gate.changes(1).await.unwrap().is_empty());
}

#[tokio::test]
async fn a_key_with_more_lanes_than_are_listed_has_all_its_jobs_counted() {
    let fleet = webhooks().await;
    fleet.run("jobgate pause Hook").await;
    enqueue(&fleet.gate, (0..600).map(|n| job("Hook", (["acme", "globex"][n % 2], format!("{}.com", n / 2))))).await;
    fleet.says("why Hook tenant/acme", &["300 jobs are parked", "Hook is paused"]).await;
    assert_eq!(fleet.json("status Hook -n 40").await["largest_keys"].as_array().unwrap().len(), 40);
}

#[tokio::test]
async fn a_job_of_several_slots_says_how_many_it_needs() {
    let fleet = Fleet::with([by_tenant("Export").limit(8).slots(|job| Ok(job.arg(1)?))]).await;
    enqueue(&fleet.gate, [job("Export", ("acme", 6))]).await;
    let _running = fleet.start_next().await;
    enqueue(&fleet.gate, [job("Export", ("acme", 4))]).await;
    fleet.says("status", &["6 slots in use"]).await;
    fleet.says("jobs Export", &["running", "6 slots", "parked", "4 slots"]).await;
    let needs =
        "the next job needs 4 slots, and Export has 2 free under its limit of 8 (1 running, 0 ready, in 6 slots)";
    fleet.follow(&fleet.says("why Export", &[needs]).await).await;
    assert_eq!(counts(&fleet.gate).await, (1, 1, 0));
}

#[tokio::test]
async fn a_small_job_behind_a_large_one_is_told_that_the_slots_are_kept() {
    let fleet = Fleet::with([by_tenant("Export").limit(8).slots(|job| Ok(job.arg(1)?))]).await;
    enqueue(&fleet.gate, [job("Export", ("acme", 6))]).await;
    let _running = fleet.start_next().await;
    for later in [("globex", 4), ("initech", 1)] {
        enqueue(&fleet.gate, [job("Export", later)]).await;
    }
    let kept = "the free slots of Export (1 running, 0 ready, in 6 slots) are kept for a job of another lane";
    fleet.follow(&fleet.says("why Export tenant/initech", &[kept]).await).await;
    assert_eq!(counts(&fleet.gate).await, (1, 2, 0));
}

#[tokio::test]
async fn an_operators_rate_says_which_kind_it_replaces() {
    let rates = ["1 jobs/h", "1000/h, burst 1000"].map(|rate| rate.parse::<Rate>().unwrap());
    let fleet = Fleet::with([Rule::worker("Llm").rates(rates).cost(|job| Ok(job.arg(0)?))]).await;
    enqueue(&fleet.gate, [600, 600].map(|cost| job("Llm", [cost]))).await;
    let _running = fleet.start_next().await;
    let both = fleet.says("why Llm", &["held to 1 jobs/1h", "no room in 1000/1h, burst 1000 either"]).await;

    let of_jobs = "It replaces only the rates that count jobs. Still counting costs: 1000/1h, burst 1000.";
    fleet.says("rate Llm --to '9 jobs/s' --by ana", &["In force: rate 9 jobs/s", of_jobs]).await;
    let why =
        fleet.says("why Llm", &["held to 1000/1h, burst 1000", "the next job costs 600 where 600 is spent"]).await;
    assert!(!why.contains("ana"), "{why}");
    let rates = &fleet.json("status Llm").await["rates"];
    assert_eq!(json!([rates[0]["jobs"], rates[0]["is_override"], rates[1]["is_override"]]), json!([true, true, false]));
    let of_costs = "It replaces only the rates that count costs. Still counting jobs: 9 jobs/s.";
    assert!(!fleet.says("rate Llm --to 700/h", &[of_costs]).await.contains("Replaced"));
    fleet.says("rate Llm --clear", &["Ended: rate 700/1h", "Ended: rate 9 jobs/s"]).await;

    let _tending = resume_loop(&fleet.gate);
    fleet.follow(&both).await;
    counts_become(&fleet.gate, (1, 1, 0)).await;
}

#[tokio::test]
async fn jobs_that_are_debounced_or_scheduled_say_when_they_are_due() {
    let unique = |worker| by_tenant(worker).unique(|job| Ok(job.arg(0)?));
    let fleet = Fleet::with([unique("Index").debounce(HOUR), unique("Digest")]).await;
    let later = job("Digest", ["acme"]).with_scheduled_at(Some(SystemTime::now() + HOUR));
    enqueue(&fleet.gate, [job("Index", ["acme"]), later]).await;
    for (worker, cause) in [("Index", "debounced for 1h"), ("Digest", "scheduled for later")] {
        let why = format!("1 job is parked because its jobs are {cause}");
        let why = fleet.says(&format!("why {worker}"), &[&why, "the first is due in 59m"]).await;
        assert!(!why.contains("To change that"), "{why}");
        fleet.says(&format!("status {worker}"), &["tenant/acme", "next due in 59m"]).await;
        fleet.says(&format!("jobs {worker}"), &["parked", "due in 59m"]).await;
        assert!(fleet.json(&format!("jobs {worker}")).await[0]["due_in"].as_f64() > Some(3000.0));
    }
    fleet.says("purge Index --yes", &["Discarded 1."]).await;
}
