//! Limits that a function gives, the memo, and `refresh`.

use std::{
    sync::{
        Arc,
        atomic::{AtomicI64, Ordering::SeqCst},
    },
    time::Duration,
};

use futures_util::future::join_all;
use jobgate::{BoxError, Enqueued, Job, Limit, LimitSource, Rule, testing::eventually};
use tokio::sync::Notify;

use crate::support::*;

/// Where a limit comes from. Below -1, asking fails.
#[derive(Clone, Default)]
struct Source {
    limit: Arc<AtomicI64>,
    asked: Arc<AtomicI64>,
}

impl Source {
    fn new(limit: i64) -> Self {
        Self { limit: Arc::new(limit.into()), ..Self::default() }
    }

    async fn ask(self, job: Job) -> Result<Limit, BoxError> {
        self.asked.fetch_add(1, SeqCst);
        tokio::task::yield_now().await;
        Ok(if job.arg::<String>(0)? == "other" { 2.into() } else { self.limit.load(SeqCst).try_into()? })
    }

    fn rule(&self) -> [Rule; 1] {
        let source = self.clone();
        [by_key().key_limit_with(move |job| source.clone().ask(job))]
    }

    fn asked(&self) -> i64 {
        self.asked.load(SeqCst)
    }
}

async fn limit_of(gate: &jobgate::Gate, key: &str) -> (Limit, LimitSource) {
    let status = gate.scope("W").key(key).status().await.unwrap();
    (status.limit, status.source)
}

#[tokio::test]
async fn a_function_is_asked_once_and_its_answer_stored() {
    let (bench, source) = (Bench::new(), Source::new(2));
    let gate = bench.gate(source.rule()).await;
    let mut outcomes = Vec::new();
    for n in 0..4 {
        outcomes.push(gate.enqueue(keyed(n, "a")).await.unwrap());
    }
    assert_eq!(outcomes, [Enqueued::Ready, Enqueued::Ready, Enqueued::Parked, Enqueued::Parked]);
    assert_eq!(bench.queued(), ["0", "1"]);
    assert_eq!((limit_of(&gate, "a").await, source.asked()), ((2.into(), LimitSource::Function), 1));
}

#[tokio::test(flavor = "multi_thread")]
async fn concurrent_admissions_share_one_answer_per_gate_unless_the_memo_is_off() {
    for (memo, asks) in [(Duration::from_secs(600), 2), (Duration::ZERO, 200)] {
        let (bench, source) = (Bench::new(), Source::new(2));
        let mut admissions = Vec::new();
        for process in 0..2 {
            let gate = bench.builder().memo(memo).rules(source.rule()).connect().await.unwrap();
            admissions.extend((0..100).map(|n| {
                let gate = gate.clone();
                tokio::spawn(async move { gate.enqueue(keyed(format!("{process}-{n}"), "a")).await.unwrap() })
            }));
        }
        let ready =
            join_all(admissions).await.into_iter().filter(|outcome| matches!(outcome, Ok(Enqueued::Ready))).count();
        assert_eq!((source.asked(), ready), (asks, 2));
    }
}

#[tokio::test]
async fn a_refresh_upwards_resumes_jobs_and_other_processes_ask_again() {
    let (bench, source) = (Bench::new(), Source::new(1));
    let (gate, other) = (bench.gate(source.rule()).await, bench.gate(source.rule()).await);
    enqueue(&other, (0..5).map(|n| keyed(n, "a"))).await;
    source.limit.store(3, SeqCst);
    gate.scope("W").key("a").refresh(3).await.unwrap();
    assert_eq!(bench.queued(), ["0", "1", "2"]);
    assert_eq!((limit_of(&gate, "a").await, source.asked()), ((3.into(), LimitSource::Refresh), 1));

    enqueue(&other, [keyed(5, "a")]).await;
    enqueue(&other, [keyed(6, "a")]).await;
    assert_eq!((limit_of(&gate, "a").await, source.asked()), ((3.into(), LimitSource::Function), 2));
}

#[tokio::test]
async fn a_refresh_downwards_parks_the_newest_ready_jobs_in_order() {
    let (bench, source) = (Bench::new(), Source::new(3));
    let gate = bench.gate(source.rule()).await;
    enqueue(&gate, (0..5).map(|n| keyed(n, "a"))).await;
    let running = start(&gate, bench.pop().await).await.unwrap();
    source.limit.store(1, SeqCst);
    gate.scope("W").key("a").refresh(1).await.unwrap();
    assert_eq!(counts(&gate).await, (1, 0, 4));
    assert!(!running.lease.is_lost());
    running.finish().await;
    assert_eq!(bench.run(&gate, 4).await, ["1", "2", "3", "4"]);
    assert_eq!((counts(&gate).await, bench.queued().len()), ((0, 0, 0), 0));
}

