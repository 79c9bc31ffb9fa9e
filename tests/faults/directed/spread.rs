//! Faults while a long backlog is moved into chunks, and back.

use std::{sync::Arc, time::Duration};

use jobgate::{
    Gate, Job, Rule,
    testing::{MemoryQueue, TestRedis, eventually},
};
use serde_json::json;

use super::{Proxied, in_the_end};
use crate::{
    rig::{
        cluster::{Cluster, SHARDS},
        proxy::Mode,
        server::{ask, cut_replication, is_primary, order},
    },
    support::{assert_sound, counts_become, enqueue, job, keyed, resume_loop},
};

fn rule() -> Rule {
    crate::support::by_key()
}

/// Eight of these fill a chunk.
fn large(id: u32) -> Job {
    job(id, "W", json!(["a", id, "x".repeat(32 << 10)]))
}

async fn park(gate: &Gate, jobs: u32) {
    gate.scope("W").key("a").pause(None).await.unwrap();
    enqueue(gate, (0..jobs).map(large)).await;
}

/// The chunks on a server that do not expire by themselves.
fn chunks(server: &TestRedis) -> usize {
    let keys: Vec<String> = ask(server, &["KEYS", "jobgate:chunk:*"]).unwrap();
    keys.iter().filter(|key| ask::<i64>(server, &["PTTL", key]).is_ok_and(|ttl| ttl == -1)).count()
}

async fn until_packed(gate: &Gate, servers: &[TestRedis]) {
    eventually("the backlog is packed", async || {
        let _ = gate.resume_loop().pass().await;
        let tail = |server| ask::<u32>(server, &["LLEN", "jobgate:group:{W}:lane:W\ta"]).ok();
        servers.iter().find_map(tail) == Some(0)
    })
    .await;
}

async fn run_in_order(gate: &Gate, queue: &MemoryQueue, ids: std::ops::Range<u32>) {
    for id in ids {
        loop {
            let job = in_the_end("a job reaches the queue", queue.pop()).await;
            if let Some(ran) = gate.perform(job.clone(), async |_| job).await.ran() {
                break assert_eq!(ran.payload(), large(id).payload(), "job {} ran for job {id}", ran.id());
            }
        }
    }
}

async fn leaves_nothing(gate: &Gate, servers: &[TestRedis]) {
    counts_become(gate, (0, 0, 0)).await;
    eventually("no chunk is left", async || {
        let _ = gate.resume_loop().pass().await;
        servers.iter().all(|server| chunks(server) == 0)
    })
    .await;
    assert_sound(gate).await;
}

/// The process behind the proxy gets as far as the request with `step` in it, and hears no more. Another does
/// the same work meanwhile. If the first `thaws`, it then goes on from where it was.
async fn stop_at(step: &'static str, packs: bool, thaws: bool) {
    const JOBS: u32 = 104;
    let Proxied { bench, proxy } = Proxied::new();
    let (gate, servers) = (bench.gate([rule()]).await, std::slice::from_ref(&bench.redis));
    park(&gate, JOBS).await;
    if !packs {
        until_packed(&gate, servers).await;
    }
    // It has no queue, so that no push of its own can change the order.
    let stopped = Gate::builder(proxy.url()).timeout(Duration::from_secs(60)).patience(Duration::from_secs(60));
    let stopped = stopped.connect().await.unwrap();
    let proxy = Arc::new(proxy);
    let stopping = proxy.clone();
    let stop = move || stopping.set(Mode::LoseRepliesAfter(step));
    let work = tokio::spawn(async move {
        if packs {
            stop();
        } else {
            // The lane's head has one job. The process that purges it is asked to load the next chunk.
            let is_first = move |job: &Job| (job.id() == "0").then(&stop).is_some();
            let _ = stopped.scope("W").jobs(jobgate::JobState::Parked).matching(is_first).purge().await;
        }
        let _ = stopped.resume_loop().pass().await;
    });
    eventually(&format!("a process has reached {step}"), async || proxy.losses() > 0).await;

    gate.resume_loop().pass().await.unwrap();
    if thaws {
        proxy.cut(Mode::Pass);
        in_the_end("the thawed process has finished", work).await.unwrap();
    } else {
        proxy.cut(Mode::Refuse);
        work.abort();
    }
    assert_sound(&gate).await;
    let _tending = resume_loop(&gate);
    gate.scope("W").key("a").unpause().await.unwrap();
    run_in_order(&gate, &bench.queue, u32::from(!packs)..JOBS).await;

    // A chunk that was noted has a minute to be put in its place.
    let due = "jobgate:group:{W}:due";
    let members: Vec<String> = ask(&bench.redis, &["ZRANGE", due, "0", "-1"]).unwrap();
    for member in members.iter().filter(|member| member.starts_with("new:")) {
        order(&bench.redis, &["ZADD", due, "XX", "INCR", "-60000", member]);
    }
    leaves_nothing(&gate, servers).await;
}

