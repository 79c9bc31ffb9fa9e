//! Processes whose rules differ, as they do during a deploy.

use std::time::Duration;

use jobgate::{Gate, Limit, Rule, testing::eventually};

use crate::support::*;

fn limited(limit: u32) -> [Rule; 1] {
    [Rule::worker("W").limit(limit)]
}

async fn limit(gate: &Gate) -> Limit {
    gate.scope("W").status().await.unwrap().limit
}

async fn limit_becomes(gate: &Gate, wanted: u32) {
    eventually(&format!("the limit is {wanted}"), async || limit(gate).await == wanted.into()).await;
}

async fn changes(gate: &Gate) -> Vec<String> {
    gate.changes(99).await.unwrap().into_iter().rev().map(|change| change.what).collect()
}

/// With this lease, a rule that comes back within a test did not wait for one to run out.
async fn long_lived(bench: &Bench, rules: impl IntoIterator<Item = Rule>) -> Gate {
    bench.builder().lease(Duration::from_secs(600)).rules(rules).connect().await.unwrap()
}

#[tokio::test]
async fn a_constant_holds_until_the_function_that_replaces_it_answers() {
    let bench = Bench::new();
    let old = long_lived(&bench, [by_key().key_limit(1)]).await;
    enqueue(&old, (0..5).map(|n| keyed(n, "a"))).await;
    let canary = long_lived(&bench, [by_key().key_limit_with(async |_| Ok(3))]).await;
    enqueue(&old, (5..7).map(|n| keyed(n, "b"))).await;
    assert_eq!(counts(&old).await, (0, 2, 5));

    let tending = resume_loop(&canary);
    counts_become(&old, (0, 5, 2)).await;
    drop(tending);
    canary.shutdown().await.unwrap();
    counts_become(&old, (0, 2, 5)).await;
    assert_eq!(changes(&old).await, ["rule: key_limit from 1 to function", "rule: key_limit from function to 1"]);
    assert_sound(&old).await;
}

#[tokio::test]
async fn a_canarys_limit_goes_with_it_however_briefly_it_ran() {
    let bench = Bench::new();
    let old = long_lived(&bench, limited(2)).await;
    let canary = long_lived(&bench, limited(8)).await;
    assert_eq!(limit(&old).await, 8.into());
    canary.shutdown().await.unwrap();
    limit_becomes(&old, 2).await;
    assert_eq!(changes(&old).await, ["rule: limit from 2 to 8", "rule: limit from 8 to 2"]);
}

#[tokio::test]
async fn a_canary_that_is_cut_off_loses_its_say_until_it_is_back() {
    let bench = Bench::new();
    let allow = |what| redis::<()>(&bench.redis, &["ACL", "SETUSER", "canary", "on", ">p", "~*", what]);
    allow("+@all");
    let old = bench.gate(limited(2)).await;
    let builder = Gate::builder(bench.redis.url().replace("://", "://canary:p@")).queue(bench.queue.clone());
    let _canary = builder.lease(Duration::from_secs(1)).rules(limited(8)).connect().await.unwrap();
    allow("-@all");
    limit_becomes(&old, 2).await;
    allow("+@all");
    limit_becomes(&old, 8).await;
}

#[tokio::test]
async fn an_old_producer_changes_nothing_while_the_newer_rules_live() {
    let bench = Bench::new();
    bench.gate(limited(8)).await.shutdown().await.unwrap();
    let new = bench.gate(limited(2)).await;
    let producer = bench.gate(limited(8)).await;
    enqueue(&producer, (0..5).map(|n| keyed(n, ""))).await;
    assert_eq!(counts(&new).await, (0, 2, 3));

    // Other settings do not make another version.
    let impatient = bench.builder().patience(Duration::ZERO).memo(Duration::ZERO).rules(limited(8));
    impatient.connect().await.unwrap().shutdown().await.unwrap();
    assert_eq!(changes(&new).await, ["rule: limit from 8 to 2"]);

    // This is a rollback, which is complete once the newer process has gone.
    new.shutdown().await.unwrap();
    limit_becomes(&producer, 8).await;
}

