//! The client and server layers, for tower.

use std::{
    fmt,
    task::{Context, Poll},
};

use futures_util::{FutureExt, TryFutureExt, future::BoxFuture};
use tower::{Layer, Service};

use crate::{BoxError, Enqueued, Gate, Job, Lease, Performed};

impl Gate {
    /// The client layer, to put around the service that enqueues an application's jobs.
    /// `to_job` sees a request as a job, in the encoding of the gate's [`Queue`](crate::Queue).
    pub fn client_layer<Request, F>(&self, to_job: F) -> ClientLayer<F>
    where
        F: Fn(&Request) -> Result<Job, BoxError> + Clone,
    {
        ClientLayer { gate: self.clone(), to_job }
    }

    /// The server layer, to put around the service that runs an application's jobs. `to_job`
    /// sees a request as a job, with the [stamp](Job::stamp) that the [`Queue`](crate::Queue) wrote.
    pub fn server_layer<Request, F>(&self, to_job: F) -> ServerLayer<F>
    where
        F: Fn(&Request) -> Result<Job, BoxError> + Clone,
    {
        ServerLayer { gate: self.clone(), to_job }
    }
}

/// Makes a [`ClientService`]. From [`Gate::client_layer`].
#[derive(Clone)]
pub struct ClientLayer<F> {
    gate: Gate,
    to_job: F,
}

impl<S, F: Clone> Layer<S> for ClientLayer<F> {
    type Service = ClientService<S, F>;

    fn layer(&self, inner: S) -> Self::Service {
        ClientService { inner, layer: self.clone() }
    }
}

/// Gives [`Gate::enqueue`] the jobs whose worker has a rule or a flag. The others, and jobs
/// scheduled for later that are not unique, go to the inner service.
///
/// It responds with what became of the job and, if the inner service took it, that service's
/// response. An error is the inner service's, `to_job`'s, or an [`EnqueueError`](crate::EnqueueError).
/// It is ready when the inner service is. If a response's future is dropped, the job may or may
/// not have been enqueued.
#[derive(Clone)]
pub struct ClientService<S, F> {
    inner: S,
    layer: ClientLayer<F>,
}

impl<S, F, Request> Service<Request> for ClientService<S, F>
where
    S: Service<Request, Response: Send + 'static, Error: Into<BoxError>, Future: Send + 'static>,
    F: Fn(&Request) -> Result<Job, BoxError>,
{
    type Response = (Enqueued, Option<S::Response>);
    type Error = BoxError;
    type Future = BoxFuture<'static, Result<Self::Response, BoxError>>;

    fn poll_ready(&mut self, context: &mut Context<'_>) -> Poll<Result<(), BoxError>> {
        self.inner.poll_ready(context).map_err(Into::into)
    }

    fn call(&mut self, request: Request) -> Self::Future {
        let job = match (self.layer.to_job)(&request) {
            Ok(job) => job,
            Err(error) => return std::future::ready(Err(error)).boxed(),
        };
        if self.layer.gate.route_to_enqueue(&job).is_none() {
            let outcome = if job.is_scheduled() { Enqueued::Scheduled } else { Enqueued::Ready };
            let response = self.inner.call(request);
            return async move { Ok((outcome, Some(response.await.map_err(Into::into)?))) }.boxed();
        }
        let gate = self.layer.gate.clone();
        async move { gate.enqueue(job).await }.map_ok(|outcome| (outcome, None)).err_into().boxed()
    }
}

/// Makes a [`ServerService`]. From [`Gate::server_layer`].
#[derive(Clone)]
pub struct ServerLayer<F> {
    gate: Gate,
    to_job: F,
}

impl<S, F: Clone> Layer<S> for ServerLayer<F> {
    type Service = ServerService<S, F>;

    fn layer(&self, inner: S) -> Self::Service {
        ServerService { inner, layer: self.clone() }
    }
}

/// Calls the inner service within [`Gate::perform`], so only for a job that may start. The inner
/// service finds its lease with [`Lease::current`](crate::Lease::current).
///
/// An error is the inner service's or `to_job`'s. The former counts as the job's [failure](Lease::report_failure),
/// so under an ordered rule the response is `Parked` instead. It is ready when the inner service is: a job
/// over its limit is parked, and causes no backpressure. Dropping a response's future is dropping
/// that of `perform`.
#[derive(Clone)]
pub struct ServerService<S, F> {
    inner: S,
    layer: ServerLayer<F>,
}

impl<S, F, Request> Service<Request> for ServerService<S, F>
where
    S: Service<Request, Response: Send + 'static, Error: Into<BoxError>, Future: Send> + Clone + Send + 'static,
    F: Fn(&Request) -> Result<Job, BoxError>,
    Request: Send + 'static,
{
    type Response = Performed<S::Response>;
    type Error = BoxError;
    type Future = BoxFuture<'static, Result<Self::Response, BoxError>>;

    fn poll_ready(&mut self, context: &mut Context<'_>) -> Poll<Result<(), BoxError>> {
        self.inner.poll_ready(context).map_err(Into::into)
    }

    fn call(&mut self, request: Request) -> Self::Future {
        let (gate, job) = (self.layer.gate.clone(), (self.layer.to_job)(&request));
        let mut inner = take_ready(&mut self.inner);
        Box::pin(async move {
            let work = move |lease: Lease| {
                inner.call(request).map(move |result| {
                    result.map_err(Into::<BoxError>::into).inspect_err(|error| lease.report_error(error))
                })
            };
            Ok(match gate.perform(job?, work).await {
                Performed::Ran(result) => Performed::Ran(result?),
                Performed::Parked => Performed::Parked,
                Performed::Dropped => Performed::Dropped,
                Performed::Void => Performed::Void,
                Performed::SetAside => Performed::SetAside,
                Performed::Requeued => Performed::Requeued,
                Performed::Duplicate(survivor) => Performed::Duplicate(survivor),
            })
        })
    }
}

/// The service that `poll_ready` made ready, for a call that comes later. A clone is not ready.
pub(super) fn take_ready<S: Clone>(service: &mut S) -> S {
    let clone = service.clone();
    std::mem::replace(service, clone)
}

impl<F> fmt::Debug for ClientLayer<F> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ClientLayer").finish_non_exhaustive()
    }
}

impl<S: fmt::Debug, F> fmt::Debug for ClientService<S, F> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ClientService").field("inner", &self.inner).finish_non_exhaustive()
    }
}

impl<F> fmt::Debug for ServerLayer<F> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ServerLayer").finish_non_exhaustive()
    }
}

impl<S: fmt::Debug, F> fmt::Debug for ServerService<S, F> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ServerService").field("inner", &self.inner).finish_non_exhaustive()
    }
}