#[tokio::test]
async fn a_refresh_to_zero_stops_that_key_alone() {
    let (bench, source) = (Bench::new(), Source::new(2));
    let gate = bench.gate(source.rule()).await;
    enqueue(&gate, [keyed(1, "a"), keyed(2, "a"), keyed(3, "other")]).await;
    source.limit.store(0, SeqCst);
    gate.scope("W").key("a").refresh(0).await.unwrap();
    assert_eq!(enqueue(&gate, [keyed(4, "a"), keyed(5, "other")]).await, [Enqueued::Parked, Enqueued::Ready]);
    assert_eq!(bench.run(&gate, 2).await, ["3", "5"]);
    assert_eq!(counts(&gate).await, (0, 0, 3));
}

#[tokio::test]
async fn a_changed_answer_applies_to_the_backlog_once_the_memo_expires() {
    let (bench, source) = (Bench::new(), Source::new(1));
    let gate = bench.builder().memo(Duration::from_millis(200)).rules(source.rule()).connect().await.unwrap();
    enqueue(&gate, (0..5).map(|n| keyed(n, "a"))).await;
    let (asked, mut n) = (source.asked(), 5);
    source.limit.store(4, SeqCst);
    eventually("the memo expires", async || {
        assert_eq!(counts(&gate).await.1, 1);
        n += 1;
        enqueue(&gate, [keyed(n, "a")]).await;
        source.asked() > asked
    })
    .await;
    gate.shutdown().await.unwrap();
    assert_eq!(bench.queued(), ["0", "1", "2", "3"]);
}

#[tokio::test]
async fn a_remembered_answer_never_overwrites_a_newer_one() {
    let (bench, source) = (Bench::new(), Source::new(2));
    let (old, new) = (bench.gate(source.rule()).await, bench.gate(source.rule()).await);
    enqueue(&old, [keyed("first", "a")]).await;
    source.limit.store(8, SeqCst);
    enqueue(&new, [keyed("second", "a")]).await;
    for n in 0..20 {
        enqueue(&old, [keyed(n, "a")]).await;
        assert_eq!(limit_of(&old, "a").await.0, 8.into());
    }
    assert_eq!(source.asked(), 2);
}

#[tokio::test]
async fn an_answer_obtained_before_a_refresh_is_refused() {
    let (bench, source) = (Bench::new(), Source::new(2));
    let (has_read, may_answer) = (Arc::new(Notify::new()), Arc::new(Notify::new()));
    let signals = (source.clone(), has_read.clone(), may_answer.clone());
    let slow = by_key().key_limit_with(move |job| {
        let (source, has_read, may_answer) = signals.clone();
        async move {
            let limit = source.ask(job).await?;
            if limit == 2.into() {
                has_read.notify_one();
                may_answer.notified().await;
            }
            Ok(limit)
        }
    });
    let gate = bench.gate([slow]).await;
    tokio::join!(enqueue(&gate, (0..9).map(|n| keyed(n, "a"))), async {
        has_read.notified().await;
        source.limit.store(8, SeqCst);
        gate.scope("W").key("a").refresh(8).await.unwrap();
        may_answer.notify_one();
    });
    assert_eq!((limit_of(&gate, "a").await.0, counts(&gate).await), (8.into(), (0, 8, 1)));
}

#[tokio::test]
async fn a_failing_function_keeps_the_stored_limit_and_the_resume_loop_asks_again() {
    let (bench, source) = (Bench::new(), Source::new(2));
    let gate = bench.builder().memo(Duration::ZERO).rules(source.rule()).connect().await.unwrap();
    enqueue(&gate, [keyed(1, "known")]).await;
    source.limit.store(-5, SeqCst);
    let outcomes = enqueue(&gate, [keyed(2, "known"), keyed(3, "new"), keyed(4, "other")]).await;
    assert_eq!(outcomes, [Enqueued::Ready, Enqueued::Parked, Enqueued::Ready]);
    assert_eq!(limit_of(&gate, "new").await, (Limit::Paused, LimitSource::Unanswered));

    source.limit.store(0, SeqCst);
    let _tending = resume_loop(&gate);
    eventually("it answers 0", async || limit_of(&gate, "new").await.1 == LimitSource::Function).await;
    source.limit.store(1, SeqCst);
    counts_become(&gate, (0, 4, 0)).await;
}

