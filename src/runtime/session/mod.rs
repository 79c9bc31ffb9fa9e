//! One process's dealings with one group. Operations gather into batches; one numbered call is in
//! flight at a time; the copies that it yields are pushed in order; and its leases are renewed.

mod batcher;
mod claim;
mod delivery;
mod holding;
mod inbox;
pub(crate) mod job_queue;
pub(crate) mod lease;
mod loader;
mod outage;
mod pending;
mod permit;
mod pusher;
mod renewal;
mod rounds;
mod unanswered;

use std::{
    collections::HashMap,
    panic::AssertUnwindSafe,
    sync::{
        Arc, Mutex,
        atomic::{AtomicBool, AtomicU64, Ordering},
    },
    time::Duration,
};

use futures_util::FutureExt;
use tokio::{
    runtime::Handle,
    sync::{mpsc, oneshot},
    time::Instant,
};
use tokio_util::{sync::CancellationToken, task::TaskTracker};

use self::{
    batcher::Batcher,
    claim::Claiming,
    job_queue::JobQueue,
    loader::Loads,
    outage::Outage,
    pending::{Pending, Request},
    permit::Permits,
    pusher::Pushes,
    renewal::Leases,
};
pub(crate) use crate::runtime::session::{
    claim::{Fate, Verdict},
    holding::{Ended, Holding},
    pending::{Answered, Refused},
    permit::PermitRequest,
    rounds::Rounds,
    unanswered::Unanswered,
};
use crate::{
    Error, OnOutage,
    protocol::{
        Store,
        call::{
            Caller,
            op::{Claim, Op},
            outcome::Outcome,
        },
        group::GroupStore,
        ids::HolderId,
    },
    settings::Settings,
};

/// How many jobs one call moves beyond those of its own operations. With [`inbox::BATCH`], it bounds
/// how long a call occupies Redis.
const BUDGET: u32 = 24;

/// What a session needs of its gate.
pub(crate) struct Wiring<'a> {
    pub name: &'a str,
    pub store: &'a Store,
    pub settings: &'a Settings,
    pub job_queue: Option<&'a JobQueue>,
    pub runtime: &'a Handle,
    pub quiet: &'a CancellationToken,
    pub returns: &'a TaskTracker,
}

pub(crate) struct Session {
    pub group: String,
    pub store: GroupStore,
    pub outage: Outage,
    pub pushes: Pushes,
    caller: Caller,
    pub job_queue: Option<JobQueue>,
    runtime: Handle,
    timeout: Duration,
    quiet: CancellationToken,
    returns: TaskTracker,
    leases: Leases,
    loads: Loads,
    permits: Permits,
    /// By worker, the last declaration that had it, to be sent again if Redis has lost its rule.
    declarations: Mutex<HashMap<String, Op>>,
    claims: AtomicU64,
    generation: AtomicU64,
    has_called: AtomicBool,
    /// Whether jobs were waiting for slots, as last heard.
    pressed: AtomicBool,
    inbox: mpsc::UnboundedSender<Pending>,
}

/// Runs a task's work. A panic is reported, and ends only this piece of it.
async fn survive(group: &str, work: impl Future<Output = ()>) -> bool {
    let survived = AssertUnwindSafe(work).catch_unwind().await.is_ok();
    if !survived {
        log!(error, group, "one of the gate's tasks panicked, and goes on");
    }
    survived
}

impl Session {
    pub fn open(gate: Wiring<'_>, group: &str) -> Arc<Self> {
        let (inbox, received) = mpsc::unbounded_channel();
        let session = Arc::new(Self {
            group: group.into(),
            store: gate.store.group(group),
            outage: Outage::new(gate.settings.patience),
            pushes: Pushes::default(),
            caller: Caller {
                session: gate.name.into(),
                runner: gate.job_queue.map(JobQueue::runner),
                lease: gate.settings.lease,
                budget: BUDGET,
            },
            job_queue: gate.job_queue.cloned(),
            runtime: gate.runtime.clone(),
            timeout: gate.settings.timeout,
            quiet: gate.quiet.clone(),
            returns: gate.returns.clone(),
            leases: Leases::default(),
            claims: AtomicU64::new(0),
            loads: Loads::default(),
            permits: Permits::default(),
            declarations: Mutex::default(),
            generation: AtomicU64::new(0),
            has_called: AtomicBool::new(false),
            pressed: AtomicBool::new(false),
            inbox,
        });
        let (to_pusher, for_pusher) = mpsc::unbounded_channel();
        gate.runtime.spawn(Batcher::new(session.clone(), received, to_pusher).run());
        gate.runtime.spawn(pusher::run(session.clone(), gate.job_queue.cloned(), for_pusher));
        gate.runtime.spawn(renewal::keep_leases(session.clone()));
        session
    }

