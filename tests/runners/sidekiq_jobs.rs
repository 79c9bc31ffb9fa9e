//! Sidekiq jobs of unusual forms, on their way to and through rusty-sidekiq.

use std::time::Duration;

use jobgate::{
    Enqueued, Gate, Job, JobState, Queue, Rule, Sidekiq, async_trait,
    testing::{TestRedis, eventually},
};
use serde_json::{Value, json};
use sidekiq::{Processor, ProcessorConfig, Worker};
use tokio::sync::mpsc::{UnboundedSender, unbounded_channel};
use tokio_util::task::AbortOnDropHandle;

use crate::support::{counts_become, redis};

pub struct App {
    pub queue: TestRedis,
    _state: TestRedis,
    pub gate: Gate,
}

impl App {
    pub async fn start(rules: impl IntoIterator<Item = Rule>) -> Self {
        let (state, queue) = (TestRedis::start(), TestRedis::start());
        let builder = Gate::builder(state.url()).queue(Sidekiq::new(&queue.url()).unwrap());
        let gate = builder.timeout(Duration::from_secs(10)).rules(rules).connect().await.unwrap();
        Self { queue, _state: state, gate }
    }

    pub async fn consumer(&self, queue: &str, register: impl FnOnce(&mut Processor)) -> AbortOnDropHandle<()> {
        let mut processor = Processor::new(crate::sidekiq::pool(&self.queue, None).await, vec![queue.into()])
            .with_config(ProcessorConfig::default().num_workers(1));
        register(&mut processor);
        self.gate.attach_to_sidekiq(&mut processor).await;
        AbortOnDropHandle::new(tokio::spawn(processor.run()))
    }

    fn fetch(&self) -> Option<String> {
        redis(&self.queue, &["RPOP", "queue:default"])
    }
}

struct Report(UnboundedSender<u32>);

#[async_trait]
impl Worker<u32> for Report {
    async fn perform(&self, number: u32) -> sidekiq::Result<()> {
        self.0.send(number).unwrap();
        Ok(())
    }
}

