//! What an operator can see.

use jobgate::{Defer, Gate, JobState, Limit, LimitSource, Rule};

use crate::support::*;

#[tokio::test]
async fn inspection_shows_the_limit_its_source_the_holder_and_who_waits() {
    let bench = Bench::new();
    let gate = bench.gate([by_key().key_limit(1)]).await;
    enqueue(&gate, (0..5).map(|n| keyed(n, "a"))).await;
    assert!(gate.status().await.unwrap().urgency.is_some());
    let _running = start(&gate, bench.pop().await).await.unwrap();

    let (key, status) = (gate.scope("W").key("a"), gate.status().await.unwrap());
    let shown = key.status().await.unwrap();
    assert_eq!((shown.limit, shown.source, shown.oldest_wait.is_some()), (1.into(), LimitSource::Constant, true));
    assert_eq!((status.width, status.urgency, status.resume_loop_is_alive()), (1, None, false));
    let holder = &key.jobs(JobState::Running).list(0, 9).await.unwrap()[0];
    assert_eq!((&*holder.id, holder.process, holder.host.is_some()), ("0", Some(std::process::id()), true));
    let waiting = key.jobs(JobState::Parked).list(1, 9).await.unwrap();
    assert_eq!(Vec::from_iter(waiting.iter().map(|job| &*job.id)), ["2", "3", "4"]);
    gate.resume_loop().pass().await.unwrap();
    assert!(gate.status().await.unwrap().resume_loop_is_alive());
}

#[tokio::test]
async fn width_is_what_can_usefully_run_and_keys_come_by_largest_backlog() {
    let bench = Bench::new();
    let gate = bench.gate([by_key().key_limit(8)]).await;
    let width = async || gate.status().await.unwrap().width;
    enqueue(&gate, (0..50_000).map(|n| keyed(n, "big"))).await;
    assert_eq!(width().await, 8);
    enqueue(&gate, (0..3).map(|n| keyed(n, "small")).chain((0..20).map(|n| keyed(n, "medium")))).await;
    assert_eq!(width().await, 19);
    gate.scope("W").key("medium").pause(None).await.unwrap();
    assert_eq!(width().await, 11);
    gate.scope("W").override_limit(5, None).await.unwrap();
    assert_eq!(width().await, 5);

    let names = async |skip, count| {
        Vec::from_iter(gate.scope("W").keys(skip, count).await.unwrap().into_iter().map(|key| key.name))
    };
    assert_eq!(names(0, 2).await, ["big", "medium"]);
    assert_eq!(names(2, 500).await, ["small"]);
}

async fn why(gate: &Gate, key: &str) -> String {
    let why = gate.scope("W").key(key).why().await.unwrap();
    format!("{} | {}", why.sentence.split("because ").last().unwrap(), why.command.unwrap_or_default())
}

#[tokio::test]
async fn why_names_the_semaphore_that_blocks_and_the_command_that_frees_it() {
    let bench = Bench::new();
    let gate = bench.gate([Rule::group("G").limit(2).key_limit(1), by_key().in_group("G")]).await;
    assert_eq!(why(&gate, "a").await, "No job is waiting, as the key a is idle: W has no job with that key. | ");
    enqueue(&gate, [keyed(1, "a"), keyed(2, "a"), keyed(3, "b"), keyed(4, "c d")]).await;
    let unfetched = why(&gate, "b").await;
    assert!(unfetched.starts_with("No job is parked, but ") && unfetched.contains("the queue default"), "{unfetched}");
    let _running = start_together(&gate, [bench.pop().await, bench.pop().await]).await;
    assert_eq!(why(&gate, "b").await, "No job is waiting: 1 job is running under a limit of 1. | ");
    let group = "the group G is at its limit of 2 (2 running, 0 ready), set by its rule.";
    assert_eq!(why(&gate, "c d").await, format!("{group} | jobgate limit G --to 4 --for 1h"));
    assert_eq!(
        why(&gate, "a").await,
        format!(
            "the key a is at its limit of 1 (1 running, 0 ready), set by its rule. Also, {group} \
            | jobgate limit G a --to 2 --for 1h && jobgate limit G --to 4 --for 1h"
        )
    );

    gate.scope("G").override_limit(Limit::Unlimited, None).await.unwrap();
    gate.scope("G").key("-1").pause(None).await.unwrap();
    let paused = why(&gate, "-1").await;
    assert!(paused.starts_with("No job is waiting, but the key -1 is paused (set by "), "{paused}");
    assert!(paused.ends_with(" | jobgate unpause -- G -1"), "{paused}");
    gate.defer("W", Defer::FULLY).await.unwrap();
    gate.scope("G").key("c d").pause(None).await.unwrap();
    let both = why(&gate, "c d").await;
    assert!(both.starts_with("W is deferred (") && both.contains(" Also, the key 'c d' is paused ("), "{both}");
    assert!(both.ends_with(" | jobgate undefer W && jobgate unpause G 'c d'"), "{both}");
}

#[tokio::test]
async fn the_record_says_who_changed_what_and_why() {
    let bench = Bench::new();
    let gate = bench.gate([by_key()]).await;
    for limit in 1..=10 {
        gate.scope("W").key("a").override_limit(limit, None).await.unwrap();
    }
    gate.scope("W").key("b").refresh(Limit::Unlimited).await.unwrap();
    gate.acting_as("on-call", "the database lags").defer("W", "5%".parse().unwrap()).await.unwrap();
    let changes = gate.changes(1000).await.unwrap();
    assert_eq!(changes.len(), 11);
    assert_eq!(
        [&changes[0].who, &changes[0].name, &changes[0].what, &changes[0].why],
        ["on-call", "W", "defer, allowing 5%", "the database lags"]
    );
    assert_eq!((changes[1].key.as_deref(), &*changes[1].what), (Some("a"), "limit to 10"));
    assert!(changes[1].who.ends_with(&format!("/{}", std::process::id())));
}

#[tokio::test]
async fn the_audit_finds_what_was_changed_from_outside() {
    for (damage, finding) in [
        (&["LPOP", "jobgate:group:{W}:lane:W\ta"][..], "W: a wrong count of a lane's parked jobs"),
        (&["ZADD", "jobgate:group:{W}:line:w:W", "1", "W\ta"], "W: a lane in a line that is not its own"),
        (&["DEL", "jobgate:group:{W}:running"], "W: an index out of step with its records: `running`"),
    ] {
        let bench = Bench::new();
        let gate = bench.gate([by_key().key_limit(1)]).await;
        enqueue(&gate, (0..3).map(|n| keyed(n, "a"))).await;
        let _running = start(&gate, bench.pop().await).await.unwrap();
        gate.shutdown().await.unwrap();
        assert_sound(&gate).await;
        redis::<redis::Value>(&bench.redis, damage);
        let faults = gate.audit().await.unwrap().faults;
        assert!(faults.iter().any(|fault| fault.starts_with(finding)), "{faults:?}");
    }
}
