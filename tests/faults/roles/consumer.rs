//! Takes jobs from Sidekiq's queue and performs them. Like Sidekiq's own fetch, it loses what it
//! has in hand when it is killed.

use std::{
    collections::HashMap,
    sync::{
        Arc, Mutex, OnceLock,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    time::Duration,
};

use jobgate::{Job, Lease, Performed, Sidekiq, testing::TestRedis};
use redis::aio::MultiplexedConnection;
use tokio::{sync::Semaphore, time::sleep};

use super::{Context, permits};
use crate::{
    history::{Event, NotRun, now},
    rig::server::ask,
    workload::{HOLD, UNTIL_FINISHED, Worker, finished_file, id_of, is_of_a_storm},
};

const CONCURRENCY: u32 = 96;

/// In a storm, one in this many jobs that the gate has stamped has its `perform` dropped.
const ABORT_ONE_IN: u32 = 40;

/// Pops, and leaves a receipt that the next pop removes if this one's reply arrived. The receipts
/// that remain are evidence for the checker. No job is ever brought back from one.
const POP: &str = "
    redis.call('DEL', KEYS[3])
    local jobs = redis.call('RPOP', KEYS[1], ARGV[1])
    if jobs then redis.call('RPUSH', KEYS[2], unpack(jobs)) end
    return jobs or {}";

/// The jobs that left the queue in a pop whose reply may not have arrived.
pub fn swallowed(queue: &TestRedis) -> Vec<u64> {
    let receipts: Vec<String> = ask(queue, &["KEYS", "receipt:*"]).unwrap();
    let jobs = receipts.iter().flat_map(|receipt| ask::<Vec<String>>(queue, &["LRANGE", receipt, "0", "-1"]).unwrap());
    jobs.map(|json| id_of(&Sidekiq::parse(json).unwrap())).collect()
}

struct Fetcher {
    client: redis::Client,
    connection: Option<MultiplexedConnection>,
    process: u32,
    pops: u64,
    last_heard: u64,
}

impl Fetcher {
    async fn pop(&mut self, count: usize) -> redis::RedisResult<Vec<String>> {
        let mut connection = match self.connection.take() {
            Some(connection) => connection,
            None => self.client.get_multiplexed_async_connection().await?,
        };
        self.pops += 1;
        let receipts = [self.pops, self.last_heard].map(|pop| format!("receipt:{}:{pop}", self.process));
        let mut command = redis::cmd("EVAL");
        command.arg(POP).arg(3).arg("queue:default").arg(&receipts).arg(count);
        let jobs = command.query_async(&mut connection).await?;
        (self.connection, self.last_heard) = (Some(connection), self.pops);
        Ok(jobs)
    }
}

/// By worker, the runs that have ended, and whose releases are not known to have been answered.
pub(super) type Ended = Mutex<HashMap<String, Vec<(u64, Lease)>>>;

pub(super) async fn run(context: &Arc<Context>) {
    let ended = Arc::new(Ended::default());
    let quiet = async {
        context.stop.cancelled().await;
        context.gate.quiet();
    };
    tokio::select! {
        _ = async { tokio::join!(consume(context, &ended), permits::run(context, &ended), quiet) } => {}
        () = follow_releases(context, &ended) => {}
    }
    match context.gate.shutdown().await {
        Ok(()) => ended.lock().unwrap().values().for_each(|runs| note_released(context, runs)),
        Err(_) => context.journal.write(Event::Died(context.number)),
    }
}

async fn consume(context: &Arc<Context>, ended: &Arc<Ended>) {
    let client = redis::Client::open(&*context.setup.queue).unwrap();
    let mut fetcher = Fetcher { client, connection: None, process: context.number, pops: 0, last_heard: 0 };
    let (hands, mut runs) = (Arc::new(Semaphore::new(CONCURRENCY as usize)), 0..);
    while !context.stop.is_cancelled() {
        let free = hands.available_permits();
        let popped = if free > 0 { fetcher.pop(free).await.unwrap_or_default() } else { Vec::new() };
        if popped.is_empty() {
            sleep(Duration::from_millis(3)).await;
            continue;
        }
        let jobs: Vec<_> = popped.into_iter().map(|json| Sidekiq::parse(json).unwrap()).collect();
        context.journal.write(Event::Took(jobs.iter().map(id_of).collect()));
        for (job, run) in jobs.into_iter().zip(&mut runs) {
            let (context, ended, hand) = (context.clone(), ended.clone(), hands.clone().try_acquire_owned().unwrap());
            tokio::spawn(async move {
                perform(&context, job, run, &ended).await;
                drop(hand);
            });
        }
    }
    drop(hands.acquire_many(CONCURRENCY).await);
}

async fn perform(context: &Context, job: Job, run: u64, ended: &Ended) {
    let (id, worker, millis, journal) = (id_of(&job), Worker::of(&job), job.arg(1).unwrap(), &context.journal);
    let (asked, started, over) = (now(), OnceLock::new(), AtomicBool::new(false));
    let work = async |lease: Lease| {
        journal.write(Event::Started { job: id, run, asked });
        started.set(lease.clone()).unwrap();
        match millis {
            0 => tokio::task::yield_now().await,
            UNTIL_FINISHED => {
                let mut told = false;
                while !finished_file(&context.setup.folder, id).exists() {
                    if lease.is_lost() && !std::mem::replace(&mut told, true) {
                        journal.write(Event::LostLease(run));
                    }
                    sleep(Duration::from_millis(5)).await;
                }
            }
            _ => sleep(Duration::from_millis(millis)).await,
        }
        worker.reported_cost(id).inspect(|cost| lease.report_cost(*cost));
        if worker.backs_off(id) && lease.back_offs() == 0 {
            lease.back_off(HOLD).unwrap();
            journal.write(Event::BackedOff(run));
        } else if worker.fails(id) && lease.back_offs() == 0 {
            lease.report_failure();
            journal.write(Event::Failed(run));
        } else {
            journal.write(Event::Ended(run));
        }
        over.store(true, Relaxed);
    };
    // A job without a stamp would be its runner's to deliver again, and this runner never does.
    let doomed = job.stamp().is_some() && is_of_a_storm(id) && fastrand::u32(..ABORT_ONE_IN) == 0;
    let abort = async {
        sleep(Duration::from_millis(fastrand::u64(..8))).await;
        // A process that is stopping may be putting the job back, which the history would not show.
        !over.load(Relaxed) && !context.stop.is_cancelled()
    };
    let mut performing = Box::pin(context.gate.perform(job, work));
    tokio::select! {
        biased;
        performed = &mut performing => match performed {
            Performed::Ran(()) => {}
            Performed::Void => journal.write(Event::NotRun(id, NotRun::Void)),
            Performed::Dropped => journal.write(Event::NotRun(id, NotRun::Dropped)),
            Performed::Requeued => journal.write(Event::NotRun(id, NotRun::Requeued)),
            _ => journal.write(Event::NotRun(id, NotRun::Kept)),
        },
        true = abort, if doomed => {
            journal.write(if started.get().is_some() { Event::Cancelled(run) } else { Event::Aborted(id) });
        }
    }
    drop(performing);
    if let Some(lease) = started.get() {
        ended.lock().unwrap().entry(worker.name()).or_default().push((run, lease.clone()));
    }
}

fn note_released(context: &Context, runs: &[(u64, Lease)]) {
    runs.iter().filter(|(_, lease)| lease.is_lost()).for_each(|(run, _)| context.journal.write(Event::LostLease(*run)));
    context.journal.write(Event::Released(runs.iter().map(|(run, _)| *run).collect()));
}

/// `perform` does not say whether its release arrived. A group's calls keep their order, so the
/// answer to a control that changes nothing says so for every release before it.
async fn follow_releases(context: &Context, ended: &Ended) {
    loop {
        sleep(context.setup.lease / 7).await;
        let counts: Vec<_> = ended.lock().unwrap().iter().map(|(worker, runs)| (worker.clone(), runs.len())).collect();
        let follow = async |(worker, count): (String, usize)| {
            if count > 0 && context.gate.scope(&worker).key("unused").unpause().await.is_ok() {
                let runs: Vec<_> = ended.lock().unwrap().get_mut(&worker).unwrap().drain(..count).collect();
                note_released(context, &runs);
            }
        };
        futures_util::future::join_all(counts.into_iter().map(follow)).await;
    }
}
