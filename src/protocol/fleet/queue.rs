//! Which Redis has the fleet's job queue, for each runner.

use serde::{Deserialize, Serialize};

use crate::{
    protocol::{Store, ids::new_session},
    redis::Failure,
};

const REPLACE_FIELD: &str = include_str!("../../../lua/small/replace_field.lua");

/// Beyond this many addresses of one queue, the oldest is forgotten.
const MOST_ADDRESSES: usize = 16;

/// What the registry says of a runner's queue.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct QueueRecord {
    /// The random name that the queue is marked with.
    pub name: String,
    /// The addresses by which processes have reached it, oldest first.
    pub addresses: Vec<String>,
    /// Whether a process is waiting for a resume loop to mark the queue.
    pub mark_wanted: bool,
}

impl QueueRecord {
    /// For a queue that no process has marked yet.
    pub fn new(address: &str) -> Self {
        Self { name: new_session(), addresses: vec![address.into()], mark_wanted: false }
    }

    pub fn has(&self, address: &str) -> bool {
        self.addresses.iter().any(|known| known == address)
    }

    pub fn with_address(mut self, address: &str) -> Self {
        if !self.has(address) {
            self.addresses.push(address.into());
            self.addresses.drain(..self.addresses.len().saturating_sub(MOST_ADDRESSES));
        }
        self
    }
}

/// A runner's record as it was read.
pub(crate) struct StoredQueue {
    field: String,
    text: String,
    /// `None` if there is none that can be read.
    pub record: Option<QueueRecord>,
}

impl Store {
    pub async fn queue_of(&self, runner: &str) -> Result<StoredQueue, Failure> {
        let field = format!("queue:{runner}");
        let text: Option<String> = self.link.command(redis::cmd("HGET").arg((self.registry_key(), &field))).await?;
        let text = text.unwrap_or_default();
        Ok(StoredQueue { field, record: serde_json::from_str(&text).ok(), text })
    }

    /// Returns whether the record is now `new`. It is not if another process has changed it since it was read.
    pub async fn replace_queue(&self, old: &StoredQueue, new: &QueueRecord) -> Result<bool, Failure> {
        if old.record.as_ref() == Some(new) {
            return Ok(true);
        }
        let (text, mut command) = (serde_json::to_string(new).expect("plain values encode"), redis::cmd("EVAL"));
        command.arg((REPLACE_FIELD, 1, self.registry_key(), &old.field, &old.text, text));
        self.registry_writer.write_leniently(command).await
    }
}
