//! Finding single jobs, and replaying or discarding those that are set aside.

use std::time::Duration;

use jobgate::{Dashboard, Gate, JobState, Rule, testing::eventually};
use serde_json::json;

use crate::{
    http::{Site, assert_has, section},
    support::{Bench, by_key, enqueue, job, keyed, resume_loop, start},
};

/// `W`'s jobs are set aside as soon as a resume loop sees them.
fn impatient() -> Rule {
    by_key().limit(0).max_wait(Duration::from_millis(1))
}

async fn set_aside(gate: &Gate, key: &str, ids: std::ops::Range<u32>) {
    let (all, _tending) = (gate.status().await.unwrap().set_aside + ids.len() as u64, resume_loop(gate));
    enqueue(gate, ids.map(|id| keyed(format!("{key}-{id}"), key))).await;
    eventually("the jobs are set aside", async || gate.status().await.unwrap().set_aside == all).await;
}

async fn ids(gate: &Gate, state: JobState) -> Vec<String> {
    gate.scope("W").jobs(state).list_as(0, 100, |job| job.id).await.unwrap()
}

#[tokio::test]
async fn the_search_finds_a_job_by_its_id_in_any_state() {
    let bench = Bench::new();
    let gate = bench.gate([by_key().key_limit(2), Rule::worker("Other").limit(1)]).await;
    enqueue(&gate, ["f00d", "beef", "cafe"].map(|id| keyed(id, "acme"))).await;
    let _running = start(&gate, bench.pop().await).await.unwrap();
    assert!(start(&gate, job("dead", "W", json!([]))).await.is_err());
    let site = Site::for_ana(&gate).await;
    for (id, state) in [("f00d", "Running"), ("beef", "Ready"), ("cafe", "Parked"), ("dead", "Set aside")] {
        let page = site.page(&format!("/?find=+{id}")).await;
        let found = section(&page, "found-jobs");
        assert_has(found, &[&format!("<code>{id}</code>"), state, "?group=W"]);
        assert_eq!([found.contains("key=acme"), !found.contains(">Discard<")], [id != "dead"; 2], "{id}");
        assert!(!page.contains("No key is like that") && !page.contains(r#"name="worker""#), "{page}");
    }
    assert_has(&site.page("/?find=0123").await, &["No job has that id"]);
    assert_has(&site.page("/?find=cafe&thorough=yes").await, &["<code>cafe</code>"]);
}

#[tokio::test]
async fn jobs_set_aside_are_replayed_or_discarded_after_a_question() {
    let bench = Bench::new();
    let gate = bench.gate([impatient()]).await;
    set_aside(&gate, "a", 0..5).await;
    set_aside(&gate, "b", 0..1).await;
    let (site, path) = (Site::for_ana(&gate).await, "/?group=W&key=a&state=set-aside");
    assert_has(&site.page(path).await, &["<code>max_wait</code> of 1ms", "come straight back"]);
    assert!(!Site::of(Dashboard::new(gate.clone())).await.page(path).await.contains("Discard"));
    assert_has(site.submit(path, "control=discard").await.outcome(), &["Tick"]);

    let asked = site.submit(path, "control=discard&job=a-1&job=a-3&job=b-0").await;
    assert_has(asked.outcome(), &["discard 2 set-aside jobs of W a", "You chose: a-1, a-3"]);
    assert_eq!(ids(&gate, JobState::SetAside).await.len(), 6);
    let done = site.send_from(asked.outcome(), path, "control=discard&why=duplicates").await;
    assert_has(done.outcome(), &["Discarded 2 jobs"]);
    let change = gate.changes(1).await.unwrap().remove(0);
    assert_eq!([&*change.who, &change.why, change.key.as_deref().unwrap()], ["ana", "duplicates", "a"]);
    assert_has(&change.what, &["2 done", "a-1, a-3"]);
    let again = site.send_from(asked.outcome(), path, "control=discard&why=duplicates").await;
    assert_has(again.outcome(), &["Nothing changed"]);
    assert_eq!(gate.changes(1).await.unwrap()[0].at, change.at);

    // A job that is set aside while the question is open was not asked about.
    let asked = site.submit(path, "control=discard_all").await;
    assert_has(asked.outcome(), &["discard 3 set-aside jobs"]);
    set_aside(&gate, "a", 5..6).await;
    assert_has(site.send_from(asked.outcome(), path, "control=discard_all").await.outcome(), &["Discarded 3 jobs"]);
    assert_eq!(ids(&gate, JobState::SetAside).await, ["b-0", "a-5"]);

    let asked = site.submit(path, "control=replay&job=a-5").await;
    assert_has(asked.outcome(), &["replay 1 set-aside job of W a", "<code>max_wait</code> of 1ms"]);
    gate.reload([by_key().limit(0)]).await.unwrap();
    assert_has(site.send_from(asked.outcome(), path, "control=replay").await.outcome(), &["Replayed 1 job"]);
    assert_eq!([ids(&gate, JobState::Parked).await, ids(&gate, JobState::SetAside).await], [["a-5"], ["b-0"]]);
}

#[tokio::test]
async fn a_tenant_whose_jobs_are_all_set_aside_is_found_and_long_lists_go_on() {
    let bench = Bench::new();
    let gate = bench.gate([Rule::group("G"), impatient().in_group("G"), Rule::worker("A").in_group("G")]).await;
    set_aside(&gate, "noisy", 0..560).await;
    set_aside(&gate, "acme", 0..3).await;
    let site = Site::for_ana(&gate).await;
    assert_has(&site.page("/?find=acme").await, &["3 set aside"]);
    let page = site.page("/?group=G&key=acme").await;
    assert_has(&page, &["3 jobs are set aside", "acme-0", "acme-2"]);
    assert!(!page.contains("mistyped") && !page.contains("noisy-"), "{page}");
    for (place, listed) in [("group=G", 13), ("group=W", 13), ("group=G&key=noisy", 10), ("group=A", 0)] {
        let page = site.page(&format!("/?{place}&state=set-aside&skip=550")).await;
        let list = section(&page, "set-aside-jobs");
        assert_eq!(list.matches(r#"type="checkbox""#).count(), listed, "{place}");
        assert_eq!([list.contains("noisy-550"), list.contains("noisy-549")], [listed > 0, false], "{place}");
    }
}

#[tokio::test]
async fn a_keys_jobs_set_aside_are_listed_in_order_across_its_lanes() {
    let bench = Bench::new();
    let gate = bench.gate([impatient().per("host", |host| host.key(|job| Ok(job.arg(1)?)).limit(1))]).await;
    let _tending = resume_loop(&gate);
    // The second key has too many lanes to read one by one.
    let of_key = |key, hosts: u32| {
        (0..130_u32).map(move |id| job(format!("{key}-{id}"), "W", json!([key, (id % hosts).to_string()])))
    };
    enqueue(&gate, of_key("few", 3).chain(of_key("many", 65))).await;
    eventually("the jobs are set aside", async || gate.status().await.unwrap().set_aside == 260).await;
    let all = gate.scope("W").jobs(JobState::SetAside).list_as(0, 260, |job| job.id).await.unwrap();
    for key in ["few", "many"] {
        let listed = gate.scope("W").key(key).jobs(JobState::SetAside).list_as(10, 260, |job| job.id).await.unwrap();
        assert_eq!(listed, Vec::from_iter(all.iter().filter(|id| id.starts_with(key)).skip(10).cloned()));
    }
}

#[tokio::test]
async fn the_running_figure_leads_to_the_jobs_that_hold_the_slots() {
    let bench = Bench::new();
    let gate = bench.gate([Rule::group("G"), by_key().limit(2).in_group("G")]).await;
    enqueue(&gate, [keyed("started", "a"), keyed("queued", "b"), keyed("waiting", "c")]).await;
    let _running = start(&gate, bench.pop().await).await.unwrap();
    let site = Site::for_ana(&gate).await;
    for path in ["/?group=G", "/?group=W"] {
        assert_has(&site.page(path).await, &[r#"href="?group=W&#38;state=running""#]);
    }
    let page = site.page("/?group=W&state=running").await;
    assert_has(section(&page, "running-jobs"), &["<code>started<", "key=a"]);
    assert_has(section(&page, "ready-jobs"), &["<code>queued<"]);
    assert!(!page.contains("<code>waiting<"));
}
