//! Enqueues seeded jobs for as long as the backlog has room, and repeats those of unknown outcome.

use std::{cell::RefCell, collections::HashMap, time::Duration};

use futures_util::future::join_all;
use jobgate::{Enqueued, Error, Gate, Job, Queue, Sidekiq};
use tokio::time::sleep;
use tokio_util::sync::CancellationToken;

use super::Context;
use crate::{
    history::{Answer, Event, journal::Journal},
    workload::{HOSTS, Lane, TENANTS, Worker, first_id, id_of},
};

const PAUSE: Duration = Duration::from_millis(20);

/// Each worker's parked jobs as last seen, and those enqueued since.
type Backlogs = RefCell<HashMap<String, u64>>;

pub(super) async fn run(context: &Context) {
    let backlogs = Backlogs::default();
    tokio::select! {
        _ = join_all(Worker::IN_STORM.map(|worker| produce(context, worker, &backlogs))) => {}
        () = watch(context, &backlogs) => {}
    }
}

async fn watch(context: &Context, backlogs: &Backlogs) {
    loop {
        let groups = context.gate.status().await.map(|status| status.groups).unwrap_or_default();
        let workers = groups.into_iter().flat_map(|group| group.workers);
        backlogs.borrow_mut().extend(workers.map(|worker| (worker.name, worker.parked)));
        sleep(context.setup.timeout / 10).await;
    }
}

async fn produce(context: &Context, worker: Worker, backlogs: &Backlogs) {
    let first = first_id(context.number, Some(worker));
    let mut random = fastrand::Rng::with_seed(context.setup.seed ^ first);
    let (queue, mut ids) = (Sidekiq::new(&context.setup.queue).unwrap(), first..);
    // The wanted backlog comes and goes, so that jobs meet both empty lanes and long ones.
    let (most, batch, keys) = match worker {
        Worker::Charge | Worker::Refund => (600, 24, 0..32),
        Worker::Ordered | Worker::Import | Worker::Export => (40, 4, context.number * 8..context.number * 8 + 8),
        Worker::Tidy => (20, 4, 0..1),
        Worker::Prompt => (60, 6, 0..4),
        Worker::Webhook => (60, 3, 0..TENANTS * HOSTS),
        Worker::Ledger => (20, 4, context.number * 8..context.number * 8 + 4),
        Worker::Call => (20, 6, 0..6),
        Worker::Reindex | Worker::Remind => (0, 1, context.number * 8..context.number * 8 + 1),
        Worker::Plain => (1200, 96, 0..1),
        Worker::Shed | Worker::Solo => (110, 16, 0..4),
    };
    while !context.stop.is_cancelled() {
        let backlog = backlogs.borrow().get(&worker.name()).copied().unwrap_or(0);
        // A few jobs go whatever the backlog, so that some enqueues meet every outage.
        let count = if backlog < most { random.usize(1..=batch) } else { usize::from(random.u8(..4) == 0) };
        let (lane, bypass) = (Lane(worker, random.u32(keys.clone())), worker == Worker::Plain && random.u8(..16) == 0);
        let mut length = || match random.u32(..4000) {
            0 => context.setup.lease.as_millis() as u64 * 3 / 2,
            1..40 => 20,
            other => u64::from(other % 2),
        };
        let ids = Vec::from_iter(ids.by_ref().take(count));
        if count > 0 {
            context.journal.write(Event::Sending { lane, jobs: ids.clone(), bypass });
            let jobs = Vec::from_iter(ids.into_iter().map(|id| lane.job(id, length())));
            *backlogs.borrow_mut().entry(worker.name()).or_default() += count as u64;
            if bypass {
                let answer = if queue.push(&jobs).await.is_ok() { Answer::Accepted } else { Answer::Unknown };
                context.journal.write(Event::Answered(jobs.iter().map(|job| (id_of(job), answer)).collect()));
            } else {
                enqueue(&context.gate, &context.journal, &context.stop, jobs).await;
            }
        }
        if backlog >= most {
            sleep(if worker.merges() { PAUSE } else { context.setup.timeout / 30 }).await;
        }
    }
}

pub async fn enqueue(gate: &Gate, journal: &Journal, stop: &CancellationToken, mut jobs: Vec<Job>) {
    loop {
        let answer = |result: Result<Enqueued, jobgate::EnqueueError>| match result.as_ref().map_err(|e| e.reason()) {
            Ok(Enqueued::Dropped) => Answer::Dropped,
            Ok(Enqueued::Ready | Enqueued::Parked | Enqueued::Scheduled) => Answer::Accepted,
            Ok(Enqueued::Duplicate(_)) => Answer::Merged,
            Ok(other) => panic!("a job of a storm is {other:?}"),
            Err(Error::OutcomeUnknown(_)) => Answer::Unknown,
            Err(Error::BacklogFull | Error::OutOfMemory | Error::Unavailable(_)) => Answer::Refused,
            Err(error) => panic!("{error}"),
        };
        let answers: Vec<_> = gate.enqueue_all(jobs.clone()).await.into_iter().map(answer).collect();
        journal.write(Event::Answered(jobs.iter().map(id_of).zip(answers.iter().copied()).collect()));
        let mut unknown = answers.iter().map(|answer| *answer == Answer::Unknown);
        jobs.retain(|_| unknown.next().unwrap());
        if jobs.is_empty() || stop.is_cancelled() {
            return;
        }
        sleep(PAUSE).await;
    }
}
