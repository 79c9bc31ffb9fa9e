//! The tower layers.

use std::{
    convert::Infallible,
    sync::{Arc, Mutex},
    task::{Context, Poll},
};

use futures_util::FutureExt;
use jobgate::{BoxError, EnqueueError, Enqueued, Error, Job, Performed, Rule};
use serde_json::json;
use tower::{Service, ServiceBuilder, ServiceExt, service_fn};

use crate::support::{Bench, by_key, counts, counts_become, job, keyed};

fn as_it_is(job: &Job) -> Result<Job, BoxError> {
    Ok(job.clone())
}

#[tokio::test]
async fn the_client_layer_takes_gated_jobs_and_passes_on_the_rest() {
    let bench = Bench::new();
    let gate = bench.gate([by_key().limit(1)]).await;
    let own_client = service_fn(async |job: Job| Ok::<_, Infallible>(job.id().to_owned()));
    let mut client = ServiceBuilder::new().layer(gate.client_layer(as_it_is)).service(own_client);
    let mut send = async |job| client.ready().await.unwrap().call(job).await;

    assert_eq!(send(keyed(1, "a")).await.unwrap(), (Enqueued::Ready, None));
    assert_eq!(send(keyed(2, "a")).await.unwrap(), (Enqueued::Parked, None));
    assert_eq!(send(job(3, "Free", json!([]))).await.unwrap(), (Enqueued::Ready, Some("3".into())));
    assert_eq!(send(keyed(4, "a").with_scheduled(true)).await.unwrap(), (Enqueued::Scheduled, Some("4".into())));
    assert_eq!(bench.queued(), ["1"]);

    let refused = send(job(5, "W", json!([]))).await.unwrap_err().downcast::<EnqueueError>().unwrap();
    assert!(matches!((refused.job().id(), refused.reason()), ("5", Error::KeyFailed(_))), "{refused}");
}

#[tokio::test]
async fn the_server_layer_parks_and_every_exit_frees_the_slot() {
    let bench = Bench::new();
    let gate = bench.gate([Rule::worker("W").limit(1)]).await;
    let handler = service_fn(async |job: Job| match job.id() {
        "hangs" => std::future::pending().await,
        "fails" => Err("the job's own error"),
        id => Ok(id.to_owned()),
    });
    let server = ServiceBuilder::new().layer(gate.server_layer(as_it_is)).service(handler);

    let hanging = tokio::spawn(server.clone().oneshot(keyed("hangs", "a")));
    counts_become(&gate, (1, 0, 0)).await;
    for id in ["fails", "succeeds"] {
        assert_eq!(server.clone().oneshot(keyed(id, "a")).await.unwrap(), Performed::Parked);
    }
    hanging.abort();
    assert_eq!(server.clone().oneshot(bench.pop().await).await.unwrap_err().to_string(), "the job's own error");
    assert_eq!(server.oneshot(bench.pop().await).await.unwrap(), Performed::Ran("succeeds".into()));
    counts_become(&gate, (0, 0, 0)).await;
}

#[tokio::test]
async fn a_request_that_is_no_job_is_an_error_and_goes_no_further() {
    let bench = Bench::new();
    let gate = bench.gate([Rule::worker("W").limit(1)]).await;
    let to_job = |_: &u32| Err("not a job".into());
    let inner = service_fn(async |_: u32| Err::<(), _>("the inner service was called"));
    let client = ServiceBuilder::new().layer(gate.client_layer(to_job)).service(inner);
    let server = ServiceBuilder::new().layer(gate.server_layer(to_job)).service(inner);
    assert_eq!(client.oneshot(1).await.unwrap_err().to_string(), "not a job");
    assert_eq!(server.oneshot(1).await.unwrap_err().to_string(), "not a job");
    assert_eq!(counts(&gate).await, (0, 0, 0));
}

/// Ready only while `open`, and responds with whether this very instance was made ready.
struct Strict {
    open: Arc<Mutex<bool>>,
    ready: bool,
}

impl Clone for Strict {
    fn clone(&self) -> Self {
        Self { open: self.open.clone(), ready: false }
    }
}

impl Service<Job> for Strict {
    type Response = bool;
    type Error = Infallible;
    type Future = std::future::Ready<Result<bool, Infallible>>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), Infallible>> {
        self.ready = *self.open.lock().unwrap();
        if self.ready { Poll::Ready(Ok(())) } else { Poll::Pending }
    }

    fn call(&mut self, _: Job) -> Self::Future {
        std::future::ready(Ok(std::mem::take(&mut self.ready)))
    }
}

#[tokio::test]
async fn both_layers_wait_for_the_inner_service_and_call_the_one_that_is_ready() {
    let bench = Bench::new();
    let gate = bench.gate([Rule::worker("W").limit(1)]).await;
    let inner = Strict { open: Arc::default(), ready: false };
    let mut client = ServiceBuilder::new().layer(gate.client_layer(as_it_is)).service(inner.clone());
    let mut server = ServiceBuilder::new().layer(gate.server_layer(as_it_is)).service(inner.clone());
    assert!(client.ready().now_or_never().is_none() && server.ready().now_or_never().is_none());

    *inner.open.lock().unwrap() = true;
    for id in 0..2 {
        assert_eq!(server.ready().await.unwrap().call(keyed(id, "a")).await.unwrap(), Performed::Ran(true));
        let sent = client.ready().await.unwrap().call(job(id, "Free", json!([]))).await;
        assert_eq!(sent.unwrap(), (Enqueued::Ready, Some(true)));
    }
}
