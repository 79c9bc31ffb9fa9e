//! Faults that are planted in the Lua, one at a time. The model test must catch each, and for the right reason.

use super::{Check, Edit, fairness, rig::Rig, work};
use crate::testing::TestRedis;

/// A run has only some features, so a fault may need several seeds. Each names the one to begin with.
const SEEDS: u64 = 24;

#[derive(Clone, Copy)]
enum By {
    Runs(u64),
    NarrowWorker,
    LargeJob,
    CostlyJob,
    PausedLane,
    Weights,
    Shares,
    Work(usize),
}

/// What is done to the Lua, which check is to notice, and some of the words in which it does, if one is sure to.
const FAULTS: &[(Edit, By, &str)] = &[
    (("if taken + (job.slots or 1) > size", "if taken + 1 > size"), By::Runs(2), "a limit is exceeded"),
    (("if is_overdrawn(limit, true) then extra.shrink = true end", ""), By::Runs(0), "a limit is exceeded"),
    (("if extra.trips and size ~= 0 then", "if false then"), By::Runs(1), "a limit is exceeded"),
    (("if limit.rule.ordered and size ~= 0 then", "if false then"), By::Runs(4), "a limit is exceeded"),
    (("local fits = spending.", "local fits = 0 * spending."), By::Runs(0), "a rate is exceeded"),
    (("op.cost - (job.cost or 1)", "-(job.cost or 1)"), By::Runs(0), "a rate is exceeded"),
    (("counts.used + slots", "counts.used + math.max(slots, -1)"), By::Runs(2), ""),
    (
        ("false) else void(job, copy) end", "false) else store.put(\"jobs\", copy, false) end"),
        By::Runs(0),
        "a job is doubled",
    ),
    (("voids.mark_fetched(op.copy, lane, job.queue, \"brief\")", ""), By::Runs(0), "a job is doubled"),
    (("if last_number == number then", "if false then"), By::Runs(0), "a job is doubled"),
    (("if not last or redis.sha1hex(last) ~= op.last then", "if false then"), By::Runs(0), "a job is"),
    (
        ("rest[#rest + 1] = { ... }", "rest[#rest + 1] = rest[1] and { ... } or { \"PING\" }"),
        By::Runs(0),
        "a job is lost",
    ),
    (("to_lane(job, \"recovered\")", "discard(job)"), By::Runs(0), "a job is lost"),
    (("job.place = job.place or to", "job.place = to"), By::Runs(0), "the order is broken"),
    (("{ \"high\", \"lane\", \"low\" }", "{ \"lane\", \"high\", \"low\" }"), By::Runs(1), "the order is broken"),
    (("(rule.keep_newest or rule.debounce) and entry", "nil"), By::Runs(1), "the newest arguments are lost"),
    (("job.name_ends = now + rule.lasts", "job.name_ends = now"), By::Runs(13), "a unique job is doubled"),
    (("debounce and now + debounce or 0", "0"), By::Runs(1), "before its time"),
    (("if limit ~= whole then lines.list_in_group(", "if false then lines.list_in_group("), By::Runs(0), ""),
    (("if limit.is_key then keeps.ask(limit, lane) end", ""), By::NarrowWorker, "starves"),
    (("return lane and lane.extra or nil", "return nil"), By::LargeJob, "starves"),
    (("reserved(limit, rate) + amount_of(rate, ahead)", "reserved(limit, rate)"), By::CostlyJob, "starves"),
    (("(lane.line == key or ", "("), By::PausedLane, "starves"),
    (("left = its_weight } end", "left = 1 } end"), By::Weights, "weights are not kept"),
    (("if not limit then return 0 end", "do return 0 end"), By::Shares, "shares are not kept"),
    (("lanes.of(lane.key, nil, true)", "lanes.of(lane.key)"), By::Work(0), "work grows"),
];

async fn check(rig: &mut Rig, by: By, words: &str) -> Check {
    match by {
        By::Runs(first) => {
            for seed in first..first + SEEDS {
                super::run(rig, seed)
                    .await
                    .or_else(|fault| if fault.contains(words) { Err(fault) } else { Ok([].into()) })?;
            }
            Ok(())
        }
        By::NarrowWorker => fairness::a_narrow_worker_at_a_busy_key(rig).await,
        By::LargeJob => fairness::a_large_job_among_small_ones(rig).await,
        By::CostlyJob => fairness::a_costly_job_among_cheap_ones(rig).await,
        By::PausedLane => fairness::lanes_behind_a_large_job_that_is_paused(rig).await,
        By::Weights => fairness::weights(rig).await,
        By::Shares => fairness::shares(rig).await,
        By::Work(case) => work::costs_little_more_with_many_lanes(rig, &work::cases()[case]).await,
    }
}

#[tokio::test]
async fn every_planted_fault_is_caught() {
    let (redis, mut missed) = (TestRedis::start(), Vec::new());
    for &(edit, by, words) in FAULTS {
        match check(&mut Rig::new(&redis, &[edit]), by, words).await {
            Err(fault) if fault.contains(words) => {
                println!("{:?}: {}", edit.0, fault.lines().next().unwrap_or_default())
            }
            other => missed.push(format!("{edit:?} gives {other:?}")),
        }
    }
    assert!(missed.is_empty(), "\n{}", missed.join("\n"));
}
