//! One group's state: numbered calls, and renewals.

use std::{sync::Arc, time::Duration};

use bytes::Bytes;
use redis::{Cmd, Value};
use serde::{Deserialize, Serialize};

use super::{
    Store,
    batch::{Batch, Step},
    clock::Clock,
    entry::Entry,
    garbled,
    ids::{CopyId, HolderId, LaneId, SemaphoreId},
    op::{Event, Op, Outcome},
};
use crate::link::{Failure, Link};

/// How long Redis remembers a call that must not run twice: longer than any outage or freeze
/// after which a process might still repeat it.
const KEEP_CALL: Duration = Duration::from_secs(7 * 24 * 3600);

/// Who makes the calls.
#[derive(Clone)]
pub(crate) struct Caller {
    pub session: String,
    /// The runner that this process can push to.
    pub runner: Option<String>,
    pub lease: Duration,
    /// How many jobs one call may move beyond those of its own operations.
    pub budget: u32,
    /// How many replicas must have each call. Any call may make jobs ready, not only an admission.
    pub replicas: u32,
}

#[derive(Serialize)]
struct Request<'a> {
    session: &'a str,
    number: u64,
    deadline: u64,
    keep: u64,
    runner: Option<&'a str>,
    lease: u64,
    budget: u32,
    out_of_memory: bool,
    semaphores: &'a [SemaphoreId],
    ops: &'a [Step<'a>],
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Head {
    now: u64,
    generation: u64,
    late: bool,
    more: bool,
    pressed: bool,
    timer: Option<u64>,
    depth_wanted: Vec<(String, String)>,
}

/// A copy that the caller is to push.
#[derive(Debug)]
pub(crate) struct Push {
    pub copy: CopyId,
    pub lane: LaneId,
    pub entry: Entry,
    /// Whether the job had been parked.
    pub resumed: bool,
}

#[derive(Debug)]
pub(crate) struct Reply {
    pub generation: u64,
    pub outcomes: Vec<Outcome>,
    /// The positions, from 1, of the operations whose answers came from before a refresh.
    pub stale: Vec<usize>,
    pub events: Vec<Event>,
    pub pushes: Vec<Push>,
    /// Workers, and the queue of each, whose depth the caller is to report.
    pub depth_wanted: Vec<(String, String)>,
    /// Whether work remains for another call.
    pub more: bool,
    /// Whether jobs wait for slots, rather than only for the window.
    pub pressed: bool,
    /// When to call again, if this call set the group's next timer.
    pub timer: Option<Duration>,
}

pub(crate) struct GroupStore {
    pub(super) store: Store,
    base: String,
    /// A Cluster's nodes each have their own.
    pub clock: Clock,
    /// `WAIT` blocks its connection, so calls that wait for replicas have their own.
    waiting_link: Arc<Link>,
}

impl GroupStore {
    pub(super) fn new(store: Store, base: String) -> Self {
        let waiting_link = Arc::new(store.link.another(None, store.link.timeout()));
        Self { clock: Clock::at(store.clock.now()), store, base, waiting_link }
    }

    pub(super) fn key(&self, name: &str) -> String {
        [&self.base, name].concat()
    }

    pub(super) fn add_keys(&self, command: &mut Cmd, first: &str) {
        command.arg(2).arg(self.key(first)).arg(self.key("never-exists"));
    }

    /// One try at a call. To repeat it, give the same number and the same operations, and say
    /// which of them have been `abandoned` since.
    pub async fn call(&self, caller: &Caller, number: u64, ops: &[&Op], abandoned: &[bool]) -> Result<Reply, Failure> {
        let batch = Batch::new(ops, abandoned);
        let timeout = self.store.link.timeout();
        let keep = if ops.iter().all(|op| op.is_idempotent()) { timeout * 3 } else { KEEP_CALL };
        let mut request = Request {
            session: &caller.session,
            number,
            deadline: 0,
            keep: keep.as_millis() as u64,
            runner: caller.runner.as_deref(),
            lease: caller.lease.as_millis() as u64,
            budget: caller.budget,
            out_of_memory: false,
            semaphores: &batch.semaphores,
            ops: &batch.steps,
        };
        let flow = ops.iter().all(|op| op.is_flow());
        // A call is late once only if this process's idea of Redis's clock was off.
        for _ in 0..3 {
            request.deadline = self.clock.now() + timeout.as_millis() as u64;
            match self.send(&request, &batch, flow, caller.replicas).await {
                Err(failure) if failure.is("OOM") && !request.out_of_memory => request.out_of_memory = true,
                sent => {
                    if let Some(reply) = self.decode(sent?, &batch)? {
                        return Ok(reply);
                    }
                }
            }
        }
        let message = format!("calls take longer than {timeout:?} to reach Redis at {:?}", self.store.link);
        Err(Failure { message, code: None, in_doubt: true })
    }

