//! Fair shares and weights. A job's length is counted in steps of a simulation, so no test waits for time.

use std::collections::BTreeMap;

use jobgate::{Claimed, Gate, Job, Permit, Rule};

use crate::support::*;

/// By tenant: the jobs that started, and the most slots that it held once things had settled.
type Served = BTreeMap<String, (usize, usize)>;

/// Runs `starts` jobs at a limit that stays full, each for the steps that `length` gives its tenant.
async fn simulate(bench: &Bench, gate: &Gate, limit: usize, starts: usize, length: impl Fn(&str) -> usize) -> Served {
    simulate_by(|job| job.arg(0).unwrap(), bench, gate, limit, starts, length).await
}

async fn simulate_by(
    tenant_of: fn(&Job) -> String,
    bench: &Bench,
    gate: &Gate,
    limit: usize,
    starts: usize,
    length: impl Fn(&str) -> usize,
) -> Served {
    let (mut running, mut served, mut now) = (Vec::<(usize, String, Permit)>::new(), Served::new(), 0);
    let settled = 3 * limit;
    for started in 0..settled + starts {
        if running.len() == limit {
            let (ends, _, permit) = running.remove((0..limit).min_by_key(|&at| running[at].0).unwrap());
            now = ends;
            permit.finish().await;
        }
        let (tenant, permit) = loop {
            let job = bench.pop().await;
            if let Claimed::Granted(permit) = gate.claim(job.clone()).await {
                break (tenant_of(&job), permit);
            }
        };
        running.push((now + length(&tenant), tenant.clone(), permit));
        if started >= settled {
            let held = running.iter().filter(|job| job.1 == tenant).count();
            let (count, most) = served.entry(tenant).or_default();
            (*count, *most) = (*count + 1, held.max(*most));
        }
    }
    served
}

async fn fill(gate: &Gate, scope: &str, jobs: impl IntoIterator<Item = Job>) {
    gate.scope(scope).pause(None).await.unwrap();
    enqueue(gate, jobs).await;
    gate.scope(scope).unpause().await.unwrap();
}

fn backlogs(tenants: &[&str]) -> Vec<Job> {
    tenants.iter().flat_map(|tenant| (0..400).map(move |n| keyed(format!("{tenant}/{n}"), tenant))).collect()
}

/// A tenant's weight is the number that its name ends in.
fn weighted(limit: usize) -> Rule {
    by_key().limit(limit as u32).key_weight_with(async |job| Ok(job.arg::<String>(0)?[1..].parse()?))
}

#[tokio::test]
async fn a_tenant_with_long_jobs_keeps_no_more_than_its_share() {
    for (limit, tenants, share) in [
        (8, ["s1", "a1", "b1", "c1"], 2),
        (10, ["s1", "a1", "b1", "c1"], 3),
        (12, ["s4", "a1", "b1", "c1"], 7),
        (8, ["s4", "a4", "b4", "c4"], 2),
    ] {
        let bench = Bench::new();
        let gate = bench.gate([weighted(limit)]).await;
        fill(&gate, "W", backlogs(&tenants)).await;
        let served = simulate(&bench, &gate, limit, 120, |tenant| if tenant.starts_with('s') { 20 } else { 1 }).await;
        assert!((share - 1..=share).contains(&served[tenants[0]].1), "limit {limit}: {served:?}");
        assert_sound(&gate).await;
    }
}

#[tokio::test]
async fn under_a_groups_limit_a_tenant_has_one_share_for_all_its_workers() {
    let bench = Bench::new();
    let other = Rule::worker("Other").in_group("G").key(|job| Ok(job.arg(0)?));
    let gate = bench.gate([Rule::group("G").limit(6), by_key().in_group("G"), other]).await;
    let of_other = (0..100).map(|n| job(n, "Other", serde_json::json!(["slow"])));
    fill(&gate, "G", backlogs(&["slow", "a", "b"]).into_iter().chain(of_other)).await;
    let served = simulate(&bench, &gate, 6, 100, |tenant| if tenant == "slow" { 20 } else { 1 }).await;
    assert_eq!(served["slow"].1, 2, "{served:?}");
}

