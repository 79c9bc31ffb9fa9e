//! apalis, on apalis-redis.

use std::{collections::HashMap, task::Poll, time::Duration};

use apalis::prelude::*;
use apalis_redis::{Config, ConnectionManager, RedisStorage};
use futures_util::{Stream, stream};
use jobgate::{
    Apalis, Enqueued, Error, Gate, Job, Lease, OriginalId, Queue, Rule, async_trait,
    testing::{Probe, Runner, TestRedis, check_conformance, eventually},
};
use serde::{Deserialize, Serialize, de::DeserializeOwned};
use tokio::sync::mpsc::{UnboundedReceiver, unbounded_channel};
use tokio_util::task::AbortOnDropHandle;

use crate::support::{counts_become, redis, script_calls};

/// Wakes a worker to fetch. `poll_with_interval` can miss a wake-up, and then sleeps until the next heartbeat.
pub fn ticks() -> impl Stream<Item = ()> + Unpin {
    let mut interval = tokio::time::interval(Duration::from_millis(10));
    stream::poll_fn(move |context| {
        while interval.poll_tick(context).is_ready() {}
        Poll::Pending
    })
}

/// Without time-outs: an apalis worker ends at its first, which a busy machine would cause.
pub async fn storage<Args>(redis: &TestRedis, queue: &str) -> RedisStorage<Args> {
    let patient = redis::aio::ConnectionManagerConfig::new().set_response_timeout(None).set_connection_timeout(None);
    let connection = ConnectionManager::new_with_config(redis::Client::open(redis.url()).unwrap(), patient);
    RedisStorage::new(connection.await.unwrap()).with_config(Config::default().queue(queue))
}

struct ApalisRedis {
    redis: TestRedis,
    storage: RedisStorage<u32>,
}

#[async_trait]
impl Runner for ApalisRedis {
    type Queue = Apalis;

    async fn start() -> Self {
        let redis = TestRedis::start();
        Self { storage: storage(&redis, "probes").await, redis }
    }

    fn queue(&self) -> Apalis {
        Apalis::new(&self.redis.url()).unwrap()
    }

    fn job(&self, number: u32) -> Job {
        Apalis::job(Probe::WORKER, &self.storage, number).unwrap()
    }

    async fn enqueue_directly(&self, number: u32) {
        self.storage.clone().push(number).await.unwrap();
    }

    async fn consume(&self, gate: Gate, concurrency: usize, probe: Probe) {
        async fn handle(number: u32, id: OriginalId, attempt: Attempt, probe: Data<Probe>) -> Result<(), BoxDynError> {
            probe.run(number, &id.to_string(), attempt.current() - 1).await
        }
        let stopping = probe.stopping();
        let worker = WorkerBuilder::new(RandomId::default().to_string())
            .backend(self.storage.clone().poll_with_stream(ticks()))
            .concurrency(concurrency)
            .layer(gate.apalis_layer(Probe::WORKER, &self.storage))
            .data(probe)
            .build(handle);
        let stop = async {
            stopping.await;
            Ok::<_, WorkerError>(())
        };
        worker.run_until(stop).await.unwrap();
    }
}

#[tokio::test]
async fn conforms() {
    check_conformance::<ApalisRedis>().await;
}

pub async fn gate(state: &TestRedis, queue: &TestRedis, rules: impl IntoIterator<Item = Rule>) -> Gate {
    let builder = Gate::builder(state.url()).queue(Apalis::new(&queue.url()).unwrap());
    builder.rules(rules).timeout(Duration::from_secs(10)).connect().await.unwrap()
}

/// Runs a worker, and reports each task that reaches its handler.
pub fn work<Args>(gate: &Gate, worker: &str, storage: &RedisStorage<Args>) -> Seen<Args>
where
    Args: Serialize + DeserializeOwned + Send + Sync + Unpin + 'static,
{
    let (seen, tasks) = unbounded_channel();
    let handler = tower::service_fn(move |task: Task<Args>| {
        std::future::ready(seen.send(task).map_err(|_| String::from("over")))
    });
    let worker = WorkerBuilder::new(worker)
        .backend(storage.clone().poll_with_stream(ticks()))
        .layer(gate.apalis_layer(worker, storage))
        .build(handler);
    Seen { tasks, _worker: AbortOnDropHandle::new(tokio::spawn(async { worker.run().await.unwrap() })) }
}

pub struct Seen<Args> {
    tasks: UnboundedReceiver<Task<Args>>,
    _worker: AbortOnDropHandle<()>,
}

impl<Args> Seen<Args> {
    pub async fn next(&mut self) -> Task<Args> {
        tokio::time::timeout(Duration::from_secs(60), self.tasks.recv()).await.expect("a task starts").unwrap()
    }
}

