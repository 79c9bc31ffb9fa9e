//! Futures that are dropped, releases that keep failing, and panics on the gate's thread.

use std::{fmt::Debug, future::pending, pin::pin, time::Duration};

use futures_util::poll;
use jobgate::{Gate, Performed, Rule, testing::eventually};
use metrics::{Counter, Gauge, Histogram, Key, KeyName, Metadata, Recorder, SharedString, Unit};
use tracing::{Event, Subscriber, field::Field};
use tracing_subscriber::{Layer, layer::Context, prelude::*};

use crate::support::*;

/// Waits until a call that `CLIENT PAUSE` holds has reached Redis.
async fn a_call_is_held(bench: &Bench) {
    let is_held = async || !redis::<String>(&bench.redis, &["INFO", "clients"]).contains("blocked_clients:0");
    eventually("a call is held", is_held).await;
}

#[tokio::test]
async fn a_cancelled_job_runs_again_only_if_its_rule_recovers() {
    for (rule, next) in [(Rule::worker("W").recover(1), ["1", "2"].as_slice()), (Rule::worker("W"), &["2"])] {
        let bench = Bench::new();
        let gate = bench.gate([rule.limit(1)]).await;
        enqueue(&gate, [keyed(1, ""), keyed(2, "")]).await;
        let (started, has_started) = tokio::sync::oneshot::channel();
        let work = async |_| {
            started.send(()).unwrap();
            pending::<()>().await
        };
        tokio::select! {
            _ = gate.perform(bench.pop().await, work) => unreachable!(),
            _ = has_started => {}
        }
        assert_eq!(bench.run(&gate, 1).await, next[..1]);
        assert_eq!(bench.run(&gate, next.len() - 1).await, next[1..]);
        assert_eq!(counts(&gate).await, (0, 0, 0));
    }
}

#[tokio::test]
async fn a_job_dropped_during_its_claim_returns_to_the_front_and_its_copy_is_void() {
    for behind_another_call in [false, true] {
        let bench = Bench::new();
        let gate = bench.gate([Rule::worker("W").limit(1)]).await;
        enqueue(&gate, [keyed(1, ""), keyed(2, "")]).await;
        gate.shutdown().await.unwrap();
        let (fetched, mut other) = (bench.pop().await, pin!(gate.enqueue(keyed(3, ""))));
        redis::<()>(&bench.redis, &["CLIENT", "PAUSE", "60000", "WRITE"]);
        if behind_another_call {
            assert!(poll!(&mut other).is_pending());
            a_call_is_held(&bench).await;
        }
        let mut performing = Box::pin(gate.perform(fetched.clone(), async |_| ()));
        assert!(poll!(&mut performing).is_pending());
        a_call_is_held(&bench).await;
        drop(performing);
        redis::<()>(&bench.redis, &["CLIENT", "UNPAUSE"]);
        other.await.unwrap();

        gate.shutdown().await.unwrap();
        assert_eq!(bench.queued(), ["1"]);
        assert_eq!(gate.perform(fetched, async |_| ()).await, Performed::Void);
        assert_eq!(bench.run(&gate, 3).await, ["1", "2", "3"]);
        assert_sound(&gate).await;
    }
}

#[tokio::test]
async fn enqueues_that_are_dropped_before_they_are_sent_never_are() {
    let bench = Bench::new();
    let gate = bench.gate([Rule::worker("W").limit(0)]).await;
    redis::<()>(&bench.redis, &["CLIENT", "PAUSE", "60000", "WRITE"]);
    let mut first = pin!(gate.enqueue(keyed("first", "")));
    assert!(poll!(&mut first).is_pending());
    a_call_is_held(&bench).await;
    for id in 0..1000 {
        assert!(poll!(pin!(gate.enqueue(keyed(id, "")))).is_pending());
    }
    redis::<()>(&bench.redis, &["CLIENT", "UNPAUSE"]);
    first.await.unwrap();
    enqueue(&gate, [keyed("last", "")]).await;
    assert_eq!(counts(&gate).await, (0, 0, 2));
}

#[tokio::test]
async fn slots_come_back_though_their_release_keeps_failing() {
    let (bench, rule) = (Bench::new(), Rule::worker("W").limit(1));
    redis::<()>(&bench.redis, &["ACL", "SETUSER", "narrow", "on", ">secret", "~*", "+@all"]);
    let narrow = Gate::builder(bench.redis.url().replace("//", "//narrow:secret@")).queue(bench.queue.clone());
    let narrow = narrow.lease(Duration::from_millis(500)).rule(rule.clone()).connect().await.unwrap();
    let other = bench.gate([rule]).await;
    let (_tending, running) = (resume_loop(&other), start(&narrow, keyed(1, "")).await.unwrap());
    enqueue(&other, [keyed(2, "")]).await;
    // Every call needs this command, and a renewal does not.
    redis::<()>(&bench.redis, &["ACL", "SETUSER", "narrow", "-hmget"]);
    running.finish().await;
    assert_eq!(bench.run(&other, 1).await, ["2"]);
}

