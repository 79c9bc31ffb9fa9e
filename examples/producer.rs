//! Enqueues Sidekiq jobs from standard input, one JSON object a line, through the client layer.
//!
//!     echo '{"class": "SyncTenant", "args": ["acme", 2, 100]}' |
//!         REDIS_URL=redis://localhost:6379 JOBGATE_URL=redis://localhost:6380 cargo run --example producer
//!
//! A line that cannot be enqueued is reported, the rest go on, and the exit code is 1.
//! `JOBGATE_RULES` may name a rules file, as for the `worker` example.

mod rules;

use std::io::BufRead;

use jobgate::{BoxError, Sidekiq};
use tokio::sync::mpsc;

const BATCH: usize = 1000;

/// Returns how many lines failed.
async fn run() -> Result<usize, BoxError> {
    let gate = rules::gate()?.connect().await?;
    let (lines, mut received) = mpsc::channel(4 * BATCH);
    let reader = std::thread::spawn(move || {
        for (number, line) in (1..).zip(std::io::stdin().lock().split(b'\n')) {
            lines.blocking_send((number, line?)).map_err(std::io::Error::other)?;
        }
        std::io::Result::Ok(())
    });

    let mut failed = 0;
    let mut report = |number: u64, error: &dyn std::error::Error| {
        eprintln!("producer: line {number}: {error}");
        failed += 1;
    };
    // Whatever has arrived goes as one batch, so a pipe is served at once and a file in bulk.
    let mut batch = Vec::new();
    while received.recv_many(&mut batch, BATCH).await > 0 {
        let (mut numbers, mut jobs) = (Vec::new(), Vec::new());
        for (number, line) in batch.drain(..).filter(|(_, line)| !line.trim_ascii().is_empty()) {
            match Sidekiq::parse(line.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&line)) {
                Ok(job) => {
                    numbers.push(number);
                    jobs.push(job);
                }
                Err(error) => report(number, &error),
            }
        }
        for (number, result) in numbers.into_iter().zip(gate.enqueue_all(jobs).await) {
            if let Err(error) = result {
                report(number, &error);
            }
        }
    }
    reader.join().map_err(|_| "reading standard input failed")??;
    if let Err(error) = gate.shutdown().await {
        eprintln!("producer: the gate has the jobs, and a resume loop will push them: {error}");
    }
    Ok(failed)
}

#[tokio::main]
async fn main() {
    rules::log_to_stderr();
    match run().await {
        Ok(0) => return,
        Ok(failed) => eprintln!("producer: {failed} lines were not enqueued"),
        Err(error) => eprintln!("producer: {error}"),
    }
    std::process::exit(1);
}
