//! A page that stays open while things change.

use super::{
    chromium::{Browser, in_chromium},
    site_of,
};
use crate::support::{Bench, by_key, enqueue, keyed};

#[tokio::test]
async fn an_open_page_follows_the_gate() {
    in_chromium(async |browser| {
        the_focus_stays_with_its_key_when_the_table_sorts_again(browser).await;
        pages_recover_when_redis_comes_back_empty_and_say_so(browser).await;
    })
    .await;
}

async fn the_focus_stays_with_its_key_when_the_table_sorts_again(browser: &Browser) {
    let bench = Bench::new();
    let gate = bench.gate([by_key().limit(0)]).await;
    let park =
        async |key: &str, jobs| enqueue(&gate, (0..jobs).map(|id| keyed(format!("{key}-{jobs}-{id}"), key))).await;
    park("first", 2).await;
    park("second", 1).await;
    let site = site_of(&gate).await;
    let focus = async |key: &str| {
        browser.open(&site, "/?group=W").await;
        browser.evaluate(&format!("document.querySelector('#keys a[href$={key}]').focus()")).await;
    };

    focus("first").await;
    park("second", 2).await;
    browser.sees("#keys a", "second").await;
    browser.enter().await;
    browser.sees("h1", "key first").await;

    // Even if it falls off the page.
    focus("second").await;
    for number in 0..25 {
        park(&format!("larger-{number}"), 4).await;
    }
    browser.sees("#keys .gone", "second").await;
    browser.enter().await;
    browser.sees("h1", "key second").await;
}

async fn pages_recover_when_redis_comes_back_empty_and_say_so(browser: &Browser) {
    let mut bench = Bench::new();
    enqueue(&bench.gate([by_key().limit(0)]).await, (0..9).map(|id| keyed(id, "k"))).await;
    // Like `jobgate serve`, it has no rules, so nothing enters the worker again.
    let site = site_of(&bench.gate([]).await).await;
    browser.open(&site, "/").await;
    browser.sees("#parked", "9").await;
    let overview = browser.0.window().await.unwrap();
    bench.redis.kill();
    browser.sees("#stale", "The state Redis does not answer").await;
    browser.sees("#parked", "9").await;

    browser.0.switch_to_window(browser.0.new_window(true).await.unwrap().handle).await.unwrap();
    browser.open(&site, "/?group=W").await;
    browser.sees("h1", "The state Redis does not answer").await;
    bench.redis.restart();
    browser.sees("h1", "No such worker or group").await;
    browser.sees("#warnings", "The state was lost").await;
    let _worker = bench.gate([by_key().limit(3)]).await;
    browser.sees("#limit", "3").await;
    browser.sees("#controls", "Ramp up").await;

    browser.0.switch_to_window(overview).await.unwrap();
    browser.sees("#warnings", "The state was lost").await;
    browser.sees("#parked", "0").await;
    assert_eq!(browser.text("#stale").await.unwrap(), "");
    assert!(!browser.text(".charts").await.unwrap().contains("draining"));
}