#[tokio::test]
async fn a_tenants_workers_do_not_starve_each_other_by_having_limits_or_weights_of_their_own() {
    let worker = |name| Rule::worker(name).in_group("G").key(|job| Ok(job.arg(0)?));
    for siblings in [[worker("A").limit(1), worker("B").limit(1)], [worker("A").weight(9), worker("B").weight(9)]] {
        let bench = Bench::new();
        let gate = bench.gate(siblings.into_iter().chain([Rule::group("G").limit(10), worker("W")])).await;
        let lanes = (0..20).map(|n| ("W", format!("other{n}"))).chain(["W", "A", "B"].map(|name| (name, "x".into())));
        let jobs = lanes.flat_map(|(name, key)| (0..60).map(move |n| job(n, name, serde_json::json!([key, name]))));
        fill(&gate, "G", jobs).await;
        let lane = |job: &Job| job.args::<[String; 2]>().unwrap().concat();
        let length = |lane: &str| [("xA", 7), ("xB", 11)].iter().find(|of| of.0 == lane).map_or(1, |of| of.1);
        let served = simulate_by(lane, &bench, &gate, 10, 200, length).await;
        assert!(["xW", "xA", "xB"].iter().all(|lane| served.contains_key(*lane)), "{served:?}");
        assert_sound(&gate).await;
    }
}

#[tokio::test]
async fn weights_hold_within_a_tenth_at_any_limit() {
    let two = [1, 2, 3, 7, 12].map(|limit| (limit, &["a4", "b1"][..]));
    let more = [(1, &["a3", "b2"][..]), (4, &["a4", "b2", "c1", "d1"]), (3, &["a4", "b1", "c1", "d1", "e1", "f1"])];
    let check = async |(limit, tenants): (usize, &[&str])| {
        let bench = Bench::new();
        let gate = bench.gate([weighted(limit)]).await;
        fill(&gate, "W", backlogs(tenants)).await;
        let weight = |tenant: &str| tenant[1..].parse::<usize>().unwrap();
        let rounds = 20;
        let starts = rounds * tenants.iter().map(|tenant| weight(tenant)).sum::<usize>();
        let served = simulate(&bench, &gate, limit, starts, |_| 1).await;
        for tenant in tenants {
            let due = rounds * weight(tenant);
            assert!(served[*tenant].0.abs_diff(due) * 10 <= due, "limit {limit}: {served:?}");
        }
    };
    futures_util::future::join_all(two.into_iter().chain(more).map(check)).await;
}

#[tokio::test]
async fn a_workers_weight_counts_in_its_group_and_a_tenant_alone_has_every_slot() {
    let bench = Bench::new();
    let other = Rule::worker("Other").in_group("G").weight(3);
    let gate = bench.gate([Rule::group("G").limit(2), by_key().in_group("G"), other]).await;
    enqueue(&gate, backlogs(&["a"])).await;
    assert_eq!(counts(&gate).await.1, 2);
    enqueue(&gate, (0..400).map(|n| job(n, "Other", serde_json::json!(["other"])))).await;
    let served = simulate(&bench, &gate, 2, 120, |_| 1).await;
    assert!(served["other"].0.abs_diff(90) <= 9, "{served:?}");
}

#[tokio::test]
async fn an_operators_weight_reaches_the_backlog_and_can_be_cleared() {
    for limit in [1, 5] {
        let bench = Bench::new();
        let gate = bench.gate([weighted(limit)]).await;
        fill(&gate, "W", backlogs(&["a1", "b1"])).await;
        for (weight, due) in [(Some(4), 80), (None, 50)] {
            gate.scope("W").key("a1").override_weight(weight).await.unwrap();
            let served = simulate(&bench, &gate, limit, 100, |_| 1).await;
            assert!(served["a1"].0.abs_diff(due) * 10 <= due, "limit {limit}, weight {weight:?}: {served:?}");
        }
        assert_sound(&gate).await;
    }
}
