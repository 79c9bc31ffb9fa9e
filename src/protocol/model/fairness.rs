//! Under a steady load, every lane starts its jobs, weights are kept, and a rate is used.

use fastrand::Rng;

use super::{
    Check, ensure,
    load::{Flow, Load},
    rig::Rig,
    shape::{WORKERS, lane, limit, one_in, pick, rate, rules},
    steps::control,
};
use crate::{
    Limit,
    protocol::{
        call::{declaration::StoredRule, setting::NewControl},
        ids::LimitId,
    },
    testing::TestRedis,
};

fn free() -> StoredRule {
    StoredRule::default()
}

fn rated(count: u32, period: u64, burst: u32) -> StoredRule {
    StoredRule { rates: vec![rate(count, period).with_burst(burst).unwrap().into()], ..free() }
}

/// Each flow starts three jobs, and waits for none of them for more than so many milliseconds.
async fn each_starts_within(longest: u64, flows: Vec<Flow>, mut load: Load<'_>) -> Check {
    let first = load.flows.len();
    load.add(flows, 12).await?;
    // Jobs that start at once, in an empty group, prove nothing.
    let settled = load.rig.now + 100;
    let waits = |flow: &&Flow| flow.starts.iter().filter(|at| **at > settled).count() < 3;
    while let Some(flow) = load.flows[first..].iter().filter(waits).min_by_key(|flow| flow.starts.last()) {
        let since = flow.starts.last().copied().unwrap_or(0).max(settled);
        ensure!(load.rig.now <= since + longest, "a lane starves for {longest} ms: {flow:?}");
        load.step().await?;
    }
    load.rig.audit().await
}

/// The key and the worker of B's first lane are never free at once by chance.
pub async fn a_narrow_worker_at_a_busy_key(rig: &mut Rig) -> Check {
    let load = Load::new(rig, &rules(limit(10), &[limit(3)], &[free(), limit(1)])).await?;
    let flows = [("A", "x"), ("B", "y"), ("B", "x")].map(|(worker, key)| Flow::new(lane(worker, key, &[]), 50));
    each_starts_within(1500, flows.into(), load).await
}

/// A large job beside small ones and newcomers, under the limit of its host, of its worker and of its group in turn.
pub async fn a_large_job_among_small_ones(rig: &mut Rig) -> Check {
    for binding in 0..3 {
        let [host, worker, group] = [0, 1, 2].map(|position| if position == binding { limit(6) } else { free() });
        let mut load = Load::new(rig, &rules(group, &[free(), host], &[worker])).await?;
        load.newcomers.push(Flow::new(lane("A", "new", &[0]), 50));
        let flows = (0..4).map(|key| Flow::new(lane("A", key, &[0]), 50).asking(if key == 3 { 5 } else { 1 }, 1));
        each_starts_within(1500, flows.collect(), load).await?;
    }
    Ok(())
}

/// The same for a costly job under a rate.
pub async fn a_costly_job_among_cheap_ones(rig: &mut Rig) -> Check {
    for binding in 0..3 {
        let [host, worker, group] =
            [0, 1, 2].map(|position| if position == binding { rated(10, 500, 3) } else { free() });
        let mut load = Load::new(rig, &rules(group, &[free(), host], &[worker])).await?;
        load.newcomers.push(Flow::new(lane("A", "new", &[0]), 50));
        let flows = (0..3).map(|key| Flow::new(lane("A", key, &[0]), 50).asking(1, if key == 2 { 9 } else { 1 }));
        each_starts_within(3000, flows.collect(), load).await?;
    }
    Ok(())
}

/// A large job is first in its host's line, and its worker is paused. Newcomers keep the host busy.
pub async fn lanes_behind_a_large_job_that_is_paused(rig: &mut Rig) -> Check {
    let mut load = Load::new(rig, &rules(free(), &[free(), limit(6)], &[free(), free()])).await?;
    load.newcomers.push(Flow::new(lane("A", "new", &[0]), 50));
    load.add([Flow::new(lane("A", "x", &[0]), 50), Flow::new(lane("B", "y", &[0]), 50).asking(6, 1)], 12).await?;
    let pause = NewControl::Pause { limit: Limit::Paused };
    load.ops.push(control(LimitId::worker("B"), Some(pause), None, &[]));
    each_starts_within(1500, vec![Flow::new(lane("A", "z", &[0]), 50)], load).await
}

/// A keeps the window full. Permits need no room in it, and ask whenever B's slot is free.
pub async fn newcomers_beside_a_full_window(rig: &mut Rig) -> Check {
    let group = StoredRule { window: Some(2), ..free() };
    let mut load = Load::new(rig, &rules(group, &[], &[free(), limit(1)])).await?;
    (load.threads, load.newcomers) = (2, vec![Flow::new(lane("B", "new", &[]), 50)]);
    each_starts_within(1500, ["A", "B"].map(|worker| Flow::new(lane(worker, worker, &[]), 50)).into(), load).await
}

