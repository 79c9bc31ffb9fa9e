//! What a job costs the state Redis in a fleet of many small processes, where a call carries about one job.

use std::{process::Stdio, time::Duration};

use jobgate::{Gate, Rule, Sidekiq};
use tokio::{
    io::{AsyncBufReadExt, AsyncReadExt, BufReader},
    process::Command,
    sync::mpsc,
};

use crate::{
    peers::bare_semaphore_in_threads,
    profile::{self, Spent},
    runner::Runner,
    stage::{HIGH, Stage, jobs},
    table::{Target, ratio, rounds},
    workloads::Way,
};

const PROCESSES: usize = 12;
const WORKERS: u32 = 2;
const JOBS: usize = 2400;
const TENANTS: usize = 8;
const SLEEP_MS: u64 = 20;

/// Set in the copies of this program that are a fleet's processes: two URLs and a key limit.
pub const MEMBER: &str = "JOBGATE_BENCH_MEMBER";

fn rule(key_limit: u32) -> Rule {
    Rule::worker("Task").key(|job| Ok(job.arg(0)?)).key_limit_with(move |_| async move { Ok(key_limit) })
}

/// Prints a line once it is up, and one for each job that ends, until standard input closes.
pub async fn member(settings: &str) {
    let [state, queue, key_limit] = Vec::from_iter(settings.split(' '))[..] else { panic!("{MEMBER} is malformed") };
    let builder = Gate::builder(state).queue(Sidekiq::new(queue).unwrap());
    let gate = builder.rule(rule(key_limit.parse().unwrap())).connect().await.unwrap();
    let mut runner = Runner::on(queue, "default", WORKERS, Some(&gate)).await;
    tokio::spawn(async move {
        loop {
            println!();
            runner.next().await;
        }
    });
    tokio::io::stdin().read_to_end(&mut Vec::new()).await.unwrap();
}

/// What a job costs the state Redis.
async fn gated(way: Way, key_limit: u32) -> Spent {
    let stage = Stage::new();
    let (printed, mut lines) = mpsc::unbounded_channel();
    let start = |_| {
        let mut command = Command::new(std::env::current_exe().unwrap());
        command.env(MEMBER, format!("{} {} {key_limit}", stage.state.url(), stage.queue.url()));
        let mut process = command.stdin(Stdio::piped()).stdout(Stdio::piped()).kill_on_drop(true).spawn().unwrap();
        let (mut output, printed) = (BufReader::new(process.stdout.take().unwrap()).lines(), printed.clone());
        tokio::spawn(
            async move { while matches!(output.next_line().await, Ok(Some(_))) && printed.send(()).is_ok() {} },
        );
        process
    };
    let _processes = Vec::from_iter((0..PROCESSES).map(start));
    let mut wait_for = async |count| {
        for _ in 0..count {
            tokio::time::timeout(Duration::from_secs(60), lines.recv()).await.expect("the fleet makes progress");
        }
    };
    wait_for(PROCESSES).await;
    let (producer, jobs) = (stage.gate(rule(key_limit)).await, jobs("default", JOBS, TENANTS, SLEEP_MS));
    let work = async {
        way.send(&stage, &producer, jobs).await;
        wait_for(JOBS).await;
    };
    Spent::by_each(JOBS, &stage.state, work).await
}

async fn bare() -> Spent {
    let stage = Stage::new();
    stage.push(&jobs("default", JOBS, TENANTS, SLEEP_MS)).await;
    let work =
        async { bare_semaphore_in_threads(&stage, PROCESSES * WORKERS as usize, Duration::from_millis(SLEEP_MS)) };
    Spent::by_each(JOBS, &stage.state, work).await
}

pub async fn fleet_cost() {
    let cases = [
        ("server layer", Way::Pushed, HIGH, 2.0),
        ("both layers", Way::Enqueued, HIGH, 3.0),
        ("every job parked and resumed", Way::Enqueued, 2, 4.0),
    ];
    let (mut ours, mut theirs) = (cases.map(|_| Vec::new()), Vec::new());
    for _ in 0..rounds() {
        for ((_, way, key_limit, _), ours) in cases.iter().zip(&mut ours) {
            ours.push(gated(*way, *key_limit).await);
        }
        theirs.push(bare().await);
    }
    let times = |rounds: &[Spent]| Vec::from_iter(rounds.iter().map(|spent| spent.all));
    for ((how, .., most), ours) in cases.iter().zip(&ours) {
        let workload = format!("state Redis's time a job, 12 processes of 2 threads, {how}, over a bare semaphore");
        ratio(&workload, &times(ours), &times(&theirs), "µs", Target::AtMost(*most));
        profile::row(how, ours);
    }
    profile::row("the bare semaphore", &theirs);
}
