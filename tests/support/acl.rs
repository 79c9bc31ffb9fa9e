//! The ACL users that the manual describes.

use std::collections::HashMap;

use jobgate::testing::TestRedis;

use crate::support::redis;

/// The rules of the first `ACL SETUSER` on a page, after its password.
pub fn rules(page: &str) -> Vec<&str> {
    let (_, rest) = page.split_once(" on >PASSWORD ").expect("the page gives an ACL");
    rest.split("```").next().unwrap().split_whitespace().collect()
}

/// Adds the page's user, with `more` rules.
pub fn add_user(server: &TestRedis, page: &str, more: &str) {
    let words = ["ACL", "SETUSER", "gate", "on", ">p/w"].into_iter().chain(rules(page)).chain(more.split_whitespace());
    redis::<()>(server, &Vec::from_iter(words));
}

pub fn as_user(url: &str) -> String {
    url.replace("://", "://gate:p%2Fw@")
}

pub fn assert_nothing_denied(server: &TestRedis) {
    let log: Vec<HashMap<String, redis::Value>> = redis(server, &["ACL", "LOG"]);
    let denied = log.iter().map(|entry| redis::from_redis_value::<String>(entry["object"].clone()).unwrap());
    // The client library names itself where it may, and carries on where it may not.
    assert_eq!(Vec::from_iter(denied.filter(|object| object != "client|setinfo")), [""; 0]);
}