#[tokio::test]
async fn a_worker_and_a_group_can_have_functions_too() {
    let (bench, of_worker, of_group) = (Bench::new(), Source::new(3), Source::new(2));
    let (worker, group) = (of_worker.clone(), of_group.clone());
    let group = Rule::group("G").limit_with(move |job| group.clone().ask(job));
    let gate =
        bench.gate([group, Rule::worker("W").in_group("G").limit_with(move |job| worker.clone().ask(job))]).await;
    enqueue(&gate, (0..9).map(|n| keyed(n, "a"))).await;
    assert_eq!(counts(&gate).await, (0, 2, 7));
    gate.scope("G").refresh(8).await.unwrap();
    assert_eq!(counts(&gate).await, (0, 3, 6));
    assert_eq!((of_worker.asked(), of_group.asked()), (1, 1));
}

#[tokio::test]
async fn a_refresh_of_a_constant_is_an_override() {
    let bench = Bench::new();
    let gate = bench.gate([by_key().key_limit(1)]).await;
    gate.scope("W").key("a").refresh(3).await.unwrap();
    assert_eq!(limit_of(&gate, "a").await, (3.into(), LimitSource::Override));
    gate.scope("W").key("a").clear_override().await.unwrap();
    assert_eq!(limit_of(&gate, "a").await, (1.into(), LimitSource::Constant));
}

/// A rule whose function counts its questions, and answers 2 once it may.
fn hanging(asked: &Arc<AtomicI64>, may_answer: &tokio::sync::watch::Receiver<bool>) -> Rule {
    let (asked, may_answer) = (asked.clone(), may_answer.clone());
    by_key().key_limit_with(move |_| {
        asked.fetch_add(1, SeqCst);
        let mut may_answer = may_answer.clone();
        async move { Ok(may_answer.wait_for(|may| *may).await.map(|_| 2)?) }
    })
}

#[tokio::test]
async fn a_function_that_hangs_is_asked_once_and_holds_up_no_enqueue_or_ticket() {
    let (bench, asked, (answer, may_answer)) = (Bench::new(), Arc::default(), tokio::sync::watch::channel(false));
    enqueue(&bench.gate(Source::new(1).rule()).await, [keyed("ticketed", "b")]).await;
    let gate = bench.gate([hanging(&asked, &may_answer)]).await;
    // Had anything waited for the function's time-out, the key would have been asked about again.
    assert_eq!(bench.run(&gate, 1).await, ["ticketed"]);
    for n in 0..30 {
        assert_eq!(gate.enqueue(keyed(n, "a")).await.unwrap(), Enqueued::Parked);
        assert!(asked.load(SeqCst) <= 2);
    }
    answer.send(true).unwrap();
    eventually("the late answer frees two jobs", async || bench.queued() == ["0", "1"]).await;
}

#[tokio::test]
async fn a_rule_may_give_the_limit_until_its_function_answers() {
    let (bench, (answer, may_answer)) = (Bench::new(), tokio::sync::watch::channel(false));
    let waits = may_answer.clone();
    let wide = Rule::worker("V").limit_until_answered(1).limit_with(move |_| {
        let mut waits = waits.clone();
        async move { Ok(waits.wait_for(|may| *may).await.map(|_| 3)?) }
    });
    let gate = bench.gate([hanging(&Arc::default(), &may_answer).key_limit_until_answered(1), wide]).await;
    enqueue(&gate, (0..5).flat_map(|n| [keyed(n, "a"), job(n, "V", serde_json::json!([]))])).await;
    assert_eq!(counts(&gate).await, (0, 2, 8));
    answer.send(true).unwrap();
    counts_become(&gate, (0, 5, 5)).await;
}

#[tokio::test]
async fn a_replayed_job_has_its_function_asked_in_the_next_pass() {
    let bench = Bench::new();
    let gate = bench.builder().lease(Duration::from_millis(200)).rules(Source::new(1).rule()).connect().await.unwrap();
    enqueue(&gate, [keyed(1, "a")]).await;
    bench.pop().await;
    let tending = resume_loop(&gate);
    eventually("it is set aside", async || gate.status().await.unwrap().set_aside == 1).await;
    drop(tending);
    assert_eq!(gate.scope("W").jobs(jobgate::JobState::SetAside).replay().await, Ok(1));
    gate.resume_loop().pass().await.unwrap();
    assert_eq!(bench.queued(), ["1"]);
}
