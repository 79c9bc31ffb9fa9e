//! The work that Redis does for a job, and in one call, does not grow with the number of lanes, whichever limits bind.

use super::{
    Check, ensure,
    limits::Rules,
    load::{Flow, Load},
    rig::Rig,
    shape::{lane, limit, rate, rules},
};
use crate::{
    protocol::{
        call::{
            declaration::StoredRule,
            op::{Ending, Release},
        },
        ids::LaneId,
    },
    testing::TestRedis,
};

const WARM_UP: usize = 30;
const JOBS: usize = 50;
/// The sides of a square of lanes.
const FEW: usize = 8;
const MANY: usize = 32;

pub struct Case {
    name: &'static str,
    rules: Rules,
    /// The lane of a square with this side, in a row and a column.
    lane: fn(usize, usize, usize) -> LaneId,
    ending: fn(Release) -> Release,
    /// How many times as many commands the larger square may take.
    growth: usize,
}

pub fn cases() -> Vec<Case> {
    let free = StoredRule::default;
    let rated = |count| StoredRule { rates: vec![rate(count, 1000).into()], ..free() };
    let case = |name, rules, lane| Case { name, rules, lane, ending: |release| release, growth: 2 };
    let own_key = |_, row, column| lane(["A", "B"][row % 2], format!("{row}/{column}"), &[]);
    let square = |_, row, column| lane("A", row, &[column]);
    let cube = |side, row, column| lane("A", row, &[column, (row + column * 3) % side]);
    let one_host = |_, row, column| lane("A", format!("{row}/{column}"), &[0]);
    let one_tenant =
        |side, row, column| if row + column == 0 { lane("B", 0, &[]) } else { lane("A", 0, &[row * side + column]) };
    let backs_off = |release: Release| {
        let limit = release.lane.further_limits().next().expect("it has a host");
        Release { how: Ending::BackOff { limit, hold: 5 }, ..release }
    };
    vec![
        case("two workers of one tenant", rules(free(), &[], &[limit(1), limit(1)]), one_tenant),
        case("the group and a worker", rules(limit(10), &[limit(1)], &[limit(3), free()]), own_key),
        case("the window", rules(StoredRule { window: Some(4), ..free() }, &[], &[free(), free()]), own_key),
        case("a worker's rate", rules(free(), &[], &[rated(50), rated(50)]), own_key),
        case("one host", rules(free(), &[limit(1), limit(4)], &[free()]), one_host),
        case("one host and the worker", rules(free(), &[limit(1), limit(4)], &[limit(3)]), one_host),
        case("tenants and hosts", rules(limit(12), &[limit(2), limit(2)], &[free()]), square),
        // Every key is at its rate, so one that has room goes through its line for a lane whose other keys have too.
        // That grows with the lanes of one key, but not with those of the group.
        Case {
            growth: MANY / FEW,
            ..case("the rates of three keys", rules(limit(12), &[rated(2), rated(2), rated(2)], &[free()]), cube)
        },
        Case {
            ending: |release| Release { cost: Some(2), ..release },
            ..case("one host's rate, with reported costs", rules(free(), &[free(), rated(50)], &[free()]), one_host)
        },
        Case {
            ending: backs_off,
            ..case("a host that backs off", rules(free(), &[free(), limit(16)], &[free()]), one_host)
        },
    ]
}

/// Redis counts those that scripts run, too.
async fn commands_so_far(load: &Load<'_>) -> Check<usize> {
    let info: redis::InfoDict = load.rig.command(redis::cmd("INFO").arg("stats")).await?;
    info.get("total_commands_processed").ok_or("Redis counts no commands".into())
}

/// The commands for a job, and those of the longest call.
async fn commands(rig: &mut Rig, case: &Case, side: usize) -> Check<(usize, usize)> {
    let mut load = Load::new(rig, &case.rules).await?;
    load.ending = case.ending;
    let mut flows = Vec::from_iter((0..side * side).map(|at| Flow::new((case.lane)(side, at / side, at % side), 50)));
    load.random.shuffle(&mut flows);
    load.add(flows, 2).await?;
    while load.starts < WARM_UP {
        load.step().await?;
    }
    let (first, began) = (load.starts, commands_so_far(&load).await?);
    let (mut so_far, mut longest) = (began, 0);
    while load.starts < first + JOBS {
        load.step().await?;
        let before = std::mem::replace(&mut so_far, commands_so_far(&load).await?);
        longest = longest.max(so_far - before);
    }
    Ok(((so_far - began) / (load.starts - first), longest))
}

pub async fn costs_little_more_with_many_lanes(rig: &mut Rig, case: &Case) -> Check {
    let (few, many) = (commands(rig, case, FEW).await?, commands(rig, case, MANY).await?);
    let (name, lanes) = (case.name, [FEW * FEW, MANY * MANY]);
    let result =
        format!("behind {name}, a job and the longest call take {few:?} and {many:?} commands at {lanes:?} lanes");
    ensure!(many.0 <= few.0 * case.growth && many.1 <= few.1 * case.growth, "work grows with the lanes: {result}");
    println!("{result}");
    Ok(())
}

#[tokio::test]
async fn sixteen_times_the_lanes_take_little_more_work() {
    let redis = TestRedis::start();
    let (mut rig, mut faults) = (Rig::new(&redis, &[]), Vec::new());
    for case in cases() {
        faults.extend(costs_little_more_with_many_lanes(&mut rig, &case).await.err());
    }
    assert!(faults.is_empty(), "\n{}", faults.join("\n"));
}
