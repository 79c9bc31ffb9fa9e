//! Keys that are held or stopped, and jobs that are due later: in the pages, their buttons and the metrics.

use std::time::Duration;

use jobgate::{Dashboard, Gate, testing::eventually};

use crate::{
    http::{Site, assert_has},
    support::{Bench, by_key, counts, enqueue, keyed, resume_loop, start},
};

const HOUR: Duration = Duration::from_secs(3600);
const KEY: &str = "/?group=W&key=k";

async fn site_of(gate: &Gate) -> Site {
    Site::of(Dashboard::new(gate.clone()).operators(|_| Some("ana".into()))).await
}

async fn fail_next(bench: &Bench, gate: &Gate) {
    let running = start(gate, bench.pop().await).await.unwrap();
    running.lease.report_failure();
    let _ = running.end().await;
}

async fn comes_to_show(site: &Site, path: &str, text: &str) {
    eventually(&format!("{path} shows {text:?}"), async || site.page(path).await.contains(text)).await;
}

#[tokio::test]
async fn a_breaker_is_shown_and_its_hold_is_ended() {
    let bench = Bench::new();
    let gate = bench.gate([by_key().key_limit(1).breaker(1, HOUR)]).await;
    enqueue(&gate, (0..3).map(|id| keyed(id, "k"))).await;
    fail_next(&bench, &gate).await;
    let site = site_of(&gate).await;
    comes_to_show(&site, "/", "breakers tripped: 1").await;
    assert_has(&site.page(KEY).await, &["breaker, lets one job try in ", "1 failed in a row", ">End the hold<"]);
    let gauges = ["jobgate_held_keys{group=\"W\"} 1\n", "jobgate_tripped_breakers{group=\"W\"} 1\n"];
    assert_has(&site.page("/metrics").await, &gauges);
    let read_only = Site::of(Dashboard::new(gate.clone())).await;
    assert!(!read_only.page(KEY).await.contains("End the hold"));

    assert_eq!(site.post(KEY, &[], "control=end_hold&why=it+is+back").await.status, 303);
    assert_eq!(counts(&gate).await, (0, 1, 1));
    let page = site.page(KEY).await;
    assert!(page.contains("it is back") && !page.contains(r#"id="hold""#), "{page}");
}

#[tokio::test]
async fn a_stopped_key_is_restarted_with_its_first_job_or_without() {
    for (form, next, set_aside) in [("control=restart", "0", 0), ("control=pass", "1", 1)] {
        let bench = Bench::new();
        let gate = bench.gate([by_key().ordered(true).max_back_offs(1)]).await;
        let (site, _tending) = (site_of(&gate).await, resume_loop(&gate));
        enqueue(&gate, (0..3).map(|id| keyed(id, "k"))).await;
        for _ in 0..2 {
            fail_next(&bench, &gate).await;
        }
        comes_to_show(&site, "/metrics", "jobgate_stopped_keys{group=\"W\"} 1\n").await;
        assert_has(&site.page("/").await, &["keys stopped: 1", "the key k is stopped"]);
        let shown =
            ["stopped until an operator acts", ">Try that job again<", ">Go on without it<", "failed too often"];
        assert_has(&site.page(KEY).await, &shown);
        assert_eq!(site.post(KEY, &[], "control=end_hold").await.status, 400);

        assert_eq!(site.post(KEY, &[], form).await.status, 303);
        assert_eq!((bench.pop().await.id(), gate.status().await.unwrap().set_aside), (next, set_aside));
    }
}

#[tokio::test]
async fn a_debounced_job_is_shown_with_when_it_is_due() {
    let bench = Bench::new();
    let gate = bench.gate([by_key().unique(|job| Ok(job.arg(0)?)).debounce(HOUR)]).await;
    enqueue(&gate, [keyed(0, "k")]).await;
    let site = site_of(&gate).await;
    assert_has(&site.page("/?group=W").await, &[">debounced for 1h<", "next due in 59m"]);
    assert_has(&site.page(KEY).await, &[">due in 59m", "the first is due in 59m"]);
}
