//! The server layer, for an apalis worker.

use std::{
    sync::Arc,
    task::{Context, Poll},
    time::Duration,
};

use apalis::prelude::{Status, Task, WorkerContext};
use apalis_redis::{ConnectionLike, RedisStorage};
use futures_util::{FutureExt, future::BoxFuture};
use serde::Serialize;
use tokio_util::sync::CancellationToken;
use tower::{Layer, Service};

use super::wire;
use crate::{BoxError, Gate, Lease, Performed, adapters::tower::take_ready};

/// How often a task that is in the gate looks whether its worker is stopping. apalis has no signal for it.
const LOOK_FOR_STOP: Duration = Duration::from_millis(500);

/// In a running task's data. Once it is cancelled, the layer drops the inner service's future.
#[derive(Clone)]
pub(super) struct EndAttempts(pub CancellationToken);

impl Gate {
    /// The server layer for an apalis worker on `storage`, whose tasks are the jobs of `worker`.
    /// The gate goes [`quiet`](Self::quiet) when that worker stops with a task still in the layer. That
    /// holds for the gate's other workers too: in an outage, they then give tasks back instead of holding them.
    pub fn apalis_layer<Args, Conn>(&self, worker: &str, storage: &RedisStorage<Args, Conn>) -> ApalisLayer
    where
        Conn: ConnectionLike + Clone + Send + Sync + 'static,
    {
        ApalisLayer { gate: self.clone(), worker: worker.into(), queue: storage.get_config().queue.as_ref().into() }
    }
}

/// Makes an [`ApalisService`]. From [`Gate::apalis_layer`].
#[derive(Clone, Debug)]
pub struct ApalisLayer {
    gate: Gate,
    worker: Arc<str>,
    queue: Arc<str>,
}

impl<S> Layer<S> for ApalisLayer {
    type Service = ApalisService<S>;

    fn layer(&self, inner: S) -> Self::Service {
        ApalisService { inner, layer: self.clone() }
    }
}

/// Calls the inner service within [`Gate::perform`]. A task that does not start is done as far as
/// apalis knows, with `None` for its result and no attempt used. So is one that fails under an
/// [ordered](crate::Rule::ordered) rule, which the gate tries again.
///
/// The task that resumes a parked one has a new id, and the same attempts, idempotency key and metadata. The
/// metadata gains a field `jobgate`. A task whose arguments cannot be written as JSON goes to apalis's dead set.
///
/// Dropping a response's future is dropping that of `perform`.
#[derive(Clone, Debug)]
pub struct ApalisService<S> {
    inner: S,
    layer: ApalisLayer,
}

impl<S, Args> Service<Task<Args>> for ApalisService<S>
where
    S: Service<Task<Args>, Response: Send + 'static, Error: Into<BoxError>, Future: Send + 'static>,
    S: Clone + Send + 'static,
    Args: Serialize + Send + 'static,
{
    type Response = Option<S::Response>;
    type Error = BoxError;
    type Future = BoxFuture<'static, Result<Self::Response, BoxError>>;

    fn poll_ready(&mut self, context: &mut Context<'_>) -> Poll<Result<(), BoxError>> {
        self.inner.poll_ready(context).map_err(Into::into)
    }

    fn call(&mut self, mut task: Task<Args>) -> Self::Future {
        let ApalisLayer { gate, worker, queue } = &self.layer;
        let respond = |result: Result<S::Response, S::Error>| result.map(Some).map_err(Into::<BoxError>::into);
        let stamp = wire::origin(&task).map(|(_, stamp)| stamp);
        if !gate.is_gated(worker, stamp) {
            return self.inner.call(task).map(respond).boxed();
        }
        let (gate, job, mut inner) = (gate.clone(), wire::job(worker, queue, &task), take_ready(&mut self.inner));
        // apalis acknowledges by the status, not the result, and sets it only for a task that starts.
        let (status, runner) = (task.raw_status().clone(), task.data().get::<WorkerContext>().cloned());
        Box::pin(async move {
            let job = job.inspect_err(|_| status.store(Status::Killed))?;
            let work = move |lease: Lease| {
                let end = CancellationToken::new();
                task.inject_data(lease.clone());
                task.inject_data(EndAttempts(end.clone()));
                end.run_until_cancelled_owned(inner.call(task))
                    .map(move |result| result.map_or(Ok(None), respond).inspect_err(|error| lease.report_error(error)))
            };
            let performed = tokio::select! {
                biased;
                performed = gate.perform(job, work) => performed,
                never = quiet_on_stop(&gate, runner) => match never {},
            };
            match performed {
                Performed::Ran(result) => return result,
                // A copy is put back under its own id, which apalis has seen: it must deliver this one again.
                Performed::Requeued if stamp.is_some() => status.store(Status::Pending),
                _ => status.store(Status::Done),
            }
            Ok(None)
        })
    }
}

async fn quiet_on_stop(gate: &Gate, runner: Option<WorkerContext>) -> std::convert::Infallible {
    if let Some(runner) = runner {
        while !runner.is_shutting_down() {
            tokio::time::sleep(LOOK_FOR_STOP).await;
        }
        gate.quiet();
    }
    std::future::pending().await
}