const PACKING: [&str; 6] = ["pack.begin", "jobs.tail", "jobgate:chunk:", "pack.note", "PERSIST", "pack.finish"];
const LOADING: [&str; 3] = ["jobgate:chunk:", "pack.load", "$3\r\nDEL\r\n"];

async fn stop_at_each_step(thaws: bool) {
    let steps = PACKING.map(|step| (step, true)).into_iter().chain(LOADING.map(|step| (step, false)));
    futures_util::future::join_all(steps.map(|(step, packs)| stop_at(step, packs, thaws))).await;
}

#[tokio::test]
async fn a_process_may_die_at_each_step_of_a_move() {
    stop_at_each_step(false).await;
}

#[tokio::test]
async fn a_process_may_freeze_at_each_step_of_a_move_while_another_makes_it() {
    stop_at_each_step(true).await;
}

async fn on(cluster: &Cluster, queue: &MemoryQueue) -> Gate {
    Gate::builder(cluster.url()).queue(queue.clone()).rule(rule()).connect().await.unwrap()
}

/// A shard that has neither the group nor the registry.
fn other_shard(cluster: &Cluster) -> usize {
    (0..SHARDS).find(|&shard| shard != cluster.shard_of("W") && shard != cluster.shard_of("registry")).unwrap()
}

#[tokio::test]
async fn a_lane_waits_for_a_dead_node_which_why_names_and_other_lanes_go_on() {
    const JOBS: u32 = 320;
    let (mut cluster, queue) = (Cluster::durable(), MemoryQueue::default());
    let (gate, away) = (on(&cluster, &queue).await, other_shard(&cluster));
    park(&gate, JOBS).await;
    let two_loops = [on(&cluster, &queue).await, on(&cluster, &queue).await];
    tokio::join!(until_packed(&two_loops[0], &cluster.nodes), until_packed(&two_loops[1], &cluster.nodes));
    drop(two_loops);
    assert!(cluster.nodes.iter().all(|node| chunks(node) > 0));
    let held: Vec<String> = ask(&cluster.nodes[cluster.shard_of("W")], &["KEYS", "jobgate:chunk:*"]).unwrap();
    cluster.reshard(&held[0], Duration::ZERO);
    cluster.reshard("W", Duration::ZERO);
    let away = if cluster.shard_of("W") == away { other_shard(&cluster) } else { away };
    cluster.nodes[away].kill();

    let _tending = resume_loop(&gate);
    gate.scope("W").key("a").unpause().await.unwrap();
    let named = format!("127.0.0.1:{}, which is out of reach", cluster.proxies[away].port());
    eventually("`why` names the node", async || {
        gate.scope("W").why().await.is_ok_and(|why| why.sentence.contains(&named))
    })
    .await;
    let ready = queue.jobs().len() as u32;
    gate.enqueue(keyed("other", "b")).await.unwrap();
    run_in_order(&gate, &queue, 0..ready).await;
    assert_eq!(gate.perform(queue.pop().await, async |_| ()).await.ran(), Some(()));

    cluster.nodes[away].restart();
    run_in_order(&gate, &queue, ready..JOBS).await;
    cluster.wait_until_up();
    leaves_nothing(&gate, &cluster.nodes).await;
}

#[tokio::test]
async fn the_other_nodes_take_the_backlog_of_one_that_is_full() {
    const JOBS: u32 = 120;
    let (cluster, queue) = (Cluster::durable(), MemoryQueue::default());
    let (gate, full) = (on(&cluster, &queue).await, &cluster.nodes[cluster.shard_of("W")]);
    park(&gate, JOBS).await;
    order(full, &["CONFIG", "SET", "maxmemory", "1"]);
    until_packed(&gate, &cluster.nodes).await;
    assert_eq!(chunks(full), 0);
    order(full, &["CONFIG", "SET", "maxmemory", "0"]);

    order(&cluster.nodes[other_shard(&cluster)], &["CONFIG", "SET", "maxmemory", "1"]);
    let _tending = resume_loop(&gate);
    gate.scope("W").key("a").unpause().await.unwrap();
    run_in_order(&gate, &queue, 0..JOBS).await;
    leaves_nothing(&gate, &cluster.nodes).await;
}

