//! The dashboard's router, for requests that a Rack application has received.

use std::sync::Arc;

use axum::{
    Router,
    body::{self, Body, Bytes},
    http::Request,
};
use jobgate::{BoxError, Dashboard};
use magnus::{Error, IntoValue, RString, Ruby, Value};
use serde::Deserialize;
use tokio::runtime::Handle;
use tower::ServiceExt;

use crate::{call::Call, error, local::Local};

#[magnus::wrap(class = "Jobgate::Native::Site", free_immediately)]
pub struct Site(Local<(Router, Handle)>);

#[derive(Deserialize)]
struct Head {
    method: String,
    /// The path below the dashboard's own, and the query.
    target: String,
    headers: Vec<(String, String)>,
    /// Who may use the controls. Without a name, the request may only read.
    operator: Option<Operator>,
}

#[derive(Clone, Deserialize)]
struct Operator(Arc<str>);

/// The status, the headers and the body.
struct Answer(u16, Vec<(String, String)>, Bytes);

impl IntoValue for Answer {
    fn into_value_with(self, ruby: &Ruby) -> Value {
        (self.0, self.1, ruby.enc_str_new(&self.2, ruby.utf8_encoding())).into_value_with(ruby)
    }
}

async fn answer(router: Router, head: Head, form: Vec<u8>) -> Result<Answer, BoxError> {
    let mut request = Request::builder().method(&*head.method).uri(head.target).extension(head.operator);
    for (name, value) in head.headers {
        request = request.header(name, value);
    }
    let (head, body) = router.oneshot(request.body(Body::from(form))?).await?.into_parts();
    let headers = head.headers.iter().filter_map(|(name, value)| Some((name.to_string(), value.to_str().ok()?.into())));
    Ok(Answer(head.status.as_u16(), headers.collect(), body::to_bytes(body, usize::MAX).await?))
}

impl Site {
    pub fn new(gate: jobgate::Gate, runtime: &Handle, show_args: bool) -> Result<Self, jobgate::Error> {
        let _entered = runtime.enter();
        let dashboard = Dashboard::new(gate).show_args(show_args).operators(|request| {
            request.extensions.get::<Option<Operator>>()?.as_ref().map(|operator| operator.0.to_string())
        });
        Ok(Self(Local::new((dashboard.router()?, runtime.clone()))))
    }

    /// `head` is JSON. The page is made on the runtime's thread, so that Ruby's lock is free meanwhile.
    pub fn call(ruby: &Ruby, this: &Self, head: String, form: RString) -> Result<Call, Error> {
        let (router, runtime) = this.0.get().ok_or_else(|| error::of_fork(ruby))?;
        let head = serde_json::from_str(&head).map_err(|cause| error::of_json(ruby, &cause))?;
        let answering = runtime.spawn(answer(router.clone(), head, form.to_string()?.into()));
        Ok(Call::new(runtime, async {
            let plain = || vec![("content-type".into(), "text/plain".into())];
            Ok(match answering.await {
                Ok(Ok(answer)) => answer,
                Ok(Err(problem)) => Answer(400, plain(), format!("{problem}\n").into()),
                Err(_) => Answer(500, plain(), "the dashboard has failed\n".into()),
            })
        }))
    }
}
