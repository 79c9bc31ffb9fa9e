//! Ruby's Sidekiq and rusty-sidekiq on one Redis.

use std::{
    sync::{Arc, Mutex},
    time::{Duration, UNIX_EPOCH},
};

use jobgate::{
    Enqueued, Gate, Rule, Sidekiq, async_trait,
    testing::{TestRedis, eventually},
};
use serde_json::{Value, json};
use sidekiq::{Processor, ProcessorConfig, Worker};
use tokio::{process::Command, sync::Semaphore};
use tokio_util::{sync::CancellationToken, task::AbortOnDropHandle};

use crate::support::{assert_sound, counts_become, redis, resume_loop};

/// Runs a script of `tests/runners/ruby`, and returns what it printed.
pub async fn ruby(script: &str, redis: &TestRedis, namespace: Option<&str>, arguments: &[&str]) -> Vec<u8> {
    let mut command = Command::new("ruby");
    command.arg(format!("{}/tests/runners/ruby/{script}", env!("CARGO_MANIFEST_DIR"))).args(arguments);
    command.env("REDIS_URL", redis.url()).env_remove("SIDEKIQ_NAMESPACE").kill_on_drop(true);
    command.envs(namespace.map(|namespace| ("SIDEKIQ_NAMESPACE", namespace)));
    let output = tokio::time::timeout(Duration::from_secs(60), command.output()).await.expect("Ruby finishes");
    let output = output.expect("Ruby runs; scripts/test installs it");
    assert!(output.status.success(), "{script} {arguments:?}: {}", String::from_utf8_lossy(&output.stderr));
    output.stdout
}

/// Records its argument, and runs until it is given a permit.
#[derive(Clone)]
struct Probe {
    started: Arc<Mutex<Vec<u32>>>,
    permits: Arc<Semaphore>,
}

#[async_trait]
impl Worker<u32> for Probe {
    async fn perform(&self, number: u32) -> sidekiq::Result<()> {
        self.started.lock().unwrap().push(number);
        self.permits.acquire().await.unwrap().forget();
        Ok(())
    }
}

struct Consumer(CancellationToken, AbortOnDropHandle<()>);

impl Consumer {
    async fn stop(self) {
        self.0.cancel();
        self.1.await.unwrap();
    }
}

struct App {
    queue: TestRedis,
    _state: TestRedis,
    namespace: Option<&'static str>,
    gate: Gate,
    probe: Probe,
}

impl App {
    async fn start(namespace: Option<&'static str>, limit: u32) -> Self {
        Self::with_lease(namespace, limit, Duration::from_secs(30)).await
    }

    async fn with_lease(namespace: Option<&'static str>, limit: u32, lease: Duration) -> Self {
        let (state, queue) = (TestRedis::start(), TestRedis::start());
        let sidekiq = Sidekiq::new(&queue.url()).unwrap().namespace(namespace.unwrap_or_default());
        let builder = Gate::builder(state.url()).queue(sidekiq).lease(lease).timeout(Duration::from_secs(10));
        let gate = builder.rule(Rule::worker("Probe").limit(limit)).connect().await.unwrap();
        let probe = Probe { started: Arc::default(), permits: Arc::new(Semaphore::new(0)) };
        Self { queue, _state: state, namespace, gate, probe }
    }

    async fn ruby(&self, arguments: &[&str]) -> Value {
        serde_json::from_slice(&ruby("app.rb", &self.queue, self.namespace, arguments).await).unwrap()
    }

    async fn rust_consumer(&self, queues: &[&str]) -> Consumer {
        let pool = crate::sidekiq::pool(&self.queue, self.namespace).await;
        let mut processor = Processor::new(pool, queues.iter().map(ToString::to_string).collect())
            .with_config(ProcessorConfig::default().num_workers(4));
        processor.register(self.probe.clone());
        self.gate.attach_to_sidekiq(&mut processor).await;
        Consumer(processor.get_cancellation_token(), AbortOnDropHandle::new(tokio::spawn(processor.run())))
    }

    fn started(&self) -> Vec<u32> {
        self.probe.started.lock().unwrap().clone()
    }

    /// Lets the jobs finish one at a time, and sees each free a slot for just one more.
    async fn runs_each_once(&self, jobs: u32, limit: u32) {
        for left in (0..=jobs).rev() {
            let running = left.min(limit);
            counts_become(&self.gate, (running.into(), 0, (left - running).into())).await;
            let started = (jobs - left + running) as usize;
            eventually("the running jobs have started", async || self.started().len() == started).await;
            self.probe.permits.add_permits(1);
        }
        let mut started = self.started();
        started.sort_unstable();
        assert_eq!(started, Vec::from_iter(0..jobs));
        assert_sound(&self.gate).await;
    }
}

#[tokio::test]
async fn rust_workers_limit_what_ruby_enqueues_schedules_and_retries() {
    let app = App::start(None, 2).await;
    app.ruby(&["enqueue", "default", "0", "1", "2", "3", "4"]).await;
    app.ruby(&["consume", "default"]).await;
    app.ruby(&["consume", "default"]).await;
    app.ruby(&["schedule", "default", "5", "6"]).await;
    assert_eq!(app.ruby(&["poll"]).await.as_array().unwrap().len(), 4);
    let _consumer = app.rust_consumer(&["default"]).await;
    app.runs_each_once(7, 2).await;
}

