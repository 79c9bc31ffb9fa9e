//! The dashboard in headless Chromium.

use std::{os::unix::fs::MetadataExt, panic::AssertUnwindSafe, process::Stdio};

use axum::Router;
use fantoccini::{Client, ClientBuilder, Locator};
use futures_util::FutureExt;
use hyper_util::client::legacy::connect::HttpConnector;
use jobgate::{Dashboard, Limit, testing::eventually};
use serde_json::json;
use tokio::{
    io::{AsyncBufReadExt, BufReader},
    process::Command,
};

use crate::{
    http::{Site, TOKEN},
    support::{Bench, by_key, keyed},
};

/// Runs `steps` in a browser, and closes it even if they panic.
async fn in_chromium(steps: impl AsyncFnOnce(&Client)) {
    let mut driver = Command::new("chromedriver");
    driver.arg("--port=0").stdout(Stdio::piped()).kill_on_drop(true);
    let mut driver = driver.spawn().expect("chromedriver is on the PATH: install Chromium and its driver");
    let mut lines = BufReader::new(driver.stdout.take().unwrap()).lines();
    let port = loop {
        let line = lines.next_line().await.unwrap().expect("chromedriver starts");
        if let Some((_, port)) = line.split_once("started successfully on port ") {
            break port.trim_end_matches('.').to_owned();
        }
    };
    let profile = tempfile::tempdir().unwrap();
    let mut flags = format!(
        "--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking \
         --disable-component-update --disable-sync --disable-dev-shm-usage --window-size=1280,900 --user-data-dir={}",
        profile.path().display()
    );
    // Chromium's sandbox does not start as root.
    if profile.path().metadata().unwrap().uid() == 0 {
        flags += " --no-sandbox";
    }
    let options = json!({ "goog:chromeOptions": { "args": Vec::from_iter(flags.split(' ')) } });
    let mut builder = ClientBuilder::new(HttpConnector::new());
    builder.capabilities(options.as_object().unwrap().clone());
    let browser = builder.connect(&format!("http://127.0.0.1:{port}")).await.unwrap();
    let outcome = AssertUnwindSafe(steps(&browser)).catch_unwind().await;
    browser.close().await.unwrap();
    outcome.unwrap_or_else(|panic| std::panic::resume_unwind(panic));
}

/// Waits until the element is visible with this in its text.
async fn sees(browser: &Client, selector: &str, wanted: &str) {
    let text = async || browser.find(Locator::Css(selector)).await.ok()?.text().await.ok();
    eventually(&format!("{selector} shows {wanted:?}"), async || {
        text().await.is_some_and(|text| text.contains(wanted))
    })
    .await;
}

async fn click(browser: &Client, selector: &str) {
    browser.wait().for_element(Locator::Css(selector)).await.unwrap().click().await.unwrap();
}

async fn fill(browser: &Client, field: &str, text: &str) {
    browser.find(Locator::Css(&format!("[name={field}]"))).await.unwrap().send_keys(text).await.unwrap();
}

#[tokio::test]
async fn an_operator_finds_a_backlog_watches_it_and_lifts_its_limit() {
    const KEY: &str = "../<b>a b+c</b>\r\n\0&key=#";
    let mut bench = Bench::new();
    let gate = bench.gate([by_key().key_limit(1)]).await;
    for id in 0..4 {
        gate.enqueue(keyed(id, KEY)).await.unwrap();
    }
    let dashboard = Dashboard::new(gate.clone()).token(TOKEN).router().unwrap();
    let site = Site::serving(Router::new().nest_service("/admin/jobs", dashboard)).await;

    in_chromium(async |browser| {
        // This stands for the browser's own prompt, which WebDriver cannot fill in.
        browser.goto(&format!("http://on-call:{TOKEN}@{}/admin/jobs", site.host)).await.unwrap();
        browser.goto(&format!("http://{}/admin/jobs", site.host)).await.unwrap();
        sees(browser, "#groups", "3 jobs are parked").await;
        let header = browser.find(Locator::Css("header")).await.unwrap();
        assert_eq!(header.css_value("display").await.unwrap(), "flex", "the style sheet is in force");
        click(browser, "#groups a").await;
        click(browser, "#keys a").await;
        sees(browser, "h1", "../<b>a b+c</b>").await;
        sees(browser, "#parked", "3").await;

        // Neither Enter nor an update may disturb a form that is being filled in.
        fill(browser, "why", "the import is urgent").await;
        fill(browser, "to", "5\n").await;
        for id in 4..8 {
            gate.enqueue(keyed(id, KEY)).await.unwrap();
        }
        sees(browser, "#parked", "7").await;
        assert!(gate.changes(1).await.unwrap().is_empty());

        click(browser, "[value=limit]").await;
        sees(browser, "#changes", "the import is urgent").await;
        sees(browser, "#ready", "5").await;
        assert_eq!(gate.scope("W").key(KEY).status().await.unwrap().limit, Limit::from(5));
        assert_eq!(gate.changes(1).await.unwrap()[0].who, "on-call");

        bench.redis.kill();
        sees(browser, "#stale", "The state Redis does not answer").await;
        sees(browser, "#ready", "5").await;
        browser.goto(&format!("http://{}/admin/jobs/", site.host)).await.unwrap();
        sees(browser, "h1", "The state Redis does not answer").await;
        bench.redis.restart();
        sees(browser, "h1", "All groups").await;
    })
    .await;
}
