//! The gate: its two layers, its controls and its resume loop.
//!
//! Rust compiles the body of an `async fn`, and all that it awaits, in the crate that awaits it. So a public one
//! hands its work to a `boxed_` function, which is neither generic nor inlined, and is compiled once, here.

pub(crate) mod builder;
mod claim;
mod enqueue;
mod parent;
mod perform;
pub(crate) mod permit;
pub(crate) mod route;
mod wait;

use std::{fmt, sync::Arc};

use futures_util::future::BoxFuture;
use tokio_util::sync::DropGuard;

use crate::{Error, GateBuilder, runtime::core::Core};

/// Flow control for one fleet's jobs. Clones are cheap, and share one connection and one thread.
///
/// | to | call |
/// |---|---|
/// | wrap a runner | [`enqueue`](Self::enqueue), [`perform`](Self::perform) or [`claim`](Self::claim), [`resume_loop`](Self::resume_loop), [`shutdown`](Self::shutdown) |
/// | flag a worker | [`defer`](Self::defer), [`ramp`](Self::ramp), [`drop_new_jobs`](Self::drop_new_jobs) |
/// | control or inspect a group, worker or key | [`scope`](Self::scope) |
/// | see the whole | [`status`](Self::status), [`changes`](Self::changes), [`audit`](Self::audit) |
/// | see or change the rules | [`rules`](Self::rules), [`reload`](Self::reload) |
/// | mend damaged state | [`repair`](Self::repair) |
#[derive(Clone)]
pub struct Gate {
    pub(crate) core: Arc<Core>,
    pub(crate) _alive: Arc<DropGuard>,
    /// Who is acting, and why.
    pub(crate) operator: Option<Arc<[String; 2]>>,
}

impl Gate {
    /// Starts on a gate whose state is in the Redis at `url`, 7.0 or later:
    ///
    /// | Redis | URL |
    /// |---|---|
    /// | one server | `redis://[[USER]:PASSWORD@]HOST[:PORT][/DB]` |
    /// | a Cluster | `redis+cluster://[[USER]:PASSWORD@]HOST:PORT[,HOST:PORT...]` |
    /// | Sentinel | `redis+sentinel://[[USER]:PASSWORD@]HOST:PORT[,HOST:PORT...]/NAME[/DB]` |
    ///
    /// With the `tls` feature, each may start with `rediss`.
    pub fn builder(url: impl Into<String>) -> GateBuilder {
        GateBuilder::new(url.into())
    }

    /// Says that the process is stopping. From now on, a job that [`perform`](Self::perform) holds
    /// because the state Redis is away goes back on its queue, so that the runner can wind down.
    pub fn quiet(&self) {
        self.core.quiet.cancel();
    }

    /// Waits until Redis has every release, and every job that this process made ready is pushed
    /// and confirmed. Call it once the runner has stopped, and before a producer exits.
    /// The process also gives up its say in the rules, so those of the other live processes apply.
    ///
    /// It implies [`quiet`](Self::quiet), and the gate stays usable. After an error, or without
    /// this call, nothing is lost: slots come back within a lease, and a resume loop pushes again.
    /// (A job whose release was lost is then set aside, or runs again if its rule [recovers](crate::Rule::recover) it.)
    /// If the future is dropped, the work goes on for as long as the process does.
    pub async fn shutdown(&self) -> Result<(), Error> {
        self.boxed_shutdown().await
    }

    #[inline(never)]
    fn boxed_shutdown(&self) -> BoxFuture<'static, Result<(), Error>> {
        self.quiet();
        let core = self.core.clone();
        let winding_up = self.core.runtime.spawn(async move { core.wind_up().await });
        Box::pin(async { winding_up.await.map_err(|error| Error::OutcomeUnknown(error.to_string()))? })
    }

    /// Goes quiet once `signal` is cancelled, without keeping the gate alive until then.
    #[cfg(feature = "sidekiq")]
    pub(crate) fn quiet_on(&self, signal: tokio_util::sync::CancellationToken) {
        let quiet = self.core.quiet.clone();
        self.core.runtime.spawn(async move {
            signal.cancelled().await;
            quiet.cancel();
        });
    }
}

impl fmt::Debug for Gate {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Gate").field("settings", &self.core.settings).finish_non_exhaustive()
    }
}