#[tokio::test]
async fn a_parked_task_is_done_for_apalis_and_resumes_with_all_that_it_had() {
    let (state, queue) = (TestRedis::start(), TestRedis::start());
    let gate = gate(&state, &queue, [Rule::worker("Report").limit(1)]).await;
    gate.scope("Report").pause(None).await.unwrap();
    let reports = storage::<u32>(&queue, "reports").await;
    let config = reports.get_config().clone().idempotency_ttl(Some(Duration::from_secs(3600)));
    let mut reports = reports.with_config(config);
    let metadata = MetadataStore::from_map([("trace".into(), "abc".into())].into());
    let task = TaskBuilder::new(7).task_id(TaskId::from_string("first")).with_metadata(metadata);
    reports.push_task(task.attempt(2).max_attempts(9).idempotency_key("once").build()).await.unwrap();

    let mut seen = work(&gate, "Report", &reports);
    counts_become(&gate, (0, 0, 1)).await;
    eventually("it is acknowledged", async || redis(&queue, &["SISMEMBER", "reports:done", "first"])).await;
    let stored: HashMap<String, String> = redis(&queue, &["HGETALL", "reports:meta:first"]);
    assert_eq!((&*stored["status"], &*stored["attempts"]), ("Done", "2"));
    assert_eq!(redis::<u32>(&queue, &["EXISTS", "reports:active", "reports:scheduled", "reports:inflight:Report"]), 0);
    assert!(redis::<bool>(&queue, &["EXISTS", "reports:idempotency:once"]));

    gate.scope("Report").unpause().await.unwrap();
    let task = seen.next().await;
    assert_eq!((task.args, task.attempt(), task.max_attempts()), (7, 3, Some(9)));
    assert_eq!((task.metadata().get("trace"), task.idempotency_key()), (Some("abc"), Some("once")));
    assert_eq!(task.extract::<OriginalId>().await.unwrap().to_string(), "first");
    assert!(task.task_id().unwrap().as_ulid().is_some());
    assert!(task.data().get::<Lease>().is_some_and(|lease| !lease.is_lost()));
}

#[derive(Debug, PartialEq, Serialize, Deserialize)]
struct SyncTenant {
    tenant: u64,
}

#[tokio::test]
async fn one_gate_serves_several_queues_and_task_types() {
    let (state, queue) = (TestRedis::start(), TestRedis::start());
    let by_tenant = Rule::worker("Sync").key(|job| Ok(job.args::<SyncTenant>()?.tenant.to_string())).key_limit(1);
    let gate = gate(&state, &queue, [by_tenant, Rule::worker("Mail").limit(1)]).await;
    let (syncs, mails, logs) =
        (storage(&queue, "syncs").await, storage(&queue, "mails").await, storage(&queue, "logs").await);
    let sync = |tenant| Apalis::job("Sync", &syncs, SyncTenant { tenant }).unwrap();
    let mail = |to: &str| Apalis::job("Mail", &mails, to.to_owned()).unwrap();
    let unruled = Apalis::job("Log", &logs, (1, true)).unwrap();

    let outcomes = gate.enqueue_all([sync(1), sync(1), sync(2), mail("a"), mail("b"), unruled.clone()]).await;
    use Enqueued::{Parked, Ready};
    assert_eq!(Vec::from_iter(outcomes.into_iter().map(Result::unwrap)), [Ready, Parked, Ready, Ready, Parked, Ready]);

    let (mut syncs, mut mails) = (work(&gate, "Sync", &syncs), work(&gate, "Mail", &mails));
    let mut tenants = [syncs.next().await, syncs.next().await, syncs.next().await].map(|task| task.args.tenant);
    tenants.sort_unstable();
    assert_eq!(tenants, [1, 1, 2]);
    assert_eq!([mails.next().await.args, mails.next().await.args], ["a", "b"]);
    let log = work(&gate, "Log", &logs).next().await;
    assert_eq!((log.args, &*log.task_id().unwrap().to_string()), ((1, true), unruled.id()));
}

#[tokio::test]
async fn a_scheduled_task_passes_untouched_and_is_limited_when_due() {
    let (state, queue) = (TestRedis::start(), TestRedis::start());
    let gate = gate(&state, &queue, [Rule::worker("Report").limit(0)]).await;
    let reports = storage::<u32>(&queue, "reports").await;
    let task = TaskBuilder::new(7).run_in_hours(1).build();
    let job = Apalis::job_from_task("Report", &reports, &task).unwrap();
    assert_eq!(gate.enqueue(job.clone()).await.unwrap(), Enqueued::Scheduled);
    assert_eq!(redis::<Option<u64>>(&queue, &["ZSCORE", "reports:scheduled", job.id()]), task.run_at());
    assert_eq!(Apalis::new(&queue.url()).unwrap().depth("reports").await.unwrap(), Some(0));

    let mut seen = work(&gate, "Report", &reports);
    redis::<()>(&queue, &["ZADD", "reports:scheduled", "1", job.id()]);
    counts_become(&gate, (0, 0, 1)).await;
    gate.scope("Report").override_limit(1, None).await.unwrap();
    assert_eq!(seen.next().await.args, 7);
}