#[tokio::test]
async fn each_worker_of_a_group_has_its_own_versions() {
    let bench = Bench::new();
    let only = |worker, limit: u32| [Rule::group("G").limit(9), Rule::worker(worker).in_group("G").limit(limit)];
    let old = bench.gate(only("W", 2)).await;
    let _sibling = bench.gate(only("V", 1)).await;
    bench.gate(only("W", 8)).await.shutdown().await.unwrap();
    limit_becomes(&old, 2).await;
}

#[tokio::test]
async fn every_setting_is_recorded_in_the_words_of_a_rules_file() {
    let bench = Bench::new();
    let gate = long_lived(&bench, [Rule::worker("W")]).await;
    let file = "[workers.W]\nrate = ['20/s, burst 2', '300/min, burst 5']\nmax_wait = '2h'\noverflow = 'discard'
        unique = '{0}'\nkeep_newest = true\nkey = '{0}'\nkey_weight = '{1}'";
    gate.reload(file.parse::<jobgate::Rules>().unwrap()).await.unwrap();
    let of_worker = "rule: keep_newest from none to true, key from none to {0}, max_wait from none to 2h, overflow from none to discard, \
        rate from none to 20/s (burst 2) and 300/min (burst 5), unique from none to per job";
    let mut changes = changes(&gate).await;
    changes.sort();
    assert_eq!(changes, [of_worker, "rule: key_weight from none to function"]);
}

#[tokio::test]
async fn the_rules_in_force_name_who_declares_them_and_who_disagrees() {
    let bench = Bench::new();
    let (old, _twin) = (long_lived(&bench, limited(2)).await, long_lived(&bench, limited(2)).await);
    let canary = long_lived(&bench, limited(8)).await;
    let summary = |version: &jobgate::RuleVersion| (version.settings["limit"].clone(), version.declared_by.len());
    let [rule] = &old.rules().await.unwrap()[..] else { panic!("there is one rule") };
    assert_eq!((&*rule.name, summary(&rule.in_force)), ("W", ("8".into(), 1)));
    assert_eq!(Vec::from_iter(rule.disagreeing.iter().map(summary)), [("2".into(), 2)]);
    assert!(rule.in_force.declared_by[0].ends_with(&format!("/{}", std::process::id())));

    canary.shutdown().await.unwrap();
    let [rule] = &old.rules().await.unwrap()[..] else { panic!("there is one rule") };
    assert_eq!((summary(&rule.in_force), rule.disagreeing.len()), (("2".into(), 2), 0));
}

#[tokio::test]
async fn a_reload_applies_to_the_backlog_and_a_bad_one_changes_nothing() {
    let bench = Bench::new();
    let gate = long_lived(&bench, [by_key().limit(1)]).await;
    let _tending = resume_loop(&gate);
    enqueue(&gate, (0..6).map(|n| keyed(n, "a"))).await;
    gate.reload([by_key().limit(3), Rule::worker("V").limit(0)]).await.unwrap();
    assert_eq!(counts(&gate).await, (0, 3, 3));
    assert_eq!(enqueue(&gate, [job("v", "V", [0].into())]).await, [jobgate::Enqueued::Parked]);

    assert!(gate.reload([by_key(), by_key()]).await.is_err());
    assert!(gate.reload([Rule::worker("W").in_group("G")]).await.is_err());
    assert_eq!(limit(&gate).await, 3.into());

    // Back to a version that has been seen before, and then to a function that the running loop has to ask.
    gate.reload([by_key().limit(1)]).await.unwrap();
    assert_eq!(counts(&gate).await, (0, 1, 6));
    gate.reload([by_key().limit_with(async |_| Ok(4))]).await.unwrap();
    counts_become(&gate, (0, 4, 3)).await;

    let _other = long_lived(&bench, [by_key().limit(1)]).await;
    gate.reload([]).await.unwrap();
    assert_eq!(limit(&gate).await, 1.into());
    assert_sound(&gate).await;
}

