//! What `why` says of jobs that have left their queue, or were cut short.

use std::time::Duration;

use jobgate::{Gate, Rule, Sidekiq};

use crate::{
    fleet::{Fleet, by_tenant, job},
    support::*,
};

const CLEARED: &str = "ready jobs are missing from the queue default: it was cleared";

/// A second process, whose leases are short.
async fn hasty(fleet: &Fleet, rule: Rule) -> Gate {
    let builder = Gate::builder(fleet.state.url()).queue(Sidekiq::new(&fleet.queue.url()).unwrap());
    builder.lease(Duration::from_millis(500)).rule(rule).connect().await.unwrap()
}

#[tokio::test]
async fn a_cleared_queue_is_named_as_the_cause_and_a_merged_request_still_runs() {
    let fleet = Fleet::with([by_tenant("Import").unique(|job| Ok(job.arg(0)?))]).await;
    enqueue(&fleet.gate, [job("Import", ["acme"])]).await;
    fleet.gate.shutdown().await.unwrap();
    fleet.comes_to_say("why Import", "no consumer seems to read it").await;
    redis::<()>(&fleet.queue, &["DEL", "queue:default"]);
    let why = fleet.says("why Import", &[CLEARED, "To change that: jobgate resume-loop"]).await;
    assert!(!why.contains("no consumer"), "{why}");
    enqueue(&fleet.gate, [job("Import", ["acme"])]).await;
    let _tending = resume_loop(&fleet.gate);
    fleet.start_next().await.finish().await;
}

#[tokio::test]
async fn a_job_that_was_cleared_from_its_queue_is_explained_once_it_is_set_aside() {
    let fleet = Fleet::with([]).await;
    let gate = hasty(&fleet, Rule::worker("Report").limit(1)).await;
    enqueue(&gate, [job("Report", [0])]).await;
    gate.shutdown().await.unwrap();
    redis::<()>(&fleet.queue, &["DEL", "queue:default"]);
    let _tending = resume_loop(&gate);
    fleet.comes_to_say("status", "1 set aside").await;
    fleet.says("why Report", &["jobgate replay Report", "\"never claimed\"", "the queue was cleared"]).await;
}

#[tokio::test]
async fn a_job_whose_process_died_is_explained() {
    let rule = || Rule::worker("Report").limit(8);
    let fleet = Fleet::with([rule()]).await;
    // To the fleet, a process that can no longer reach the state Redis is dead.
    redis::<()>(&fleet.state, &["ACL", "SETUSER", "doomed", "on", ">word", "~*", "+@all"]);
    let doomed = Gate::builder(fleet.state.url().replace("//", "//doomed:word@")).lease(Duration::from_secs(2));
    let doomed = doomed.queue(Sidekiq::new(&fleet.queue.url()).unwrap()).rule(rule()).connect().await.unwrap();
    let _running = start(&doomed, job("Report", [0])).await.unwrap();
    redis::<()>(&fleet.state, &["ACL", "DELUSER", "doomed"]);
    let _tending = resume_loop(&fleet.gate);
    fleet.comes_to_say("why Report", "\"its process died\": the process that ran it was killed or froze").await;
}

#[tokio::test]
async fn jobs_that_were_cut_short_are_explained() {
    let fleet = Fleet::with([]).await;
    let gate = hasty(&fleet, Rule::worker("Report").limit(8)).await;
    let perform = |work: fn()| {
        let gate = gate.clone();
        let work = async move |_| {
            work();
            std::future::pending::<()>().await;
        };
        tokio::spawn(async move { gate.perform(job("Report", [0]), work).await })
    };
    assert!(perform(|| panic!("as the test intends")).await.unwrap_err().is_panic());
    let cancelled = perform(|| ());
    counts_become(&gate, (1, 0, 0)).await;
    fleet.comes_to_say("status", "1 running, 0 ready, 0 parked, 1 set aside").await;
    cancelled.abort();
    fleet.comes_to_say("status", "2 set aside").await;
    let meanings = ["\"cancelled\": it was cut short", "\"panicked\": it panicked as it ran"];
    for words in ["why Report", "jobs Report --state set-aside"] {
        fleet.says(words, &meanings).await;
    }
}
