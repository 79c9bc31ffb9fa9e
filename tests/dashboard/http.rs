//! A router on a loopback port, and requests to it.

use axum::{
    Router,
    body::{Body, to_bytes},
    http::{HeaderMap, Request},
};
use hyper_util::{client::legacy::Client, rt::TokioExecutor};
use jobgate::{Dashboard, Gate};
use tokio::net::TcpListener;
use tokio_util::task::AbortOnDropHandle;

pub const TOKEN: &str = "test-token";
pub const BEARER: (&str, &str) = ("authorization", "Bearer test-token");
/// `on-call:test-token`
pub const BASIC: (&str, &str) = ("authorization", "Basic b24tY2FsbDp0ZXN0LXRva2Vu");

pub struct Site {
    /// `127.0.0.1:PORT`
    pub host: String,
    _server: Option<AbortOnDropHandle<()>>,
}

#[derive(Debug)]
pub struct Answer {
    pub status: u16,
    pub headers: HeaderMap,
    pub body: String,
}

pub fn query(pairs: &[(&str, &str)]) -> String {
    format!("/?{}", url::form_urlencoded::Serializer::new(String::new()).extend_pairs(pairs).finish())
}

impl Site {
    pub async fn of(dashboard: Dashboard) -> Self {
        Self::serving(dashboard.router().unwrap()).await
    }

    /// A dashboard on which everyone is the operator `ana`.
    pub async fn for_ana(gate: &Gate) -> Self {
        Self::of(Dashboard::new(gate.clone()).operators(|_| Some("ana".into()))).await
    }

    pub async fn serving(router: Router) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let host = listener.local_addr().unwrap().to_string();
        let server = tokio::spawn(async { axum::serve(listener, router).await.unwrap() });
        Self { host, _server: Some(AbortOnDropHandle::new(server)) }
    }

    pub fn at(host: &str) -> Self {
        Self { host: host.into(), _server: None }
    }

    async fn send(&self, method: &str, path: &str, headers: &[(&str, &str)], body: &str) -> Answer {
        let request = Request::builder().method(method).uri(format!("http://{}{path}", self.host));
        let request = headers.iter().fold(request, |request, (name, value)| request.header(*name, *value));
        let client = Client::builder(TokioExecutor::new()).build_http();
        let (head, body) =
            client.request(request.body(Body::from(body.to_owned())).unwrap()).await.unwrap().into_parts();
        let body = String::from_utf8(to_bytes(Body::new(body), usize::MAX).await.unwrap().into()).unwrap();
        Answer { status: head.status.as_u16(), headers: head.headers, body }
    }

    pub async fn get(&self, path: &str, headers: &[(&str, &str)]) -> Answer {
        self.send("GET", path, headers, "").await
    }

    pub async fn post(&self, path: &str, headers: &[(&str, &str)], form: &str) -> Answer {
        self.send("POST", path, &[headers, &[("content-type", "application/x-www-form-urlencoded")]].concat(), form)
            .await
    }

    /// The body of a page that must be there.
    pub async fn page(&self, path: &str) -> String {
        let answer = self.get(path, &[]).await;
        assert_eq!(answer.status, 200, "{path}: {}", answer.body);
        answer.body
    }

    /// Sends `fields` as a form of `page` does, with what the first form there has hidden.
    pub async fn send_from(&self, page: &str, path: &str, fields: &str) -> Answer {
        self.post(path, &[], &format!("{}&{fields}", hidden_fields(page))).await
    }

    /// Opens a page, and sends one of its forms.
    pub async fn submit(&self, path: &str, fields: &str) -> Answer {
        self.send_from(&self.page(path).await, path, fields).await
    }
}

/// What is between two texts, the first time that they come. It is empty if the first never does.
pub fn between<'a>(page: &'a str, start: &str, end: &str) -> &'a str {
    page.split_once(start).map_or("", |(_, rest)| rest.split(end).next().unwrap())
}

pub fn section<'a>(page: &'a str, id: &str) -> &'a str {
    between(page, &format!(r#"id="{id}""#), "</section>")
}

pub fn hidden_fields(page: &str) -> String {
    let inputs = between(page, r#"method="post""#, "</form>").split(r#"type="hidden""#).skip(1);
    let fields = inputs.map(|input| (between(input, r#"name=""#, "\""), between(input, r#"value=""#, "\"")));
    query(&Vec::from_iter(fields))[2..].into()
}

impl Answer {
    /// What the page says of the form that was sent.
    pub fn outcome(&self) -> &str {
        section(&self.body, "outcome")
    }
}

#[track_caller]
pub fn assert_has(page: &str, wanted: &[&str]) {
    for text in wanted {
        assert!(page.contains(text), "{text:?} is not in:\n{page}");
    }
}
