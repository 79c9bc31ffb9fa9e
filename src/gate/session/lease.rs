//! A running job's view of its lease.

use tokio_util::sync::CancellationToken;

tokio::task_local! {
    pub(in crate::gate) static CURRENT: Lease;
}

/// Tells a running job that it has lost its slots.
///
/// The gate renews the lease by itself. It is lost when a whole lease passes without a renewal,
/// because the process was frozen or cut off from the state Redis. Another job may then hold the
/// slots. The gate does not stop the job: a job that must never overlap another watches this.
/// A lease means nothing once its job has ended.
///
/// ```
/// # async fn rebuild_index() {}
/// # async fn job(lease: jobgate::Lease) -> Result<(), &'static str> {
/// tokio::select! {
///     () = rebuild_index() => Ok(()),
///     () = lease.lost() => Err("another process may be rebuilding the index"),
/// }
/// # }
/// ```
#[derive(Clone, Debug)]
pub struct Lease(pub(in crate::gate) Option<CancellationToken>);

impl Lease {
    /// The lease of the job that this task is running, for runners that pass no extra argument.
    /// Outside a job, or in one that needs no slots, it is a lease that is never lost.
    pub fn current() -> Self {
        CURRENT.try_with(Self::clone).unwrap_or(Self(None))
    }

    /// Whether it has been lost.
    pub fn is_lost(&self) -> bool {
        self.0.as_ref().is_some_and(CancellationToken::is_cancelled)
    }

    /// Completes when it is lost. Dropping the future has no effect.
    pub async fn lost(&self) {
        match &self.0 {
            Some(lost) => lost.cancelled().await,
            None => std::future::pending().await,
        }
    }
}
