//! The model test: seeded random sequences of every operation, run by the real Lua on a real
//! Redis whose clock the test sets, and compared after each call with a plain model.
//!
//! | files | |
//! |---|---|
//! | `world`, `plain` | the real store with everything around it, and the model |
//! | `steps`, `mishaps`, `upkeep`, `asking`, `chunks`, `operations` | what a run does |
//! | `compare`, `limits`, `turns` | what is checked after each call |
//! | `fairness`, `work`, on `load` | starvation and cost under steady load |
//! | `halfway` | scripts that fail |
//! | `breaks` | faults in the Lua that these tests must catch |
//!
//! `JOBGATE_SEEDS=500 cargo test --lib model` runs more seeds, and `JOBGATE_SEEDS=18..19` just one.

mod asking;
mod breaks;
mod chunks;
mod compare;
mod fairness;
mod halfway;
mod limits;
mod load;
mod mishaps;
mod operations;
mod plain;
mod rig;
mod steps;
mod turns;
mod upkeep;
mod work;
mod world;

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::{Arc, Mutex},
};

use tokio::sync::OnceCell;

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

fn told<T>(result: Result<T, impl std::fmt::Display>) -> Check<T> {
    result.map_err(|error| error.to_string())
}

fn seeds() -> std::ops::Range<u64> {
    let seeds = std::env::var("JOBGATE_SEEDS").unwrap_or("16".into());
    let (from, to) = seeds.split_once("..").unwrap_or(("0", &seeds));
    from.parse().unwrap()..to.parse().unwrap()
}

/// The names of the operations that a run has sent.
type Sent = BTreeSet<&'static str>;

/// A text in the Lua, and what replaces it.
type Edit = (&'static str, &'static str);

const UNEDITED: Edit = ("", "");

async fn run(redis: &TestRedis, seed: u64, edit: Edit, audits: bool) -> Check<Sent> {
    let mut world = World::new(rig::empty_group(redis, edit).await?, seed).await?;
    world.audits = audits;
    let result = async {
        // Newcomers need free slots to start, which are rare once backlogs have built up.
        for _ in 0..6 {
            world.burst().await?;
        }
        for _ in 0..STEPS {
            world.step().await?;
        }
        world.drain().await
    };
    result.await.map_err(|fault| format!("seed {seed}: {fault}\nafter:\n{}", world.last_calls()))?;
    Ok(world.sent)
}

/// Runs a seed on the Lua as it is, once for all the tests that ask.
async fn run_unedited(redis: &TestRedis, seed: u64) -> Check<Sent> {
    static RUNS: Mutex<BTreeMap<u64, Arc<OnceCell<Check<Sent>>>>> = Mutex::new(BTreeMap::new());
    let result = RUNS.lock().unwrap().entry(seed).or_default().clone();
    result.get_or_init(|| run(redis, seed, UNEDITED, true)).await.clone()
}

#[tokio::test]
async fn the_lua_does_what_the_plain_model_does() {
    let redis = TestRedis::start();
    let (mut faults, mut sent) = (Vec::new(), Sent::new());
    for seed in seeds() {
        match run_unedited(&redis, seed).await {
            Ok(operations) => sent.extend(operations),
            Err(fault) => faults.push(fault),
        }
    }
    assert!(faults.is_empty(), "\n{}", faults.join("\n\n"));
    let unsent = Vec::from_iter(operations::ALL.iter().filter(|name| !sent.contains(*name)));
    assert!(unsent.is_empty(), "no step of the model sends {unsent:?}");
}
