//! Drives a simulated database past its capacity, and draws the limit that follows its health.
//!
//!     cargo run --features testing --example health > docs/health.svg

use std::{
    sync::atomic::{AtomicU32, Ordering::SeqCst},
    time::Duration,
};

use jobgate::{
    BoxError, Gate, Health, Job, Rule,
    testing::{MemoryQueue, TestRedis},
};

const WORKERS: u32 = 60;
const QUERY: Duration = Duration::from_millis(20);
const SAMPLE: Duration = Duration::from_millis(50);

/// The database serves this many queries at full speed. Past that, they all slow down.
static CAPACITY: AtomicU32 = AtomicU32::new(0);
static QUERIES: AtomicU32 = AtomicU32::new(0);
/// How long the last query took, in percent of its normal time.
static LAG: AtomicU32 = AtomicU32::new(100);

async fn query() {
    let lag = (100 * (QUERIES.fetch_add(1, SeqCst) + 1) / CAPACITY.load(SeqCst)).max(100);
    tokio::time::sleep(QUERY * lag / 100).await;
    LAG.store(lag, SeqCst);
    QUERIES.fetch_sub(1, SeqCst);
}

async fn health() -> Result<Health, BoxError> {
    Ok(match LAG.load(SeqCst) {
        ..=110 => Health::Healthy,
        111..=175 => Health::Strained,
        _ => Health::Failing,
    })
}

/// Each sample is the capacity and the limit.
fn picture(samples: &[[i64; 2]]) -> String {
    let (x, y) = (|sample: usize| 40 + sample * 580 / samples.len(), |jobs: i64| 220 - jobs * 3);
    let line = |series: usize| -> String {
        samples.iter().enumerate().map(|(at, sample)| format!("{},{} ", x(at), y(sample[series]))).collect()
    };
    let grid = |jobs| {
        format!(
            r##"<path d="M40 {0}H620" stroke="#ddd"/><text x="32" y="{0}" dy="4" text-anchor="end">{jobs}</text>"##,
            y(jobs)
        )
    };
    let tick =
        |at| format!(r#"<text x="{}" y="238" text-anchor="middle">{} s</text>"#, x(at), (SAMPLE * at as u32).as_secs());
    let marks: String =
        [0, 20, 40, 60].map(grid).into_iter().chain((0..samples.len()).step_by(100).map(tick)).collect();
    format!(
        r##"<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 640 250" font-family="sans-serif" font-size="12">
<rect width="640" height="250" fill="#fff"/>{marks}
<polyline points="{}" fill="none" stroke="#c2410c" stroke-width="2" stroke-dasharray="6 4"/>
<polyline points="{}" fill="none" stroke="#1d4ed8" stroke-width="2"/>
<text x="40" y="22" fill="#1d4ed8">the worker's limit</text>
<text x="170" y="22" fill="#c2410c">the database's capacity, in queries at once</text>
</svg>"##,
        line(0),
        line(1)
    )
}

#[tokio::main]
async fn main() -> Result<(), BoxError> {
    let (redis, queue) = (TestRedis::start(), MemoryQueue::default());
    let rule = Rule::worker("Import").limit(WORKERS).health(Duration::from_millis(250), health).health_floor(2);
    let gate = Gate::builder(redis.url()).queue(queue.clone()).rule(rule).connect().await?;
    for result in gate.enqueue_all((0..50_000).map(|n| Job::new(n.to_string(), "Import", "default", "[]"))).await {
        result?;
    }

    let (mut samples, mut fleet) = (Vec::new(), tokio::task::JoinSet::new());
    CAPACITY.store(WORKERS, SeqCst);
    fleet.spawn(gate.resume_loop().run(std::future::pending::<()>()));
    for _ in 0..WORKERS {
        let (gate, queue) = (gate.clone(), queue.clone());
        fleet.spawn(async move {
            loop {
                let _ = gate.perform(queue.pop().await, |_| query()).await;
            }
        });
    }
    let mut clock = tokio::time::interval(SAMPLE);
    for (capacity, seconds) in [(WORKERS, 2), (20, 10), (40, 10)] {
        CAPACITY.store(capacity, SeqCst);
        for _ in 0..seconds * 1000 / SAMPLE.as_millis() {
            clock.tick().await;
            samples.push([capacity.into(), gate.scope("Import").status().await?.limit.into()]);
        }
    }
    println!("{}", picture(&samples));
    Ok(())
}
