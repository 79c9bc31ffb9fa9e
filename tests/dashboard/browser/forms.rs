//! Setting controls.

use std::time::Duration;

use axum::Router;
use jobgate::{Dashboard, Enqueued, Limit};
use serde_json::json;

use super::{
    chromium::{Browser, in_chromium},
    incident, site_of,
};
use crate::{
    http::{Site, TOKEN},
    support::{Bench, by_key, enqueue, job, keyed},
};

#[tokio::test]
async fn an_operator_sets_controls() {
    in_chromium(async |browser| {
        finds_a_backlog_watches_it_and_lifts_its_limit(browser).await;
        defers_a_worker_that_has_no_rule(browser).await;
        a_mistake_is_shown_beside_its_field_and_the_text_is_kept(browser).await;
        defer_takes_its_share_and_its_end_and_enter_sends_it(browser).await;
        incident::a_ramp_asks_and_a_double_click_counts_once(browser).await;
        incident::a_colleagues_change_refuses_only_the_forms_that_were_begun_before_it(browser).await;
        incident::jobs_set_aside_are_ticked_and_discarded_or_found_and_replayed(browser).await;
    })
    .await;
}

async fn finds_a_backlog_watches_it_and_lifts_its_limit(browser: &Browser) {
    const KEY: &str = "../<b>a b+c</b>\r\n\0&key=#";
    let bench = Bench::new();
    let gate = bench.gate([by_key().key_limit(1)]).await;
    enqueue(&gate, (0..4).map(|id| keyed(id, KEY))).await;
    let dashboard = Dashboard::new(gate.clone()).token(TOKEN).router().unwrap();
    let site = Site::serving(Router::new().nest_service("/admin/jobs", dashboard)).await;

    // This stands for the browser's own prompt, which WebDriver cannot fill in.
    browser.0.goto(&format!("http://on-call:{TOKEN}@{}/admin/jobs", site.host)).await.unwrap();
    browser.open(&site, "/admin/jobs").await;
    browser.sees("#groups", "3 jobs are parked").await;
    browser.click("#groups a").await;
    browser.click("#keys a").await;
    browser.sees("h1", "../<b>a b+c</b>").await;
    browser.sees("#parked", "3").await;

    // An update does not disturb a form that is being filled in.
    browser.unfold("limit").await;
    browser.fill("#limit-form [name=why]", "the import is urgent").await;
    browser.fill("#limit-form [name=to]", "5").await;
    enqueue(&gate, (4..8).map(|id| keyed(id, KEY))).await;
    browser.sees("#parked", "7").await;

    browser.click("#limit-form button").await;
    browser.sees("#changes", "the import is urgent").await;
    browser.sees("#ready", "5").await;
    assert_eq!(gate.scope("W").key(KEY).status().await.unwrap().limit, Limit::from(5));
    assert_eq!(gate.changes(1).await.unwrap()[0].who, "on-call");
}

async fn defers_a_worker_that_has_no_rule(browser: &Browser) {
    let bench = Bench::new();
    let gate = bench.gate([by_key()]).await;
    let site = site_of(&gate).await;
    browser.open(&site, "/").await;
    browser.fill("[name=why]", "it hurts the database").await;
    browser.fill("[name=worker]", " Mail \n").await;
    browser.sees("#layers", "it hurts the database").await;
    browser.sees("h1", "Mail").await;
    assert_eq!(enqueue(&gate, [job(1, "Mail", json!([]))]).await, [Enqueued::Parked]);

    // An unknown name's page has the same form. A name that looks mistyped has to be confirmed.
    browser.open(&site, "/?group=Mails").await;
    browser.sees("#missing", "Did you mean Mail?").await;
    browser.click("#defer-form button").await;
    browser.sees("label:has([name=worker]) + #mistake", "did you mean Mail?").await;
    assert!(gate.scope("Mails").status().await.is_err());
    browser.click("[name=confirm]").await;
    browser.click("#defer-form button").await;
    browser.sees("#layers", "deferred").await;
    assert_eq!(gate.scope("Mails").status().await.unwrap().limit, Limit::Paused);
}

async fn a_mistake_is_shown_beside_its_field_and_the_text_is_kept(browser: &Browser) {
    let mut bench = Bench::new();
    let gate = bench.gate([by_key().limit(0)]).await;
    let site = site_of(&gate).await;
    browser.open(&site, "/?group=W").await;
    browser.unfold("pause").await;
    browser.fill("#pause-form [name=why]", "a \"slow\" <disk>").await;
    browser.fill("#pause-form [name=for]", "30\n").await;
    browser.sees("label:has([name=for]) + #mistake", "a number and a unit").await;
    assert!(gate.changes(1).await.unwrap().is_empty());

    // The page is still the worker's, and live.
    enqueue(&gate, [keyed(1, "k")]).await;
    browser.sees("#parked", "1").await;
    browser.sees("#mistake", "a number and a unit").await;
    assert_eq!(browser.value("#pause-form [name=for]").await, "30");
    browser.fill("#pause-form [name=for]", "30m\n").await;
    browser.sees("#layers", "a \"slow\" <disk>").await;
    assert_eq!(gate.changes(1).await.unwrap()[0].what, "pause for 30m");

    bench.redis.kill();
    browser.fill("#defer-form [name=why]", "typed in an outage\n").await;
    browser.sees("#problem", "The state Redis does not answer").await;
    assert_eq!(browser.value("#defer-form [name=why]").await, "typed in an outage");
}

async fn defer_takes_its_share_and_its_end_and_enter_sends_it(browser: &Browser) {
    let bench = Bench::new();
    let gate = bench.gate([by_key().limit(200)]).await;
    let site = site_of(&gate).await;
    browser.open(&site, "/?group=W").await;
    browser.fill("#defer-form [name=allow]", "5%").await;
    browser.fill("#defer-form [name=for]", "2h\n").await;
    browser.sees("#layers", "deferred, 5% allowed, ends in 1h 59m").await;
    let status = gate.scope("W").status().await.unwrap();
    assert_eq!(status.limit, Limit::from(10));
    assert!(status.controls[0].ends_in.is_some_and(|left| left > Duration::from_secs(3600)));

    browser.fill("#layers [name=why]", "it has recovered\n").await;
    browser.sees("#changes", "it has recovered").await;
    assert_eq!(gate.scope("W").status().await.unwrap().limit, Limit::from(200));
}
