//! The chores that call the application's own functions: health signals and limit functions.

use std::{collections::BTreeSet, time::Duration};

use futures_util::future::try_join_all;

use crate::{
    Error, Health,
    gate::{core::Core, guard::guarded},
    store::op::Op,
};

/// How many limit functions are asked at once.
const ASKS_AT_ONCE: usize = 32;

pub(super) fn with_health(core: &Core) -> impl Iterator<Item = (&str, Duration)> {
    core.plan.workers.iter().filter_map(|(worker, plan)| Some((worker.as_str(), plan.health.as_ref()?.1)))
}

pub(super) async fn report_health(core: &Core, worker: &str) -> Result<(), Error> {
    let plan = &core.plan.workers[worker];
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
pub(super) fn with_functions(core: &Core) -> BTreeSet<&str> {
    core.plan.workers.values().filter(|plan| !plan.memos.is_empty()).map(|plan| plan.group.as_str()).collect()
}

/// Asks the functions that hold a backlog at 0, or have failed for it, with one of its jobs.
pub(super) async fn ask_again(core: &Core, group: &str) -> Result<(), Error> {
    let session = &core.session(group);
    let began = session.store.clock.now();
    loop {
        let due = session.store.due_for_asking(began, ASKS_AT_ONCE).await?;
        if due.is_empty() {
            return Ok(());
        }
        let mut asks = Vec::new();
        for (semaphore, lane, entry) in session.store.samples(&due).await? {
            asks.push(async move {
                session.run(Op::Asked(semaphore)).await?;
                if let (Some(route), Some((job, _))) = (core.route(lane.worker()), entry.open(lane.worker())) {
                    route.ask_again(&lane, &job, u64::MAX, true).await;
                }
                Ok::<_, Error>(())
            });
        }
        try_join_all(asks).await?;
    }
}
