//! One group's state, and the plain commands on it.

use std::{sync::atomic::AtomicU64, time::Duration};

use redis::Cmd;

use super::{
    Store,
    backlog::entry::Entry,
    call::reply::{Delivery, Push},
    clock::Clock,
    ids::LeaseId,
};
use crate::redis::{Failure, Writer};

/// Where the band of questions starts in `due`, as in `lua/limits/due.lua`.
const QUESTIONS: u64 = 200_000_000_000_000;

pub(crate) struct GroupStore {
    pub(super) store: Store,
    base: String,
    /// A Cluster's nodes each have their own.
    pub clock: Clock,
    /// Every call waits for the replicas, because any may make jobs ready.
    pub(super) writer: Writer,
    /// The group's count of calls, as last heard.
    pub(super) calls: AtomicU64,
    /// The same, as last read with the group's status.
    pub(super) calls_read: AtomicU64,
}

impl GroupStore {
    pub(super) fn new(store: Store, base: String) -> Self {
        let (clock, writer) =
            (Clock::at(store.clock.now()), Writer::new(&store.replication, store.link.for_one_slot()));
        Self { clock, store, base, writer, calls: AtomicU64::new(0), calls_read: AtomicU64::new(0) }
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

    /// The entry of a copy to push; `None` if its job has ended meanwhile.
    pub async fn fetch(&self, push: &Push) -> Result<Option<Entry>, Failure> {
        if let Delivery::Enclosed(entry) = &push.entry {
            return Ok(Some(entry.clone()));
        }
        let link = self.store.link.expecting(push.entry.bytes());
        let entry: Option<Vec<u8>> = link.command(redis::cmd("HGET").arg((self.key("entries"), &push.job.0))).await?;
        Ok(entry.map(|entry| Entry(entry.into())))
    }

    /// Extends leases. Returns the positions of those that are gone.
    pub async fn renew(&self, length: Duration, leases: &[LeaseId]) -> Result<Vec<usize>, Failure> {
        let add = |command: &mut Cmd| {
            self.add_keys(command, "running");
            command.arg(length.as_millis() as u64).arg(Vec::from_iter(leases.iter().map(LeaseId::member)));
        };
        self.store.scripts.renew.run(&self.store.link, add).await
    }

    /// How long until the resume loop is next needed here, if ever. It costs one plain command.
    pub async fn due_in(&self) -> Result<Option<Duration>, Failure> {
        let due: Option<u64> =
            self.store.link.command(redis::cmd("HGET").arg(self.key("semaphores")).arg("due")).await?;
        Ok(due.map(|due| Duration::from_millis(due.saturating_sub(self.clock.now()))))
    }

    /// Whether a function is due to be asked again by a time. It costs one plain command.
    pub async fn has_questions(&self, by: u64) -> Result<bool, Failure> {
        let mut count = redis::cmd("ZCOUNT");
        Ok(self.store.link.command::<u64>(count.arg((self.key("due"), QUESTIONS, QUESTIONS + by))).await? > 0)
    }
}
