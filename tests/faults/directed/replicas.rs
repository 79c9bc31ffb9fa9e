//! Replicas that come, go and fall silent, and servers that will not wait for them.

use std::time::{Duration, Instant};

use jobgate::{
    Error, Gate, Rule,
    testing::{MemoryQueue, TestRedis, eventually},
};

use super::waiting_for;
use crate::{
    rig::{
        freeze,
        server::{REPLICATING, ask, info, online_replicas, order},
        thaw, wait_until,
    },
    support::{counts, enqueue, job, keyed},
};

fn replica_of(primary: &TestRedis) -> TestRedis {
    let before = online_replicas(primary);
    let replica = TestRedis::start_with(&["--replicaof", "127.0.0.1", &primary.port().to_string()]);
    wait_until("the replica is online", || online_replicas(primary) > before);
    replica
}

async fn gate(primary: &TestRedis, replicas: Option<u32>) -> Gate {
    let builder = Gate::builder(primary.url()).queue(MemoryQueue::default()).rule(Rule::worker("W").limit(0));
    waiting_for(replicas, builder).connect().await.unwrap()
}

fn calls(server: &TestRedis, command: &str) -> u64 {
    let stats: String = ask(server, &["INFO", "commandstats"]).unwrap();
    let after_name = stats.split(&format!("cmdstat_{command}:calls=")).nth(1);
    after_name.map_or(0, |rest| rest.split(',').next().unwrap().parse().unwrap())
}

fn parked_on(server: &TestRedis) -> u64 {
    ask(server, &["LLEN", "jobgate:group:{W}:lane:W"]).unwrap()
}

/// Enqueues jobs one by one, and returns how many `WAIT` and `INFO` commands the server ran meanwhile.
async fn extra_commands(gate: &Gate, server: &TestRedis, jobs: u32) -> u64 {
    let so_far = || calls(server, "wait") + calls(server, "info");
    let before = so_far();
    for id in 0..jobs {
        gate.enqueue(keyed(id, "")).await.unwrap();
    }
    so_far() - before
}

#[tokio::test]
async fn calls_cost_nothing_more_until_a_replica_joins() {
    let primary = TestRedis::start_with(&REPLICATING);
    let gate = gate(&primary, None).await;
    assert!(extra_commands(&gate, &primary, 200).await < 20);
    assert_eq!(calls(&primary, "wait"), 0);

    let replica = replica_of(&primary);
    eventually("calls wait", async || extra_commands(&gate, &primary, 20).await >= 40).await;
    assert_eq!(parked_on(&replica), parked_on(&primary));
}

#[tokio::test]
async fn zero_opts_out_of_waiting() {
    let primary = TestRedis::start_with(&REPLICATING);
    let _replica = replica_of(&primary);
    assert!(extra_commands(&gate(&primary, Some(0)).await, &primary, 200).await < 20);
}

#[tokio::test]
async fn a_job_is_accepted_only_when_every_replica_has_it() {
    let primary = TestRedis::start_with(&REPLICATING);
    let replicas = [replica_of(&primary), replica_of(&primary)];
    let gate = gate(&primary, None).await;
    freeze(replicas[1].process_id().unwrap());
    let enqueuing = tokio::spawn(async move { gate.enqueue(keyed(1, "")).await });
    eventually("one replica has the job", async || parked_on(&replicas[0]) == 1).await;
    let is_waiting = async || info(&primary, "blocked_clients") == "1" || enqueuing.is_finished();
    eventually("the call waits", is_waiting).await;
    let was_accepted = enqueuing.is_finished();
    thaw(replicas[1].process_id().unwrap());
    enqueuing.await.unwrap().unwrap();
    assert_eq!((was_accepted, parked_on(&replicas[1])), (false, 1));
}

