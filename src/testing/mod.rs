//! For testing rules and adapters on real, throwaway Redis servers. It needs `redis-server` on
//! the `PATH`, and panics where a test should fail.
//!
//! | to | do this |
//! |---|---|
//! | test what depends on time, such as a rate or a debounce | Run a [resume loop](crate::Gate::resume_loop), and wait for the effect with [`eventually`]. Do not pause tokio's clock: the gate goes by Redis's, which would keep running. |
//! | act out several processes | Build several gates on one [`TestRedis`], and give each a clone of one [`MemoryQueue`]. |
//! | cause an outage | Call [`TestRedis::kill`], and later [`restart`](TestRedis::restart). The data survives with `--appendonly yes`. |
//! | cut a job short | Drop the future of its [`perform`](crate::Gate::perform). |
//! | make a job fail | Call [`Lease::report_failure`](crate::Lease::report_failure) in its work. |
//! | test an adapter | Implement [`Runner`], and call [`check_conformance`]. |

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
