//! Large backlogs.

use std::time::{Duration, Instant};

use jobgate::{Defer, Gate, JobState, testing::TestRedis};
use redis::AsyncCommands;

use crate::{
    peers::sorted_set_deferral,
    profile::bytes_in,
    proxy::Meter,
    runner::Runner,
    scheduler::InMemory,
    spread::until_packed,
    stage::{HIGH, PAYLOAD_BYTES, Stage, command, connect, enqueue, info, jobs, per_second, rule, traffic},
    table::{Target, longest_call_row, median, ratio, rounds, row},
    workloads::{Way, drain},
};

async fn park(gate: &Gate, count: usize, keys: usize) {
    for parked in (0..count).step_by(100_000) {
        enqueue(gate, jobs("default", (count - parked).min(100_000), keys, 0)).await;
    }
}

pub async fn million() {
    let stage = Stage::new();
    let gate = stage.gate(rule(HIGH, HIGH)).await;
    gate.defer("Task", Defer::FULLY).await.unwrap();
    let peer = sorted_set_deferral(&Stage::new().queue, &jobs("default", 20_000, 1, 0)).await;
    let tending = tokio::spawn(gate.resume_loop().run(std::future::pending::<()>()));
    for (more, all, peer) in
        [(20_000, "20,000", format!("sorted-set deferral: {peer:.0}")), (980_000, "1,000,000", String::new())]
    {
        park(&gate, more, 1).await;
        until_packed(std::slice::from_ref(&stage.state)).await;
        let commands = traffic(&stage.state, 10).await + traffic(&stage.queue, 1).await;
        let workload = format!("commands/s from one process, {all} paused and packed");
        row(&workload, &[commands], "", Target::AtMost(20.0), &peer);
    }
    tending.abort();

    gate.defer("Task", Defer::OFF).await.unwrap();
    let (mut ours, mut theirs, mut deepest) = (Vec::new(), Vec::new(), 0.0_f64);
    let mut queue = connect(&stage.queue.url()).await;
    for round in 1..=rounds() {
        theirs.push(50_000.0 / drain(Way::Ungated, 50_000, 0, HIGH, 32).await.0);
        let (gate, status) = (stage.gate(rule(HIGH, HIGH)).await, gate.status().await.unwrap());
        let slice = if round < rounds() { 1_000_000 / rounds() } else { (status.parked + status.ready) as usize };
        let watch = async {
            loop {
                deepest = deepest.max(queue.llen("queue:default").await.unwrap());
                tokio::time::sleep(Duration::from_millis(10)).await;
            }
        };
        tokio::select! {
            (seconds, _) = Runner::start(&stage, "default", 32, Some(&gate)).await.finish(slice) => ours.push(slice as f64 / seconds),
            _ = watch => unreachable!(),
        }
        gate.shutdown().await.unwrap();
    }
    ratio("1,000,000 parked, flag lifted, over ungated", &ours, &theirs, "jobs/s", Target::AtLeast(0.8));
    row("the deepest queue meanwhile", &[deepest], "", Target::AtMost(1000.0), "");
}

pub async fn bulk() {
    let (stage, jobs) = (Stage::new(), jobs("default", 200_000, 1, 0));
    let (mut ours, mut theirs) = (Vec::new(), Vec::new());
    for _ in 0..rounds() {
        let gate = stage.gate(rule(0, HIGH)).await;
        ours.push(per_second(jobs.len(), enqueue(&gate, jobs.clone())).await);
        theirs.push(per_second(jobs.len(), stage.push(&jobs)).await);
        command::<()>(&stage.state, &["FLUSHALL"]).await;
        command::<()>(&stage.queue, &["FLUSHALL"]).await;
    }
    ratio("bulk enqueue into a paused lane, over pipelined LPUSH", &ours, &theirs, "jobs/s", Target::AtLeast(0.5));
}

pub fn resident_megabytes() -> f64 {
    let ps =
        std::process::Command::new("ps").args(["-o", "rss=", "-p", &std::process::id().to_string()]).output().unwrap();
    String::from_utf8_lossy(&ps.stdout).trim().parse::<f64>().unwrap() / 1024.0
}