/// A new Cluster names a replica only once gossip has told of its first write.
async fn until_replicas_are_named(cluster: &Cluster) {
    let names_it = |node| {
        let ranges = ask::<Vec<Vec<redis::Value>>>(node, &["CLUSTER", "SLOTS"]).unwrap();
        ranges.iter().all(|range| range.len() == 4)
    };
    eventually("every node names the replicas", async || cluster.nodes.iter().all(names_it)).await;
}

/// New jobs flow without a replica that is cut off, but a move must put no older job at risk.
#[tokio::test]
async fn a_failover_loses_no_chunk_even_if_the_replica_was_behind() {
    const JOBS: u32 = 320;
    let (mut cluster, queue) = (Cluster::replicated(), MemoryQueue::default());
    let (gate, shard) = (on(&cluster, &queue).await, other_shard(&cluster));
    park(&gate, JOBS / 2).await;
    until_packed(&gate, &cluster.nodes).await;

    until_replicas_are_named(&cluster).await;
    let gate = on(&cluster, &queue).await;
    cut_replication(&cluster.nodes[shard + SHARDS]);
    enqueue(&gate, (JOBS / 2..JOBS).map(large)).await;
    until_packed(&gate, &cluster.nodes).await;
    cluster.nodes[shard].kill();
    crate::rig::server::mend_replication(&cluster.nodes[shard + SHARDS]);
    eventually("the replica is promoted", async || is_primary(&cluster.nodes[shard + SHARDS])).await;
    cluster.nodes[shard].restart();

    let _tending = resume_loop(&gate);
    gate.scope("W").key("a").unpause().await.unwrap();
    run_in_order(&gate, &queue, 0..JOBS).await;
    cluster.wait_until_whole();
    leaves_nothing(&gate, &cluster.nodes).await;
}

/// Parks a long backlog, sees it packed, and runs it.
async fn is_packed_and_drains(url: String, servers: &[TestRedis]) {
    const JOBS: u32 = 104;
    let queue = MemoryQueue::default();
    let builder = Gate::builder(url).timeout(Duration::from_secs(10)).queue(queue.clone());
    let gate = builder.rule(rule()).connect().await.unwrap();
    park(&gate, JOBS).await;
    gate.resume_loop().pass().await.unwrap();
    assert_ne!(servers.iter().map(chunks).sum::<usize>(), 0);
    let _tending = resume_loop(&gate);
    gate.scope("W").key("a").unpause().await.unwrap();
    run_in_order(&gate, &queue, 0..JOBS).await;
    leaves_nothing(&gate, servers).await;
}

#[tokio::test]
async fn a_backlog_is_packed_on_a_cluster_that_refuses_wait() {
    let cluster = Cluster::replicated();
    cluster.nodes[..SHARDS].iter().for_each(|node| order(node, &["FLUSHALL"]));
    until_replicas_are_named(&cluster).await;
    cluster.nodes.iter().for_each(|node| order(node, &["ACL", "SETUSER", "default", "-wait"]));
    is_packed_and_drains(cluster.url(), &cluster.nodes[..SHARDS]).await;
}

/// A Cluster of one node that hides `INFO` looks like one server, and answers CROSSSLOT.
#[tokio::test]
async fn a_backlog_is_packed_on_a_sharded_service_behind_one_address() {
    let options = ["--cluster-enabled", "yes", "--cluster-port", "FREE_PORT", "--rename-command", "INFO", ""];
    let service = [TestRedis::start_with(&options)];
    order(&service[0], &["CLUSTER", "ADDSLOTSRANGE", "0", "16383"]);
    eventually("it is up", async || ask::<()>(&service[0], &["GET", "key"]).is_ok()).await;
    is_packed_and_drains(service[0].url(), &service).await;
}

#[tokio::test]
async fn a_backlog_is_packed_on_a_cluster_that_announces_an_unknown_endpoint() {
    let cluster = Cluster::durable();
    let unknown = ["CONFIG", "SET", "cluster-preferred-endpoint-type", "unknown-endpoint"];
    cluster.nodes.iter().for_each(|node| order(node, &unknown));
    is_packed_and_drains(cluster.url(), &cluster.nodes).await;
}
