//! A backlog that is compressed, and spread over a Cluster.

use std::time::{Duration, Instant, SystemTime, UNIX_EPOCH};

use jobgate::{
    Defer, Gate, Job, Sidekiq,
    testing::{MemoryQueue, TestRedis},
};
use tokio_util::task::AbortOnDropHandle;

use crate::{
    backlog::resident_megabytes,
    stage::{Cluster, HIGH, Stage, command, enqueue, in_tasks, info, per_second, rule},
    table::{Target, ratio, rounds, row},
};

/// A Sidekiq job of about 250 bytes, whose id, record and times differ from its neighbours' as real ones do.
fn job(number: usize, lanes: usize) -> Job {
    let (jid, record, lane) = (fastrand::u128(..1 << 96), fastrand::u32(..10_000_000), number % lanes);
    let now = SystemTime::now().duration_since(UNIX_EPOCH).unwrap().as_secs_f64();
    let args = format!(r#"["tenant/{lane}",{number},{{"project_id":{record},"action":"reindex","notify":false}}]"#);
    let times = format!(r#""created_at":{now:.6},"enqueued_at":{:.6}"#, now + fastrand::f64() / 1e4);
    let rest = r#""queue":"default","retry":true,"backtrace":20,"locale":"en""#;
    Sidekiq::parse(format!(r#"{{"class":"Task","args":{args},{rest},"jid":"{jid:024x}",{times}}}"#)).unwrap()
}

struct Fleet {
    gate: Gate,
    queue: MemoryQueue,
    resume_loop: AbortOnDropHandle<()>,
}

impl Fleet {
    async fn deferred(url: &str) -> Self {
        let queue = MemoryQueue::default();
        let gate = Gate::builder(url).queue(queue.clone()).rule(rule(HIGH, HIGH)).connect().await.unwrap();
        gate.defer("Task", Defer::FULLY).await.unwrap();
        let resuming = tokio::spawn(gate.resume_loop().run(std::future::pending::<()>()));
        Self { gate, queue, resume_loop: AbortOnDropHandle::new(resuming) }
    }

    async fn park(&self, count: usize, lanes: usize) {
        for first in (0..count).step_by(20_000) {
            let mut jobs = Vec::from_iter(first..count.min(first + 20_000));
            jobs.sort_by_key(|number| number % lanes);
            enqueue(&self.gate, jobs.into_iter().map(|number| job(number, lanes)).collect()).await;
        }
    }

    /// Lifts the flag, and runs this many jobs. Returns jobs per second.
    async fn drain(&self, count: usize) -> f64 {
        let (gate, queue) = (self.gate.clone(), self.queue.clone());
        self.gate.defer("Task", Defer::OFF).await.unwrap();
        let each = move |()| {
            let (gate, queue) = (gate.clone(), queue.clone());
            async move { while gate.perform(queue.pop().await, async |_| ()).await.ran().is_none() {} }
        };
        in_tasks(32, &vec![(); count], each).await
    }
}

async fn has_chunks_to_move(node: &TestRedis) -> bool {
    for index in command::<Vec<String>>(node, &["KEYS", "*:due"]).await {
        let due: Vec<String> = command(node, &["ZRANGE", &index, "0", "-1"]).await;
        if due.iter().any(|item| ["pack:", "new:", "spent:"].iter().any(|kind| item.starts_with(kind))) {
            return true;
        }
    }
    false
}

/// Waits until the resume loop has nothing left to move.
pub async fn until_packed(nodes: &[TestRedis]) {
    for node in nodes {
        while has_chunks_to_move(node).await {
            tokio::time::sleep(Duration::from_millis(200)).await;
        }
    }
}

/// Each node's memory, without its clients' buffers.
async fn memory(nodes: &[TestRedis]) -> Vec<f64> {
    let mut bytes = Vec::new();
    for node in nodes {
        bytes.push(info(node, "used_memory:").await - info(node, "mem_clients_normal:").await);
    }
    bytes
}

pub async fn spread_memory() {
    for (count, lanes, named) in [
        (1_000_000, 1, "1,000,000 paused jobs in one lane"),
        (1_000_000, 100, "1,000,000 paused jobs in 100 lanes"),
        (1_000_000, 10_000, "1,000,000 paused jobs in 10,000 lanes"),
        (300_000, 300_000, "300,000 keys of one job each"),
    ] {
        let cluster = Cluster::start().await;
        let fleet = Fleet::deferred(&cluster.url).await;
        let empty = memory(&cluster.nodes).await;
        fleet.park(count, lanes).await;
        until_packed(&cluster.nodes).await;
        let used = Vec::from_iter(memory(&cluster.nodes).await.iter().zip(empty).map(|(now, empty)| now - empty));
        let (all, target) =
            (used.iter().sum::<f64>(), |most| if lanes <= 100 { Target::AtMost(most) } else { Target::None });
        let payload = format!("the payload is {} bytes", job(count / 2, lanes).payload().len());
        row(
            &format!("{named}: memory per job, on three nodes"),
            &[all / count as f64],
            " bytes",
            target(70.0),
            &payload,
        );
        row(
            "the largest node's share of that",
            &[used.into_iter().fold(0.0, f64::max) / all * 100.0],
            "%",
            target(45.0),
            "",
        );
    }
}

pub async fn spread_drain() {
    const JOBS: usize = 100_000;
    let (mut spread, mut plain) = (Vec::new(), Vec::new());
    for _ in 0..rounds() {
        for (is_packed, speeds) in [(true, &mut spread), (false, &mut plain)] {
            let cluster = Cluster::start().await;
            let fleet = Fleet::deferred(&cluster.url).await;
            if !is_packed {
                fleet.resume_loop.abort();
            }
            fleet.park(JOBS, 1).await;
            if is_packed {
                until_packed(&cluster.nodes).await;
            }
            speeds.push(fleet.drain(JOBS).await);
        }
    }
    ratio("draining a spread backlog, over one that is not", &spread, &plain, "jobs/s", Target::AtLeast(0.9));
}

pub async fn spread_bulk() {
    const JOBS: usize = 200_000;
    let (stage, jobs) = (Stage::new(), Vec::from_iter((0..JOBS).map(|number| job(number, 1))));
    let (mut ours, mut theirs, mut packing) = (Vec::new(), Vec::new(), Vec::new());
    let cluster = Cluster::start().await;
    let fleet = Fleet::deferred(&cluster.url).await;
    fleet.park(20_000, 1).await;
    for _ in 0..rounds() {
        until_packed(&cluster.nodes).await;
        theirs.push(per_second(JOBS, stage.push(&jobs)).await);
        command::<()>(&stage.queue, &["FLUSHALL"]).await;
        let began = Instant::now();
        // The loop comes a second after the first job, so this has it at work while the others arrive.
        let packing_now = async { fleet.gate.resume_loop().pass().await.unwrap() };
        fleet.park(2000, 1).await;
        ours.push(tokio::join!(per_second(JOBS, enqueue(&fleet.gate, jobs.clone())), packing_now).0);
        until_packed(&cluster.nodes).await;
        packing.push(JOBS as f64 / began.elapsed().as_secs_f64());
    }
    ratio("bulk enqueue into a spread lane, over pipelined LPUSH", &ours, &theirs, "jobs/s", Target::AtLeast(0.5));
    let note = "from the first enqueue until the loop is idle";
    row("jobs parked and packed a second", &packing, "", Target::AtLeast(20_000.0), note);
}

/// It takes many minutes, so it runs only when it is named.
pub async fn ten_million() {
    const JOBS: usize = 10_000_000;
    let cluster = Cluster::start().await;
    let (fleet, mut largest) = (Fleet::deferred(&cluster.url).await, 0.0_f64);
    let watch = async {
        loop {
            largest = largest.max(resident_megabytes());
            tokio::time::sleep(Duration::from_millis(250)).await;
        }
    };
    let work = async {
        fleet.park(JOBS, 1).await;
        until_packed(&cluster.nodes).await;
        let stored = memory(&cluster.nodes).await;
        fleet.gate.defer("Task", Defer::OFF).await.unwrap();
        for first in (0..JOBS).step_by(250) {
            let mut runs = Vec::new();
            for number in first..first + 250 {
                let job = fleet.queue.pop().await;
                assert_eq!(job.arg(1), Ok(number), "each job comes once, and in order");
                runs.push(fleet.gate.perform(job, async |_| ()));
            }
            assert!(futures_util::future::join_all(runs).await.into_iter().all(|run| run.ran().is_some()));
        }
        fleet.gate.shutdown().await.unwrap();
        let status = fleet.gate.status().await.unwrap();
        assert_eq!((status.parked, status.ready, fleet.queue.jobs().len()), (0, 0, 0));
        stored
    };
    let stored = tokio::select! { stored = work => stored, () = watch => unreachable!() };
    let nodes = format!("the nodes held {:.0?} MB", Vec::from_iter(stored.iter().map(|bytes| bytes / 1e6)));
    row(
        "10,000,000 jobs parked and run in order: the process at most",
        &[largest],
        " MB",
        Target::AtMost(200.0),
        &nodes,
    );
}
