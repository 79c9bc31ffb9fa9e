//! The work that Redis does for a job does not grow with the number of lanes, whichever limits bind.

use super::{
    Check, Edit, UNEDITED, ensure,
    load::{Load, limit, rules, unlimited},
    rig,
};
use crate::{store::ids::LaneId, testing::TestRedis};

const WARM_UP: usize = 20;
const JOBS: usize = 60;

/// Redis counts those that scripts run, too.
async fn commands_so_far(load: &Load) -> Check<usize> {
    let info: redis::InfoDict = rig::command(&load.store, redis::cmd("INFO").arg("stats")).await?;
    info.get("total_commands_processed").ok_or("Redis counts no commands".into())
}

/// The commands for [`JOBS`] jobs under each set of rules, when worker A has this many lanes and B has 20.
async fn commands(redis: &TestRedis, edit: Edit, lanes: usize) -> Check<Vec<(&'static str, usize)>> {
    let mut windowed = rules(unlimited(), limit(1), &[unlimited(), unlimited()]);
    windowed.group.window = Some(4);
    let cases = [
        ("the group and a worker", rules(limit(10), limit(1), &[limit(5), unlimited()])),
        ("the group", rules(limit(10), limit(1), &[unlimited(), unlimited()])),
        ("both workers", rules(unlimited(), limit(1), &[limit(5), limit(5)])),
        ("the window", windowed),
    ];
    let mut load = Load::new(redis, edit).await?;
    load.threads = 10;
    load.declare(cases[0].1.clone()).await?;
    for (worker, lanes) in [("B", 20), ("A", lanes)] {
        let ids = Vec::from_iter((0..lanes).map(|key| LaneId::new(worker, Some(&format!("{worker}{key}")))));
        load.enqueue(&ids, 2 + 2 * cases.len() * (WARM_UP + JOBS) / lanes).await?;
    }
    let mut counts = Vec::new();
    for (binding, rules) in cases {
        load.declare(rules).await?;
        for _ in 0..WARM_UP {
            load.next_start().await?;
        }
        let before = commands_so_far(&load).await?;
        for _ in 0..JOBS {
            load.next_start().await?;
        }
        counts.push((binding, commands_so_far(&load).await? - before));
    }
    Ok(counts)
}

async fn costs_little_more_with(lanes: usize, redis: &TestRedis, edit: Edit) -> Check {
    let (few, many) = (commands(redis, edit, 20).await?, commands(redis, edit, lanes).await?);
    for ((binding, few), (_, many)) in few.into_iter().zip(many) {
        let result = format!("limited by {binding}, {JOBS} jobs take {few} commands at 20 lanes and {many} at {lanes}");
        ensure!(many * 2 <= few * 3, "work grows with the lanes: {result}");
        println!("{result}");
    }
    Ok(())
}

/// Enough to show a fault that was planted.
pub async fn with_500_lanes(redis: &TestRedis, edit: Edit) -> Check {
    costs_little_more_with(500, redis, edit).await
}

#[tokio::test]
async fn a_job_costs_at_most_half_as_much_again_with_10_000_lanes_as_with_20() {
    costs_little_more_with(10_000, &TestRedis::start(), UNEDITED).await.unwrap();
}
