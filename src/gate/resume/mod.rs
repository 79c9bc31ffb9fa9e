//! The resume loop: everything that is done by the clock rather than by a job.

mod flags;
pub(super) mod mover;
mod signals;
mod tend;

use std::{collections::HashSet, panic::AssertUnwindSafe, sync::Arc, time::Duration};

use futures_util::{FutureExt, future::join_all};
use tokio::{task::JoinSet, time::sleep};
use tokio_util::task::AbortOnDropHandle;

use super::{Gate, core::Core, telemetry};
use crate::Error;

/// How often each group is looked at. While nothing is due, a look is one small command.
const PASS: Duration = Duration::from_secs(1);

/// How often the gauges are set, at a call per group.
const GAUGES_EVERY: Duration = Duration::from_secs(10);

/// Does what no job's own call does. From [`Gate::resume_loop`].
///
/// It reaps dead leases, sends unconfirmed pushes again, ends overrides, steps ramps, reads flag
/// sources and health signals, asks again the functions that hold a backlog at 0, and sets the
/// gauges. It is not the fast path: a release hands its slots on by itself.
///
/// A fleet needs at least one, and any number may run at once. It tends every group in the
/// registry, but signals and functions only where this process has the rule.
#[derive(Debug)]
#[must_use = "a resume loop does nothing until it is run"]
pub struct ResumeLoop(Gate);

impl Gate {
    /// A resume loop, to run as a task or from a recurring job.
    pub fn resume_loop(&self) -> ResumeLoop {
        ResumeLoop(self.clone())
    }
}

/// Repeats a chore for ever, and logs the first of each run of failures. A panic, such as one in
/// the application's metrics recorder, is a failure like any other, and stops no other chore.
async fn every<F>(pause: Duration, chore: &str, mut work: impl FnMut() -> F)
where
    F: Future<Output = Result<(), Error>>,
{
    let mut failing = false;
    loop {
        let result = match AssertUnwindSafe(work()).catch_unwind().await {
            Ok(result) => result.map_err(|error| error.to_string()),
            Err(_) => Err("it panicked".into()),
        };
        if let (Err(error), false) = (&result, failing) {
            tracing::warn!(%error, "the resume loop cannot {chore}, and will keep trying");
        }
        failing = result.is_err();
        sleep(pause).await;
    }
}

/// Gives each group a task of its own, so that one dead shard delays no other's groups.
async fn tend_all(core: Arc<Core>) {
    let (mut tasks, mut tended) = (JoinSet::new(), HashSet::new());
    loop {
        for group in &core.view.load_full().groups {
            if tended.insert(group.clone()) {
                tasks.spawn(tend::for_ever(core.clone(), group.clone()));
            }
        }
        sleep(PASS / 10).await;
    }
}

async fn note_pass(core: &Core) -> Result<(), Error> {
    core.mark_queue().await;
    // A loop without a queue resumes nothing, and must not hide that none does.
    if core.outlet.is_some() { Ok(core.store.note_pass().await?) } else { Ok(()) }
}

async fn publish(core: &Core) -> Result<(), Error> {
    core.status().await.map(|status| telemetry::publish(&status))
}

impl ResumeLoop {
    /// Runs until `stop` completes, through any outage. Dropping the future stops it too, and
    /// leaves nothing half done that another loop would not finish.
    pub async fn run(self, stop: impl Future) {
        let (gate, core) = (&self.0, self.0.core.clone());
        // What needs no code of the application's runs where the application cannot block it.
        let _own = AbortOnDropHandle::new(gate.core.runtime.spawn(async move {
            let gauges = async {
                let _ = note_pass(&core).await;
                every(GAUGES_EVERY, "set the gauges", || publish(&core)).await;
            };
            tokio::join!(
                tend_all(core.clone()),
                every(PASS * 2, "note its pass", || note_pass(&core)),
                every(PASS * 3, "check the flagged workers", || flags::unflag_idle(&core)),
                gauges,
            )
        }));
        let chores = async {
            tokio::join!(
                join_all(gate.core.flag_sources.iter().map(|source| flags::follow(gate, &**source))),
                join_all(signals::with_health(&gate.core).map(|(worker, period)| {
                    every(period / 2, "report a health signal", move || signals::report_health(&gate.core, worker))
                })),
                join_all(signals::with_functions(&gate.core).into_iter().map(|group| {
                    every(PASS, "ask the limit functions", move || signals::ask_again(&gate.core, group))
                })),
                std::future::pending::<()>(),
            )
        };
        tokio::select! {
            _ = stop => {}
            _ = chores => {}
        }
    }

    /// Makes one pass over everything, for a recurring job, and returns the first error if any
    /// part failed. If it finds a dead lease after a long silence, it waits up to one lease to be
    /// sure that it is dead. Dropping the future leaves the rest for the next pass.
    pub async fn pass(&self) -> Result<(), Error> {
        let (gate, core) = (&self.0, &self.0.core);
        let mut results = Vec::new();
        for source in &core.flag_sources {
            results.push(flags::apply(gate, &**source, None).await.map(drop));
        }
        for (worker, _) in Vec::from_iter(signals::with_health(core)) {
            results.push(signals::report_health(core, worker).await);
        }
        for group in signals::with_functions(core) {
            results.push(signals::ask_again(core, group).await);
        }
        let view = core.read_view().await?;
        let tend =
            |group: &String| AbortOnDropHandle::new(core.runtime.spawn(tend::to_the_end(core.clone(), group.clone())));
        results.extend(join_all(view.groups.iter().map(tend)).await.into_iter().flatten());
        results.extend([flags::unflag_idle(core).await, note_pass(core).await, publish(core).await]);
        results.into_iter().collect()
    }
}
