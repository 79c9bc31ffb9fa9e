//! An apalis worker that syncs at most two jobs of a tenant at once, however many processes run it.
//!
//!     REDIS_URL=redis://localhost:6379 JOBGATE_URL=redis://localhost:6380 cargo run --example apalis
//!
//! It enqueues six jobs for each of two tenants, prints each start and end, and exits when the
//! gate is idle.

use std::{task::Poll, time::Duration};

use apalis::prelude::*;
use apalis_redis::{Config, RedisStorage};
use futures_util::{Stream, stream};
use jobgate::{Apalis, BoxError, Gate, Lease, OriginalId, Rule};
use serde::{Deserialize, Serialize};

#[derive(Serialize, Deserialize)]
struct SyncTenant {
    tenant: String,
}

async fn sync_tenant(job: SyncTenant, id: OriginalId, lease: Lease) -> Result<(), BoxError> {
    println!("start {} {id}", job.tenant);
    tokio::select! {
        () = tokio::time::sleep(Duration::from_millis(300)) => println!("end {} {id}", job.tenant),
        () = lease.lost() => return Err("another process may have this job's slot".into()),
    }
    Ok(())
}

fn env(name: &str) -> Result<String, BoxError> {
    std::env::var(name).map_err(|_| format!("set {name} to a Redis URL").into())
}

/// Wakes a worker to fetch. `poll_with_interval` can miss a wake-up, and then sleeps until the next heartbeat.
fn ticks() -> impl Stream<Item = ()> + Unpin {
    let mut interval = tokio::time::interval(Duration::from_millis(50));
    stream::poll_fn(move |context| {
        while interval.poll_tick(context).is_ready() {}
        Poll::Pending
    })
}

async fn idle(gate: Gate) -> Result<(), WorkerError> {
    while !gate.status().await.is_ok_and(|status| status.parked + status.ready + status.running == 0) {
        tokio::time::sleep(Duration::from_millis(100)).await;
    }
    Ok(())
}

async fn run() -> Result<(), BoxError> {
    let rule = Rule::worker("SyncTenant").key(|job| Ok(job.args::<SyncTenant>()?.tenant)).key_limit(2);
    let gate = Gate::builder(env("JOBGATE_URL")?).queue(Apalis::new(&env("REDIS_URL")?)?).rule(rule).connect().await?;
    tokio::spawn(gate.resume_loop().run(std::future::pending::<()>()));

    let connection = apalis_redis::connect(env("REDIS_URL")?).await?;
    let storage = RedisStorage::new(connection).with_config(Config::default().queue("syncs"));
    for tenant in ["acme", "globex"].repeat(6) {
        let job = Apalis::job("SyncTenant", &storage, SyncTenant { tenant: tenant.into() })?;
        println!("{:?} {tenant} {}", gate.enqueue(job.clone()).await?, job.id());
    }

    let limits = gate.apalis_layer("SyncTenant", &storage);
    WorkerBuilder::new(format!("syncs-{}", RandomId::default()))
        .backend(storage.poll_with_stream(ticks()))
        .concurrency(16)
        .layer(limits)
        .build(sync_tenant)
        .run_until(idle(gate.clone()))
        .await?;
    Ok(gate.shutdown().await?)
}

#[tokio::main]
async fn main() {
    if let Err(error) = run().await {
        eprintln!("apalis: {error}");
        std::process::exit(1);
    }
}
