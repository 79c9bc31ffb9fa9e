//! What a page says after a control, and what it asks or refuses first.

use futures_util::future::join_all;
use jobgate::{Dashboard, Defer, Error, Gate, JobState, Limit, Rule, testing::eventually};

use crate::{
    http::{BASIC, Site, TOKEN, assert_has, hidden_fields, section},
    support::{Bench, by_key, resume_loop},
};

const PAGE: &str = "/?group=W";

async fn limit(gate: &Gate) -> Limit {
    gate.scope("W").status().await.unwrap().limit
}

async fn recorded(gate: &Gate) -> Vec<String> {
    gate.changes(100).await.unwrap().into_iter().rev().map(|change| change.what).collect()
}

#[tokio::test]
async fn every_control_is_followed_by_its_effect() {
    let bench = Bench::new();
    let gate = bench.gate([by_key().limit(8)]).await;
    let site = Site::for_ana(&gate).await;
    gate.drop_new_jobs("W", true).await.unwrap();
    gate.scope("W").override_max_queue_depth(Some(9)).await.unwrap();
    assert_has(section(&site.page(PAGE).await, "layers"), &[r#"value="undrop""#, r#"value="clear_depth""#]);
    for (form, says) in [
        ("control=undrop", &["Done: undrop", "Ended: dropping new jobs"][..]),
        ("control=clear_depth", &["Ended: queue depth 9"]),
        ("control=limit&to=3&why=slow", &["Done: limit to 3", "from 8 to 3", "In force: limit 3 (set by ana"]),
        ("control=pause", &["In force: paused", "Beneath the pause: limit 3"]),
        ("control=pause&for=1m", &["Nothing changed", "already paused for at least that long"]),
        ("control=limit&to=5", &["Replaced: limit 3", "Still paused"]),
        ("control=unpause", &["Ended: the pause", "from 0 to 5"]),
        ("control=defer", &["In force: deferred"]),
        ("control=defer&for=1m", &["Nothing changed", "already deferred so, for at least that long"]),
        ("control=undefer", &["Ended: deferred"]),
        ("control=rate&to=5/s", &["In force: rate 5/s"]),
        ("control=clear_rate", &["Ended: rate 5/s"]),
        ("control=end_hold", &["Nothing changed", "no hold of its own"]),
    ] {
        let answer = site.submit(PAGE, form).await;
        assert_has(answer.outcome(), says);
        assert_eq!(answer.status, 200, "{form}");
    }
    assert_eq!(recorded(&gate).await.len(), 2 + 10);
}

#[tokio::test]
async fn a_control_that_would_do_the_opposite_of_its_label_asks_first() {
    let bench = Bench::new();
    let gate = bench.gate([by_key()]).await;
    let site = Site::for_ana(&gate).await;
    let asked = site.submit(PAGE, "control=ramp&over=1h&why=back+in").await;
    assert_has(asked.outcome(), &["W is not deferred", "unlimited", r#"value="1h""#, r#"value="back in""#]);
    assert_eq!(limit(&gate).await, Limit::Unlimited);
    let done = site.send_from(asked.outcome(), PAGE, "control=ramp&over=1h").await;
    assert_has(done.outcome(), &["from unlimited to 1"]);

    gate.defer("W", Defer::FULLY).await.unwrap();
    let asked = site.submit(PAGE, "control=defer&allow=50&for=1m").await;
    assert_has(asked.outcome(), &["let more of its jobs run"]);
    assert_eq!(limit(&gate).await, Limit::Paused);
    assert_has(site.submit(PAGE, "control=ramp&over=1h").await.outcome(), &["Done: ramp over 1h"]);
}

#[tokio::test]
async fn a_limit_with_an_end_gives_way_to_the_one_without() {
    let bench = Bench::new();
    let gate = bench.gate([by_key().limit(20)]).await;
    let (site, _tending) = (Site::for_ana(&gate).await, resume_loop(&gate));
    site.submit(PAGE, "control=limit&to=1").await;
    let answer = site.submit(PAGE, "control=limit&to=8&for=1h").await;
    assert_has(answer.outcome(), &["In force: limit 8", "Once that ends: limit 1"]);
    site.submit(PAGE, "control=limit&to=8&for=200ms").await;
    eventually("the limit is 1 again", async || limit(&gate).await == Limit::from(1)).await;
}

#[tokio::test]
async fn a_control_is_refused_if_a_colleague_has_changed_something_since_the_page_was_seen() {
    let bench = Bench::new();
    let gate = bench.gate([by_key().limit(20)]).await;
    let (site, bo) = (Site::for_ana(&gate).await, gate.acting_as("bo", "the disk is failing").scope("W"));
    site.submit(PAGE, "control=limit&to=8").await;
    let seen = site.page(PAGE).await;
    bo.override_limit(1, None).await.unwrap();

    let refused = site.send_from(&seen, PAGE, "control=clear&why=all+clear").await;
    assert_eq!((refused.status, limit(&gate).await), (409, Limit::from(1)));
    assert_has(refused.outcome(), &["limit to 1", "bo", "the disk is failing", r#"value="all clear""#]);
    assert_eq!(site.send_from(refused.outcome(), PAGE, "control=clear").await.status, 200);
    assert_eq!(limit(&gate).await, Limit::from(20));

    // A change to something else is none of its concern.
    let seen = site.page(PAGE).await;
    bo.clone().key("k").pause(None).await.unwrap();
    assert_eq!(site.send_from(&seen, PAGE, "control=limit&to=9").await.status, 200);

    // Controls that keep changing cannot keep an operator from pausing.
    let refused = site.send_from(&seen, PAGE, "control=pause").await;
    bo.override_limit(2, None).await.unwrap();
    assert_eq!(site.send_from(refused.outcome(), PAGE, "control=limit&to=3").await.status, 409);
    assert_has(site.send_from(refused.outcome(), PAGE, "control=pause").await.outcome(), &["Done: pause"]);
}

#[tokio::test]
async fn redis_itself_refuses_a_change_to_controls_that_were_not_seen() {
    let bench = Bench::new();
    let gate = bench.gate([by_key()]).await;
    let as_seen = async || gate.scope("W").if_unchanged(gate.scope("W").status().await.unwrap().controls_version);
    let outdated = as_seen().await;
    as_seen().await.override_limit(1, None).await.unwrap();
    assert_eq!(outdated.clear_override().await, Err(Error::ControlsChanged));
    assert_eq!(outdated.jobs(JobState::SetAside).purge().await, Err(Error::ControlsChanged));
    assert_eq!(recorded(&gate).await, ["limit to 1"]);
}

#[tokio::test]
async fn of_the_forms_that_are_sent_at_once_from_one_page_only_one_takes_effect() {
    let bench = Bench::new();
    let gate = bench.gate([by_key(), Rule::worker("Other").limit(9)]).await;
    let sites = [Site::for_ana(&gate).await, Site::for_ana(&bench.gate([]).await).await];
    for (path, form, what) in [
        (PAGE, "control=limit&to=3&for=1h", "limit to 3 for 1h"),
        ("/", "control=defer&worker=Mail&for=1h", "defer for 1h"),
    ] {
        let (seen, before) = (sites[0].page(path).await, recorded(&gate).await.len());
        for answer in join_all(sites.iter().chain(&sites).map(|site| site.send_from(&seen, path, form))).await {
            assert_has(answer.outcome(), &[&format!("Done: {what}")]);
        }
        assert_eq!(recorded(&gate).await[before..], [what]);
    }

    let (path, forms) = ("/?group=Other", [1, 2, 3, 4].map(|limit| format!("control=limit&to={limit}")));
    let seen = sites[0].page(path).await;
    let sent = forms.iter().zip(sites.iter().cycle()).map(|(form, site)| site.send_from(&seen, path, form));
    let mut statuses = Vec::from_iter(join_all(sent).await.iter().map(|answer| answer.status));
    statuses.sort();
    assert_eq!(statuses, [200, 409, 409, 409]);
}

#[tokio::test]
async fn a_wrong_token_is_told_and_the_text_is_kept() {
    const WRONG: (&str, &str) = ("authorization", "Basic YW5hOndyb25n");
    let bench = Bench::new();
    let gate = bench.gate([by_key()]).await;
    let dashboard = || Dashboard::new(gate.clone()).token(TOKEN);
    for site in [Site::of(dashboard()).await, Site::of(dashboard().on_loopback()).await] {
        let hidden = hidden_fields(&site.get(PAGE, &[BASIC]).await.body);
        for fields in ["control=limit&to=3&why=a+long+story", "control=unpause&why=a+long+story"] {
            let form = format!("{hidden}&{fields}");
            for (headers, title) in [(&[WRONG][..], "That token is wrong"), (&[], "This needs the dashboard")] {
                let answer = site.post(PAGE, headers, &form).await;
                assert_eq!((answer.status, hidden_fields(&answer.body)), (401, hidden.clone()));
                assert_has(&answer.body, &[title, r#"value="a long story""#]);
            }
            let from_elsewhere = site.post(PAGE, &[WRONG, ("sec-fetch-site", "cross-site")], &form).await;
            assert!(!from_elsewhere.body.contains("a long story"));
        }
    }
    assert_eq!(recorded(&gate).await, [""; 0]);
}
