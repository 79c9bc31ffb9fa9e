//! Questions, refusals and single jobs. `forms` takes a browser through these.

use jobgate::{JobState, Limit, testing::eventually};
use serde_json::json;

use super::{chromium::Browser, site_of};
use crate::support::{Bench, by_key, job, start};

pub async fn a_ramp_asks_and_a_double_click_counts_once(browser: &Browser) {
    let bench = Bench::new();
    let gate = bench.gate([by_key()]).await;
    let site = site_of(&gate).await;
    browser.open(&site, "/?group=W").await;
    browser.unfold("ramp").await;
    browser.fill("#ramp-form [name=over]", "1h\n").await;
    browser.sees("#outcome", "W is not deferred").await;
    browser.click("#outcome button").await;
    browser.sees("#outcome", "The limit has gone from unlimited to 1.").await;

    browser.unfold("limit").await;
    browser.fill("#limit-form [name=to]", "3").await;
    browser.fill("#limit-form [name=for]", "1h").await;
    browser
        .evaluate("[0, 20].forEach((ms) => setTimeout(() => document.querySelector('#limit-form button').click(), ms))")
        .await;
    browser.sees("#outcome", "In force: limit 3").await;
    browser.0.refresh().await.unwrap();
    assert_eq!((browser.text("#outcome").await.unwrap(), gate.changes(9).await.unwrap().len()), (String::new(), 2));
}

pub async fn a_colleagues_change_refuses_only_the_forms_that_were_begun_before_it(browser: &Browser) {
    let bench = Bench::new();
    let gate = bench.gate([by_key()]).await;
    let (site, bo) = (site_of(&gate).await, gate.acting_as("bo", "the disk").scope("W"));
    browser.open(&site, "/?group=W").await;
    browser.fill("#defer-form [name=why]", "begun early").await;
    bo.override_limit(1, None).await.unwrap();
    browser.sees("#layers", "the disk").await;
    let has_moved_on =
        async || browser.value("#layers [name=seen]").await.ends_with(&bo.status().await.unwrap().controls_version);
    eventually("the change counts as seen", has_moved_on).await;
    assert_eq!(browser.value("#pause-form [name=seen]").await, browser.value("#layers [name=seen]").await);

    browser.click("#defer-form button").await;
    browser.sees("#outcome", "W: limit to 1\nthe disk").await;
    assert_eq!(bo.status().await.unwrap().limit, Limit::from(1));
    browser.click("#outcome button").await;
    browser.sees("#layers", "begun early").await;
}

pub async fn jobs_set_aside_are_ticked_and_discarded_or_found_and_replayed(browser: &Browser) {
    const ODD: &str = "a \"b\"\n%41";
    let bench = Bench::new();
    let gate = bench.gate([by_key().limit(0)]).await;
    for id in [ODD, "second", "third"] {
        assert!(start(&gate, job(id, "W", json!([]))).await.is_err());
    }
    let site = site_of(&gate).await;
    browser.open(&site, "/?group=W&state=set-aside").await;
    browser.click("#set-aside-jobs .tick").await;
    browser.click("[name=job][value=second]").await;
    browser.click("button[value=discard]").await;
    browser.sees("#outcome", "This will discard 2 set-aside jobs of W").await;
    browser.fill("#outcome [name=why]", "they are broken\n").await;
    browser.sees("#outcome", "Discarded 2 jobs").await;
    browser.sees("#changes", "they are broken").await;
    assert_eq!(gate.scope("W").jobs(JobState::SetAside).list_as(0, 9, |job| job.id).await.unwrap(), ["third"]);

    browser.fill("[name=find]", "third\n").await;
    browser.click("#found-jobs button[value=replay]").await;
    browser.click("#outcome button").await;
    browser.sees("#outcome", "Replayed 1 job").await;
    browser.sees("#parked", "1").await;
}