/// A whole job, of which `fields` gives the arguments, `retry` and any others.
fn report(fields: &str) -> String {
    format!(r#"{{"class":"Report","queue":"default","jid":"j","created_at":1.5,{fields}}}"#)
}

/// Jobs that are JSON and that rusty-sidekiq cannot read, each with a part of the cause.
fn unreadable() -> Vec<(String, &'static str)> {
    let deep = format!(r#""args":{}"secret"{}"#, "[".repeat(127), "]".repeat(127));
    let cases = [
        (&*deep, "\"args\": it is nested too deeply"),
        (r#""args":["secret\ud83d"]"#, "\"args\": it has half of a surrogate pair"),
        (r#""args":[{"\udc00":"secret"}]"#, "\"args\": it has half of a surrogate pair"),
        (r#""args":["secret",1e999]"#, "\"args\": it has a number that is too large"),
        (r#""args":[],"retry_count":"secret""#, "\"retry_count\": it is not a count"),
        (r#""args":[],"retry_count":-1"#, "\"retry_count\": it is not a count"),
        (r#""args":[],"retry_count":1.5"#, "\"retry_count\": it is not a count"),
        (r#""args":[],"failed_at":"secret""#, "\"failed_at\": it is not a number"),
        (r#""args":[],"retried_at":["secret"]"#, "\"retried_at\": it is not a number"),
        (r#""args":[],"error_message":{"secret":1}"#, "\"error_message\": it is not a string"),
        (r#""args":[],"error_class":7"#, "\"error_class\": it is not a string"),
        (r#""args":[],"retry_queue":true"#, "\"retry_queue\": it is not a string"),
    ];
    cases.map(|(fields, cause)| (report(&format!(r#""retry":true,{fields}"#)), cause)).into()
}

#[test]
fn a_job_that_rusty_sidekiq_cannot_read_is_refused_with_the_cause() {
    for (json, cause) in unreadable() {
        assert!(serde_json::from_str::<sidekiq::Job>(&json).is_err(), "{json}");
        let message = Sidekiq::parse(json).unwrap_err().to_string();
        assert!(message.contains(cause) && !message.contains("secret"), "{message}");
    }
    let nested = |depth| (0..depth).fold(json!(0), |inner, _| json!([inner]));
    assert!(Sidekiq::job("Report", "default", nested(126)).is_ok());
    assert!(Sidekiq::job("Report", "default", nested(127)).is_err());
    assert!(Job::try_from(&sidekiq::opts().create_job("Report".into(), nested(127)).unwrap()).is_err());
}

#[tokio::test]
async fn an_unreadable_job_that_is_already_parked_is_set_aside() {
    let app = App::start([Rule::worker("Report").limit(0)]).await;
    // `Job::new` checks nothing, so these park.
    for (number, (json, _)) in unreadable().into_iter().enumerate() {
        let job = Job::new(number.to_string(), "Report", "default", json);
        assert_eq!(app.gate.enqueue(job).await.unwrap(), Enqueued::Parked);
    }
    app.gate.enqueue(Sidekiq::job("Report", "default", 7).unwrap()).await.unwrap();
    app.gate.scope("Report").override_limit(1, None).await.unwrap();
    counts_become(&app.gate, (0, 1, 0)).await;
    let aside = app.gate.scope("Report").jobs(JobState::SetAside).list(0, 99).await.unwrap();
    assert_eq!(aside.len(), unreadable().len());
    assert!(aside.iter().all(|job| format!("{job:?}").contains("undeliverable")), "{aside:?}");
    eventually("the good job is queued", async || app.fetch().is_some_and(|json| json.contains("[7]"))).await;
}

#[tokio::test]
async fn forms_that_ruby_accepts_are_mended_whether_new_or_already_parked() {
    let app = App::start([]).await;
    let queue = Sidekiq::new(&app.queue.url()).unwrap();
    for (fields, name, wanted) in [
        (r#""retry":null"#, "retry", json!(true)),
        (r#""retry":true,"retry":3"#, "retry", json!(3)),
        (r#""retry":true,"retry_count":2.0"#, "retry_count", json!(2)),
        (r#""retry":true,"retry_count":false"#, "retry_count", json!(null)),
        (r#""retry":true,"retry_queue":false"#, "retry_queue", json!(null)),
        (r#""retry":false,"unknown":["\ud83d",1e999]"#, "retry", json!(false)),
    ] {
        let json = report(&format!(r#""args":[7],{fields}"#));
        for job in [Sidekiq::parse(json.clone()).unwrap(), Job::new("j", "Report", "default", json)] {
            queue.push(&[job]).await.unwrap();
            let theirs: sidekiq::Job = serde_json::from_str(&app.fetch().unwrap()).expect(fields);
            assert_eq!(serde_json::to_value(theirs).unwrap()[name], wanted, "{fields}");
        }
    }
    queue.push(&[Job::new("j", "Report", "default", r#"{"class":"Report","args":[]}"#)]).await.unwrap();
    assert_eq!(serde_json::from_str::<sidekiq::Job>(&app.fetch().unwrap()).unwrap().jid, "j");
}

#[tokio::test]
async fn producer_and_consumer_agree_on_the_worker_whatever_wrapped_says() {
    for (class, args, worker) in [
        ("Report", "[7]", "Report"),
        ("Report", r#"[{"job_class":"Mail","arguments":[7]}]"#, "Report"),
        ("Sidekiq::ActiveJob::Wrapper", r#"[{"job_class":"Mail","arguments":[7]}]"#, "Mail"),
        ("Sidekiq::ActiveJob::Wrapper", "[7]", "Sidekiq::ActiveJob::Wrapper"),
    ] {
        let produced = Sidekiq::parse(format!(r#"{{"class":"{class}","wrapped":"Other","args":{args}}}"#)).unwrap();
        let consumed = Job::try_from(&serde_json::from_slice::<sidekiq::Job>(produced.payload()).unwrap()).unwrap();
        assert_eq!((produced.worker(), consumed.worker()), (worker, worker));
        assert_eq!(produced.args::<Value>(), consumed.args::<Value>());
    }

    let app = App::start([Rule::worker("Other").limit(1)]).await;
    let (ran, mut runs) = unbounded_channel();
    let _consumer = app.consumer("default", |processor| processor.register(Report(ran))).await;
    app.gate.enqueue(Sidekiq::parse(r#"{"class":"Report","wrapped":"Other","args":[7]}"#).unwrap()).await.unwrap();
    assert_eq!(runs.recv().await, Some(7));
    assert_eq!(crate::support::counts(&app.gate).await, (0, 0, 0));
}

#[tokio::test]
async fn the_times_of_a_job_that_a_consumer_parks_keep_their_type() {
    let app = App::start([Rule::worker("Report").limit(0)]).await;
    let times = [json!(1_700_000_000_123_u64), json!(1_700_000_000.0), json!(1_700_000_000.25)];
    for (number, time) in times.iter().enumerate() {
        let job = json!({"class": "Report", "queue": "default", "jid": number.to_string(), "args": [7], "retry": true,
            "created_at": time, "failed_at": time, "retried_at": time, "enqueued_at": time});
        redis::<()>(&app.queue, &["LPUSH", "queue:default", &job.to_string()]);
    }
    let consumer = app.consumer("default", |_| ()).await;
    counts_become(&app.gate, (0, 0, 3)).await;
    drop(consumer);
    let fetching = || redis::<String>(&app.queue, &["CLIENT", "LIST"]).contains("flags=b");
    eventually("the consumer has stopped fetching", async || !fetching()).await;

    app.gate.scope("Report").override_limit(3, None).await.unwrap();
    app.gate.shutdown().await.unwrap();
    for time in times {
        let job: Value = serde_json::from_str(&app.fetch().unwrap()).unwrap();
        assert_eq!([&job["created_at"], &job["failed_at"], &job["retried_at"]], [&time; 3]);
    }
}
