//! What a fleet costs Redis while it has nothing to do, and who does its chores.

use std::time::{Duration, Instant};

use futures_util::future::join_all;
use jobgate::{Defer, Gate, Rule, testing::eventually};

use crate::support::*;

fn stat(bench: &Bench, name: &str) -> u64 {
    redis::<redis::InfoDict>(&bench.redis, &["INFO", "stats"]).get(name).unwrap()
}

/// Waits for three seconds in which Redis runs no more than this many commands a second.
async fn settles_at(bench: &Bench, most: u64) {
    let mut rates = Vec::new();
    while rates.last().is_none_or(|rate| *rate > most as f64) {
        assert!(rates.len() < 5, "{rates:?} commands a second, and not {most}");
        let (began, before) = (Instant::now(), stat(bench, "total_commands_processed"));
        tokio::time::sleep(Duration::from_secs(3)).await;
        rates.push((stat(bench, "total_commands_processed") - before) as f64 / began.elapsed().as_secs_f64());
    }
    println!("{rates:?} commands a second");
}

#[tokio::test]
async fn an_idle_group_costs_the_fleet_a_command_a_second_and_a_forgotten_one_nothing() {
    let bench = Bench::new();
    let rules = || (0..50).map(|n| Rule::worker(format!("Ruled{n}")).limit_with(async |_| Ok(1)));
    let gates = join_all((0..4).map(|_| bench.gate(rules()))).await;
    for n in 0..100 {
        gates[0].defer(&format!("Flagged{n}"), Defer::FULLY).await.unwrap();
    }
    let _loops = Vec::from_iter(gates.iter().map(resume_loop));
    settles_at(&bench, 150 + 4 * 10).await;
    for n in 0..100 {
        assert_eq!(gates[0].forget(&format!("Flagged{n}")).await, Ok(0));
    }
    settles_at(&bench, 50 + 4 * 10).await;
}

#[tokio::test]
async fn a_flag_costs_the_same_however_many_there_are() {
    let bench = Bench::new();
    let gate = bench.gate([]).await;
    let mut bytes = Vec::new();
    for hundred in 0..3 {
        let before = stat(&bench, "total_net_output_bytes");
        for n in 0..100 {
            gate.defer(&format!("W{hundred}.{n}"), Defer::FULLY).await.unwrap();
        }
        bytes.push(stat(&bench, "total_net_output_bytes") - before);
    }
    assert!(bytes[2] < bytes[0] * 3 / 2, "{bytes:?}");
}

#[tokio::test]
async fn another_process_takes_over_the_chores_of_one_that_is_cut_off() {
    let bench = Bench::new();
    let allow = |what| redis::<()>(&bench.redis, &["ACL", "SETUSER", "first", "on", ">p", "~*", what]);
    allow("+@all");
    let builder = Gate::builder(bench.redis.url().replace("://", "://first:p@")).queue(bench.queue.clone());
    let first = builder.connect().await.unwrap();
    let _first = resume_loop(&first);
    eventually("it makes a pass", async || first.status().await.unwrap().since_resume_pass.is_some()).await;
    let second = bench.gate([Rule::worker("W").limit(1)]).await;
    let _second = resume_loop(&second);
    allow("-@all");

    // The pause is too long for the process that sets it to watch for its end.
    second.scope("W").pause(Some(Duration::from_secs(2))).await.unwrap();
    enqueue(&second, [keyed(1, "")]).await;
    assert_eq!(bench.pop().await.id(), "1");
}
