//! Which of a killed consumer's claims were granted, though it did not live to say so.
//!
//! Without `recover`, the gate keeps no copy of such a job, and must keep every other that has a
//! ticket. A granted job is listed as running for at least a lease, so frequent lists miss none.

use std::{collections::BTreeSet, time::Duration};

use futures_util::future::try_join_all;
use jobgate::{Gate, JobState};

use super::controls::insist;
use crate::{
    history::{Event, Time, now},
    roles::Setup,
    workload::Worker,
};

/// Call it just after the kill.
pub async fn observe(gate: &Gate, setup: &Setup, process: u32) -> Event {
    let micros = |duration: Duration| duration.as_micros() as Time;
    // A call that was on its way is refused after its time-out. The margins allow for Redis's clock.
    let (last_grant, lasts) = (now() + micros(setup.timeout) * 5 / 4, micros(setup.lease) * 3 / 4);
    let workers = Worker::IN_STORM.into_iter().filter(|worker| !worker.recovers());
    let running = Vec::from_iter(workers.map(|worker| gate.scope(worker.name()).jobs(JobState::Running)));
    let (mut jobs, mut since, mut last_began) = (BTreeSet::new(), 0, 0);
    while last_began < last_grant {
        let began = now();
        let lists = insist(async || try_join_all(running.iter().map(|jobs| jobs.list(0, usize::MAX))).await).await;
        jobs.extend(lists.iter().flatten().map(|job| job.id.parse::<u64>().unwrap()));
        if now() > last_began + lasts {
            since = now() - lasts;
        }
        last_began = began;
        tokio::time::sleep(setup.lease / 20).await;
    }
    Event::Granted { process, since, jobs: jobs.into_iter().collect() }
}
