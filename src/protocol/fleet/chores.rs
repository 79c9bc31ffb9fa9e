//! What lets one process do the chores for all: its term, its notices to the others, and a cheap look at a group.

use std::time::Duration;

use serde::{Serialize, de::DeserializeOwned};

use crate::{
    protocol::{Store, garbled, group::GroupStore},
    redis::Failure,
};

/// A notice outlasts its writer by this many milliseconds.
const NOTICE_LASTS: u64 = 60_000;

const END_TERM: &str = include_str!("../../../lua/small/end_term.lua");

/// What one plain command shows of a group.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Glance {
    /// How long until the resume loop is next needed, if ever.
    pub due_in: Option<Duration>,
    /// The group's count of calls. Nothing in it changes without a call.
    pub calls: u64,
    pub has_backlog: bool,
    /// Whether it has no job, and no write to finish.
    pub is_idle: bool,
}

/// The first `N` of the values that a record has in a row.
fn first_values<const N: usize>(stored: Option<Vec<u8>>) -> Result<[i64; N], Failure>
where
    [i64; N]: DeserializeOwned,
{
    const ARRAY_OF_NONE: u8 = 0x90;
    stored
        .map_or(Ok([0; N]), |row| rmp_serde::from_slice(&[&[ARRAY_OF_NONE + N as u8], &*row].concat()).map_err(garbled))
}

impl Store {
    /// Earlier releases use another name, so that a loop which has been shut out cannot keep a chore.
    fn chore_key(&self, chore: &str) -> String {
        format!("{}:term:{chore}", self.registry_key())
    }

    /// Starts a term at a chore, unless one is running. Returns who has it.
    pub async fn start_term(&self, chore: &str, who: &str, term: Duration) -> Result<Option<String>, Failure> {
        let mut command = redis::cmd("SET");
        command.arg((self.chore_key(chore), who, "NX", "GET", "PX", term.as_millis() as u64));
        Ok(self.link.command::<Option<String>>(&command).await?.or_else(|| Some(who.into())))
    }

    /// Returns who has the term that is running, and extends it if given a length.
    pub async fn term(&self, chore: &str, extend: Option<Duration>) -> Result<Option<String>, Failure> {
        let key = self.chore_key(chore);
        if let Some(term) = extend {
            self.link.command::<()>(redis::cmd("PEXPIRE").arg((&key, term.as_millis() as u64))).await?;
        }
        self.link.command(redis::cmd("GET").arg(key)).await
    }

    pub async fn end_term(&self, chore: &str, who: &str) -> Result<(), Failure> {
        self.link.command(redis::cmd("EVAL").arg((END_TERM, 1, self.chore_key(chore), who))).await
    }

    fn notice_key(&self, name: &str) -> String {
        format!("{}:notice:{name}", self.registry_key())
    }

    pub async fn post(&self, name: &str, notice: &impl Serialize) -> Result<(), Failure> {
        let encoded = rmp_serde::to_vec_named(notice).expect("plain values encode into a Vec");
        self.link.command(redis::cmd("SET").arg((self.notice_key(name), encoded, "PX", NOTICE_LASTS))).await
    }

    pub async fn notice<T: DeserializeOwned>(&self, name: &str) -> Result<Option<T>, Failure> {
        let stored: Option<Vec<u8>> = self.link.command(redis::cmd("GET").arg(self.notice_key(name))).await?;
        stored.map(|stored| rmp_serde::from_slice(&stored).map_err(garbled)).transpose()
    }
}

impl GroupStore {
    pub async fn glance(&self) -> Result<Glance, Failure> {
        type Field = Option<Vec<u8>>;
        let mut command = redis::cmd("HMGET");
        command.arg((self.key("semaphores"), "due", "group", "g", "unfinished"));
        let (due, group, limit, unfinished): (Option<u64>, Field, Field, Field) =
            self.store.link.command(&command).await?;
        let ([_, calls], [_, parked, ready, running]) = (first_values(group)?, first_values(limit)?);
        Ok(Glance {
            due_in: due.map(|due| Duration::from_millis(due.saturating_sub(self.clock.now()))),
            calls: calls as u64,
            has_backlog: parked > 0,
            is_idle: [parked, ready, running] == [0; 3] && unfinished.is_none(),
        })
    }
}
