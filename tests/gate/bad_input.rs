//! Bad input gets an error that names its cause, and loses no job.

use std::time::Duration;

use jobgate::{
    Defer, Enqueued, Error, Gate, GateBuilder, Job, JobState, Limit, MAX_KEY_BYTES, MAX_PAYLOAD_BYTES, Performed, Rate,
    Rule,
};
use serde_json::json;

use crate::support::*;

#[tokio::test]
async fn a_bad_setting_or_a_contradictory_rule_stops_the_start_and_writes_nothing() {
    let bench = Bench::new();
    let (builder, worker) = (|| bench.builder(), || Rule::worker("W"));
    let cases: Vec<(GateBuilder, &str)> = vec![
        (Gate::builder("localhost:6379"), "invalid state URL"),
        (Gate::builder(bench.redis.url()).rule(worker()), "invalid queue"),
        (builder().lease(Duration::ZERO), "invalid lease"),
        (builder().timeout(Duration::MAX), "invalid timeout"),
        (builder().prefix("{app}"), "invalid prefix"),
        (builder().rule(Rule::worker(" ")), "invalid worker name"),
        (builder().rule(worker()).rule(worker()), "two rules"),
        (builder().rule(worker().limit(1).limit_with(async |_| Ok(1))), "both limit and limit_with"),
        (builder().rule(worker().key_limit(1)), "needs a worker with a key"),
        (builder().rule(worker().window(0)), "window must be"),
        (builder().rule(worker().health_floor(1)), "health_floor needs health"),
        (builder().rule(worker().in_group("G")), "in_group needs Rule::group(\"G\")"),
        (builder().rule(Rule::group("G")), "no worker is in the group"),
        (builder().rule(Rule::group("G").recover(1)), "recover belongs on a worker's rule"),
        (builder().rule(by_key().in_group("G").key_limit(1)).rule(Rule::group("G")), "key_limit is shared"),
    ];
    for (builder, cause) in cases {
        let message = builder.connect().await.unwrap_err().to_string();
        assert!(message.contains(cause), "{message}");
    }
    assert_eq!(redis::<u64>(&bench.redis, &["DBSIZE"]), 0);
}

#[test]
fn values_are_read_as_people_type_them() {
    assert!(["5", "5%", " 5 % ", "5.0"].iter().all(|text| text.parse() == Defer::allow_percent(5.0)));
    assert!(["", "five", "-1", "101%", "NaN", "5%%", "0,5"].iter().all(|text| text.parse::<Defer>().is_err()));
    assert!(["1.5", "-2", "4294967296", "lots", ""].iter().all(|text| text.parse::<Limit>().is_err()));
    let per_minute = Rate::new(10, Duration::from_secs(60));
    assert!(["10/min", "10/m", "10 / Minute", "10 per minute", "10/60s"].iter().all(|text| text.parse() == per_minute));
    assert!(["10", "0/s", "-1/s", "1.5/s", "10/0s", "10/fortnight"].iter().all(|text| text.parse::<Rate>().is_err()));
}

#[tokio::test]
async fn a_failing_key_function_is_an_error_at_enqueue_and_sets_aside_at_perform() {
    let bench = Bench::new();
    let key = |job: &Job| if job.id() == "panics" { panic!("in the key function") } else { Ok(job.arg(0)?) };
    let gate = bench.gate([Rule::worker("W").key(key).key_limit(1)]).await;
    let results = gate.enqueue_all([job(1, "W", json!([true])), keyed("panics", "a"), keyed(3, "a")]).await;
    let reasons: Vec<_> =
        results.iter().map(|result| result.as_ref().map_err(|error| error.reason().to_string())).collect();
    assert_eq!(reasons[0], Err("the key function failed: invalid job: argument 0 is not text".into()));
    assert_eq!(reasons[1..], [Err("the key function failed: it panicked".into()), Ok(&Enqueued::Ready)]);
    bench.run(&gate, 1).await;

    assert_eq!(gate.perform(job(4, "W", json!([true])), async |_| ()).await, Performed::SetAside);
    let aside = |gate: &Gate| gate.scope("W").jobs(JobState::SetAside);
    assert_eq!(aside(&gate).replay().await, Ok(1));
    assert_eq!(gate.perform(bench.pop().await, async |_| ()).await, Performed::SetAside);
    let fixed = bench.gate([Rule::worker("W").key(|job| Ok(job.arg::<bool>(0)?.to_string()))]).await;
    assert_eq!(aside(&fixed).replay().await, Ok(1));
    assert_eq!(bench.run(&fixed, 1).await, ["4"]);
}