    async fn send(
        &self,
        request: &Request<'_>,
        batch: &Batch<'_>,
        flow: bool,
        replicas: u32,
    ) -> Result<Vec<Value>, Failure> {
        let scripts = &self.store.scripts;
        let script = match flow {
            _ if request.out_of_memory => &scripts.all_when_full,
            true => &scripts.flow,
            false => &scripts.all,
        };
        let encoded = rmp_serde::to_vec_named(request).expect("plain values encode into a Vec");
        let add = |command: &mut Cmd| {
            self.add_keys(command, "semaphores");
            command.arg(&encoded);
            batch.add_args(command);
        };
        if replicas == 0 {
            return script.run(&self.store.link, add).await;
        }
        script.send(add, |command| self.waiting_link.replicated(command, replicas)).await
    }

    /// `None` if Redis refused the call as late.
    fn decode(&self, parts: Vec<Value>, batch: &Batch<'_>) -> Result<Option<Reply>, Failure> {
        let mut parts = parts.into_iter();
        let bytes = |part: Option<Value>| match part {
            Some(Value::BulkString(bytes)) => Ok(bytes),
            _ => Err(garbled("a part is missing")),
        };
        let text = |part| bytes(part).map(|bytes| String::from_utf8_lossy(&bytes).into_owned());
        let head: Head = rmp_serde::from_slice(&bytes(parts.next())?).map_err(garbled)?;
        self.clock.saw(head.now);
        if head.late {
            return Ok(None);
        }
        let (results, stale, events): (Vec<_>, Vec<_>, _) =
            rmp_serde::from_slice(&bytes(parts.next())?).map_err(garbled)?;
        let outcomes = batch.outcomes(&results).ok_or_else(|| garbled("a result is missing"))?;
        let stale = stale.into_iter().filter_map(|step| batch.position(step)).collect();
        let mut pushes = Vec::with_capacity(parts.len() / 4);
        while parts.len() > 0 {
            pushes.push(Push {
                copy: CopyId(text(parts.next())?),
                lane: LaneId(text(parts.next())?),
                entry: Entry(Bytes::from(bytes(parts.next())?)),
                resumed: parts.next() == Some(Value::Int(1)),
            });
        }
        let timer = head.timer.map(|at| Duration::from_millis(at.saturating_sub(head.now)));
        let Head { generation, depth_wanted, more, pressed, .. } = head;
        Ok(Some(Reply { generation, outcomes, stale, events, pushes, depth_wanted, more, pressed, timer }))
    }

    /// Extends leases. Returns the positions of the holders that hold nothing.
    pub async fn renew(&self, lease: Duration, holders: &[HolderId]) -> Result<Vec<usize>, Failure> {
        let add = |command: &mut Cmd| {
            self.add_keys(command, "leases");
            command.arg(lease.as_millis() as u64);
            for holder in holders {
                command.arg(&*holder.0);
            }
        };
        self.store.scripts.renew.run(&self.store.link, add).await
    }

    /// How long until the resume loop is next needed here, if ever. It costs one plain command.
    pub async fn due_in(&self) -> Result<Option<Duration>, Failure> {
        let due: Option<u64> =
            self.store.link.command(redis::cmd("HGET").arg(self.key("semaphores")).arg("due")).await?;
        Ok(due.map(|due| Duration::from_millis(due.saturating_sub(self.clock.now()))))
    }

    /// Semaphores whose function is due to be asked again by a time.
    pub async fn due_for_asking(&self, by: u64, count: usize) -> Result<Vec<SemaphoreId>, Failure> {
        let mut command = redis::cmd("ZRANGE");
        command.arg(self.key("asking")).arg("-inf").arg(by).arg(&["BYSCORE", "LIMIT", "0"]).arg(count);
        Ok(self.store.link.command::<Vec<String>>(&command).await?.into_iter().map(SemaphoreId).collect())
    }
}
