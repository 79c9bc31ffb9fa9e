//! One group's state: numbered calls, and renewals.

use std::{sync::atomic::AtomicU64, time::Duration};

use redis::{Cmd, Value};
use serde::Serialize;

use super::{
    Store,
    batch::{Batch, Reads},
    clock::Clock,
    entry::Entry,
    ids::{HolderId, Places, SemaphoreId},
    op::Op,
    quick::{self, Offers},
    reply::{Delivery, Head, Reply},
    step::Step,
};
use crate::link::{Failure, Writer};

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
}

/// One numbered call. To repeat it, give the same number and the same operations.
pub(crate) struct Call<'a> {
    pub number: u64,
    pub ops: &'a [&'a Op],
    /// For each operation, whether its caller has given up since an earlier try.
    pub given_up: &'a [bool],
    /// Whether the caller has so much to push that it is to be given no job from the backlog.
    pub congested: bool,
}

#[derive(Serialize)]
pub(super) struct Request<'a> {
    pub session: &'a str,
    pub number: u64,
    pub deadline: u64,
    pub format: u32,
    /// As text, which is how Redis takes it.
    pub keep: String,
    pub runner: Option<&'a str>,
    pub lease: u64,
    pub budget: u32,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub congested: bool,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub out_of_memory: bool,
    #[serde(flatten)]
    pub reads: &'a Reads<'a>,
    pub ops: &'a [Step<'a>],
}

pub(crate) struct GroupStore {
    pub(super) store: Store,
    base: String,
    /// A Cluster's nodes each have their own.
    pub clock: Clock,
    /// Every call waits for the replicas, because any may make jobs ready.
    writer: Writer,
    /// The group's count of calls, as last heard.
    pub(super) calls: AtomicU64,
    /// The same, as last read with the group's status.
    pub(super) calls_read: AtomicU64,
    pub(super) offers: Offers,
}

impl GroupStore {
    pub(super) fn new(store: Store, base: String) -> Self {
        let writer = Writer::new(&store.replication, store.link.for_one_slot());
        Self {
            clock: Clock::at(store.clock.now()),
            store,
            base,
            writer,
            calls: AtomicU64::new(0),
            calls_read: AtomicU64::new(0),
            offers: Offers::default(),
        }
    }

    pub(super) fn key(&self, name: &str) -> String {
        [&self.base, name].concat()
    }

    /// The group's name, as it is written in keys.
    pub(super) fn tag(&self) -> &str {
        &self.base[self.store.prefix.len() + ":group:{".len()..self.base.len() - "}:".len()]
    }

    pub(super) fn add_keys(&self, command: &mut Cmd, first: &str) {
        command.arg(2).arg(self.key(first)).arg(self.key("never-exists"));
    }

    /// For how long after it is sent a try at a call with these operations may still run.
    pub fn time_for(&self, ops: &[&Op]) -> Duration {
        self.store.link.time_for(ops.iter().map(|op| op.bytes()).sum())
    }

    /// One try at a call.
    pub async fn call(&self, caller: &Caller, call: Call<'_>) -> Result<Reply, Failure> {
        let batch = Batch::new(call.ops, call.given_up);
        let timeout = self.time_for(call.ops);
        let keep = if call.ops.iter().all(|op| op.is_idempotent()) { timeout * 3 } else { KEEP_CALL };
        let mut request = Request {
            session: &caller.session,
            number: call.number,
            deadline: 0,
            format: self.store.format(),
            keep: keep.as_millis().to_string(),
            runner: caller.runner.as_deref(),
            lease: caller.lease.as_millis() as u64,
            budget: caller.budget,
            congested: call.congested,
            out_of_memory: false,
            reads: &batch.reads,
            ops: &batch.steps,
        };
        // A call is late once only if this process's idea of Redis's clock was off.
        for _ in 0..3 {
            request.deadline = self.clock.now() + timeout.as_millis() as u64;
            let mut parts = match self.send(&request, &batch).await {
                Err(failure) if failure.is("OOM") && !request.out_of_memory => {
                    request.out_of_memory = true;
                    continue;
                }
                sent => sent?.into_iter(),
            };
            let head = Head::read(&mut parts)?;
            self.clock.saw(head.now);
            self.follow_calls(head.calls);
            if !head.late {
                return Reply::read(head, parts, &batch, Places::new(&caller.session, call.number));
            }
        }
        let message = format!("calls take longer than {timeout:?} to reach Redis at {:?}", self.store.link);
        Err(Failure { message, code: None, in_doubt: true })
    }

    async fn send(&self, request: &Request<'_>, batch: &Batch<'_>) -> Result<Vec<Value>, Failure> {
        let scripts = &self.store.scripts;
        let script = if request.out_of_memory { &scripts.call_when_full } else { &scripts.call };
        let quick = scripts.quick_call.as_ref().zip(quick::row(request, &self.base));
        let (script, row) =
            quick.filter(|_| self.offers.take_turn()).map_or((script, None), |(script, row)| (script, Some(row)));
        let encoded = rmp_serde::to_vec_named(request).expect("plain values encode into a Vec");
        let add = |command: &mut Cmd| {
            self.add_keys(command, "semaphores");
            command.arg(&encoded);
            batch.add_entries(command);
            command.arg(&row);
        };
        let parts = script.send(add, |command| self.writer.write(command)).await?;
        Ok(if row.is_some() { self.offers.answered(parts) } else { parts })
    }

    /// The entry of a copy to push; `None` if its ticket has ended meanwhile.
    pub async fn fetch(&self, delivery: &Delivery) -> Result<Option<Entry>, Failure> {
        match delivery {
            Delivery::Enclosed(entry) => Ok(Some(entry.clone())),
            Delivery::ToFetch { ticket, bytes } => {
                let link = self.store.link.expecting(*bytes);
                let entry: Option<Vec<u8>> =
                    link.command(redis::cmd("HGET").arg(self.key("entries")).arg(&ticket.0)).await?;
                Ok(entry.map(|entry| Entry(entry.into())))
            }
        }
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
