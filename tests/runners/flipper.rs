//! Flags that Ruby's Flipper sets.

use std::{
    collections::HashMap,
    sync::{
        Arc,
        atomic::{AtomicU32, Ordering::SeqCst},
    },
};

use jobgate::{
    BoxError, Defer, Enqueued, FlagSource, Flags, Flipper, Limit, Rule, async_trait,
    testing::{TestRedis, eventually},
};

use crate::{
    ruby::ruby,
    support::{Bench, counts, counts_become, keyed, resume_loop},
};

const RUN: &str = "run_sidekiq_jobs_W";
const DROP: &str = "drop_sidekiq_jobs_W";

/// Flipper, with a count of the reads that failed.
struct Watched(Flipper, Arc<AtomicU32>);

#[async_trait]
impl FlagSource for Watched {
    fn name(&self) -> String {
        self.0.name()
    }

    async fn flags(&self) -> Result<HashMap<String, Flags>, BoxError> {
        self.0.flags().await.inspect_err(|_| _ = self.1.fetch_add(1, SeqCst))
    }
}

#[tokio::test]
async fn a_resume_loop_follows_flipper() {
    let (bench, mut flags, failures) = (Bench::new(), TestRedis::start(), Arc::new(AtomicU32::new(0)));
    let source = Watched(Flipper::new(&flags.url()).unwrap(), failures.clone());
    let gate = bench.builder().rule(Rule::worker("W").limit(10)).flag_source(source).connect().await.unwrap();
    let _resume_loop = resume_loop(&gate);
    let flipper = async |arguments: &[&str]| drop(ruby("flags.rb", &flags, None, arguments).await);
    let status = async || gate.scope("W").status().await.unwrap();
    let limit_becomes = async |limit: u32| {
        eventually(&format!("the limit is {limit}"), async || status().await.limit == Limit::from(limit)).await;
    };
    let dropping = async || status().await.flags.iter().any(|flag| flag.drop);

    flipper(&["disable", RUN]).await;
    limit_becomes(0).await;
    for id in 0..12 {
        assert_eq!(gate.enqueue(keyed(id, "a")).await.unwrap(), Enqueued::Parked);
    }
    flipper(&["enable_percentage_of_time", RUN, "12.5"]).await;
    counts_become(&gate, (0, 2, 10)).await;
    flipper(&["enable_percentage_of_actors", RUN, "50"]).await;
    counts_become(&gate, (0, 5, 7)).await;

    // The stricter of the operator and Flipper wins, whichever that is.
    gate.defer("W", Defer::allow_percent(80.0).unwrap()).await.unwrap();
    assert_eq!(status().await.limit, Limit::from(5));
    flipper(&["enable", RUN]).await;
    limit_becomes(8).await;
    gate.defer("W", Defer::OFF).await.unwrap();
    counts_become(&gate, (0, 10, 2)).await;

    flipper(&["enable", DROP]).await;
    eventually("new jobs are dropped", dropping).await;
    assert_eq!(gate.enqueue(keyed("dropped", "a")).await.unwrap(), Enqueued::Dropped);
    flipper(&["disable", DROP]).await;
    eventually("new jobs are kept", async || !dropping().await).await;
    assert_eq!(gate.enqueue(keyed("kept", "a")).await.unwrap(), Enqueued::Parked);

    // Disabled and removed leave the same hash, none, and mean the opposite.
    flipper(&["disable", RUN]).await;
    limit_becomes(0).await;
    flipper(&["remove", RUN]).await;
    limit_becomes(10).await;

    flipper(&["enable_percentage_of_time", RUN, "30"]).await;
    counts_become(&gate, (0, 3, 10)).await;
    flags.kill();
    // By the second failure, the loop has done whatever it does about the first.
    let before = failures.load(SeqCst);
    eventually("Flipper has failed twice", async || failures.load(SeqCst) >= before + 2).await;
    assert_eq!((status().await.limit, counts(&gate).await), (Limit::from(3), (0, 3, 10)));
    // It comes back without its data, so with no flags.
    flags.restart();
    limit_becomes(10).await;
}
