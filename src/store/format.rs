//! The fleet's storage format. The registry's counts, and each call brings its group up to it.

use std::sync::atomic::Ordering;

use super::{Store, group::GroupStore};
use crate::link::Failure;

impl Store {
    /// The highest format that this process has seen the fleet at; 0 while nothing is stored.
    pub fn format(&self) -> u32 {
        self.format.load(Ordering::Relaxed)
    }

    /// A format that is too new is left for the scripts to refuse.
    pub fn saw_format(&self, format: u32) {
        if format <= 2 {
            self.format.fetch_max(format, Ordering::Relaxed);
        }
    }

    /// Moves the registry to format 2.
    pub async fn upgrade(&self) -> Result<(), Failure> {
        self.change_registry("upgrade", &[]).await.map(drop)
    }
}

impl GroupStore {
    /// The format that the group is stored in; 0 if it has none that can be read.
    pub async fn stored_format(&self) -> Result<u32, Failure> {
        let mut command = redis::cmd("HGET");
        match self.store.link.command::<Option<String>>(command.arg(self.key("semaphores")).arg("format")).await {
            Err(failure) if failure.is("WRONGTYPE") => Ok(0),
            stored => Ok(stored?.and_then(|format| format.parse().ok()).unwrap_or_default()),
        }
    }
}