    /// The group's generation, as last heard.
    pub fn generation(&self) -> u64 {
        self.generation.load(Ordering::Relaxed)
    }

    /// A name for a claim or a request for a permit.
    pub fn new_holder(&self) -> HolderId {
        HolderId::new(&self.caller.session, self.claims.fetch_add(1, Ordering::Relaxed))
    }

    pub fn keep_declaration<'a>(&self, workers: impl Iterator<Item = &'a str>, declaration: &Op) {
        let mut kept = self.declarations.lock().expect("no panic holds this lock");
        kept.extend(workers.map(|worker| (worker.into(), declaration.clone())));
    }

    pub fn declaration_of(&self, worker: &str) -> Option<Op> {
        self.declarations.lock().expect("no panic holds this lock").get(worker).cloned()
    }

    fn is_pressed(&self) -> bool {
        self.pressed.load(Ordering::Relaxed)
    }

    /// Sends an operation whose result nobody waits for.
    pub fn tell(&self, op: Op) {
        let _ = self.inbox.send(Pending::Request(Request { op, waiter: None }));
    }

    /// Why an operation is not even sent, if its caller `gives_up` on an outage and one is known.
    fn refusal(&self, gives_up: bool) -> Option<Refused> {
        self.outage.past_patience().filter(|_| gives_up).map(|failure| Refused { failure, in_doubt_until: None })
    }

    /// Queues an operation at once, so that operations keep the order of these calls.
    pub fn send(&self, op: Op) -> impl Future<Output = Result<Answered, Refused>> + use<> {
        let (waiter, result) = oneshot::channel();
        match self.refusal(!pending::outlasts_outage(&op)) {
            Some(refused) => drop(waiter.send(Err(refused))),
            None => drop(self.inbox.send(Pending::Request(Request { op, waiter: Some(waiter) }))),
        }
        result.map(|result| result.unwrap_or_else(|_| Err(Refused::unanswered())))
    }

    pub async fn claim(&self, claim: Claim, on_outage: OnOutage) -> Result<Verdict, Unanswered> {
        let claim = Arc::new(claim);
        if let Some(refused) = self.refusal(on_outage == OnOutage::RunUnlimited || self.quiet.is_cancelled()) {
            return Err(Unanswered::new(self, claim, refused));
        }
        let (waiter, result) = oneshot::channel();
        let _ = self.inbox.send(Pending::Claim(Claiming::new(claim.clone(), on_outage, waiter)));
        result.await.unwrap_or_else(|_| Err(Unanswered::new(self, claim, Refused::unanswered())))
    }

    /// Sends an operation, and returns its result.
    pub fn call(&self, op: Op) -> impl Future<Output = Result<Outcome, Error>> + use<> {
        self.send(op).map(|answered| answered?.into_result())
    }

    /// The same, for an operation that has nothing to report.
    pub fn run(&self, op: Op) -> impl Future<Output = Result<(), Error>> + use<> {
        self.call(op).map(|result| result.map(drop))
    }

    /// Sends an operation, then sees the work that it leaves through, for up to one time-out.
    pub async fn call_and_settle(&self, op: Op) -> Result<Outcome, Error> {
        let answered = self.send(op).await?;
        if answered.unsettled {
            let _ = self.flush().await;
        }
        answered.into_result()
    }

    /// Fails if a push has failed so lately that a resume loop may not have sent it again.
    pub fn check_pushes(&self) -> Result<(), Error> {
        self.pushes.failed_within(self.caller.lease).map_or(Ok(()), |error| Err(Error::QueueFailed(error)))
    }

    /// Waits until everything sent so far is in Redis, and its copies are pushed and confirmed.
    pub async fn flush(&self) -> Result<(), Error> {
        if !self.has_called.load(Ordering::Relaxed) {
            return Ok(());
        }
        let (until, mut settled) = (Instant::now() + self.timeout, 0);
        // The first round waits for earlier pushes, and the second carries their confirmations.
        while settled < 2 {
            let answered = self.send(Op::Continue).await?;
            let loaded = tokio::time::timeout_at(until, self.loads.finish()).await.unwrap_or_default();
            settled = if (answered.unsettled || loaded) && Instant::now() < until { 1 } else { settled + 1 };
        }
        Ok(())
    }
}
