//! The model test: the real Lua on a real Redis whose clock the test sets, judged by a plain model of the promises.
//!
//! | files | |
//! |---|---|
//! | `rig`, `look.lua` | the group on Redis, and where each of its jobs is |
//! | `limits`, `ledger` | the model: what each limit allows, and which jobs the gate owes |
//! | `world`, `checks` | a fleet around the group, and what must hold after each of its calls |
//! | `shape`, `steps`, `upkeep` | a run's random rules, its random operations, and its resume loop |
//! | `fairness`, `work`, on `load` | starvation and cost under a steady load |
//! | `planted` | faults in the Lua that these tests must catch |
//!
//! `JOBGATE_SEEDS=500 cargo test --all-features --lib model` runs more seeds, and `JOBGATE_SEEDS=18..19` just one.

mod checks;
mod fairness;
mod ledger;
mod limits;
mod load;
mod planted;
mod rig;
mod shape;
mod steps;
mod upkeep;
mod work;
mod world;

use std::{collections::BTreeSet, ops::Range};

use self::{rig::Rig, world::World};
use crate::testing::TestRedis;

const STEPS: usize = 200;

/// What went wrong.
type Check<T = ()> = Result<T, String>;

/// A text in the Lua, and what replaces it.
type Edit = (&'static str, &'static str);

macro_rules! ensure {
    ($holds:expr, $($message:tt)*) => {
        let holds: bool = $holds;
        if !holds {
            return Err(format!($($message)*));
        }
    };
}
use ensure;

fn told<T>(result: Result<T, impl std::fmt::Display>) -> Check<T> {
    result.map_err(|error| error.to_string())
}

/// Takes the fields that are not in use out of a `Debug` text.
fn in_short(text: &str) -> String {
    let is_unused = |part: &&str| [": None,", ": false,", ": [],"].iter().any(|end| part.ends_with(end));
    text.replace("{},", "[],").split_inclusive([',', '{']).filter(|part| !is_unused(part)).collect()
}

fn seeds() -> Range<u64> {
    let seeds = std::env::var("JOBGATE_SEEDS").unwrap_or("12".into());
    let (from, to) = seeds.split_once("..").unwrap_or(("0", &seeds));
    from.parse().unwrap()..to.parse().unwrap()
}

/// Takes random steps, and then lets everything finish. Returns the names of the outcomes and events that it met.
async fn run(rig: &mut Rig, seed: u64) -> Check<BTreeSet<String>> {
    let mut world = World::new(rig, seed).await?;
    let result = async {
        for _ in 0..STEPS {
            world.step().await?;
        }
        world.drain().await
    };
    result.await.map_err(|fault| format!("seed {seed}: {fault}\n{}", world.story()))?;
    Ok(world.met)
}

#[tokio::test]
async fn random_operations_break_no_promise() {
    let redis = TestRedis::start();
    let (mut rig, mut faults, mut met) = (Rig::new(&redis, &[]), Vec::new(), BTreeSet::new());
    for seed in seeds() {
        match run(&mut rig, seed).await {
            Ok(names) => met.extend(names),
            Err(fault) => faults.push(fault),
        }
    }
    assert!(faults.is_empty(), "\n{}", faults.join("\n\n"));
    let expected = "Granted Parked Void Duplicate NoRoom Lost NeedsEntry Failed Cleared Tail Refused \
        SetAside Recovered Returned Abandoned BackedOff Reaped Resent";
    let unmet = Vec::from_iter(expected.split(' ').filter(|name| !met.contains(*name)));
    assert!(unmet.is_empty() || seeds().count() < 12, "no run has met {unmet:?}");
}
