//! The thread that a gate runs on.
//!
//! Calls, pushes and renewals run on a thread of their own, so that a job that blocks the
//! application's runtime keeps its lease and holds up no other job's release.

use std::sync::Arc;

use tokio::{runtime::Handle, sync::oneshot};
use tokio_util::sync::{CancellationToken, DropGuard};

use super::core::Core;

/// Starts the thread. It runs until the guard is dropped, then winds up the core that it is given.
pub(crate) fn spawn() -> Result<(Handle, DropGuard, oneshot::Sender<Arc<Core>>), std::io::Error> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let (handle, dropped) = (runtime.handle().clone(), CancellationToken::new());
    let (give_core, core) = oneshot::channel::<Arc<Core>>();
    let guard = dropped.clone().drop_guard();
    std::thread::Builder::new().name("jobgate".into()).spawn(move || {
        runtime.block_on(async {
            dropped.cancelled().await;
            if let Ok(core) = core.await {
                let _ = core.wind_up().await;
            }
        });
    })?;
    Ok((handle, guard, give_core))
}