/// Panics at every counter and histogram of one group. It is the whole test program's recorder.
struct Panicky;

impl Panicky {
    const GROUP: &str = "Panicky";

    fn meet(key: &Key) {
        assert!(!key.labels().any(|label| label.value() == Self::GROUP), "the recorder panics, as it is meant to");
    }
}

impl Recorder for Panicky {
    fn describe_counter(&self, _: KeyName, _: Option<Unit>, _: SharedString) {}
    fn describe_gauge(&self, _: KeyName, _: Option<Unit>, _: SharedString) {}
    fn describe_histogram(&self, _: KeyName, _: Option<Unit>, _: SharedString) {}

    fn register_counter(&self, key: &Key, _: &Metadata<'_>) -> Counter {
        Self::meet(key);
        Counter::noop()
    }

    fn register_gauge(&self, _: &Key, _: &Metadata<'_>) -> Gauge {
        Gauge::noop()
    }

    fn register_histogram(&self, key: &Key, _: &Metadata<'_>) -> Histogram {
        Self::meet(key);
        Histogram::noop()
    }
}

#[tokio::test]
async fn a_recorder_that_panics_costs_no_job_and_no_slot() {
    let (bench, job) = (Bench::new(), |id| job(id, Panicky::GROUP, serde_json::json!([])));
    let builder = bench.builder().lease(Duration::from_millis(600)).rule(Rule::worker(Panicky::GROUP).limit(1));
    let gate = builder.connect().await.unwrap();
    let (_tending, running) = (resume_loop(&gate), start(&gate, job(0)).await.unwrap());
    metrics::set_global_recorder(Panicky).ok().unwrap();
    enqueue(&gate, (1..4).map(job)).await;
    running.finish().await;
    assert_eq!(bench.run(&gate, 2).await, ["1", "2"]);

    // A lost lease and a failed call are counted too.
    let running = start(&gate, bench.pop().await).await.unwrap();
    redis::<()>(&bench.redis, &["DEL", "jobgate:group:{Panicky}:running"]);
    tokio::time::timeout(Duration::from_secs(60), running.lease.lost()).await.unwrap();
    redis::<()>(&bench.redis, &["ACL", "SETUSER", "default", "-hmget"]);
    running.finish().await;
    redis::<()>(&bench.redis, &["ACL", "SETUSER", "default", "+hmget"]);
    eventually("the slot is free", async || gate.status().await.is_ok_and(|status| status.running == 0)).await;
    enqueue(&gate, [job(4)]).await;
    assert_eq!(bench.run(&gate, 1).await, ["4"]);
    assert_sound(&gate).await;
}

/// Panics at every event that names the group, worker or key `Loud`. It is the whole test program's subscriber.
struct Loud;

impl<S: Subscriber> Layer<S> for Loud {
    fn on_event(&self, event: &Event<'_>, _: Context<'_, S>) {
        event.record(&mut |_: &Field, value: &dyn Debug| {
            assert!(format!("{value:?}") != r#""Loud""#, "the subscriber panics, as it is meant to");
        });
    }
}

#[tokio::test]
async fn a_subscriber_that_panics_costs_no_job_and_no_slot() {
    tracing_subscriber::registry().with(Loud).init();
    let (bench, job) = (Bench::new(), |id| job(id, "Loud", serde_json::json!(["Loud"])));
    let rule = Rule::worker("Loud").key(|job| Ok(job.arg(0)?)).key_limit(1);
    let gate = bench.builder().lease(Duration::from_secs(3600)).rule(rule).connect().await.unwrap();
    enqueue(&gate, (0..3).map(job)).await;

    // The start and the end of an outage are logged too.
    let running = start(&gate, bench.pop().await).await.unwrap();
    redis::<()>(&bench.redis, &["ACL", "SETUSER", "default", "-hmget"]);
    running.finish().await;
    redis::<()>(&bench.redis, &["ACL", "SETUSER", "default", "+hmget"]);
    assert_eq!(bench.run(&gate, 2).await, ["1", "2"]);
    assert_sound(&gate).await;
}
