//! For testing rules and adapters on real, throwaway Redis servers. It needs `redis-server` on
//! the `PATH`, and panics where a test should fail.

mod conformance;
mod memory_queue;
mod server;

use std::time::Duration;

pub use crate::testing::conformance::{check_conformance, probe::Probe, runner::Runner};
pub use crate::testing::{memory_queue::MemoryQueue, server::TestRedis};

/// Waits until `condition` holds.
///
/// # Panics
/// After a minute, saying `what` it waited for.
pub async fn eventually(what: &str, mut condition: impl AsyncFnMut() -> bool) {
    let began = std::time::Instant::now();
    while !condition().await {
        assert!(began.elapsed() < Duration::from_secs(60), "gave up waiting until {what}");
        tokio::time::sleep(Duration::from_millis(5)).await;
    }
}
