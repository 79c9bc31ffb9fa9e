//! One process's dealings with one group. Operations gather into batches; one numbered call is in
//! flight at a time; the copies that it yields are pushed in order; and its leases are renewed.

mod batch;
mod batcher;
mod holding;
pub(crate) mod lease;
mod outage;
pub(super) mod outlet;
mod pusher;

use std::{
    sync::{
        Arc, Mutex,
        atomic::{AtomicBool, AtomicU64, Ordering},
    },
    time::Duration,
};

use tokio::{
    sync::{mpsc, oneshot},
    time::Instant,
};
use tokio_util::sync::CancellationToken;

pub(super) use self::{batch::BATCH, holding::Holding};
use self::{batcher::Batcher, holding::Holders, outage::Outage};
use super::core::Core;
use crate::{
    Error,
    link::Failure,
    store::{
        group::{Caller, GroupStore},
        op::{Op, Outcome},
    },
};

/// How many jobs one call moves beyond those of its own operations. With [`BATCH`], it bounds
/// how long a call occupies Redis.
const BUDGET: u32 = 48;

pub(super) struct Session {
    pub group: String,
    pub store: GroupStore,
    pub outage: Outage,
    caller: Caller,
    timeout: Duration,
    quiet: CancellationToken,
    holders: Holders,
    /// The last push that failed, and when.
    failed_push: Mutex<Option<(Instant, String)>>,
    generation: AtomicU64,
    has_called: AtomicBool,
    inbox: mpsc::UnboundedSender<Pending>,
}

type Waiter = oneshot::Sender<Result<Done, Refused>>;

struct Pending {
    op: Op,
    waiter: Option<Waiter>,
    /// For a claim: whether it gives up once the gate's patience is up.
    impatient: bool,
}

/// An operation's result.
pub(super) struct Done {
    pub outcome: Outcome,
    /// Whether one of its answers came from before a refresh.
    pub stale: bool,
    /// Whether its call left work, or copies to confirm, for another.
    unsettled: bool,
    /// The slots of a claim that may run.
    pub holding: Option<Holding>,
}

/// An operation that got no answer.
#[derive(Clone, Debug)]
pub(super) struct Refused {
    pub failure: Failure,
    /// If it was sent and may have run: the time after which it no longer can.
    pub in_doubt_until: Option<Instant>,
}

impl From<Refused> for Error {
    fn from(refused: Refused) -> Self {
        match refused.in_doubt_until {
            Some(_) => Self::OutcomeUnknown(refused.failure.message),
            None => refused.failure.into(),
        }
    }
}

impl Session {
    pub fn open(core: &Core, group: &str) -> Arc<Self> {
        let (inbox, received) = mpsc::unbounded_channel();
        let settings = &core.settings;
        let session = Arc::new(Self {
            group: group.into(),
            store: core.store.group(group),
            outage: Outage::new(settings.patience),
            caller: Caller {
                session: core.session_name.clone(),
                runner: core.outlet.as_ref().map(|outlet| outlet.runner()),
                lease: settings.lease,
                budget: BUDGET,
                replicas: settings.replicas,
            },
            timeout: settings.timeout,
            quiet: core.quiet.clone(),
            holders: Holders::default(),
            failed_push: Mutex::default(),
            generation: AtomicU64::new(0),
            has_called: AtomicBool::new(false),
            inbox,
        });
        let (to_pusher, for_pusher) = mpsc::unbounded_channel();
        let rules = core.plan.groups.get(group).cloned();
        core.runtime.spawn(Batcher::new(session.clone(), rules, received, to_pusher).run());
        core.runtime.spawn(pusher::run(session.clone(), core.outlet.clone(), for_pusher));
        core.runtime.spawn(holding::keep_leases(session.clone()));
        session
    }

    /// The group's generation, as last heard.
    pub fn generation(&self) -> u64 {
        self.generation.load(Ordering::Relaxed)
    }

    /// Sends an operation whose result nobody waits for.
    pub fn tell(&self, op: Op) {
        let _ = self.inbox.send(Pending { op, waiter: None, impatient: false });
    }

    /// Queues an operation at once, so that operations keep the order of these calls.
    pub fn send(&self, op: Op) -> impl Future<Output = Result<Done, Refused>> + use<> {
        self.send_as(op, false)
    }

    pub fn send_as(&self, op: Op, impatient: bool) -> impl Future<Output = Result<Done, Refused>> + use<> {
        let (waiter, result) = oneshot::channel();
        let gives_up = match op {
            Op::Claim(_) => impatient || self.quiet.is_cancelled(),
            _ => !batch::outlasts_outage(&op),
        };
        match self.outage.past_patience().filter(|_| gives_up) {
            Some(failure) => drop(waiter.send(Err(Refused { failure, in_doubt_until: None }))),
            None => drop(self.inbox.send(Pending { op, waiter: Some(waiter), impatient })),
        }
        async {
            result.await.unwrap_or_else(|_| {
                let failure = Failure { message: "the gate has stopped".into(), code: None, in_doubt: true };
                Err(Refused { failure, in_doubt_until: Some(Instant::now()) })
            })
        }
    }

    pub async fn call(&self, op: Op) -> Result<Outcome, Error> {
        Ok(self.send(op).await?.outcome)
    }

    /// Sends an operation, then sees the work that it leaves through, for up to one time-out.
    pub async fn call_and_settle(&self, op: Op) -> Result<Outcome, Error> {
        let done = self.send(op).await?;
        if done.unsettled {
            let _ = self.flush().await;
        }
        Ok(done.outcome)
    }

    /// Fails if a push has failed so lately that a resume loop may not have sent it again.
    pub fn check_pushes(&self) -> Result<(), Error> {
        match &*self.failed_push.lock().expect("no panic holds this lock") {
            Some((at, error)) if at.elapsed() < self.caller.lease => Err(Error::QueueFailed(error.clone())),
            _ => Ok(()),
        }
    }

    /// Waits until everything sent so far is in Redis, and its copies are pushed and confirmed.
    pub async fn flush(&self) -> Result<(), Error> {
        if !self.has_called.load(Ordering::Relaxed) {
            return Ok(());
        }
        let (until, mut settled) = (Instant::now() + self.timeout, 0);
        // The first round waits for earlier pushes, and the second carries their confirmations.
        while settled < 2 {
            let done = self.send(Op::Continue).await?;
            settled = if done.unsettled && Instant::now() < until { 1 } else { settled + 1 };
        }
        Ok(())
    }
}
