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
    pools::pool,
    ruby::ruby,
    support::{Bench, counts, counts_become, keyed, redis, resume_loop},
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

/// How the source defers `W`, and whether it drops its jobs.
async fn flags_of(source: &Flipper) -> (Defer, bool) {
    let flags = source.flags().await.unwrap().get("W").copied().unwrap_or_default();
    (flags.defer, flags.drop)
}

#[tokio::test]
async fn features_are_read_under_the_key_prefix() {
    let server = TestRedis::start();
    redis::<()>(&server, &["SADD", "shop:flipper_features", RUN, DROP]);
    redis::<()>(&server, &["HSET", &format!("shop:{DROP}"), "boolean", "true"]);
    for source in [Flipper::new(&server.url()).unwrap(), Flipper::from_pool(pool(&server.url(), 1))] {
        assert_eq!(flags_of(&source.key_prefix("shop:")).await, (Defer::FULLY, true));
    }
}

#[tokio::test]
async fn an_expression_neither_defers_nor_drops() {
    let server = TestRedis::start();
    let source = Flipper::new(&server.url()).unwrap();
    for feature in [RUN, DROP] {
        redis::<()>(&server, &["SADD", "flipper_features", feature]);
        redis::<()>(&server, &["HSET", feature, "expression", r#"{"Equal":[{"Property":["plan"]},"basic"]}"#]);
    }
    assert_eq!(flags_of(&source).await, (Defer::OFF, false));
    for (percent, defer) in [("30", Defer::allow_percent(30.0).unwrap()), ("0", Defer::OFF)] {
        redis::<()>(&server, &["HSET", RUN, "percentage_of_time", percent]);
        assert_eq!(flags_of(&source).await, (defer, false));
    }
}

#[tokio::test]
async fn a_read_in_the_middle_of_enable_changes_nothing() {
    for (feature, wanted) in [(RUN, (Defer::OFF, false)), (DROP, (Defer::OFF, true))] {
        let server = TestRedis::start();
        let source = Flipper::new(&server.url()).unwrap();
        redis::<()>(&server, &["SADD", "flipper_features", feature]);
        // First as the feature is created, and then as it is enabled again.
        for _ in 0..2 {
            redis::<()>(&server, &["DEL", feature]);
            redis::<()>(&server, &["CONFIG", "RESETSTAT"]);
            let finish_enabling = async {
                while !redis::<String>(&server, &["INFO", "commandstats"]).contains("cmdstat_hmget") {
                    tokio::task::yield_now().await;
                }
                redis::<()>(&server, &["HSET", feature, "boolean", "true"]);
            };
            assert_eq!(tokio::join!(finish_enabling, flags_of(&source)).1, wanted);
        }
    }
}
