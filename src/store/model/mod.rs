//! The model test: seeded random sequences of every operation, run by the real Lua on a real
//! Redis whose clock the test sets, and compared after each call with a plain model.
//!
//! `JOBGATE_SEEDS=500 cargo test --lib model` runs more seeds.

mod breaks;
mod compare;
mod plain;
mod steps;
mod world;

use self::world::World;
use crate::testing::TestRedis;

const STEPS: usize = 200;

/// What went wrong.
type Check<T = ()> = Result<T, String>;

macro_rules! ensure {
    ($holds:expr, $($message:tt)*) => {
        if !$holds {
            return Err(format!($($message)*));
        }
    };
}
use ensure;

/// Runs one seed, with the Lua's text `from` replaced by `to`.
async fn run(redis: &TestRedis, seed: u64, (from, to): (&str, &str)) -> Check {
    let mut world = World::new(redis, seed, from, to).await?;
    let result = async {
        // The short way needs free slots, which are rare once backlogs have built up.
        for _ in 0..6 {
            world.burst().await?;
        }
        for _ in 0..STEPS {
            world.step().await?;
        }
        world.drain().await
    };
    result.await.map_err(|fault| format!("seed {seed}: {fault}\nafter:\n{}", world.last_calls()))
}

#[tokio::test]
async fn the_lua_does_what_the_plain_model_does() {
    let redis = TestRedis::start();
    let mut faults = Vec::new();
    for seed in 0..std::env::var("JOBGATE_SEEDS").map_or(12, |seeds| seeds.parse().unwrap()) {
        faults.extend(run(&redis, seed, ("", "")).await.err());
    }
    assert!(faults.is_empty(), "\n{}", faults.join("\n\n"));
}
