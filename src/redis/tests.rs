#[allow(dead_code, reason = "the fault tests use the rest")]
#[path = "../../tests/faults/rig/proxy.rs"]
mod proxy;

use self::proxy::Proxy;
use super::*;
use crate::testing::{TestRedis, eventually};

#[tokio::test]
async fn an_expected_reply_may_outlast_the_time_out_and_holds_up_no_other_call() {
    const BYTES: usize = 12 << 20;
    let redis = TestRedis::start();
    let proxy = Proxy::to(redis.port());
    proxy.throttle(5_000_000);
    let link = Link::new("url", &proxy.url()).unwrap();
    link.command::<()>(redis::cmd("SETRANGE").arg("large").arg(BYTES - 1).arg("x")).await.unwrap();

    let (get, patient) = (Cmd::get("large"), link.expecting(BYTES));
    let small_call = async {
        eventually("the reply is on its way", async || proxy.carried() > 100_000).await;
        link.command::<()>(&redis::cmd("PING")).await.map(|()| proxy.carried())
    };
    let (large, carried_by_then) = tokio::try_join!(patient.command::<Vec<u8>>(&get), small_call).unwrap();
    assert_eq!(large.len(), BYTES);
    assert!(carried_by_then < BYTES as u64);
    assert!(link.command::<Vec<u8>>(&get).await.is_err(), "the link is not slow enough to show anything");
}

#[tokio::test]
async fn an_err_is_lasting_only_if_its_cause_is() {
    let redis = TestRedis::start();
    let link = Link::new("url", &redis.url()).unwrap().another(None, Duration::from_secs(30));
    link.command::<()>(&Cmd::set("text", "")).await.unwrap();
    link.command::<()>(redis::cmd("ACL").arg(&["SETUSER", "default", "-zadd"])).await.unwrap();
    let unfinished =
        |cause| format!("return redis.error_reply('ERR jobgate cannot run X, and will try again: ' .. {cause})");
    for (script, lasting) in [
        ("return redis.error_reply('ERR internal error')".into(), false),
        ("error(redis.error_reply('ERR max number of clients reached'))".into(), false),
        (unfinished("'ERR Script attempted to access a non local key in a cluster node'"), false),
        (unfinished("redis.pcall('ZADD', 'set', 1, 1).err"), true),
        (unfinished("redis.pcall('LPUSH', 'text', 1).err"), true),
        ("redis.call('ZADD', 'set', 1, 1)".into(), true),
        ("redis.call('RENAMED')".into(), true),
        ("cmsgpack.unpack('\\220')".into(), true),
        ("not Lua".into(), true),
    ] {
        let failure = link.command::<()>(redis::cmd("EVAL").arg(script).arg(0)).await.unwrap_err();
        assert_eq!((failure.is_lasting(), failure.in_doubt), (lasting, true), "{failure}");
    }
    assert!(link.command::<()>(&redis::cmd("RENAMED")).await.unwrap_err().is_lasting());
}

/// A Cluster of one node, and its URL.
async fn small_cluster() -> (TestRedis, String) {
    let options = ["--cluster-enabled", "yes", "--cluster-port", "FREE_PORT", "--cluster-announce-ip", "127.0.0.1"];
    let node = TestRedis::start_with(&options);
    let mut admin = redis::Client::open(node.url()).unwrap().get_connection().unwrap();
    redis::cmd("CLUSTER").arg(("ADDSLOTSRANGE", 0, 16383)).exec(&mut admin).unwrap();
    eventually("the Cluster is up", async || Cmd::get("key").exec(&mut admin).is_ok()).await;
    let url = node.url().replace("redis", "redis+cluster");
    (node, url)
}

#[tokio::test]
async fn a_clusters_node_has_the_whole_time_out_to_answer() {
    let (_node, url) = small_cluster().await;
    let link = Link::new("url", &url).unwrap().another(None, Duration::from_secs(4));
    link.command::<()>(&Cmd::blpop("empty", 2.2)).await.unwrap();
}

#[cfg(target_os = "linux")]
#[tokio::test]
async fn every_socket_is_kept_alive() {
    let (node, cluster_url) = small_cluster().await;
    for url in [node.url(), cluster_url] {
        let link = Link::new("url", &url).unwrap().another(None, Duration::from_secs(30));
        link.connect().await.unwrap();
        // A row has the far address third, the state fourth, and sixth the timer, of which 02 is keepalive.
        let kept_alive = async || {
            let table = std::fs::read_to_string("/proc/net/tcp").unwrap();
            let rows = table.lines().map(|row| Vec::from_iter(row.split_whitespace()));
            let ours =
                Vec::from_iter(rows.filter(|row| row[2].ends_with(&format!(":{:04X}", node.port())) && row[3] == "01"));
            !ours.is_empty() && ours.iter().all(|row| row[5].starts_with("02:"))
        };
        eventually("each socket has a keepalive timer", kept_alive).await;
    }
}
