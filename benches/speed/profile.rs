//! Where a Redis's processor time goes.

use jobgate::testing::TestRedis;

use crate::{
    stage::{command, info, processor_seconds},
    table::median,
};

/// What a server has done. The times are microseconds.
#[derive(Clone, Copy)]
pub struct Spent {
    pub all: f64,
    kernel: f64,
    calls: f64,
    commands: f64,
}

impl Spent {
    async fn so_far(server: &TestRedis) -> Self {
        let calls = info(server, "cmdstat_evalsha:calls=").await;
        Self {
            all: processor_seconds(server).await * 1e6,
            kernel: info(server, "used_cpu_sys:").await * 1e6,
            calls,
            commands: info(server, "total_commands_processed:").await - calls,
        }
    }

    /// What each of these jobs costs the server while `work` runs.
    pub async fn by_each(jobs: usize, server: &TestRedis, work: impl Future) -> Self {
        let before = Self::so_far(server).await;
        work.await;
        let after = Self::so_far(server).await;
        let each = |part: fn(&Self) -> f64| (part(&after) - part(&before)) / jobs as f64;
        Self {
            all: each(|spent| spent.all),
            kernel: each(|spent| spent.kernel),
            calls: each(|spent| spent.calls),
            commands: each(|spent| spent.commands),
        }
    }
}

/// A row of the medians over some rounds.
pub fn row(workload: &str, rounds: &[Spent]) {
    let part = |part: fn(&Spent) -> f64| median(&Vec::from_iter(rounds.iter().map(part)));
    println!(
        "| profile of a job, {workload} | {:.0} µs | | | {:.0} µs in the kernel, {:.2} script calls, {:.1} commands |",
        part(|spent| spent.all),
        part(|spent| spent.kernel),
        part(|spent| spent.calls),
        part(|spent| spent.commands),
    );
}

/// The bytes that one of the Redis keys of the group `Task` takes.
pub async fn bytes_in(server: &TestRedis, name: &str) -> f64 {
    command::<u64>(server, &["MEMORY", "USAGE", &format!("jobgate:group:{{Task}}:{name}"), "SAMPLES", "0"]).await as f64
}