#[tokio::test]
async fn a_namespace_and_several_queues_share_one_limit() {
    let app = App::start(Some("shop"), 2).await;
    app.ruby(&["enqueue", "high", "0", "1", "2"]).await;
    app.ruby(&["enqueue", "low", "3", "4"]).await;
    app.gate.scope("Probe").pause(None).await.unwrap();
    app.gate.enqueue(Sidekiq::job("Probe", "bulk", 5).unwrap()).await.unwrap();
    let consumer = app.rust_consumer(&["high", "low", "bulk"]).await;
    counts_become(&app.gate, (0, 0, 6)).await;
    consumer.stop().await;

    app.gate.scope("Probe").override_limit(6, None).await.unwrap();
    app.gate.scope("Probe").unpause().await.unwrap();
    app.gate.shutdown().await.unwrap();
    for (queue, jobs) in [("high", 3), ("low", 2), ("bulk", 1)] {
        let shown = app.ruby(&["show", queue]).await;
        assert_eq!(shown["queues"], json!(["bulk", "high", "low"]));
        assert_eq!(shown["jobs"].as_array().unwrap().len(), jobs, "{shown}");
    }
    let keys: Vec<String> = redis(&app.queue, &["KEYS", "*"]);
    assert!(keys.iter().all(|key| key.starts_with("shop:")), "{keys:?}");

    app.gate.scope("Probe").clear_override().await.unwrap();
    let _consumer = app.rust_consumer(&["high", "low", "bulk"]).await;
    app.runs_each_once(6, 2).await;
}

fn now() -> f64 {
    UNIX_EPOCH.elapsed().unwrap().as_secs_f64()
}

#[tokio::test]
async fn ruby_reads_a_resumed_job_with_its_arguments_and_without_its_time_parked() {
    let app = App::start(None, 0).await;
    let args = r#"[123456789012345678901234567890,1.5,"a\"b",null,[],{"k":{}}]"#;
    let long_ago = r#""created_at":1500000000.5,"enqueued_at":1500000000.5"#;
    let job = Sidekiq::parse(format!(r#"{{"class":"Probe","args":{args},"tags":["kept"],{long_ago}}}"#)).unwrap();
    assert_eq!(app.gate.enqueue(job.clone()).await.unwrap(), Enqueued::Parked);
    assert_eq!(app.ruby(&["show", "default"]).await["jobs"], json!([]));

    let resumed = now();
    app.gate.scope("Probe").override_limit(1, None).await.unwrap();
    app.gate.shutdown().await.unwrap();
    let shown = app.ruby(&["show", "default"]).await;
    let args = r#"[123456789012345678901234567890, 1.5, "a\"b", nil, [], {"k"=>{}}]"#;
    assert_eq!(shown["jobs"], json!([{"class": "Probe", "jid": job.id(), "args": args, "tags": ["kept"]}]));
    // A stamp is in whole milliseconds.
    assert!((resumed - 0.002..now()).contains(&shown["since"].as_f64().unwrap()), "{shown} at {resumed}");
}

#[tokio::test]
async fn a_job_parked_by_rusty_sidekiq_loses_the_fields_that_it_does_not_know() {
    let app = App::start(None, 0).await;
    let jid = app.ruby(&["enqueue_with_tags", "default", "7"]).await;
    let consumer = app.rust_consumer(&["default"]).await;
    counts_become(&app.gate, (0, 0, 1)).await;
    consumer.stop().await;
    app.gate.scope("Probe").override_limit(1, None).await.unwrap();
    app.gate.shutdown().await.unwrap();
    let jobs = json!([{"class": "Probe", "jid": jid, "args": "[7]", "tags": []}]);
    assert_eq!(app.ruby(&["show", "default"]).await["jobs"], jobs);
}

#[tokio::test]
async fn a_ruby_consumer_is_not_limited() {
    let app = App::start(None, 0).await;
    let jids = app.ruby(&["enqueue", "default", "0"]).await;
    assert_eq!(app.ruby(&["consume", "default"]).await, jids[0]);
}

#[tokio::test]
async fn a_ready_job_that_ruby_takes_holds_its_slot_until_it_is_found_gone() {
    let app = App::with_lease(None, 1, Duration::from_secs(1)).await;
    app.gate.enqueue(Sidekiq::job("Probe", "default", 0).unwrap()).await.unwrap();
    app.ruby(&["consume", "default"]).await;
    app.ruby(&["poll"]).await;
    // Ruby's retry has a new `enqueued_at`, so Rust sees no ticket.
    let _consumer = app.rust_consumer(&["default"]).await;
    counts_become(&app.gate, (0, 1, 1)).await;

    app.probe.permits.add_permits(1);
    let _resume_loop = resume_loop(&app.gate);
    eventually("the retry has run", async || app.started() == [0]).await;
    counts_become(&app.gate, (0, 0, 0)).await;
    assert_eq!(app.gate.status().await.unwrap().set_aside, 1);
}
