//! The mark by which the `jobgate` program tells a fleet's queue from any other Redis.

use std::time::Duration;

use super::core::Core;
use crate::{BoxError, store::ids::new_session};

/// A queue that is away holds up neither a start nor a pass for longer than this.
const LONGEST_WAIT: Duration = Duration::from_millis(250);

impl Core {
    /// Marks the queue with the fleet's name. A resume loop repeats it, for a queue that restarts empty.
    pub async fn mark_queue(&self) {
        let Some(outlet) = self.outlet.clone() else { return };
        let store = self.store.clone();
        let marking = self.runtime.spawn(async move {
            let known = store.fleet().await?;
            let name = known.clone().unwrap_or_else(new_session);
            // The fleet gets its name only once a queue has that, or the right queue would look wrong.
            if outlet.mark(&name).await? && known.is_none() {
                let first = store.name_fleet(&name).await?;
                if first != name {
                    outlet.mark(&first).await?;
                }
            }
            Ok::<_, BoxError>(())
        });
        if let Ok(Ok(Err(error))) = tokio::time::timeout(LONGEST_WAIT, marking).await {
            log!(debug, %error, "cannot mark the job queue");
        }
    }
}
