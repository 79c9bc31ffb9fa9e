//! What jobgate is measured against.

use std::{process::Command, sync::Arc, time::Duration};

use jobgate::{Job, testing::TestRedis};
use redis::{AsyncCommands, Script};

use crate::stage::{HIGH, Stage, connect, in_tasks, traffic};

const ACQUIRE: &str = "if redis.call('ZCARD', KEYS[1]) < tonumber(ARGV[1]) then \
    return redis.call('ZADD', KEYS[1], ARGV[2], ARGV[3]) end return 0";
const RELEASE: &str = "return redis.call('ZREM', KEYS[1], ARGV[1])";

/// One small script to acquire and one to release, on a multiplexed connection. Returns jobs per second.
pub async fn bare_semaphore(server: &TestRedis, tasks: usize, jobs: &[Job]) -> f64 {
    let scripts = Arc::new((Script::new(ACQUIRE), Script::new(RELEASE)));
    let connection = connect(&server.url()).await;
    in_tasks(tasks, jobs, move |job| {
        let (mut connection, scripts) = (connection.clone(), scripts.clone());
        async move {
            let mut acquire = scripts.0.key("semaphore");
            let taken: bool =
                acquire.arg(HIGH).arg(1_800_000_000).arg(job.id()).invoke_async(&mut connection).await.unwrap();
            let freed: bool = scripts.1.key("semaphore").arg(job.id()).invoke_async(&mut connection).await.unwrap();
            assert!(taken && freed);
        }
    })
    .await
}

/// The same semaphore around each job in the queue, from workers that have a connection each.
pub fn bare_semaphore_in_threads(stage: &Stage, workers: usize, job_takes: Duration) {
    let (acquire, release) = (Script::new(ACQUIRE), Script::new(RELEASE));
    let work = |worker: usize| {
        let [mut state, mut queue] = [&stage.state, &stage.queue]
            .map(|server| redis::Client::open(server.url()).unwrap().get_connection().unwrap());
        // Workers in step would share each of Redis's wake-ups, as those of a fleet do not.
        std::thread::sleep(job_takes * worker as u32 / workers as u32);
        while redis::cmd("RPOP").arg("queue:default").query::<Option<Vec<u8>>>(&mut queue).unwrap().is_some() {
            let taken: bool = acquire.key("semaphore").arg(HIGH).arg(1).arg(worker).invoke(&mut state).unwrap();
            std::thread::sleep(job_takes);
            let freed: bool = release.key("semaphore").arg(worker).invoke(&mut state).unwrap();
            assert!(taken && freed);
        }
    };
    std::thread::scope(|threads| {
        for worker in 0..workers {
            threads.spawn(move || work(worker));
        }
    });
}

/// Deferral by rescheduling: a job that comes due moves to the queue, is fetched, and is scheduled
/// again five seconds on. Returns commands per second.
pub async fn sorted_set_deferral(server: &TestRedis, jobs: &[Job]) -> f64 {
    let mut connection = connect(&server.url()).await;
    let spread: Vec<_> =
        jobs.iter().enumerate().map(|(n, job)| (n as f64 * 5.0 / jobs.len() as f64, job.payload())).collect();
    let () = connection.zadd_multiple("schedule", &spread).await.unwrap();
    let began = std::time::Instant::now();
    let poller = async {
        loop {
            let now = began.elapsed().as_secs_f64();
            let due: Vec<Vec<u8>> = connection.zrangebyscore_limit("schedule", "-inf", now, 0, 100).await.unwrap();
            for job in &due {
                let mut round = redis::pipe();
                round.zrem("schedule", job).lpush("deferred", job).rpop("deferred", None).zadd(
                    "schedule",
                    job,
                    now + 5.0,
                );
                round.exec_async(&mut connection).await.unwrap();
            }
            if due.is_empty() {
                tokio::time::sleep(Duration::from_millis(100)).await;
            }
        }
    };
    tokio::select! {
        commands = traffic(server, 5) => commands,
        _ = poller => unreachable!(),
    }
}

/// BullMQ under a global concurrency. Returns the seconds that it took, and those spent in jobs.
pub fn bullmq(server: &TestRedis, jobs: usize, limit: u32, sleep_ms: u64) -> (f64, f64) {
    let folder = concat!(env!("CARGO_MANIFEST_DIR"), "/benches/bullmq");
    if !std::path::Path::new(folder).join("node_modules/bullmq").exists() {
        let installed =
            Command::new("npm").args(["install", "--silent", "--no-package-lock"]).current_dir(folder).status();
        assert!(installed.expect("BullMQ needs Node.js and npm").success());
    }
    let args = [server.port().into(), jobs as u64, limit.into(), sleep_ms].map(|number| number.to_string());
    let output =
        Command::new("node").arg("run.mjs").args(args).current_dir(folder).output().expect("BullMQ needs Node.js");
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    let numbers: Vec<f64> =
        String::from_utf8_lossy(&output.stdout).split_whitespace().map(|n| n.parse().unwrap()).collect();
    (numbers[0], numbers[1])
}
