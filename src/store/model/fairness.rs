//! Under steady load, every lane with a backlog starts a job within a bounded number of turns.

use std::{collections::BTreeMap, time::Duration};

use super::{
    Check, Edit, UNEDITED, ensure,
    load::{Load, limit, rules, unlimited},
};
use crate::{
    Rate,
    store::{declaration::SemaphoreRule, ids::LaneId},
    testing::TestRedis,
};

/// Lanes written as "WORKER/KEY".
fn lanes(names: &str) -> Vec<LaneId> {
    names.split(' ').map(|name| LaneId(name.replace('/', "\t"))).collect()
}

/// Gives each lane a backlog. None may then wait while more than `turns` other jobs start.
async fn each_starts_within(turns: usize, lanes: &[LaneId], mut load: Load) -> Check {
    let starts = 4 * turns;
    load.enqueue(lanes, starts).await?;
    let mut last_starts: BTreeMap<_, _> = lanes.iter().map(|lane| (lane.clone(), 0)).collect();
    for turn in 1..=starts {
        last_starts.entry(load.next_start().await?).and_modify(|last| *last = turn);
        let starved = last_starts.iter().find(|(_, last)| turn - **last > turns);
        ensure!(starved.is_none(), "a lane starves: {starved:?} was its last start in {turn} turns");
    }
    Ok(())
}

pub async fn two_workers_at_one_key(redis: &TestRedis, edit: Edit) -> Check {
    let mut load = Load::new(redis, edit).await?;
    load.declare(rules(limit(10), limit(1), &[unlimited(), unlimited()])).await?;
    let mut lanes = lanes("A/x B/x");
    lanes.extend((0..20).map(|key| LaneId::new("A", Some(&key.to_string()))));
    each_starts_within(3 * lanes.len(), &lanes, load).await
}

/// The billing example in `docs/rules.md`: A charges, and B refunds.
pub async fn a_narrow_worker_at_a_busy_key(redis: &TestRedis, edit: Edit) -> Check {
    let mut load = Load::new(redis, edit).await?;
    load.declare(rules(limit(10), limit(3), &[unlimited(), limit(1)])).await?;
    each_starts_within(24, &lanes("A/x B/y B/x"), load).await
}

/// B's sample of the queue is stale whenever the key comes free. A's other lanes keep its own fresh.
pub async fn a_worker_that_waits_for_a_sample(redis: &TestRedis, edit: Edit) -> Check {
    let mut load = Load::new(redis, edit).await?;
    let mut rules = rules(unlimited(), limit(1), &[unlimited(), unlimited()]);
    (rules.group.max_queue_depth, load.job_time) = (Some(100), 2000);
    load.declare(rules).await?;
    let mut lanes = lanes("A/x B/x");
    lanes.extend((0..20).map(|key| LaneId::new("A", Some(&key.to_string()))));
    each_starts_within(5 * lanes.len(), &lanes, load).await
}

/// A keeps the window full. B's newcomers need no room in it, and come whenever B's slot is free.
pub async fn newcomers_beside_a_full_window(redis: &TestRedis, edit: Edit) -> Check {
    let mut load = Load::new(redis, edit).await?;
    let mut rules = rules(unlimited(), unlimited(), &[unlimited(), limit(1)]);
    (rules.group.window, load.threads, load.newcomers) = (Some(2), 3, Some("B"));
    load.declare(rules).await?;
    // Each newcomer that parks is a lane too, and has its turn.
    each_starts_within(60, &lanes("A/x B/x"), load).await
}

/// Three workers share three keys, under limits and rates that the seed picks.
async fn any_rules(redis: &TestRedis, seed: u64) -> Check {
    let mut load = Load::new(redis, UNEDITED).await?;
    let random = &mut fastrand::Rng::with_seed(seed);
    let mut rule = |most: u32| match random.u8(..6) {
        0 => SemaphoreRule { rate: Rate::new(most, Duration::from_millis(200)).ok(), ..unlimited() },
        1 => unlimited(),
        _ => limit(random.u32(1..=most)),
    };
    let mut rules = rules(rule(5), rule(2), &[rule(3), rule(2), rule(1)]);
    (rules.group.window, load.threads) = (random.bool().then_some(2), random.usize(2..6));
    rules.group.max_queue_depth = (random.u8(..4) == 0).then_some(4);
    let mut lanes = lanes("A/x A/y A/z B/x B/y B/z C/x C/y C/z");
    random.shuffle(&mut lanes);
    lanes.truncate(random.usize(3..8));
    let case = format!("seed {seed}, {lanes:?} under {rules:?}");
    load.random = random.fork();
    load.declare(rules).await?;
    each_starts_within(12 * lanes.len(), &lanes, load).await.map_err(|fault| format!("{fault}\n{case}"))
}

#[tokio::test]
async fn two_workers_with_backlogs_under_one_key_both_start() {
    two_workers_at_one_key(&TestRedis::start(), UNEDITED).await.unwrap();
}

#[tokio::test]
async fn a_lane_starts_though_its_key_and_its_worker_are_never_free_at_once() {
    a_narrow_worker_at_a_busy_key(&TestRedis::start(), UNEDITED).await.unwrap();
}

#[tokio::test]
async fn a_lane_starts_though_its_key_is_free_only_between_samples_of_the_queue() {
    a_worker_that_waits_for_a_sample(&TestRedis::start(), UNEDITED).await.unwrap();
}

#[tokio::test]
async fn a_lane_starts_though_newcomers_need_no_room_in_the_window() {
    newcomers_beside_a_full_window(&TestRedis::start(), UNEDITED).await.unwrap();
}

#[tokio::test]
async fn no_lane_starves_under_any_limits_and_rates() {
    let (redis, mut faults) = (TestRedis::start(), Vec::new());
    for seed in super::seeds() {
        faults.extend(any_rules(&redis, seed).await.err());
    }
    assert!(faults.is_empty(), "\n{}", faults.join("\n\n"));
}
