//! The servers and jobs of a benchmark.

use std::{
    sync::atomic::{AtomicU64, Ordering::Relaxed},
    time::{Duration, Instant},
};

use jobgate::{
    Gate, Job, Rule, Sidekiq,
    testing::{TestRedis, eventually},
};
use redis::aio::MultiplexedConnection;

pub const PAYLOAD_BYTES: usize = 247;

/// A limit that is never reached.
pub const HIGH: u32 = 1_000_000;

pub struct Stage {
    pub state: TestRedis,
    pub queue: TestRedis,
    /// Where gates reach the state Redis: its own URL, or a proxy's.
    pub gate_url: String,
}

impl Stage {
    pub fn new() -> Self {
        let state = TestRedis::start();
        Self { gate_url: state.url(), state, queue: TestRedis::start() }
    }

    pub async fn gate(&self, rule: Rule) -> Gate {
        let queue = Sidekiq::new(&self.queue.url()).unwrap();
        Gate::builder(&self.gate_url).queue(queue).rule(rule).connect().await.unwrap()
    }

    /// As a producer without the gate does.
    pub async fn push(&self, jobs: &[Job]) {
        let mut connection = connect(&self.queue.url()).await;
        for chunk in jobs.chunks(1000) {
            let mut pipeline = redis::pipe();
            for job in chunk {
                pipeline.lpush(format!("queue:{}", job.queue()), job.payload());
            }
            pipeline.exec_async(&mut connection).await.unwrap();
        }
    }
}

/// The worker `Task`, keyed by its first argument.
pub fn rule(limit: u32, key_limit: u32) -> Rule {
    Rule::worker("Task").limit(limit).key(|job| Ok(job.arg(0)?)).key_limit(key_limit)
}

/// A Sidekiq job of 247 bytes.
pub fn job(queue: &str, key: &str, sleep_ms: u64) -> Job {
    static SERIAL: AtomicU64 = AtomicU64::new(0);
    let jid = SERIAL.fetch_add(1, Relaxed);
    let json = |padding: &str| {
        format!(
            r#"{{"class":"Task","args":["{key}",{sleep_ms},"{padding}"],"queue":"{queue}","retry":true,"jid":"{jid:024x}","created_at":1800000000.123456,"enqueued_at":1800000000.123456}}"#
        )
    };
    Sidekiq::parse(json(&"x".repeat(PAYLOAD_BYTES - json("").len()))).unwrap()
}

pub fn jobs(queue: &str, count: usize, keys: usize, sleep_ms: u64) -> Vec<Job> {
    (0..count).map(|n| job(queue, &format!("tenant/{}", n % keys), sleep_ms)).collect()
}

pub async fn enqueue(gate: &Gate, jobs: Vec<Job>) {
    assert!(gate.enqueue_all(jobs).await.iter().all(Result::is_ok));
}

pub async fn connect(url: &str) -> MultiplexedConnection {
    let config = redis::AsyncConnectionConfig::new().set_response_timeout(None);
    redis::Client::open(url).unwrap().get_multiplexed_async_connection_with_config(&config).await.unwrap()
}

pub async fn command<T: redis::FromRedisValue>(server: &TestRedis, words: &[&str]) -> T {
    redis::cmd(words[0]).arg(&words[1..]).query_async(&mut connect(&server.url()).await).await.unwrap()
}

/// The number after `field` in `INFO`.
pub async fn info(server: &TestRedis, field: &str) -> f64 {
    number_in(&command::<String>(server, &["INFO", "everything"]).await, field).unwrap_or(0.0)
}

fn number_in(info: &str, field: &str) -> Option<f64> {
    info.split(&format!("\n{field}")).nth(1)?.split([',', '\r']).next()?.parse().ok()
}

/// The processor time that a server has used, in the kernel and outside it.
pub async fn processor_seconds(server: &TestRedis) -> f64 {
    processor_seconds_in(&command::<String>(server, &["INFO", "cpu"]).await)
}

pub fn processor_seconds_in(info: &str) -> f64 {
    ["used_cpu_sys:", "used_cpu_user:"].iter().map(|field| number_in(info, field).unwrap()).sum()
}

/// Commands per second over some seconds, those inside scripts included.
pub async fn traffic(server: &TestRedis, seconds: u64) -> f64 {
    let before = info(server, "total_commands_processed:").await;
    tokio::time::sleep(Duration::from_secs(seconds)).await;
    (info(server, "total_commands_processed:").await - before - 1.0) / seconds as f64
}

pub async fn per_second(count: usize, work: impl Future) -> f64 {
    let began = Instant::now();
    work.await;
    count as f64 / began.elapsed().as_secs_f64()
}

/// Works through `items` with this many tasks. Returns items per second.
pub async fn in_tasks<T, F>(tasks: usize, items: &[T], each: impl Fn(T) -> F + Clone + Send + 'static) -> f64
where
    T: Clone + Send + 'static,
    F: Future<Output = ()> + Send,
{
    let shares: Vec<Vec<T>> =
        (0..tasks).map(|task| items.iter().skip(task).step_by(tasks).cloned().collect()).collect();
    per_second(items.len(), async {
        let mut running = tokio::task::JoinSet::new();
        for share in shares {
            let each = each.clone();
            running.spawn(async move {
                for item in share {
                    each(item).await;
                }
            });
        }
        running.join_all().await
    })
    .await
}

/// Three primaries, with no replicas.
pub struct Cluster {
    pub nodes: [TestRedis; 3],
    pub url: String,
}

impl Cluster {
    pub async fn start() -> Self {
        let nodes =
            [(); 3].map(|()| TestRedis::start_with(&["--cluster-enabled", "yes", "--cluster-port", "FREE_PORT"]));
        let addresses = nodes.each_ref().map(|node| format!("127.0.0.1:{}", node.port()));
        let create = std::process::Command::new("redis-cli")
            .args(["--cluster", "create"])
            .args(&addresses)
            .arg("--cluster-yes")
            .output();
        assert!(create.unwrap().status.success());
        for node in &nodes {
            eventually("the Cluster is up", async || {
                command::<String>(node, &["CLUSTER", "INFO"]).await.contains("state:ok")
            })
            .await;
        }
        Self { nodes, url: format!("redis+cluster://{}", addresses.join(",")) }
    }
}