pub async fn keys() {
    const SLICE: usize = 40_000;
    let mut fleets = Vec::new();
    for keys in [10, 10_000, 100_000] {
        let state = TestRedis::start();
        let fleet = InMemory::connect(&state.url(), [rule(64, 64)]).await;
        park(&fleet.gate, 100_000 + SLICE * rounds(), keys).await;
        fleets.push((fleet, state, Vec::new()));
    }
    let before = resident_megabytes();
    for _ in 0..rounds() {
        for (fleet, _, costs) in &mut fleets {
            costs.push(1e6 / fleet.run(64, SLICE).await);
        }
    }
    let growth = resident_megabytes() - before;
    for (fleet, keys) in [(1, "10,000"), (2, "100,000")] {
        ratio(
            &format!("cost per job, {keys} keys with a backlog, over 10"),
            &fleets[fleet].2,
            &fleets[0].2,
            "µs",
            Target::AtMost(1.5),
        );
    }
    row("growth of the process meanwhile", &[growth], " MB", Target::None, "");
}

/// No resume loop runs here, so nothing is compressed.
pub async fn job_memory() {
    const JOBS: usize = 1_000_000;
    let stage = Stage::new();
    let gate = stage.gate(rule(0, HIGH)).await;
    let before = info(&stage.state, "used_memory:").await;
    park(&gate, JOBS, 1).await;
    let bytes = (info(&stage.state, "used_memory:").await - before) / JOBS as f64;
    let most = Target::AtMost(PAYLOAD_BYTES as f64 + 64.0);
    row("Redis memory per parked 247-byte job, uncompressed", &[bytes], " bytes", most, "");
}

pub async fn key_memory() {
    const KEYS: usize = 20_000;
    let stage = Stage::new();
    let gate = stage.gate(rule(0, 8)).await;
    park(&gate, 1, 1).await;
    let before = info(&stage.state, "used_memory:").await;
    park(&gate, KEYS, KEYS).await;
    let bytes = (info(&stage.state, "used_memory:").await - before) / KEYS as f64;
    let mut parts = vec![format!("its list {:.0}", bytes_in(&stage.state, "lane:Task\ttenant/12345").await)];
    for name in ["semaphores", "keys", "waits", "line:w:Task"] {
        parts.push(format!("`{name}` {:.0}", bytes_in(&stage.state, name).await / KEYS as f64));
    }
    row(
        "Redis memory per key with one parked 247-byte job",
        &[bytes],
        " bytes",
        Target::AtMost(500.0),
        &parts.join(", "),
    );
}

pub async fn inspection() {
    let stage = Stage::new();
    park(&stage.gate(rule(0, 8)).await, 1_000_000, 100_000).await;
    let meter = Meter::before(&stage.state);
    let gate = Gate::builder(&meter.url).connect().await.unwrap();
    let (scope, mut times) = (gate.scope("Task"), [(); 4].map(|()| Vec::new()));
    for _ in 0..rounds() {
        for (question, times) in times.iter_mut().enumerate() {
            let began = Instant::now();
            match question {
                0 => assert_eq!(gate.status().await.unwrap().parked, 1_000_000),
                1 => assert!(scope.why().await.unwrap().command.is_some()),
                2 => assert_eq!(scope.keys(50_000, 50).await.unwrap().len(), 50),
                _ => assert_eq!(scope.jobs(JobState::Parked).list(0, 50).await.unwrap().len(), 50),
            }
            times.push(began.elapsed().as_secs_f64() * 1000.0);
        }
    }
    let [status, why, keys, jobs] = times.map(|times| median(&times));
    let medians = format!("; status {status:.1} ms, why {why:.1} ms, 50 keys {keys:.1} ms, 50 jobs {jobs:.1} ms");
    longest_call_row("inspecting 100,000 keys and 1,000,000 jobs", &meter.take(), &medians);
}
