//! A group on a real Redis, with the Lua edited so that the test sets its clock.

use std::{sync::Arc, time::Duration};

use super::{Check, Edit, told};
use crate::{
    link::Link,
    store::{
        Store,
        group::{Caller, GroupStore},
        script::Scripts,
    },
    testing::TestRedis,
};

pub const START_TIME: u64 = 1_800_000_000_000;

/// At format 2, these make a lane of three jobs long, and a chunk three jobs.
const SHORT_BACKLOGS: [Edit; 5] = [
    ("FEWEST_TO_SPREAD = 100", "FEWEST_TO_SPREAD = 3"),
    ("FEWEST_TO_SPREAD, LARGE = 100", "FEWEST_TO_SPREAD, LARGE = 3"),
    ("LONG = 1024 * 1024", "LONG = 1"),
    ("LEAST_TAIL = 16 * 1024", "LEAST_TAIL = 1"),
    ("CHUNK_JOBS = 256 * 1024, 1000", "CHUNK_JOBS = 256 * 1024, 3"),
];

/// Empties Redis.
pub async fn empty_group(redis: &TestRedis, (from, to): Edit) -> Check<GroupStore> {
    edited_group(redis, |source| source.replace(from, to)).await
}

pub async fn edited_group(redis: &TestRedis, edit: impl Fn(String) -> String) -> Check<GroupStore> {
    let link = told(Link::new("url", &redis.url()))?.another(None, Duration::from_secs(60));
    told(link.command::<()>(&redis::cmd("FLUSHALL")).await)?;
    let edit = |source: String| edit(source.replace(r#"redis.call("TIME")"#, r#"{ 0, redis.call("GET", "clock") }"#));
    let edit = |source| SHORT_BACKLOGS.iter().fold(edit(source), |source, (from, to)| source.replace(from, to));
    let store = Store { scripts: Arc::new(Scripts::edited(edit)), ..Store::new(link, "jobgate") }.group("G");
    set_clock(&store, START_TIME).await?;
    Ok(store)
}

pub fn caller(session: &str, lease: Duration, budget: u32) -> Caller {
    Caller { session: session.into(), runner: Some("model".into()), lease, budget }
}

pub async fn command<T: redis::FromRedisValue>(store: &GroupStore, command: &redis::Cmd) -> Check<T> {
    told(store.store.link.command(command).await)
}

pub async fn set_clock(store: &GroupStore, now: u64) -> Check {
    command(store, redis::cmd("SET").arg("clock").arg(now * 1000)).await
}
