//! The resume loop as a recurring rusty-sidekiq job, for a fleet that runs its upkeep as jobs.
//!
//!     REDIS_URL=redis://localhost:6379 JOBGATE_URL=redis://localhost:6380 cargo run --example resume_job
//!
//! The job has a queue and a consumer of its own, without the server layer, so that neither a
//! backlog nor a flag can hold it back. It prints `ready`, then `pass` after each pass. Ctrl-C stops it.

mod rules;

use std::time::Duration;

use jobgate::{BoxError, ResumeLoop, async_trait};
use sidekiq::{
    Processor, ProcessorConfig, RedisConnectionManager, RedisPool, Scheduled, Worker,
    periodic::{self, Utc},
};

const QUEUE: &str = "jobgate_resume";

struct ResumeJobs(ResumeLoop);

#[async_trait]
impl Worker<()> for ResumeJobs {
    async fn perform(&self, (): ()) -> sidekiq::Result<()> {
        // An error would put a job in the dead set every two seconds. The next pass is the retry.
        match self.0.pass().await {
            Ok(()) => println!("pass"),
            Err(error) => tracing::warn!(%error, "a pass failed"),
        }
        Ok(())
    }
}

/// A processor looks for due periodic jobs only every 30 s, and the gate reports the resume loop
/// as missing after 10.
async fn enqueue_when_due(pool: RedisPool) {
    let scheduled = Scheduled::new(pool);
    loop {
        if let Err(error) = scheduled.enqueue_periodic_jobs(Utc::now()).await {
            tracing::warn!(%error, "cannot enqueue the periodic jobs");
        }
        tokio::time::sleep(Duration::from_secs(1)).await;
    }
}

async fn run() -> Result<(), BoxError> {
    let gate = rules::gate()?.connect().await?;
    let pool = bb8::Pool::builder().build(RedisConnectionManager::new(rules::env("REDIS_URL")?)?).await?;
    let config = ProcessorConfig::default().num_workers(1);
    let mut processor = Processor::new(pool.clone(), vec![QUEUE.into()]).with_config(config);
    let recurring = periodic::builder("*/2 * * * * *")?.name("jobgate's resume loop").queue(QUEUE).retry(false);
    recurring.register(&mut processor, ResumeJobs(gate.resume_loop())).await?;

    let stop = processor.get_cancellation_token();
    tokio::spawn(async move {
        tokio::select! {
            () = enqueue_when_due(pool) => {}
            _ = tokio::signal::ctrl_c() => stop.cancel(),
        }
    });

    println!("ready");
    processor.run().await;
    Ok(gate.shutdown().await?)
}

#[tokio::main]
async fn main() {
    rules::log_to_stderr();
    if let Err(error) = run().await {
        eprintln!("resume_job: {error}");
        std::process::exit(1);
    }
}