#[tokio::test]
async fn more_tasks_than_apalis_can_promote_at_once_are_fetched_in_order() {
    let (state, queue) = (TestRedis::start(), TestRedis::start());
    let gate = gate(&state, &queue, []).await;
    let reports = storage::<u32>(&queue, "reports").await;
    for first in (0..9000).step_by(500) {
        let jobs = (first..first + 500).map(|number| Apalis::job("Report", &reports, number).unwrap());
        assert!(gate.enqueue_all(jobs).await.iter().all(Result::is_ok));
    }
    let mut seen = work(&gate, "Report", &reports);
    for number in 0..30 {
        assert_eq!(seen.next().await.args, number);
    }
}

#[tokio::test]
async fn what_cannot_be_pushed_is_refused_without_arguments_or_passwords() {
    let (state, queue) = (TestRedis::start(), TestRedis::start());
    let mails = storage::<String>(&queue, "mails").await;
    let keyed = TaskBuilder::new("secret".to_owned()).idempotency_key("once").build();
    let keyed = Apalis::job_from_task("Mail", &mails, &keyed).unwrap_err();
    assert!(matches!(&keyed, Error::InvalidJob(why) if why.contains("idempotency key")), "{keyed}");

    let foreign = gate(&state, &queue, []).await.enqueue(Job::new("1", "Mail", "mails", "secret")).await.unwrap_err();
    assert!(matches!(foreign.reason(), Error::InvalidJob(why) if why.contains("Apalis::job")), "{foreign}");

    let locked = TestRedis::start_with(&["--requirepass", "right"]);
    let apalis = Apalis::new(&format!("redis://:secret@127.0.0.1:{}", locked.port())).unwrap();
    let refused = apalis.push(&[Apalis::job("Mail", &mails, "secret".into()).unwrap()]).await.unwrap_err();
    let shown = format!("{keyed:?} {foreign:?} {apalis:?} {refused:?}");
    assert!(!shown.contains("secret"), "{shown}");
}

#[tokio::test]
async fn a_task_that_could_not_be_parked_goes_to_the_dead_set() {
    #[derive(Deserialize)]
    struct OneWay(#[expect(dead_code)] u32);

    impl Serialize for OneWay {
        fn serialize<S: serde::Serializer>(&self, _: S) -> Result<S::Ok, S::Error> {
            Err(serde::ser::Error::custom("secret"))
        }
    }

    let (state, queue) = (TestRedis::start(), TestRedis::start());
    let gate = gate(&state, &queue, [Rule::worker("Report").limit(1)]).await;
    let task = TaskBuilder::new(7).task_id(TaskId::from_string("first")).build();
    storage::<u32>(&queue, "reports").await.push_task(task).await.unwrap();
    let _seen = work(&gate, "Report", &storage::<OneWay>(&queue, "reports").await);
    eventually("it is dead", async || redis(&queue, &["SISMEMBER", "reports:dead", "first"])).await;
    let result: String = redis(&queue, &["HGET", "reports:meta:first", "result"]);
    assert!(result.contains("cannot be written as JSON") && !result.contains("secret"), "{result}");
}

#[tokio::test]
async fn a_task_that_a_full_redis_cannot_park_goes_round_as_one_task() {
    let (state, queue) = (TestRedis::start(), TestRedis::start());
    let gate = gate(&state, &queue, [Rule::worker("Report").limit(1)]).await;
    gate.scope("Report").pause(None).await.unwrap();
    redis::<()>(&state, &["CONFIG", "SET", "maxmemory", "1"]);
    let mut reports = storage::<u32>(&queue, "reports").await;
    reports.push(7).await.unwrap();

    let calls_before = script_calls(&state);
    let mut seen = work(&gate, "Report", &reports);
    eventually("it has gone round a few times", async || script_calls(&state) >= calls_before + 5).await;
    assert_eq!(redis::<u64>(&queue, &["HLEN", &reports.get_config().job_data_hash()]), 2, "the task and its copy");
    redis::<()>(&state, &["CONFIG", "SET", "maxmemory", "0"]);
    gate.scope("Report").unpause().await.unwrap();
    assert_eq!(seen.next().await.args, 7);
}
