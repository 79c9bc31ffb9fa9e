//! An operator who sets and clears one control after another, and writes down what was in force when.

use std::{
    sync::{
        Arc, Mutex,
        atomic::{AtomicU32, Ordering},
    },
    time::Duration,
};

use fastrand::Rng;
use jobgate::{Defer, Error, Gate, JobState, testing::eventually};
use tokio::time::sleep;
use tokio_util::sync::CancellationToken;

use crate::{
    history::{Event, Time, now},
    rig::fleet::Fleet,
    roles::producer,
    workload::{
        ACCOUNT_KEY_LIMIT, ACCOUNTS, HOSTS, IDS_OF_A_PRODUCER, LONG_LANES, Lane, Quota, Semaphore, Worker,
        hanging_file, id_of, throttled_file, unhealthy_file,
    },
};

#[derive(Clone, Copy, Debug)]
pub enum Control {
    Pause,
    Purge,
    Drop,
    Defer,
    Refresh,
    Rate,
    Override,
    Ramp,
    Health,
    Replay,
    PauseStorm,
    PauseHost,
    Repair,
    HangingFunction,
    /// A paused lane gets so many jobs that they are packed into chunks, and then drains.
    LongBacklog,
}

pub const CONTROLS: [Control; 15] = {
    use Control::*;
    [
        LongBacklog,
        Pause,
        Purge,
        Drop,
        Defer,
        Refresh,
        Rate,
        Override,
        Ramp,
        Health,
        Replay,
        PauseStorm,
        PauseHost,
        Repair,
        HangingFunction,
    ]
};

/// Repeats a call through an outage.
pub async fn insist<T>(mut call: impl AsyncFnMut() -> Result<T, Error>) -> T {
    let (began, mut tries) = (std::time::Instant::now(), 0);
    loop {
        tries += 1;
        let result = call().await;
        // On a busy machine, a single try at a repair can take over a minute.
        let goes_on = tries < 5 || began.elapsed() < Duration::from_secs(60);
        match result {
            Ok(value) => return value,
            Err(Error::Unavailable(_) | Error::OutcomeUnknown(_)) if goes_on => sleep(Duration::from_millis(20)).await,
            Err(error) => panic!("{error}"),
        }
    }
}

/// Sets a control and keeps it for a while. Returns the time in which it was certainly set.
async fn keep(lasting: Duration, set: impl AsyncFnMut() -> Result<(), Error>) -> (Time, Time) {
    insist(set).await;
    let from = now();
    sleep(lasting).await;
    (from, now())
}

/// Without `recover`, a job that was never claimed, or whose run was cut short, waits for an operator.
pub async fn replay(gate: &Gate, fleet: &Fleet) {
    for worker in Worker::IN_STORM.into_iter().filter(|worker| !worker.recovers()) {
        let from = now();
        insist(async || gate.scope(worker.name()).jobs(JobState::SetAside).replay().await).await;
        fleet.journal.write(Event::Replayed { worker, from, until: now() });
    }
}

/// No fault of a storm does damage that a repair cannot undo. The gate has the settings of `jobgate doctor`.
pub async fn repair(url: &str) {
    let gate = insist(async || Gate::builder(url).connect().await).await;
    assert_eq!(insist(async || gate.repair().await).await.lost, [""; 0]);
}

async fn park_a_long_backlog(gate: &Gate, fleet: &Fleet, nodes: &[redis::Client]) {
    const JOBS: u32 = 160;
    static LANES: AtomicU32 = AtomicU32::new(0);
    let number = LANES.fetch_add(1, Ordering::Relaxed);
    let (lane, first) = (Lane(Worker::Ordered, LONG_LANES + number), IDS_OF_A_PRODUCER + u64::from(number * JOBS));
    let (key, ids) =
        (gate.scope(lane.0.name()).key(lane.1.to_string()), Vec::from_iter(first..first + u64::from(JOBS)));
    insist(async || key.pause(None).await).await;
    fleet.journal.write(Event::Sending { lane, jobs: ids.clone(), bypass: false });
    let jobs = ids.into_iter().map(|id| lane.job(id, 0)).collect();
    producer::enqueue(gate, &fleet.journal, &CancellationToken::new(), jobs).await;
    let has_index = |node: &redis::Client| {
        let mut connection = node.get_connection_with_timeout(Duration::from_millis(200))?;
        connection.set_read_timeout(Some(Duration::from_millis(200)))?;
        redis::cmd("KEYS")
            .arg(format!("*:chunks-*\t{}", lane.1))
            .query(&mut connection)
            .map(|keys: Vec<String>| keys.len() == 1)
    };
    // An outage may have refused so many that the backlog is short.
    if insist(async || key.status().await).await.parked > 120 {
        eventually("a long backlog is packed", async || nodes.iter().any(|node| has_index(node).unwrap_or(false)))
            .await;
    }
    insist(async || key.unpause().await).await;
}