/// The shapes of `any_shape` in the design's simulation, with rates, weights, a window and newcomers besides.
async fn any_shape(rig: &mut Rig, seed: u64) -> Check {
    let random = &mut Rng::with_seed(seed);
    let has_rates = one_in(random, 3);
    let mut rule = |sizes: &[u32]| {
        let rule = if has_rates && one_in(random, 3) { rated(6, 200, pick(random, &[1, 6])) } else { free() };
        StoredRule { limit: Some(pick(random, sizes).into()), weight: one_in(random, 4).then_some(3), ..rule }
    };
    let (keys, workers) = ([(); 3].map(|()| rule(&[1, 2, 4])), [(); 3].map(|()| rule(&[1, 2, 4, 99])));
    let mut rules = rules(rule(&[4, 6, 10, 99]), &keys, &workers);
    rules.group.window = one_in(random, 4).then_some(2);
    rules.group.max_queue_depth = one_in(random, 6).then_some(4);
    let (workers, keys, hosts) = (random.usize(1..=3), random.usize(1..=6), random.usize(1..=6));
    let mut flows = Vec::from_iter((0..random.usize(2..=14)).map(|_| {
        let further = &[random.usize(..hosts), random.usize(..2)][..pick(random, &[0, 1, 1, 1, 2])];
        let flow = Flow::new(
            lane(pick(random, &WORKERS[..workers]), random.usize(..keys), further),
            pick(random, &[30, 60, 150]),
        );
        flow.asking(pick(random, &[1, 1, 1, 2, 4]), if has_rates { pick(random, &[1, 1, 2, 5]) } else { 1 })
    }));
    flows.sort_by(|a, b| a.lane.cmp(&b.lane));
    flows.dedup_by(|a, b| a.lane == b.lane);
    random.shuffle(&mut flows);
    let mut load = Load::new(rig, &rules).await?;
    load.newcomers.extend(one_in(random, 3).then(|| Flow::new(pick(random, &flows).lane, 60)));
    (load.threads, load.random) = (pick(random, &[3, 12]), random.fork());
    let case = format!("seed {seed}: {flows:?} and newcomers {:?} under {rules:?}", load.newcomers);
    each_starts_within(15_000, flows, load).await.map_err(|fault| format!("{fault}\n{}", super::in_short(&case)))
}

/// Under a limit of 1 and of 8, a lane of weight 3 gets about three times what one of weight 1 does.
pub async fn weights(rig: &mut Rig) -> Check {
    for size in [1, 8] {
        let mut load = Load::new(rig, &rules(free(), &[], &[limit(size)])).await?;
        load.ops.push(control(LimitId::key("heavy"), Some(NewControl::Weight { weight: 3 }), None, &[]));
        load.add(["light", "heavy"].map(|key| Flow::new(lane("A", key, &[]), 50)), 12).await?;
        while load.starts < 120 {
            load.step().await?;
        }
        let heavy = load.flows[1].starts.len();
        ensure!((78..=96).contains(&heavy), "weights are not kept: 3 to 1 gives {heavy} of 120 starts under {size}");
    }
    Ok(())
}

/// A lane of long jobs holds no more of the slots than one of short jobs.
pub async fn shares(rig: &mut Rig) -> Check {
    let mut load = Load::new(rig, &rules(free(), &[], &[limit(4)])).await?;
    load.add([Flow::new(lane("A", "short", &[]), 20), Flow::new(lane("A", "long", &[]), 200)], 12).await?;
    while load.starts < 110 {
        load.step().await?;
    }
    let long = load.flows[1].starts.len();
    ensure!(long <= 16, "shares are not kept: jobs that take ten times as long have {long} of 110 starts");
    Ok(())
}

/// A standing backlog gets 95% of a rate, and no span has more than the rate allows.
pub async fn a_rate_is_used(rig: &mut Rig) -> Check {
    for burst in [1, 10, 20] {
        let mut load = Load::new(rig, &rules(free(), &[], &[rated(20, 1000, burst)])).await?;
        load.add([Flow::new(lane("A", "x", &[]), 10)], 40).await?;
        while load.starts <= 80 {
            load.step().await?;
        }
        let starts = &load.flows[0].starts;
        ensure!(starts.windows(21).all(|span| span[20] - span[0] >= 1000), "a rate is exceeded: {starts:?}");
        let took = starts[80] - starts[20];
        ensure!(took * 95 <= 3000 * 100, "a rate is not used: 60 starts take {took} ms with a burst of {burst}");
    }
    Ok(())
}

macro_rules! each_is_a_test {
    ($($test:ident: $check:ident,)*) => {$(
        #[tokio::test]
        async fn $test() {
            let redis = TestRedis::start();
            $check(&mut Rig::new(&redis, &[])).await.unwrap();
        }
    )*};
}

each_is_a_test! {
    a_lane_starts_though_its_key_and_its_worker_are_never_free_at_once: a_narrow_worker_at_a_busy_key,
    small_jobs_do_not_starve_a_large_one: a_large_job_among_small_ones,
    cheap_jobs_do_not_starve_a_costly_one: a_costly_job_among_cheap_ones,
    a_paused_lane_does_not_block_the_line_of_its_key: lanes_behind_a_large_job_that_is_paused,
    a_lane_starts_though_newcomers_need_no_room_in_the_window: newcomers_beside_a_full_window,
    lanes_start_jobs_by_their_weights: weights,
    lanes_hold_equal_shares_however_long_their_jobs_take: shares,
    a_backlog_gets_its_rate_and_no_more: a_rate_is_used,
}

#[tokio::test]
async fn no_lane_starves_in_any_shape() {
    let redis = TestRedis::start();
    let (mut rig, mut faults) = (Rig::new(&redis, &[]), Vec::new());
    for seed in super::seeds() {
        faults.extend(any_shape(&mut rig, seed).await.err());
    }
    assert!(faults.is_empty(), "\n{}", faults.join("\n\n"));
}
