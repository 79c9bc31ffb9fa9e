//! The pace of the jobs that a full Redis cannot park, which go round the queue instead.

use std::time::Duration;

use moka::future::Cache;
use tokio::time::timeout;

use super::Session;
use crate::protocol::ids::CopyId;

/// A process that meets such a job again within `ROUND` waits up to `PAUSE` before it puts it back.
/// That keeps a short queue from spinning, and holds nothing up in a long one.
const ROUND: Duration = Duration::from_secs(1);
const PAUSE: Duration = Duration::from_millis(100);

/// The copies that this process has put back within the last round.
pub(crate) struct Rounds(Cache<CopyId, ()>);

impl Rounds {
    pub fn new() -> Self {
        Self(Cache::builder().time_to_live(ROUND).build())
    }

    /// Waits until this copy may go round again.
    pub async fn pace(&self, session: &Session, copy: &CopyId) {
        if self.0.contains_key(copy) {
            // A job that this process pushes meanwhile needs a worker to fetch it.
            let _ = timeout(PAUSE, session.pushes.next()).await;
        }
        self.0.insert(copy.clone(), ()).await;
    }
}
