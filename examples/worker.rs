//! A rusty-sidekiq process with the server layer and a resume loop, on the queue `default`.
//!
//!     REDIS_URL=redis://localhost:6379 JOBGATE_URL=redis://localhost:6380 cargo run --example worker
//!
//! It prints `ready`, then `start JID MICROS` and `end JID MICROS` for each job that the gate lets
//! run. Every job sleeps for its last argument, in milliseconds, or for that argument's field `ms`.
//! One that has the field `back_off_ms` backs off for that long, the first time that it runs.
//! One that has `fail_until`, a Unix time in milliseconds, fails whenever it starts before then.
//! SIGTERM or Ctrl-C stops it. `JOBGATE_RULES=examples/rules/shop.toml` adds the rules of that file.

mod rules;

use std::{
    sync::Arc,
    time::{Duration, UNIX_EPOCH},
};

use clap::Parser;
use jobgate::{BoxError, Lease, async_trait};
use sidekiq::{
    ChainIter, Processor, ProcessorConfig, RedisConnectionManager, RedisPool, ServerMiddleware, Worker, WorkerRef,
};
use tokio::signal::unix::{SignalKind, signal};

#[derive(Parser)]
struct Options {
    /// How many jobs this process runs at once
    #[arg(long, default_value_t = 16, value_parser = clap::value_parser!(u16).range(1..))]
    concurrency: u16,
    /// How long the slots of a killed process stay held
    #[arg(long, default_value_t = 30_000)]
    lease_ms: u64,
}

async fn sleep(ms: u64) -> sidekiq::Result<()> {
    if ms > 0 {
        tokio::time::sleep(Duration::from_millis(ms)).await;
    }
    Ok(())
}

struct Report;

#[async_trait]
impl Worker<u64> for Report {
    async fn perform(&self, ms: u64) -> sidekiq::Result<()> {
        sleep(ms).await
    }
}

struct SyncTenant;

#[async_trait]
impl Worker<(String, i64, u64)> for SyncTenant {
    async fn perform(&self, (_tenant, _cap, ms): (String, i64, u64)) -> sidekiq::Result<()> {
        sleep(ms).await
    }
}

struct Mail;

#[async_trait]
impl Worker<u64> for Mail {
    async fn perform(&self, ms: u64) -> sidekiq::Result<()> {
        sleep(ms).await
    }
}

/// The argument of `Import` and `Export`. A rules file may key them by any other field of it.
#[derive(serde::Deserialize)]
struct Transfer {
    ms: u64,
    back_off_ms: Option<u64>,
    fail_until: Option<u64>,
}

impl Transfer {
    async fn run(self) -> sidekiq::Result<()> {
        let now = UNIX_EPOCH.elapsed().unwrap_or_default();
        sleep(self.ms).await?;
        if self.fail_until.is_some_and(|time| now < Duration::from_millis(time)) {
            return Err(sidekiq::Error::Message("the service is down".into()));
        }
        // A real job would do this on a 429, with the time from Retry-After.
        let lease = Lease::current();
        if let Some(ms) = self.back_off_ms.filter(|_| lease.back_offs() == 0) {
            lease.back_off(Duration::from_millis(ms))?;
        }
        Ok(())
    }
}

struct Import;

#[async_trait]
impl Worker<Transfer> for Import {
    async fn perform(&self, transfer: Transfer) -> sidekiq::Result<()> {
        transfer.run().await
    }
}

struct Export;

#[async_trait]
impl Worker<Transfer> for Export {
    async fn perform(&self, transfer: Transfer) -> sidekiq::Result<()> {
        transfer.run().await
    }
}

struct PrintTimes;

#[async_trait]
impl ServerMiddleware for PrintTimes {
    async fn call(
        &self,
        chain: ChainIter,
        job: &sidekiq::Job,
        worker: Arc<WorkerRef>,
        redis: RedisPool,
    ) -> sidekiq::Result<()> {
        let print = |event| println!("{event} {} {}", job.jid, UNIX_EPOCH.elapsed().unwrap_or_default().as_micros());
        print("start");
        let result = chain.next(job, worker, redis).await;
        print("end");
        result
    }
}

async fn run(options: Options) -> Result<(), BoxError> {
    let gate = rules::gate()?.lease(Duration::from_millis(options.lease_ms)).connect().await?;

    // Each worker blocks one connection while it waits. Without a PING per checkout it runs half again as fast.
    let pool = bb8::Pool::builder()
        .max_size(u32::from(options.concurrency) + 4)
        .test_on_check_out(false)
        .build(RedisConnectionManager::new(rules::env("REDIS_URL")?)?)
        .await?;
    let config = ProcessorConfig::default().num_workers(options.concurrency.into());
    let mut processor = Processor::new(pool, vec!["default".into()]).with_config(config);
    processor.register(Report);
    processor.register(SyncTenant);
    processor.register(Mail);
    processor.register(Import);
    processor.register(Export);
    gate.attach_to_sidekiq(&mut processor).await;
    processor.using(PrintTimes).await;

    let stop = processor.get_cancellation_token();
    tokio::spawn(gate.resume_loop().run(stop.clone().cancelled_owned()));
    let mut terminate = signal(SignalKind::terminate())?;
    tokio::spawn(async move {
        tokio::select! {
            _ = terminate.recv() => {}
            _ = tokio::signal::ctrl_c() => {}
        }
        stop.cancel();
    });

    println!("ready");
    processor.run().await;
    if let Err(error) = gate.shutdown().await {
        eprintln!("worker: a resume loop will finish what this process could not: {error}");
    }
    Ok(())
}

#[tokio::main]
async fn main() {
    rules::log_to_stderr();
    if let Err(error) = run(Options::parse()).await {
        eprintln!("worker: {error}");
        std::process::exit(1);
    }
}
