//! The dashboard behind a proxy, and over a Cluster.

use std::{sync::Arc, time::Duration};

use axum::{
    Router,
    extract::{Request, State},
    http::{HeaderValue, StatusCode, header},
    response::{IntoResponse, Response},
};
use hyper_util::{client::legacy::Client, rt::TokioExecutor};
use jobgate::{
    Dashboard, Gate, Limit, Rule,
    testing::{MemoryQueue, TestRedis, eventually},
};
use serde_json::json;
use url::{Position, Url};

use crate::{
    http::{Site, assert_has},
    support::{Bench, by_key, enqueue, job, redis},
};

/// Serves the application's `/jobs` as `/ops/gate`, and names the user whose cookie it knows.
async fn proxy(State(application): State<Arc<Site>>, mut request: Request) -> Response {
    let Some(rest) = request.uri().path_and_query().unwrap().as_str().strip_prefix("/ops/gate") else {
        return StatusCode::NOT_FOUND.into_response();
    };
    *request.uri_mut() = format!("http://{}/jobs{rest}", application.host).parse().unwrap();
    let headers = request.headers_mut();
    headers.remove("x-user");
    if headers.get(header::COOKIE).is_some_and(|cookie| cookie == "session=1") {
        headers.insert("x-user", HeaderValue::from_static("ana"));
    }
    Client::builder(TokioExecutor::new()).build_http().request(request).await.unwrap().into_response()
}

/// The proxy in front of an application that has the dashboard.
pub async fn behind_a_proxy(gate: &Gate) -> Site {
    let dashboard =
        Dashboard::new(gate.clone()).operators(|request| Some(request.headers.get("x-user")?.to_str().ok()?.into()));
    let application = Site::serving(Router::new().nest_service("/jobs", dashboard.router().unwrap())).await;
    Site::serving(Router::new().fallback(proxy).with_state(Arc::new(application))).await
}

#[tokio::test]
async fn operators_use_it_through_a_proxy_that_changes_the_path() {
    let bench = Bench::new();
    let gate = bench.gate([by_key().limit(1)]).await;
    let site = behind_a_proxy(&gate).await;
    let (path, origin) = ("/ops/gate?group=W", format!("http://{}", site.host));
    let (cookie, from_here) = (("cookie", "session=1"), ("origin", &*origin));

    assert_has(&site.page(path).await, &["read-only"]);
    assert_has(&site.page("/ops/gate?asset=live.js").await, &["keepCurrent"]);
    assert_eq!(site.post(path, &[from_here], "control=pause").await.status, 403);
    assert_eq!(site.post(path, &[cookie, ("origin", "http://other.example")], "control=pause").await.status, 403);
    assert!(gate.changes(1).await.unwrap().is_empty());

    for (form, leads_to) in [("control=pause", path), ("control=defer&worker=Mail", "/ops/gate?group=Mail")] {
        let answer = site.post(path, &[cookie, from_here], form).await;
        let next = Url::parse(&(origin.clone() + path)).unwrap().join(answer.headers["location"].to_str().unwrap());
        assert_eq!(&next.unwrap()[Position::BeforePath..], leads_to);
        assert_has(&site.get(leads_to, &[cookie]).await.body, &[r#"id="controls""#, "ana, "]);
    }
    assert_eq!(gate.scope("W").status().await.unwrap().limit, Limit::Paused);
}

/// Two shards, with half of the slots each.
async fn cluster() -> [TestRedis; 2] {
    let options = ["--cluster-enabled", "yes", "--cluster-port", "FREE_PORT", "--cluster-require-full-coverage", "no"];
    let options =
        [&options[..], &["--cluster-allow-reads-when-down", "yes", "--cluster-node-timeout", "600000"]].concat();
    let shards = [["0", "8191"], ["8192", "16383"]].map(|[first, last]| {
        let shard = TestRedis::start_with(&options);
        redis::<()>(&shard, &["CLUSTER", "ADDSLOTSRANGE", first, last]);
        shard
    });
    let (_, bus): (String, String) = redis(&shards[1], &["CONFIG", "GET", "cluster-port"]);
    redis::<()>(&shards[0], &["CLUSTER", "MEET", "127.0.0.1", &shards[1].port().to_string(), &bus]);
    for shard in &shards {
        let is_whole = |info: String| info.contains("cluster_state:ok") && info.contains("cluster_slots_ok:16384");
        eventually("the Cluster is up", async || is_whole(redis(shard, &["CLUSTER", "INFO"]))).await;
    }
    shards
}

/// A dashboard over a Cluster, with one job parked in the group `here`, and two in the group `away`.
pub struct TwoShards {
    shards: [TestRedis; 2],
    /// The shard that has `away`, and not the registry.
    failing: usize,
    pub here: String,
    pub away: String,
    pub site: Site,
}

impl TwoShards {
    pub fn shard_of_away(&mut self) -> &mut TestRedis {
        &mut self.shards[self.failing]
    }

    pub async fn start() -> Self {
        let shards = cluster().await;
        let shard_of = |tag: &str| redis::<usize>(&shards[0], &["CLUSTER", "KEYSLOT", tag]) / 8192;
        let name_on = |shard| (0..).map(|number| format!("W{number}")).find(|name| shard_of(name) == shard).unwrap();
        let failing = 1 - shard_of("registry");
        let (here, away) = (name_on(1 - failing), name_on(failing));
        let url = format!("redis+cluster://127.0.0.1:{},127.0.0.1:{}", shards[0].port(), shards[1].port());
        let builder = || Gate::builder(&url).queue(MemoryQueue::default()).timeout(Duration::from_secs(3));
        let producer = builder().rules([&here, &away].map(|name| Rule::worker(name).limit(0))).connect().await.unwrap();
        enqueue(&producer, [job(1, &here, json!([])), job(2, &away, json!([])), job(3, &away, json!([]))]).await;
        producer.shutdown().await.unwrap();
        drop(producer);
        let site = Site::of(Dashboard::new(builder().connect().await.unwrap()).operators(|_| Some("ana".into()))).await;
        Self { shards, failing, here, away, site }
    }
}

#[tokio::test]
async fn a_shard_that_is_away_costs_only_its_own_groups_and_its_loss_is_told() {
    let TwoShards { mut shards, failing, here, away, site } = TwoShards::start().await;
    assert_has(&site.page("/").await, &[r#"id="parked">3<"#]);

    shards[failing].kill();
    let (page_here, page_away) = (format!("/?group={here}"), format!("/?group={away}"));
    assert_eq!(site.post(&page_here, &[], "control=pause").await.status, 303);
    let (overview, group, unreachable) = tokio::join!(site.page("/"), site.page(&page_here), site.get(&page_away, &[]));
    for page in [overview, group] {
        assert_has(&page, &["Some groups are unreachable", &format!("<code>{away}</code>"), r#"id="parked">1<"#]);
        assert!(!page.contains("The state was lost"));
    }
    assert_eq!(unreachable.status, 503);
    assert_has(
        &site.page("/?find=W").await,
        &[&format!("{away} is unreachable, and was not searched"), &page_here[1..]],
    );

    // It keeps its slots and loses its data. The registry, on the other shard, shows no sign of that.
    shards[failing].restart();
    eventually("the loss is told", async || site.get("/", &[]).await.body.contains("The state was lost")).await;
    assert_has(&site.page(&page_away).await, &[r#"id="parked">0<"#]);
}
