//! The chores that call the application's own functions: health signals and limit functions.

use std::{collections::BTreeSet, time::Duration};

use futures_util::future::join_all;

use super::{PASS, every, fleet::Fleet};
use crate::{
    Error, Health,
    guard::guarded,
    protocol::{
        backlog::entry::Entry,
        call::{op::Op, outcome::Outcome},
        ids::LaneId,
    },
    rules::plan::Plan,
    runtime::core::Core,
};

/// How many limit functions are asked at once.
const ASKS_AT_ONCE: usize = 32;

/// Does these chores for whichever rules the process has. It never returns.
pub(super) async fn follow(fleet: &Fleet) {
    let (core, mut reloads) = (&*fleet.core, fleet.core.reloads.subscribe());
    loop {
        let plan = &*core.plan.load_full();
        let report = |(worker, period): (_, Duration)| {
            every(period / 2, "report a health signal", move || report_health(core, plan, worker))
        };
        let ask = |group| {
            every(PASS, "ask the limit functions", move || async move {
                if fleet.may_have_backlog(group) { ask_again(core, group).await } else { Ok(()) }
            })
        };
        let reports = join_all(with_health(plan).into_iter().map(report));
        let asks = join_all(with_functions(plan).into_iter().map(ask));
        tokio::select! {
            _ = reloads.changed() => {}
            _ = async { tokio::join!(reports, asks, std::future::pending::<()>()) } => {}
        }
    }
}

pub(super) fn with_health(plan: &Plan) -> Vec<(&str, Duration)> {
    plan.workers.iter().filter_map(|(worker, plan)| Some((worker.as_str(), plan.health.as_ref()?.1))).collect()
}

pub(super) async fn report_health(core: &Core, plan: &Plan, worker: &str) -> Result<(), Error> {
    let plan = &plan.workers[worker];
    let Some((signal, period, floor)) = &plan.health else { return Ok(()) };
    let reading = match guarded(*period * 2, async { signal().await }).await {
        Ok(Health::Healthy) => 0,
        Ok(Health::Strained) => 1,
        Ok(Health::Failing) => 2,
        Err(error) => return Err(Error::Unavailable(format!("the health signal of {worker} failed: {error}"))),
    };
    let op = Op::Health { worker: worker.into(), reading, period: period.as_millis() as u64, floor: *floor };
    core.session(&plan.group).run(op).await
}

/// The groups that have a limit function.
pub(super) fn with_functions(plan: &Plan) -> BTreeSet<&str> {
    plan.workers.values().filter(|plan| !plan.memos.is_empty()).map(|plan| plan.group.as_str()).collect()
}

/// Asks the functions that hold a backlog at 0, or have failed for it, with one of its jobs.
pub(super) async fn ask_again(core: &Core, group: &str) -> Result<(), Error> {
    let session = &core.session(group);
    let began = session.store.clock.now();
    while session.store.has_questions(began).await? {
        let Outcome::Questions(questions) = session.call(Op::Questions { by: began, count: ASKS_AT_ONCE }).await?
        else {
            break;
        };
        let ask = async |(lane, entry): (LaneId, Entry)| {
            if let (Some(route), Some((job, _))) = (core.route(lane.worker()), entry.open(lane.worker())) {
                route.ask_again(&lane, &job, u64::MAX, true).await;
            }
        };
        join_all(questions.into_iter().map(ask)).await;
    }
    Ok(())
}
