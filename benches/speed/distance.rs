//! What network latency to the state Redis costs.

use std::time::Duration;

use crate::{
    proxy::delayed,
    stage::{HIGH, Stage, connect, per_second},
    table::{Target, ratio, rounds},
    workloads::{Way, drain_on},
};

/// Both sides of a comparison go through the proxy, so that its own cost is not counted as latency.
fn stage(delay: Duration) -> Stage {
    let stage = Stage::new();
    Stage { gate_url: delayed(&stage.state, delay), ..stage }
}

async fn compare(workload: &str, unit: &str, measure: impl AsyncFn(Stage) -> f64) {
    let [mut far, mut near] = [Vec::new(), Vec::new()];
    for _ in 0..rounds() {
        far.push(measure(stage(Duration::from_millis(1))).await);
        near.push(measure(stage(Duration::ZERO)).await);
    }
    ratio(&format!("state Redis 1 ms away each way, over none: {workload}"), &far, &near, unit, Target::None);
}

pub async fn network_latency() {
    compare("a PING", "ms", async |stage| {
        let mut connection = connect(&stage.gate_url).await;
        let pings = async {
            for _ in 0..100 {
                redis::cmd("PING").exec_async(&mut connection).await.unwrap();
            }
        };
        1000.0 / per_second(100, pings).await
    })
    .await;
    compare("a slot's idle time between 10 ms jobs at limit 8", "ms", async |stage| {
        let (seconds, busy) = drain_on(stage, Way::Enqueued, 800, 10, 8, 32).await;
        1000.0 * (8.0 * seconds - busy) / 800.0
    })
    .await;
    compare("no-op jobs in one process of 32 threads, both layers", "jobs/s", async |stage| {
        5000.0 / drain_on(stage, Way::Enqueued, 5000, 0, HIGH, 32).await.0
    })
    .await;
}
