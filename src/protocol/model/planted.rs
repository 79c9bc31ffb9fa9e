//! Faults that are planted in the Lua, one at a time. The model test must catch each, and for the right reason.

use super::{Check, Edit, fairness, rig::Rig, work};
use crate::testing::TestRedis;

/// A run has only some features, so a fault may need several seeds. Each names the one to begin with.
const SEEDS: u64 = 48;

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

/// What is done to the Lua, which check is to notice, and some of the words in which it does.
#[rustfmt::skip]
const FAULTS: &[(Edit, By, &str)] = &[
    (("if taken + (job.slots or 1) > size", "if taken + 1 > size"), By::Runs(0), "a limit is exceeded"),
    (("local fits = spending.since_at_most(", "local fits = 0 * spending.since_at_most("), By::Runs(0), "a rate is exceeded"),
    (("rates.correct(limit, math.floor(job.at / 1000), ", "rates.correct(limit, math.floor(job.at / 1000), 0 * "), By::Runs(0), "a rate is exceeded"),
    (("if is_overdrawn(limit, true) then extra.shrink = true end", ""), By::Runs(0), "a limit is exceeded"),
    (("if extra.trips and size ~= 0 then return 1, \"breaker\" end", ""), By::Runs(0), "a limit is exceeded"),
    (("if limit.rule.ordered and size ~= 0 then return 1, \"ordered\" end", ""), By::Runs(4), "a limit is exceeded"),
    (("counts.used + slots,", "counts.used + (state == \"running\" and math.max(slots, -1) or slots),"), By::Runs(0), ""),
    (("if copy == claimed then store.put(\"jobs\", copy, false) else void(job, copy) end", "store.put(\"jobs\", copy, false)"), By::Runs(0), "a job is doubled"),
    (("voids.mark_fetched(op.copy, lane, job.queue, \"brief\")", ""), By::Runs(0), "a job is doubled"),
    (("if number == request.number then", "if false then"), By::Runs(0), ""),
    (("for i = failed, #commands do rest", "for i = failed + 1, #commands do rest"), By::Runs(0), ""),
    (("to_lane(job, \"recovered\")", "discard(job)"), By::Runs(0), "a job is lost"),
    (("tier.edition == op.edition and redis.call(\"LRANGE\", tail.key, chunk.jobs - 1, chunk.jobs - 1)[1]\n  if not last or redis.sha1hex(last) ~= op.last then", "nil\n  if last then"), By::Runs(0), "a job is"),
    (("  recall(job)\n  states.move(job, \"parked\")", "  recall(job)\n  job.place = nil\n  states.move(job, \"parked\")"), By::Runs(0), "the order is broken"),
    (("{ \"high\", \"lane\", \"low\" }, { \"lane\" }", "{ \"lane\", \"high\", \"low\" }, { \"lane\" }"), By::Runs(0), "the order is broken"),
    (("local newer = (rule.keep_newest or rule.debounce) and entry", "local newer = nil"), By::Runs(1), "the newest arguments are lost"),
    (("job.name_ends = now + rule.lasts", "job.name_ends = now"), By::Runs(1), "a unique job is doubled"),
    (("debounce and now + debounce or 0", "0"), By::Runs(1), "before its time"),
    (("if limit ~= whole then lines.list_in_group(", "if false then lines.list_in_group("), By::Runs(0), ""),
    (("if limit.is_key then keeps.ask(limit, lane) end", ""), By::NarrowWorker, "starves"),
    (("return lane and lane.extra or nil", "return nil"), By::LargeJob, "starves"),
    (("if lane.extra.slots or lane.extra.cost then keeps.ask", "if lane.extra.slots then keeps.ask"), By::CostlyJob, "starves"),
    (("lane.line == key or ", ""), By::PausedLane, "starves"),
    (("left = its_weight } end", "left = 1 } end"), By::Weights, "weights are not kept"),
    (("if not limit then return 0 end", "do return 0 end"), By::Shares, "shares are not kept"),
    (("math.min(2 + 3 * reading.from, LONGEST_READ)", "1 for _ = 1, limit.waiting do redis.call(\"PING\") end"), By::Work(0), "work grows"),
];

async fn check(rig: &mut Rig, by: By, words: &str) -> Check {
    match by {
        By::Runs(first) => {
            for seed in first..first + SEEDS {
                super::run(rig, seed).await.or_else(|fault| if fault.contains(words) { Err(fault) } else { Ok([].into()) })?;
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
            Err(fault) if fault.contains(words) => println!("{:?}: {}", edit.0, fault.lines().next().unwrap_or_default()),
            other => missed.push(format!("{edit:?} gives {other:?}")),
        }
    }
    assert!(missed.is_empty(), "\n{}", missed.join("\n"));
}
