//! Two applications that share a state Redis, and a queue's Redis that restarts empty.

use std::time::Duration;

use jobgate::{
    Error, Gate, Queue, Rule, Sidekiq,
    testing::{TestRedis, eventually},
};

use crate::{
    rig::{
        proxy::Proxy,
        server::{ask, order},
    },
    support::resume_loop,
};

fn sidekiq(url: &str) -> Sidekiq {
    Sidekiq::new(url).unwrap()
}

async fn start(state: &TestRedis, queue: impl Queue, limit: u32) -> Result<Gate, Error> {
    let builder = Gate::builder(state.url()).timeout(Duration::from_secs(10)).queue(queue);
    builder.rule(Rule::worker("W").limit(limit)).connect().await
}

#[track_caller]
fn assert_refused(started: Result<Gate, Error>) {
    let error = started.unwrap_err().to_string();
    assert!(error.contains("prefix") && error.contains("jobgate move-queue"), "{error}");
}

async fn a_second_application_is_refused<Q: Queue>(open: impl Fn(&str) -> Q) {
    let [state, ours, theirs] = [(); 3].map(|()| TestRedis::start());
    let first = start(&state, open(&ours.url()), 0).await.unwrap();
    first.shutdown().await.unwrap();
    for url in [theirs.url(), format!("{}/1", ours.url())] {
        assert_refused(start(&state, open(&url), 9).await);
        assert_refused(Gate::builder(state.url()).queue(open(&url)).connect().await);
    }
    assert_eq!(i64::from(first.scope("W").status().await.unwrap().limit), 0, "its rule was declared");
    assert_eq!(ask(&theirs, &["DBSIZE"]), Ok(0));
    let apart = Gate::builder(state.url()).prefix("theirs").queue(open(&theirs.url()));
    apart.rule(Rule::worker("W").limit(9)).connect().await.unwrap();
}

#[tokio::test]
async fn a_second_sidekiq_application_is_refused() {
    a_second_application_is_refused(sidekiq).await;
}

#[cfg(feature = "apalis")]
#[tokio::test]
async fn a_second_apalis_application_is_refused() {
    a_second_application_is_refused(|url| jobgate::Apalis::new(url).unwrap()).await;
}

#[cfg(feature = "apalis")]
#[tokio::test]
async fn each_runner_of_a_fleet_may_have_its_own_redis() {
    let [state, one, other] = [(); 3].map(|()| TestRedis::start());
    start(&state, sidekiq(&one.url()), 0).await.unwrap();
    start(&state, jobgate::Apalis::new(&other.url()).unwrap(), 0).await.unwrap();
    assert_refused(start(&state, sidekiq(&other.url()), 0).await);
}

/// As with `localhost` on two hosts, one address leads to two servers.
#[tokio::test]
async fn a_second_application_is_refused_although_its_queue_has_the_same_address() {
    let [state, ours, theirs] = [(); 3].map(|()| TestRedis::start());
    let proxy = Proxy::to(ours.port());
    start(&state, sidekiq(&proxy.url()), 0).await.unwrap();
    let first = start(&state, sidekiq(&ours.url()), 0).await.unwrap();
    let _resume = resume_loop(&first);
    eventually("the loop runs", async || first.status().await.unwrap().resume_loop_is_alive()).await;
    proxy.aim(theirs.port());
    assert_refused(start(&state, sidekiq(&proxy.url()), 0).await);
}

#[tokio::test]
async fn a_queue_that_is_away_holds_up_only_a_process_that_has_another_address_for_it() {
    let [state, mut ours, mut theirs] = [(); 3].map(|()| TestRedis::start());
    start(&state, sidekiq(&ours.url()), 0).await.unwrap();
    ours.kill();
    theirs.kill();
    start(&state, sidekiq(&ours.url()), 0).await.unwrap();
    assert!(matches!(start(&state, sidekiq(&theirs.url()), 0).await, Err(Error::QueueFailed(_))));
}

#[tokio::test]
async fn a_queue_that_restarts_empty_needs_no_operator_under_any_of_its_addresses() {
    let (state, mut queue) = (TestRedis::start(), TestRedis::start());
    let (alias, new_alias) = (Proxy::to(queue.port()), Proxy::to(queue.port()));
    start(&state, sidekiq(&queue.url()), 0).await.unwrap();
    start(&state, sidekiq(&alias.url()), 0).await.unwrap();
    queue.restart();
    let gate = start(&state, sidekiq(&alias.url()), 0).await.unwrap();

    let _resume = resume_loop(&gate);
    eventually("the loop runs", async || gate.status().await.unwrap().resume_loop_is_alive()).await;
    order(&queue, &["FLUSHALL"]);
    start(&state, sidekiq(&new_alias.url()), 0).await.unwrap();
    assert_eq!(ask(&queue, &["DBSIZE"]), Ok(1));
}

#[cfg(feature = "cli")]
#[tokio::test]
async fn the_command_in_the_refusal_moves_a_fleet_and_its_backlog_to_a_new_queue() {
    let [state, old, new] = [(); 3].map(|()| TestRedis::start());
    let before = start(&state, sidekiq(&old.url()), 0).await.unwrap();
    before.enqueue(Sidekiq::job("W", "default", [1]).unwrap()).await.unwrap();
    before.shutdown().await.unwrap();
    let refusal = start(&state, sidekiq(&new.url()), 1).await.unwrap_err().to_string();
    let command = refusal.split('`').find_map(|quoted| quoted.strip_prefix("jobgate ")).unwrap();
    super::jobgate(&state, &Vec::from_iter(command.split(' ').map(|word| word.trim_matches('\'')).chain(["--yes"])));

    assert_refused(start(&state, sidekiq(&old.url()), 1).await);
    let _resume = resume_loop(&start(&state, sidekiq(&new.url()), 1).await.unwrap());
    eventually("the job is on the new queue", async || ask(&new, &["LLEN", "queue:default"]) == Ok(1)).await;
    assert_eq!(ask(&old, &["LLEN", "queue:default"]), Ok(0));
}
