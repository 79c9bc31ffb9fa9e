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

/// Empties Redis.
pub async fn empty_group(redis: &TestRedis, (from, to): Edit) -> Check<GroupStore> {
    edited_group(redis, |source| source.replace(from, to)).await
}

pub async fn edited_group(redis: &TestRedis, edit: impl Fn(String) -> String) -> Check<GroupStore> {
    let link = told(Link::new("url", &redis.url()))?.another(None, Duration::from_secs(60));
    told(link.command::<()>(&redis::cmd("FLUSHALL")).await)?;
    let edit = |source: String| edit(source.replace(r#"redis.call("TIME")"#, r#"{ 0, redis.call("GET", "clock") }"#));
    let store = Store { scripts: Arc::new(Scripts::edited(edit)), ..Store::new(link, "jobgate") }.group("G");
    set_clock(&store, START_TIME).await?;
    Ok(store)
}

pub fn caller(session: &str, lease: Duration, budget: u32) -> Caller {
    Caller { session: session.into(), runner: Some("model".into()), lease, budget, replicas: 0 }
}

pub async fn command<T: redis::FromRedisValue>(store: &GroupStore, command: &redis::Cmd) -> Check<T> {
    told(store.store.link.command(command).await)
}

pub async fn set_clock(store: &GroupStore, now: u64) -> Check {
    command(store, redis::cmd("SET").arg("clock").arg(now * 1000)).await
}