#[tokio::test]
async fn a_function_is_asked_though_another_process_does_the_chores() {
    let bench = Bench::new();
    let plain = bench.gate([]).await;
    let _first = resume_loop(&plain);
    eventually("it makes a pass", async || plain.status().await.unwrap().since_resume_pass.is_some()).await;
    let rule = |answer: u32| by_key().key_limit_with(move |_| async move { Ok(answer) });
    let asking = bench.builder().memo(Duration::ZERO).rule(rule(2)).connect().await.unwrap();
    let _second = resume_loop(&asking);
    let producer = bench.builder().memo(Duration::ZERO).rule(rule(0)).connect().await.unwrap();
    enqueue(&producer, (0..3).map(|n| keyed(n, "a"))).await;
    counts_become(&plain, (0, 2, 1)).await;
}

#[tokio::test]
async fn the_roster_and_the_registrys_log_can_be_lost() {
    let bench = Bench::new();
    let gate = bench.builder().lease(Duration::from_secs(1)).rules(limited(2)).connect().await.unwrap();
    for key in ["jobgate:{registry}:processes", "jobgate:{registry}:log"] {
        redis::<()>(&bench.redis, &["SET", key, "mine"]);
    }
    let is_listed = async || gate.rules().await.is_ok_and(|rules| rules[0].in_force.declared_by.len() == 1);
    eventually("the process is on the roster again", is_listed).await;
    gate.defer("V", jobgate::Defer::FULLY).await.unwrap();
    assert_eq!(enqueue(&gate, [job("v", "V", [0].into())]).await, [jobgate::Enqueued::Parked]);
}

#[tokio::test]
async fn an_old_producer_changes_nothing_just_after_the_roster_was_lost() {
    let bench = Bench::new();
    bench.gate(limited(8)).await.shutdown().await.unwrap();
    let new = long_lived(&bench, limited(2)).await;
    redis::<()>(&bench.redis, &["DEL", "jobgate:{registry}:processes"]);
    let _producer = bench.gate(limited(8)).await;
    assert_eq!(limit(&new).await, 2.into());
}

#[tokio::test]
async fn a_canarys_limit_goes_though_a_failover_has_undone_its_stop() {
    const RECORDS: &str = "jobgate:group:{W}:semaphores";
    let bench = Bench::new();
    let old = bench.builder().lease(Duration::from_secs(1)).rules(limited(2)).connect().await.unwrap();
    let canary = long_lived(&bench, limited(8)).await;
    redis::<()>(&bench.redis, &["COPY", RECORDS, "replica"]);
    canary.shutdown().await.unwrap();
    limit_becomes(&old, 2).await;
    old.scope("W").unpause().await.unwrap();
    redis::<()>(&bench.redis, &["RENAME", "replica", RECORDS]);
    enqueue(&old, [keyed(0, "")]).await;
    limit_becomes(&old, 2).await;
}

#[tokio::test]
async fn a_new_template_for_the_key_is_recorded_and_warns_of_the_controls_on_old_keys() {
    let bench = Bench::new();
    let rules = |key: &str| format!("[workers.W]\nkey = '{key}'").parse::<jobgate::Rules>().unwrap();
    let gate = long_lived(&bench, rules("{0}")).await;
    gate.scope("W").key("a").pause(None).await.unwrap();
    gate.reload(rules("tenant-{0}")).await.unwrap();
    let last = gate.changes(1).await.unwrap().remove(0);
    assert_eq!(last.what, "rule: key from {0} to tenant-{0}");
    assert!(last.why.ends_with("Controls on keys of the old form do not apply to new jobs"), "{last:?}");
}
