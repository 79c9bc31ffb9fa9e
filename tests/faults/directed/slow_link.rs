//! Large jobs on a link of 40 Mbit/s.

use std::time::Duration;

use jobgate::{
    Gate, Job, Performed, Queue, Rule, Sidekiq,
    testing::{TestRedis, eventually},
};

use super::{Proxied, in_the_end};
use crate::{
    rig::{proxy::Proxy, server::ask},
    support::{counts, job, keyed, start},
};

#[tokio::test]
async fn a_push_may_outlast_the_time_out_and_holds_up_no_other() {
    let redis = TestRedis::start();
    let proxy = Proxy::to(redis.port());
    proxy.throttle(5_000_000);
    let queue = Sidekiq::new(&proxy.url()).unwrap();
    let [large, small] = [12 << 20, 1].map(|bytes| [Sidekiq::job("W", "default", ["x".repeat(bytes)]).unwrap()]);
    let push_small = async {
        eventually("the large job is on its way", async || proxy.carried() > 100_000).await;
        queue.push(&small).await
    };
    tokio::try_join!(queue.push(&large), push_small).unwrap();
    let newest_first: Vec<String> = ask(&redis, &["LRANGE", "queue:default", "0", "-1"]).unwrap();
    assert_eq!(Vec::from_iter(newest_first.iter().map(|job| job.len() > 1 << 20)), [true, false]);
}

#[tokio::test]
async fn a_job_of_12_mb_parks_resumes_and_runs_and_costs_no_other_group_its_lease() {
    let rig = Proxied::new();
    rig.proxy.throttle(5_000_000);
    let rules = [Rule::worker("W").limit(1), Rule::worker("Other").limit(1)];
    let builder = Gate::builder(rig.proxy.url()).queue(rig.bench.queue.clone()).lease(Duration::from_secs(2));
    let gate = builder.rules(rules).connect().await.unwrap();
    let other = start(&gate, job("other", "Other", serde_json::json!([]))).await.unwrap();
    let (small, large) = (start(&gate, keyed("small", "")).await.unwrap(), vec![b'1'; 12 << 20]);

    let parking = gate.perform(Job::new("large", "W", "default", large.clone()), async |_| ());
    assert_eq!(in_the_end("it parks", parking).await, Performed::Parked);
    small.finish().await;
    let resumed = rig.bench.pop().await;
    assert!(resumed.payload() == large);
    assert_eq!(in_the_end("it runs", gate.perform(resumed, async |_| ())).await, Performed::Ran(()));
    assert!(!other.lease.is_lost());
    other.finish().await;
    assert_eq!(counts(&gate).await, (0, 0, 0));
}

#[tokio::test]
async fn a_job_whose_upload_outlasts_its_lease_starts_though_the_gate_must_keep_it() {
    let rig = Proxied::new();
    rig.proxy.throttle(5_000_000);
    let builder = Gate::builder(rig.proxy.url()).queue(rig.bench.queue.clone()).lease(Duration::from_secs(2));
    let gate = builder.rule(Rule::worker("W").limit(1).recover(1)).connect().await.unwrap();
    let performing = gate.perform(Job::new("large", "W", "default", vec![b'1'; 12 << 20]), async |_| ());
    assert_eq!(in_the_end("it runs", performing).await, Performed::Ran(()));
    assert!(rig.proxy.carried() < 20 << 20, "it is sent once");
    assert_eq!(counts(&gate).await, (0, 0, 0));
}
