//! What an administrator does to one Redis server.

use std::time::Duration;

use jobgate::testing::TestRedis;
use redis::{FromRedisValue, InfoDict, RedisResult};

/// Every write reaches the kernel before it is answered, so killing the server loses none.
pub const DURABLE: [&str; 10] = [
    "--appendonly",
    "yes",
    "--appendfsync",
    "no",
    "--auto-aof-rewrite-min-size",
    "8mb",
    "--enable-debug-command",
    "yes",
    "--loading-process-events-interval-bytes",
    "1024",
];

/// A replica gets its copy at once.
pub const REPLICATING: [&str; 2] = ["--repl-diskless-sync-delay", "0"];

pub fn ask<T: FromRedisValue>(server: &TestRedis, words: &[&str]) -> RedisResult<T> {
    let mut connection = redis::Client::open(server.url())?.get_connection()?;
    connection.set_read_timeout(Some(Duration::from_secs(60)))?;
    redis::cmd(words[0]).arg(&words[1..]).query(&mut connection)
}

#[track_caller]
pub fn order(server: &TestRedis, words: &[&str]) {
    if let Err(error) = ask::<redis::Value>(server, words) {
        panic!("{words:?} failed: {error}");
    }
}

/// A field of `INFO`; empty if the server does not have it, or does not answer.
pub fn info(server: &TestRedis, field: &str) -> String {
    ask::<InfoDict>(server, &["INFO"]).ok().and_then(|info| info.get(field)).unwrap_or_default()
}

pub fn is_primary(server: &TestRedis) -> bool {
    info(server, "role") == "master"
}

pub fn replicates(replica: &TestRedis, primary: &TestRedis) -> bool {
    info(replica, "master_link_status") == "up" && info(primary, "slave0").contains("state=online")
}

pub fn online_replicas(primary: &TestRedis) -> usize {
    ask::<String>(primary, &["INFO", "replication"]).unwrap_or_default().matches("state=online").count()
}

/// Drops a replica's link and has every new handshake fail, until [`mend_replication`].
pub fn cut_replication(replica: &TestRedis) {
    order(replica, &["CONFIG", "SET", "masterauth", "unexpected"]);
    order(replica, &["CLIENT", "KILL", "TYPE", "master"]);
}

pub fn mend_replication(replica: &TestRedis) {
    order(replica, &["CONFIG", "SET", "masterauth", ""]);
}

/// Keeps a replica connected but behind for `lag`, and then kills its primary. What it had not applied is lost.
pub fn kill_ahead_of(replica: &TestRedis, lag: Duration, primary: &mut TestRedis) {
    order(replica, &["CLIENT", "PAUSE", "60000", "WRITE"]);
    std::thread::sleep(lag);
    primary.kill();
    order(replica, &["CLIENT", "KILL", "TYPE", "master"]);
    order(replica, &["CLIENT", "UNPAUSE"]);
}

/// Has the server read its data back slowly, answering LOADING meanwhile.
pub fn reload(server: &TestRedis, lasting: Duration) {
    let keys: u128 = ask(server, &["DBSIZE"]).unwrap();
    order(server, &["CONFIG", "SET", "key-load-delay", &(lasting.as_micros() / keys.max(1)).to_string()]);
    order(server, &["DEBUG", "RELOAD"]);
    order(server, &["CONFIG", "SET", "key-load-delay", "0"]);
}
