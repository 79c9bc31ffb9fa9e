//! The resume loop: everything that is done by the clock rather than by a job.

mod figures;
mod flags;
mod fleet;
mod leader;
mod signals;
mod summaries;
mod sweep;

use std::{panic::AssertUnwindSafe, sync::Arc, time::Duration};

use futures_util::{
    FutureExt,
    future::{BoxFuture, join_all},
};
use tokio::time::sleep;
use tokio_util::task::AbortOnDropHandle;

use self::{fleet::Fleet, summaries::Summaries};
use crate::{
    Error,
    gate::Gate,
    runtime::{core::Core, pace::paced},
    telemetry,
};

/// How often each group is looked at. While nothing is due, a look is one small command.
const PASS: Duration = Duration::from_secs(1);

/// Does what no job's own call does. From [`Gate::resume_loop`].
///
/// It reaps dead leases, sends unconfirmed pushes again, ends overrides, steps ramps, reads flag
/// sources and health signals, asks again the functions that hold a backlog at 0, and sets the
/// gauges. It is not the fast path: a release hands its slots on by itself.
///
/// A fleet needs at least one, and any number may run at once. One of them at a time looks after every
/// group, and one reads each flag source; another takes over within three seconds if it is killed.
/// Each reads the signals and asks the functions of its own process's rules.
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
            log!(warn, %error, "the resume loop cannot {chore}, and will keep trying");
        }
        failing = result.is_err();
        sleep(pause).await;
    }
}

async fn note_pass(core: &Arc<Core>) -> Result<(), Error> {
    core.mark_queue().await?;
    // A loop without a queue resumes nothing, and must not hide that none does.
    if core.job_queue.is_some() { Ok(core.store.note_pass().await?) } else { Ok(()) }
}

async fn publish(core: &Core) -> Result<(), Error> {
    core.status().await.map(|status| telemetry::publish(&status))
}

impl ResumeLoop {
    /// Runs until `stop` completes, through any outage. Dropping the future stops it too, and
    /// leaves nothing half done that another loop would not finish.
    pub async fn run(self, stop: impl Future) {
        tokio::select! {
            biased;
            _ = stop => {}
            () = self.boxed_run() => {}
        }
    }

    #[inline(never)]
    fn boxed_run(&self) -> BoxFuture<'_, ()> {
        Box::pin(self.run_for_ever())
    }

    async fn run_for_ever(&self) {
        self.0.core.waiting.over().await;
        let (gate, fleet) = (&self.0, Fleet::new(self.0.core.clone()));
        // What needs no code of the application's runs where the application cannot block it.
        let _own = AbortOnDropHandle::new(gate.core.runtime.spawn(fleet.clone().run()));
        let sources = gate.core.flag_sources.iter().map(|source| flags::follow(gate, &fleet.summaries, &**source));
        tokio::join!(join_all(sources), signals::follow(&fleet));
    }

    /// Makes one pass over everything, for a recurring job, and returns the first error if any
    /// part failed. If it finds a dead lease after a long silence, it waits up to one lease to be
    /// sure that it is dead. Dropping the future leaves the rest for the next pass.
    pub async fn pass(&self) -> Result<(), Error> {
        self.boxed_pass().await
    }

    #[inline(never)]
    fn boxed_pass(&self) -> BoxFuture<'_, Result<(), Error>> {
        Box::pin(self.run_once())
    }

    async fn run_once(&self) -> Result<(), Error> {
        let (gate, core) = (&self.0, &self.0.core);
        // Until an upgrade, the older processes' loops do this.
        if core.waiting.is_on() {
            return Ok(());
        }
        let (mut results, plan, summaries) = (Vec::new(), core.plan.load_full(), Summaries::default());
        for source in &core.flag_sources {
            results.push(flags::apply(gate, &summaries, &**source).await);
        }
        for (worker, _) in signals::with_health(&plan) {
            results.push(signals::report_health(core, &plan, worker).await);
        }
        for group in signals::with_functions(&plan) {
            results.push(signals::ask_again(core, group).await);
        }
        let view = core.read_view().await?;
        let tend = |group: String| async move {
            AbortOnDropHandle::new(core.runtime.spawn(sweep::to_the_end(core.clone(), group))).await
        };
        let groups = view.groups.iter().filter(|group| view.is_in_use(group)).cloned();
        results.extend(paced(Vec::from_iter(groups.map(tend))).await.into_iter().flatten());
        results.push(core.finish_moves().await);
        results.push(flags::unflag_idle(core, &summaries, Duration::ZERO).await);
        results.extend([note_pass(core).await, publish(core).await]);
        results.into_iter().collect()
    }
}
