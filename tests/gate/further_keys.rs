//! Jobs that have several keys.

use std::{sync::Arc, time::Duration};

use jobgate::{BoxError, Enqueued, Error, Gate, Job, JobState, Limit, LimitSource, Performed, Rule, Rules};
use serde_json::json;

use crate::support::*;

const HOUR: Duration = Duration::from_secs(3600);

fn hook(id: &str, tenant: &str, host: &str) -> Job {
    job(id, "W", json!([tenant, host]))
}

fn by_tenant_and_host() -> Rule {
    by_key().per("host", |host| host.key(|job| Ok(job.arg(1)?)))
}

async fn starts(gate: &Gate, job: Job) -> bool {
    gate.perform(job, async |_| ()).await == Performed::Ran(())
}

#[tokio::test]
async fn both_limits_hold_in_either_layer_and_a_slow_host_delays_no_other() {
    let file = "[workers.W]\nkey = '{0}'\nkey_limit = 3\n[workers.W.per.host]\nkey = '{1}'\nlimit = 2";
    let in_code = by_tenant_and_host().key_limit(3).per("host", |host| host.limit(2));
    for rules in [vec![in_code], Vec::from_iter(file.parse::<Rules>().unwrap())] {
        let bench = Bench::new();
        let gate = bench.gate(rules).await;
        let slow = start_together(&gate, [hook("1", "a", "slow"), hook("2", "b", "slow")]).await;
        assert!(!starts(&gate, hook("3", "a", "slow")).await);
        let others = [hook("4", "a", "x"), hook("5", "a", "y"), hook("6", "a", "z"), hook("7", "c", "slow")];
        use Enqueued::{Parked, Ready};
        assert_eq!(enqueue(&gate, others).await, [Ready, Ready, Parked, Parked]);
        assert_eq!(bench.run(&gate, 3).await.len(), 3);
        let host = gate.scope("W").per("host", "slow").status().await.unwrap();
        assert_eq!((host.limit, host.running, host.parked), (Limit::from(2), 2, 2));

        for running in slow {
            running.finish().await;
        }
        assert_eq!(bench.run(&gate, 2).await, ["3", "7"]);
        counts_become(&gate, (0, 0, 0)).await;
        assert_sound(&gate).await;
    }
}

#[tokio::test]
async fn a_further_key_has_controls_of_its_own_whatever_its_characters() {
    let (bench, odd) = (Bench::new(), "a\tb\u{1}k.host:%41 é");
    let gate = bench.gate([by_tenant_and_host()]).await;
    let host = gate.scope("W").per("host", odd);
    host.pause(None).await.unwrap();
    assert!(starts(&gate, hook("tenant of that name", odd, "other")).await);
    assert!(!starts(&gate, hook("1", "a", odd)).await && !starts(&gate, hook("2", "b", odd)).await);
    assert_eq!(host.jobs(JobState::Parked).list(0, 9).await.unwrap()[0].per["host"], odd);

    host.override_rate(Some("1/h".parse().unwrap())).await.unwrap();
    host.unpause().await.unwrap();
    assert_eq!(bench.run(&gate, 1).await, ["1"]);
    assert_eq!(counts(&gate).await, (0, 0, 1));
    assert_eq!(host.jobs(JobState::Parked).purge().await, Ok(1));
    assert!(gate.scope("W").per("a:b", "c").pause(None).await.unwrap_err().to_string().contains("letters"));
    assert_sound(&gate).await;
}

#[tokio::test]
async fn functions_give_its_limit_and_its_rate_and_a_refresh_applies() {
    struct Hosts;
    impl Hosts {
        async fn limit_of(&self, host: String) -> Result<u32, BoxError> {
            Ok(host.len() as u32)
        }
    }
    let (bench, hosts) = (Bench::new(), Arc::new(Hosts));
    let rule = Rule::worker("W").per("host", |host| {
        host.key(|job| Ok(job.arg(1)?))
            .limit_with(async move |job| hosts.limit_of(job.arg(1)?).await)
            .rate_with(async |_| Ok("3/h, burst 3".parse()?))
    });
    let gate = bench.gate([rule]).await;
    enqueue(&gate, (0..5).map(|n| hook(&n.to_string(), "a", "xx"))).await;
    counts_become(&gate, (0, 2, 3)).await;
    gate.scope("W").per("host", "xx").refresh(9).await.unwrap();
    counts_become(&gate, (0, 3, 2)).await;
}

#[tokio::test]
async fn a_job_holds_one_host_for_every_tenant_until_an_operator_ends_that() {
    let bench = Bench::new();
    let gate = bench.gate([by_tenant_and_host()]).await;
    let running = start(&gate, hook("1", "a", "busy")).await.unwrap();
    let mistyped = running.lease.back_off_per("hots", HOUR).unwrap_err().to_string();
    assert!(mistyped.contains(r#"no further key "hots", only ["host"]"#), "{mistyped}");
    running.lease.back_off_per("host", HOUR).unwrap();
    assert_eq!(running.end().await, Performed::Parked);
    assert!(starts(&gate, hook("2", "a", "other")).await && !starts(&gate, hook("3", "b", "busy")).await);

    let host = gate.scope("W").per("host", "busy");
    assert_eq!(host.status().await.unwrap().source, LimitSource::BackOff);
    assert_eq!((host.end_hold().await, host.end_hold().await), (Ok(true), Ok(false)));
    assert_eq!(bench.run(&gate, 2).await, ["1", "3"]);
}

#[tokio::test]
async fn a_groups_workers_and_permits_share_it() {
    let bench = Bench::new();
    let file = "[groups.web.per.host]\nlimit = 1\n[workers.W]\ngroup = 'web'\nper.host.key = '{1}'\n\
        [workers.V]\ngroup = 'web'\nper.host.key = '{0}'";
    let gate = bench.gate(file.parse::<Rules>().unwrap()).await;
    let permit = gate.permit("V", ["x"], Duration::ZERO).await.unwrap();
    assert!(!starts(&gate, hook("1", "a", "x")).await && starts(&gate, hook("2", "a", "y")).await);
    permit.finish().await;
    assert_eq!(bench.run(&gate, 1).await, ["1"]);
}

#[tokio::test]
async fn a_key_that_cannot_be_computed_is_named() {
    let bench = Bench::new();
    let gate = bench.gate([by_tenant_and_host()]).await;
    let refused = gate.enqueue(keyed(1, "a")).await.unwrap_err();
    assert!(matches!(refused.reason(), Error::KeyFailed(why) if why.starts_with("per.host")), "{refused}");
    assert_eq!(gate.perform(keyed(1, "a"), async |_| ()).await, Performed::SetAside);
}

#[tokio::test]
async fn a_deploy_adds_it_and_takes_it_away_under_a_backlog() {
    let bench = Bench::new();
    let gate = bench.gate([by_key().key_limit(1)]).await;
    enqueue(&gate, ["a", "b", "c", "a"].iter().zip(1..).map(|(tenant, n)| hook(&n.to_string(), tenant, "x"))).await;
    gate.reload([by_tenant_and_host().key_limit(1).per("host", |host| host.limit(1))]).await.unwrap();
    let first = loop {
        if let Ok(running) = start(&gate, bench.pop().await).await {
            break running;
        }
    };
    while !bench.queued().is_empty() {
        assert!(!starts(&gate, bench.pop().await).await);
    }

    gate.reload([by_key().key_limit(1)]).await.unwrap();
    first.finish().await;
    assert_eq!(bench.run(&gate, 3).await.len(), 3);
    counts_become(&gate, (0, 0, 0)).await;
    assert_sound(&gate).await;
}