/// `nodes` are the state Redis's servers.
pub async fn apply(control: Control, gate: &Gate, fleet: &Fleet, nodes: &[redis::Client], random: &mut Rng) {
    let (worker, lasting) = (random.choice(Worker::IN_STORM).unwrap(), Duration::from_millis(random.u64(80..300)));
    let (name, folder, began) = (&worker.name(), &fleet.setup.folder, now());
    let (scope, own) = (gate.scope(name), Semaphore::Worker(worker));
    let limited = |semaphore, to, (from, until)| fleet.journal.write(Event::Limited { semaphore, to, from, until });
    match control {
        Control::Pause => {
            limited(own, 0, keep(lasting, async || scope.pause(None).await).await);
            insist(async || scope.unpause().await).await;
        }
        Control::PauseStorm => {
            for _ in 0..10 {
                limited(own, 0, keep(lasting / 40, async || scope.pause(None).await).await);
                insist(async || scope.unpause().await).await;
            }
        }
        Control::PauseHost => {
            let host = random.u32(..HOSTS);
            let scope = gate.scope(Worker::Webhook.name()).per("host", host.to_string());
            limited(Semaphore::Host(host), 0, keep(lasting, async || scope.pause(None).await).await);
            insist(async || scope.unpause().await).await;
        }
        // A fault of Redis ends a repair wherever it is, and the fleet must go on from there.
        Control::Repair => match gate.repair().await {
            Ok(repair) => assert_eq!(repair.lost, [""; 0]),
            Err(error) => assert!(matches!(error, Error::Unavailable(_) | Error::OutcomeUnknown(_)), "{error}"),
        },
        Control::Override => {
            let (group, to) = (gate.scope(ACCOUNTS), random.u32(1..8));
            let (from, _) = keep(lasting, async || group.override_limit(to, Some(lasting)).await).await;
            limited(Semaphore::Accounts, to, (from, began + lasting.as_micros() as Time - 1000));
        }
        Control::Defer => {
            let percent = random.choice([0, 1, 25]).unwrap();
            let defer = Defer::allow_percent(percent.into()).unwrap();
            limited(
                own,
                (percent * worker.limit()).div_ceil(100),
                keep(lasting, async || gate.defer(name, defer).await).await,
            );
            insist(async || gate.defer(name, Defer::OFF).await).await;
        }
        Control::Ramp => {
            let (from, _) = keep(lasting * 2, async || gate.ramp(name, lasting * 2).await).await;
            for (step, percent) in (1..).zip([1, 2, 5, 10, 25, 50]) {
                let until = began + (lasting * 2 * step / 7).as_micros() as Time - 1000;
                limited(own, (percent * worker.limit()).div_ceil(100), (from, until));
            }
        }
        Control::Refresh => {
            let account = random.u32(0..32);
            let (key, source) = (gate.scope(ACCOUNTS).key(account.to_string()), throttled_file(folder, account));
            std::fs::write(&source, "").unwrap();
            limited(Semaphore::Account(account), 1, keep(lasting, async || key.refresh(1).await).await);
            std::fs::remove_file(source).unwrap();
            insist(async || key.refresh(ACCOUNT_KEY_LIMIT).await).await;
        }
        Control::Rate => {
            let quota = Quota::of_costs(10, 60);
            let rate = quota.rate().with_burst(random.choice([3, quota.count]).unwrap()).unwrap();
            let (from, until) = keep(lasting, async || scope.override_rate(Some(rate)).await).await;
            fleet.journal.write(Event::Rated { worker, quota, from, until });
            insist(async || scope.override_rate(None).await).await;
            fleet.journal.write(Event::RateReplaced { worker, from: began, until: now() });
        }
        Control::Drop => {
            keep(lasting / 2, async || gate.drop_new_jobs(name, true).await).await;
            insist(async || gate.drop_new_jobs(name, false).await).await;
            fleet.journal.write(Event::Dropping { worker, from: began, until: now() });
        }
        Control::Purge => {
            let chosen = Arc::new(Mutex::new(Vec::new()));
            let noted = chosen.clone();
            let doomed = gate.scope(Worker::Shed.name()).jobs(JobState::Parked).matching(move |job| {
                let chosen = id_of(job).is_multiple_of(3);
                noted.lock().unwrap().extend(chosen.then(|| id_of(job)));
                chosen
            });
            let count = doomed.purge().await.ok();
            fleet.journal.write(Event::Purged { chosen: chosen.lock().unwrap().clone(), count });
        }
        Control::Health => {
            std::fs::write(unhealthy_file(folder), "").unwrap();
            sleep(lasting).await;
            std::fs::remove_file(unhealthy_file(folder)).unwrap();
        }
        Control::HangingFunction => {
            let file = hanging_file(folder);
            std::fs::write(&file, "").unwrap();
            eventually("a limit function hangs", async || file.metadata().unwrap().len() > 0).await;
            // Jobs wait half a second for an answer, so some go on without it and some do not.
            sleep(lasting * 4).await;
            std::fs::remove_file(file).unwrap();
        }
        Control::LongBacklog => park_a_long_backlog(gate, fleet, nodes).await,
        Control::Replay => replay(gate, fleet).await,
    }
}
