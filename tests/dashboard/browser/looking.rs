//! Finding things, and reading them on any screen.

use jobgate::{Limit, Rule, testing::eventually};
use serde_json::json;

use super::{
    chromium::{Browser, in_chromium},
    site_of,
};
use crate::support::{Bench, by_key, enqueue, job, keyed, start};

#[tokio::test]
async fn an_operator_finds_what_is_wrong() {
    in_chromium(async |browser| {
        one_tenant_is_found_among_thousands_and_a_near_miss_is_told(browser).await;
        jobs_set_aside_are_the_headline(browser).await;
        keys_are_readable_and_controls_in_reach_on_any_screen(browser).await;
        on_a_phone_numbers_stay_apart_and_a_mistake_is_in_view(browser).await;
    })
    .await;
}

async fn one_tenant_is_found_among_thousands_and_a_near_miss_is_told(browser: &Browser) {
    let bench = Bench::new();
    let export = Rule::worker("Export").key(|job| Ok(job.arg(0)?));
    let gate = bench.gate([by_key().limit(0), export.limit(0)]).await;
    enqueue(&gate, (0..2000).map(|id| keyed(id, &format!("tenant/{id}")))).await;
    enqueue(&gate, [keyed("sync", "tenant/acme"), job("export", "Export", json!(["acme"]))]).await;
    let site = site_of(&gate).await;
    browser.open(&site, "/").await;
    browser.fill("[name=find]", "ACME\n").await;
    browser.sees("#found", "acme in Export, 1 parked\ntenant/acme in W, 1 parked").await;
    browser.fill("[name=find]", "1234\n").await;
    browser.sees("#found li", "tenant/1234").await;
    browser.click("#found a").await;
    browser.sees("h1", "key tenant/1234").await;
    browser.fill("[name=find]", "exprot\n").await;
    browser.sees("#found a", "Export").await;

    browser.open(&site, "/?group=W&key=tenant/amce").await;
    browser.sees("#why", "W has no such key now").await;
    browser.click("#pause-form button").await;
    assert_eq!(browser.evaluate("document.activeElement.name").await, "confirm", "the browser stops at the box");
    let first_shown = browser.text("#clock").await;
    eventually("the page updates", async || browser.text("#clock").await != first_shown).await;
    assert!(gate.changes(1).await.unwrap().is_empty());
    browser.click("#similar a").await;
    browser.sees("h1", "key tenant/acme").await;

    // A key that is only idle can be paused before its jobs come.
    browser.open(&site, "/?group=W&key=tenant/new").await;
    browser.click("#pause-form [name=confirm]").await;
    browser.click("#pause-form button").await;
    browser.sees("#layers", "paused").await;
    assert_eq!(gate.scope("W").key("tenant/new").status().await.unwrap().limit, Limit::Paused);
}

async fn jobs_set_aside_are_the_headline(browser: &Browser) {
    let bench = Bench::new();
    let gate = bench.gate([by_key()]).await;
    for id in ["keyless-1", "keyless-2"] {
        assert!(start(&gate, job(id, "W", json!([]))).await.is_err());
    }
    let site = site_of(&gate).await;
    for (path, headline) in [("/", "#groups .why"), ("/?group=W", "#why")] {
        browser.open(&site, path).await;
        let text = browser.text(headline).await.unwrap();
        assert!(text.starts_with("2 jobs are set aside") && !text.contains("No job is waiting"), "{text}");
        assert!(text.contains("jobgate replay W") && text.contains("jobgate purge W --set-aside"), "{text}");
        browser.click(&format!("{headline} a")).await;
        browser.sees("#set-aside-jobs", "keyless-2").await;
        assert_eq!(browser.0.current_url().await.unwrap().query(), Some("group=W&state=set-aside"));
    }
}

async fn keys_are_readable_and_controls_in_reach_on_any_screen(browser: &Browser) {
    let bench = Bench::new();
    let gate = bench.gate([by_key().key_limit(1)]).await;
    let long = format!("https://example.com/{}/end", "x".repeat(4000));
    let mut keys = Vec::from_iter((0..25).map(|number| format!("tenant/{number}/eu-west-1")));
    keys.extend([&*long, "a b", "a  b", &long, "a b", "a  b", &long].map(String::from));
    enqueue(&gate, keys.iter().chain(&keys).enumerate().map(|(id, key)| keyed(id, key))).await;
    let site = site_of(&gate).await;
    let beyond_the_screen = "[...document.querySelectorAll('main *, header > *')]
        .filter((element) => element.getBoundingClientRect().right > innerWidth).map((element) => element.outerHTML)";

    for (width, height) in [(390, 844), (1024, 768), (1440, 900)] {
        browser.resize(width, height).await;
        for path in ["/", &format!("/?group=W&key={long}"), "/?group=W&state=ready", "/?group=W"] {
            browser.open(&site, path).await;
            assert_eq!(browser.evaluate("innerWidth").await, width);
            assert_eq!(browser.evaluate(beyond_the_screen).await, json!([]), "{width} px: {path:.30}");
            let first = if path.contains("state=") { "#ready-jobs tbody" } else { "#controls summary" };
            assert!(browser.measure(first, "bottom").await < height.into(), "{width} px: {path:.30}");
        }
        assert!(browser.measure("#keys tbody th", "width").await > 300.0, "{width} px");
    }
    let shown = browser.text("#keys").await.unwrap();
    assert!(shown.contains("'a b'") && shown.contains("'a␣␣b'") && shown.contains("xxx…xxx"), "{shown}");
    assert!(!shown.contains(&"x".repeat(100)));
}

async fn on_a_phone_numbers_stay_apart_and_a_mistake_is_in_view(browser: &Browser) {
    let bench = Bench::new();
    let gate = bench.gate([by_key().key_limit(1)]).await;
    enqueue(&gate, (0..3).map(|id| keyed(id, "acme"))).await;
    let site = site_of(&gate).await;
    browser.resize(390, 844).await;
    browser.open(&site, "/?group=W").await;
    assert!(browser.measure("#keys", "top").await < browser.measure(".charts", "top").await);
    assert_eq!(browser.evaluate("document.querySelector('#controls details[open]')").await, json!(null));

    // The figures of a long incident are written in, since they would take that long to come.
    let least_gap = "(() => {
        const cells = [...document.querySelectorAll('#keys tbody td')];
        ['1,205,618', '10m 23s', '1,000', '250'].forEach((text, at) => { cells[at].textContent = text; });
        const boxes = cells.map((cell) => {
            const range = document.createRange();
            range.selectNodeContents(cell);
            return range.getBoundingClientRect();
        });
        return Math.min(innerWidth - boxes[5].right, ...boxes.slice(1).map((box, at) => box.left - boxes[at].right));
    })()";
    assert!(browser.evaluate(least_gap).await.as_f64().unwrap() >= 8.0);

    browser.unfold("rate").await;
    browser.fill("#rate-form [name=for]", "soon").await;
    browser.fill("#rate-form [name=to]", "5/s\n").await;
    browser.sees("#mistake", "a number and a unit").await;
    assert!(browser.measure("#mistake", "top").await > 0.0 && browser.measure("#mistake", "bottom").await < 844.0);
}