#[tokio::test]
async fn jobs_flow_within_seconds_when_a_replica_dies_freezes_or_falls_behind_and_none_is_refused() {
    let harms: [fn(&mut TestRedis); 3] = [
        TestRedis::kill,
        |replica| freeze(replica.process_id().unwrap()),
        |replica| order(replica, &["CLIENT", "PAUSE", "60000", "WRITE"]),
    ];
    for harm in harms {
        let primary = TestRedis::start_with(&REPLICATING);
        let mut replica = replica_of(&primary);
        let gate = gate(&primary, None).await;
        gate.enqueue(keyed("before", "")).await.unwrap();
        harm(&mut replica);
        let began = Instant::now();
        for id in 0..50 {
            gate.enqueue(keyed(id, "")).await.unwrap();
        }
        gate.scope("Other").pause(None).await.unwrap();
        assert!(began.elapsed() < Duration::from_secs(8), "{:?}", began.elapsed());
        assert_eq!(counts(&gate).await, (0, 0, 51));
    }
}

#[tokio::test]
async fn jobs_flow_where_wait_or_info_is_refused_from_the_start_or_later() {
    for command in ["-wait", "-info"] {
        let primary = TestRedis::start_with(&REPLICATING);
        let _replica = replica_of(&primary);
        let earlier = gate(&primary, None).await;
        order(&primary, &["ACL", "SETUSER", "default", command]);
        earlier.enqueue(keyed(1, "")).await.unwrap();
        gate(&primary, None).await.enqueue(keyed(2, "")).await.unwrap();
        assert_eq!(parked_on(&primary), 2);
    }
}

#[tokio::test]
async fn with_wait_for_replicas_a_process_starts_without_them_and_accepts_no_job_and_no_flag() {
    let primary = TestRedis::start();
    let builder = Gate::builder(primary.url()).queue(MemoryQueue::default()).patience(Duration::ZERO);
    let gate = builder.wait_for_replicas(1).rule(Rule::worker("W").limit(0)).connect().await.unwrap();
    let error = gate.enqueue(keyed(1, "")).await.unwrap_err();
    assert!(matches!(error.reason(), Error::Unavailable(_) | Error::OutcomeUnknown(_)), "{error}");
    assert!(gate.drop_new_jobs("Other", true).await.is_err());
}

#[tokio::test]
async fn groups_share_the_connections_on_which_they_wait() {
    let primary = TestRedis::start_with(&REPLICATING);
    let _replica = replica_of(&primary);
    let workers = Vec::from_iter((0..100).map(|number| format!("W{number}")));
    let builder = Gate::builder(primary.url()).queue(MemoryQueue::default());
    let gate = builder.rules(workers.iter().map(|name| Rule::worker(name).limit(0))).connect().await.unwrap();
    for worker in &workers {
        enqueue(&gate, [job(1, worker, serde_json::json!([]))]).await;
    }
    assert!(calls(&primary, "wait") >= 200);
    // On a busy machine, a start has more calls under way at once. The connections that it leaves are closed in time.
    eventually("a few connections serve all the groups", async || {
        for worker in &workers {
            enqueue(&gate, [job(1, worker, serde_json::json!([]))]).await;
        }
        info(&primary, "connected_clients").parse::<u32>().unwrap() < 25
    })
    .await;
}

#[cfg(feature = "cli")]
#[tokio::test]
async fn a_gauge_and_doctor_say_when_nothing_protects_jobs_and_why() {
    let recorder = metrics_exporter_prometheus::PrometheusBuilder::new().build_recorder();
    let _recording = metrics::set_default_local_recorder(&recorder);
    let primary = TestRedis::start_with(&REPLICATING);
    let gate = gate(&primary, None).await;
    let becomes = async |cause: Option<&str>| {
        let line = format!("jobgate_state_replicas {}\n", u8::from(cause.is_none()));
        eventually(&line, async || {
            gate.resume_loop().pass().await.unwrap();
            recorder.handle().render().contains(&line)
        })
        .await;
        let said = super::jobgate(&primary, &["doctor"]);
        assert_eq!(said.contains("nothing protects"), cause.is_some(), "{said}");
        assert!(said.contains(cause.unwrap_or_default()), "{said}");
    };
    becomes(Some("no replica")).await;
    let replica = replica_of(&primary);
    becomes(None).await;
    order(&primary, &["ACL", "SETUSER", "default", "-wait"]);
    becomes(Some("refuses WAIT")).await;
    order(&primary, &["ACL", "SETUSER", "default", "+wait"]);
    becomes(None).await;
    freeze(replica.process_id().unwrap());
    becomes(Some("no replica")).await;
}
