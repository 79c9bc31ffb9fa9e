//! What lets one process do the chores for all: its term, its notices to the others, and a cheap look at a group.

use std::{fmt, time::Duration};

use serde::{
    Deserialize, Deserializer, Serialize,
    de::{DeserializeOwned, IgnoredAny, MapAccess, Visitor},
};

use super::{Store, garbled, group::GroupStore};
use crate::link::Failure;

/// A notice outlasts its writer by this many milliseconds.
const NOTICE_LASTS: u64 = 60_000;

const END_TERM: &str = "#!lua flags=allow-oom
    if redis.call('GET', KEYS[1]) == ARGV[1] then redis.call('PEXPIRE', KEYS[1], 0) end";

/// What one plain command shows of a group.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Glance {
    /// How long until the resume loop is next needed, if ever.
    pub due_in: Option<Duration>,
    /// The group's count of calls. Nothing in it changes without a call.
    pub calls: u64,
    pub has_backlog: bool,
    /// Whether it has no job, no write to finish, and no upgrade to follow.
    pub is_idle: bool,
    /// Whether the first release has written its rule since rules were last chosen.
    pub is_overwritten: bool,
}

/// What a glance needs of the group's record. The short path stores its counts as floats.
#[derive(Default)]
struct Record {
    parked: f64,
    ready: f64,
    running: f64,
    calls: f64,
    rule: Option<Signature>,
}

/// The short path also adds a key that is not a name.
#[derive(Deserialize)]
#[serde(untagged)]
enum FieldName {
    Name(String),
    Other(IgnoredAny),
}

impl<'de> Visitor<'de> for Record {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a group's record")
    }

    fn visit_map<A: MapAccess<'de>>(mut self, mut fields: A) -> Result<Self, A::Error> {
        while let Some(field) = fields.next_key()? {
            match if let FieldName::Name(name) = &field { name.as_str() } else { "" } {
                "parked" => self.parked = fields.next_value()?,
                "ready" => self.ready = fields.next_value()?,
                "running" => self.running = fields.next_value()?,
                "calls" => self.calls = fields.next_value()?,
                "rule" => self.rule = fields.next_value()?,
                _ => _ = fields.next_value::<IgnoredAny>()?,
            }
        }
        Ok(self)
    }
}

#[derive(Deserialize)]
struct Signature {
    #[serde(default)]
    signed: bool,
}

impl Store {
    fn chore_key(&self, chore: &str) -> String {
        format!("{}:chore:{chore}", self.registry_key())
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
        command.arg((self.key("semaphores"), "due", "format", "g", "unfinished"));
        let (due, format, record, unfinished): (Option<u64>, Option<u32>, Field, Field) =
            self.store.link.command(&command).await?;
        let read = |stored: Vec<u8>| rmp_serde::Deserializer::from_read_ref(&stored).deserialize_map(Record::default());
        let Record { parked, ready, running, calls, rule } =
            record.map(read).transpose().map_err(garbled)?.unwrap_or_default();
        let is_behind = format.is_some_and(|format| format < self.store.format());
        Ok(Glance {
            due_in: due.map(|due| Duration::from_millis(due.saturating_sub(self.clock.now()))),
            calls: calls as u64,
            has_backlog: parked > 0.0,
            is_idle: [parked, ready, running] == [0.0; 3] && unfinished.is_none() && !is_behind,
            is_overwritten: rule.is_some_and(|rule| !rule.signed),
        })
    }
}
