//! The fleet's name, which its job queue is marked with.

use super::Store;
use crate::link::Failure;

impl Store {
    /// `None` until a process has marked a queue.
    pub async fn fleet(&self) -> Result<Option<String>, Failure> {
        self.link.command(redis::cmd("HGET").arg((self.registry_key(), "fleet"))).await
    }

    /// Gives the fleet this name unless it has one. Returns the one that it has.
    pub async fn name_fleet(&self, name: &str) -> Result<String, Failure> {
        self.link.command::<()>(redis::cmd("HSETNX").arg((self.registry_key(), "fleet", name))).await?;
        Ok(self.fleet().await?.unwrap_or_else(|| name.into()))
    }
}