#[tokio::test]
async fn any_string_is_a_key_of_its_own_and_any_bytes_a_payload() {
    let bench = Bench::new();
    let worker = "}{Odd::Näme %7B";
    let keys = &["", " ", "a", "A", "a\tb", "\t", "{}", "}", "a:b", "\0", "\r\n", "🦀", "*", "g"];
    let gate = bench.gate([Rule::worker(worker).key(|job| Ok(job.id()[1..].into())).key_limit(1)]).await;
    let payload: Vec<u8> = (0..=255).collect();
    let jobs = ["1", "2"].into_iter().flat_map(|n| keys.iter().map(move |key| format!("{n}{key}")));
    enqueue(&gate, jobs.map(|id| Job::new(id, worker, "qü", payload.clone()))).await;
    assert_eq!(counts(&gate).await, (0, 14, 14));
    for key in keys {
        assert_eq!(gate.scope(worker).key(*key).status().await.unwrap().parked, 1, "{key:?}");
    }
    bench.run(&gate, 14).await;
    gate.shutdown().await.unwrap();
    assert!(
        bench.queue.jobs().iter().all(|job| (job.payload(), job.queue(), job.worker()) == (&payload, "qü", worker))
    );
    assert_eq!(bench.run(&gate, 14).await.len(), 14);
    assert_sound(&gate).await;
}

#[tokio::test]
async fn a_key_or_payload_past_its_limit_is_handed_back_and_one_at_it_runs() {
    let bench = Bench::new();
    let gate = bench.gate([by_key().key_limit(1), Rule::worker("Big").limit(1)]).await;
    let key = |bytes| keyed(bytes, &"x".repeat(bytes));
    let big = |id, bytes| Job::new(id, "Big", "default", vec![7; bytes]);
    for (job, what) in [(key(MAX_KEY_BYTES + 1), "key"), (big("0", MAX_PAYLOAD_BYTES + 1), "payload")] {
        let refused = gate.enqueue(job.clone()).await.unwrap_err();
        assert!(matches!(refused.reason(), Error::TooLarge { what: named, .. } if *named == what), "{refused}");
        assert!(refused.into_job().payload() == job.payload());
    }
    enqueue(&gate, [key(MAX_KEY_BYTES), big("1", MAX_PAYLOAD_BYTES), big("2", MAX_PAYLOAD_BYTES)]).await;
    assert_eq!(bench.run(&gate, 3).await.len(), 3);
}

#[tokio::test]
async fn a_bad_control_changes_nothing_and_a_mistyped_name_gets_its_match() {
    let bench = Bench::new();
    let gate = bench.gate([Rule::group("billing"), Rule::worker("SyncTenant").in_group("billing")]).await;
    let refusals = [
        (gate.scope("synctenent").unpause().await, "did you mean SyncTenant?"),
        (gate.defer("billing", Defer::FULLY).await, "name one of its workers (SyncTenant)"),
        (gate.defer("a\nb", Defer::FULLY).await, "control characters"),
        (gate.scope("billing").pause(Some(Duration::ZERO)).await, "invalid duration"),
        (gate.ramp("SyncTenant", Duration::MAX).await, "invalid ramp"),
        (gate.scope("billing").key("x".repeat(5000)).pause(None).await, "the limit is 4096"),
        (gate.scope("billing").jobs(JobState::Running).purge().await.map(drop), "a running job cannot be purged"),
    ];
    for (result, cause) in refusals {
        assert!(result.as_ref().is_err_and(|error| error.to_string().contains(cause)), "{result:?}");
    }
    assert!(gate.changes(10).await.unwrap().is_empty());
}

#[tokio::test]
async fn a_newer_storage_format_is_refused() {
    for key in ["jobgate:{registry}", "jobgate:group:{W}:semaphores"] {
        let bench = Bench::new();
        redis::<()>(&bench.redis, &["HSET", key, "format", "4"]);
        assert_eq!(bench.builder().rule(Rule::worker("W")).connect().await.unwrap_err(), Error::NewerFormat(4));
        assert_eq!(redis::<Vec<String>>(&bench.redis, &["HGETALL", key]), ["format", "4"]);
    }
}
