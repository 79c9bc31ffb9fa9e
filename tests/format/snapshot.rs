//! A state Redis and its job queue, as a file.

use std::path::PathBuf;

use jobgate::{Job, Queue};
use serde_json::{Value, json};

use crate::support::{Bench, redis};

/// The job queue of that moment is kept in the snapshot too, under this key.
const QUEUE: &str = "test:queue";

fn path(format: &str) -> PathBuf {
    format!("{}/tests/format/format-{format}.rdb", env!("CARGO_MANIFEST_DIR")).into()
}

pub async fn open(format: &str) -> Bench {
    let folder = tempfile::tempdir().unwrap();
    std::fs::copy(path(format), folder.path().join("dump.rdb")).unwrap();
    let bench = Bench::with(&["--dir", folder.path().to_str().unwrap()]);
    let queued: Vec<(String, String, String, u64)> =
        serde_json::from_str(&redis::<String>(&bench.redis, &["GET", QUEUE])).unwrap();
    let copy = |(id, worker, args, stamp): (String, String, String, u64)| {
        Job::new(id, worker, "default", args).with_stamp(Some(stamp))
    };
    bench.queue.push(&Vec::from_iter(queued.into_iter().map(copy))).await.unwrap();
    bench
}

pub fn save(bench: &Bench, format: &str) {
    assert!(!path(format).exists(), "a released snapshot is never replaced");
    let copy = |job: &Job| json!([job.id(), job.worker(), String::from_utf8_lossy(job.payload()), job.stamp()]);
    redis::<()>(&bench.redis, &["SET", QUEUE, &Value::from_iter(bench.queue.jobs().iter().map(copy)).to_string()]);
    redis::<()>(&bench.redis, &["SAVE"]);
    let [_, folder]: [String; 2] = redis(&bench.redis, &["CONFIG", "GET", "dir"]);
    std::fs::copy(format!("{folder}/dump.rdb"), path(format)).unwrap();
}

pub const REGISTRY: &str = "jobgate:{registry}";

pub fn format_of(bench: &Bench) -> u32 {
    redis(&bench.redis, &["HGET", REGISTRY, "format"])
}

/// Redis's time after so many milliseconds.
pub fn time_in(bench: &Bench, millis: i64) -> String {
    let [seconds, micros]: [i64; 2] = redis(&bench.redis, &["TIME"]);
    (seconds * 1000 + micros / 1000 + millis).to_string()
}

/// Sets a time in an old semaphore, which in the snapshot has long passed.
pub fn set_time(bench: &Bench, group: &str, semaphore: &str, field: &str, in_millis: i64) {
    let semaphores = format!("jobgate:group:{{{group}}}:semaphores");
    let words = ["EVAL", include_str!("set_time.lua"), "1", &semaphores, semaphore, field, &time_in(bench, in_millis)];
    redis::<()>(&bench.redis, &words);
}
