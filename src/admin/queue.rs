//! Which job queue is the fleet's. `runtime::queue_mark` says how a process finds that out as it starts.

use crate::{Error, Gate, GateBuilder, Queue, protocol::fleet::queue::QueueRecord, text::Word};

impl GateBuilder {
    /// Whether this queue has the fleet's [mark](Queue::mark). A tool that is not sure of its queue asks before it
    /// [gives it](Self::queue) to the gate. No queue has the mark before a process with rules or a resume loop has
    /// started, nor has one that has only just restarted empty.
    ///
    /// It changes nothing, so dropping the future has no effect.
    pub async fn is_fleets_queue(&self, queue: &impl Queue) -> Result<bool, Error> {
        let Some(record) = self.store()?.queue_of(&queue.runner()).await?.record else { return Ok(false) };
        queue.has_mark(&record.name).await.map_err(|error| Error::QueueFailed(error.to_string()))
    }
}

impl Gate {
    /// The [addresses](Queue::address) by which the fleet has reached its queue of this [runner](Queue::runner),
    /// oldest first. Dropping the future has no effect.
    pub async fn queue_addresses(&self, runner: &str) -> Result<Vec<String>, Error> {
        Ok(self.core.store.queue_of(runner).await?.record.map(|record| record.addresses).unwrap_or_default())
    }

    /// Moves the fleet to a new, empty queue of this runner. Parked jobs go there from now on, and no process
    /// starts with the old one.
    ///
    /// If the future is dropped, the fleet may or may not have moved.
    pub async fn move_queue(&self, runner: &str, address: &str) -> Result<(), Error> {
        loop {
            let stored = self.core.store.queue_of(runner).await?;
            if stored.record.is_none() {
                let problem = format!("the fleet has no queue of a runner named {}", Word(runner));
                return Err(Error::setting("runner", problem));
            }
            // The record gets a new name, so the old queue's mark no longer counts.
            if self.core.store.replace_queue(&stored, &QueueRecord::new(address)).await? {
                return Ok(());
            }
        }
    }
}
