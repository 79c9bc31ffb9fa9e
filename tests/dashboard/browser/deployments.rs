//! A token, a proxy and a Cluster.

use axum::{http::header, middleware::map_response, response::Response};
use jobgate::{Dashboard, Limit};

use super::chromium::{Browser, in_chromium};
use crate::{
    deployments::{TwoShards, behind_a_proxy},
    http::{BASIC, Site, TOKEN},
    support::{Bench, by_key, enqueue, keyed},
};

#[tokio::test]
async fn it_works_however_it_is_deployed() {
    in_chromium(async |browser| {
        behind_a_proxys_path(browser).await;
        with_one_groups_node_down(browser).await;
        after_a_wrong_token(browser).await;
    })
    .await;
}

async fn behind_a_proxys_path(browser: &Browser) {
    let bench = Bench::new();
    let gate = bench.gate([by_key().key_limit(0)]).await;
    enqueue(&gate, [keyed(0, "acme")]).await;
    let site = behind_a_proxy(&gate).await;
    browser.send_headers(&[("cookie", "session=1")]).await;
    browser.open(&site, "/ops/gate").await;
    browser.fill("[name=find]", "acme\n").await;
    browser.click("#found a").await;
    browser.fill("#pause-form [name=why]", "through the proxy\n").await;
    browser.sees("#outcome", "In force: paused (set by ana").await;
    enqueue(&gate, [keyed(1, "acme")]).await;
    browser.sees("#parked", "2").await;
    assert_eq!(browser.evaluate("getComputedStyle(document.querySelector('.columns')).display").await, "grid");

    // The answer to this form is another page than the one that it is sent to.
    browser.click(".brand").await;
    browser.fill("[name=worker]", "Mail\n").await;
    browser.sees("#outcome", "Done: defer").await;
    assert_eq!(browser.evaluate("location.pathname + location.search").await, "/ops/gate?group=Mail");
    browser.send_headers(&[]).await;
}

async fn with_one_groups_node_down(browser: &Browser) {
    let mut cluster = TwoShards::start().await;
    browser.open(&cluster.site, "/").await;
    browser.sees("#parked", "3").await;
    cluster.shard_of_away().kill();
    browser.sees("#warnings", &format!("the totals leave them out: {}", cluster.away)).await;
    browser.sees("#parked", "1").await;
    browser.fill("[name=worker]", &format!("{}\n", cluster.here)).await;
    browser.sees("#outcome", "Done: defer").await;
    browser.open(&cluster.site, &format!("/?group={}", cluster.away)).await;
    browser.sees("h1", "The state Redis does not answer").await;
}

/// WebDriver can neither fill in nor close the browser's own prompt. So headers stand for what is typed there, and an
/// answer without its challenge stands for giving up.
async fn after_a_wrong_token(browser: &Browser) {
    let bench = Bench::new();
    let gate = bench.gate([by_key()]).await;
    let giving_up = map_response(async |mut answer: Response| {
        answer.headers_mut().remove(header::WWW_AUTHENTICATE);
        answer
    });
    let site =
        Site::serving(Dashboard::new(gate.clone()).on_loopback().token(TOKEN).router().unwrap().layer(giving_up)).await;
    browser.open(&site, "/?group=W").await;
    browser.send_headers(&[("authorization", "Basic YW5hOndyb25n")]).await;
    browser.fill("#defer-form [name=why]", "a long story\n").await;
    browser.sees("h1", "That token is wrong").await;
    assert_eq!(browser.value("#defer-form [name=why]").await, "a long story");
    assert_eq!(gate.scope("W").status().await.unwrap().limit, Limit::Unlimited);

    browser.send_headers(&[BASIC]).await;
    browser.click("#defer-form button").await;
    browser.sees("#outcome", "a long story").await;
    assert_eq!(gate.scope("W").status().await.unwrap().limit, Limit::Paused);
}
