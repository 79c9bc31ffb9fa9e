//! What the built-in queues promise beyond the conformance suite: a real front, put-backs that are
//! safe to repeat, and failures that say whether a job may have been queued.

use std::{
    ops::Range,
    time::{Duration, UNIX_EPOCH},
};

use jobgate::{
    Apalis, Gate, Job, PushError, PushedCopy, Queue, Sidekiq,
    testing::{MemoryQueue, TestRedis, eventually},
};
use serde_json::Value;

use crate::{acl, support::redis};

#[derive(Clone, Copy, Debug)]
enum Kind {
    Sidekiq,
    Apalis,
}

impl Kind {
    fn at(self, url: &str) -> Box<dyn Queue> {
        match self {
            Self::Sidekiq => Box::new(Sidekiq::new(url).unwrap()),
            Self::Apalis => Box::new(Apalis::new(url).unwrap()),
        }
    }
}

/// One adapter on a Redis of its own. Its jobs are on the queue `q`, and have a number for an argument.
struct Rig {
    kind: Kind,
    redis: TestRedis,
    queue: Box<dyn Queue>,
    storage: apalis_redis::RedisStorage<u32>,
}

pub fn now() -> u64 {
    UNIX_EPOCH.elapsed().unwrap().as_millis() as u64
}

impl Rig {
    async fn start(kind: Kind) -> Self {
        let redis = TestRedis::start();
        Self { kind, queue: kind.at(&redis.url()), storage: crate::apalis::storage(&redis, "q").await, redis }
    }

    async fn each() -> [Self; 2] {
        [Self::start(Kind::Sidekiq).await, Self::start(Kind::Apalis).await]
    }

    fn jobs(&self, numbers: Range<u32>) -> Vec<Job> {
        let job = |number| match self.kind {
            Kind::Sidekiq => Sidekiq::job("W", "q", number),
            Kind::Apalis => Apalis::job("W", &self.storage, number),
        };
        numbers.map(|number| job(number).unwrap().with_stamp(Some(now()))).collect()
    }

    fn list(&self) -> &'static str {
        match self.kind {
            Kind::Sidekiq => "queue:q",
            Kind::Apalis => "q:active",
        }
    }

    /// Takes jobs as the runner does. For apalis, it also forgets them, as a vacuum does.
    fn fetch(&self, most: u32) -> Vec<u32> {
        let pop = |command| redis::<Vec<String>>(&self.redis, &[command, self.list(), &most.to_string()]).into_iter();
        let argument = |json: String| serde_json::from_str::<Value>(&json).unwrap()["args"][0].as_u64().unwrap() as u32;
        let take_data = |id: String| {
            let number = redis(&self.redis, &["HGET", "q:data", &id]);
            redis::<()>(&self.redis, &["HDEL", "q:data", &id]);
            number
        };
        match self.kind {
            Kind::Sidekiq => pop("RPOP").map(argument).collect(),
            Kind::Apalis => pop("LPOP").map(take_data).collect(),
        }
    }

    /// The failure of each way to push.
    async fn failures(&self) -> [PushError; 3] {
        let jobs = self.jobs(0..1);
        [self.queue.push(&jobs).await, self.queue.push_front(&jobs).await, self.queue.put_back(&jobs[0], "a").await]
            .map(Result::unwrap_err)
    }
}

#[tokio::test]
async fn jobs_pushed_to_the_front_pass_the_others_and_not_each_other() {
    for rig in Rig::each().await {
        rig.queue.push(&rig.jobs(10..12)).await.unwrap();
        rig.queue.push_front(&rig.jobs(0..2)).await.unwrap();
        assert_eq!(rig.fetch(1), [0], "{:?}", rig.kind);
        rig.queue.push_front(&rig.jobs(2..4)).await.unwrap();
        assert_eq!(rig.fetch(4), [1, 2, 3, 10], "{:?}", rig.kind);
        rig.queue.push_front(&rig.jobs(4..5)).await.unwrap();
        assert_eq!(rig.fetch(9), [4, 11], "{:?}", rig.kind);

        rig.queue.push_front(&rig.jobs(5..6)).await.unwrap();
        rig.queue.push_front(&rig.jobs(6..7)).await.unwrap();
        assert_eq!(rig.fetch(9), [5, 6], "{:?}, with no other job", rig.kind);
    }
}

#[tokio::test]
async fn the_front_holds_64_jobs_and_the_rest_go_to_the_back() {
    for rig in Rig::each().await {
        rig.queue.push(&rig.jobs(1000..1001)).await.unwrap();
        for numbers in [0..40, 40..140, 140..141] {
            rig.queue.push_front(&rig.jobs(numbers)).await.unwrap();
        }
        assert_eq!(rig.fetch(1), [0]);
        rig.queue.push_front(&rig.jobs(200..202)).await.unwrap();
        let wanted = Vec::from_iter((1..64).chain([200, 1000]).chain(64..141).chain([201]));
        assert_eq!(rig.fetch(999), wanted, "{:?}", rig.kind);
    }
}

#[tokio::test]
async fn a_large_sidekiq_job_goes_to_the_back_with_those_after_it() {
    let rig = Rig::start(Kind::Sidekiq).await;
    let mut jobs = rig.jobs(0..3);
    jobs[1] = Sidekiq::job("W", "q", (1, "x".repeat(70_000))).unwrap();
    rig.queue.push(&rig.jobs(10..11)).await.unwrap();
    rig.queue.push_front(&jobs).await.unwrap();
    assert_eq!(rig.fetch(9), [0, 10, 1, 2]);
}

#[tokio::test]
async fn a_put_back_queues_its_job_once_for_each_attempt_and_is_then_forgotten() {
    for rig in Rig::each().await {
        let job = rig.jobs(7..8).remove(0);
        for _ in 0..2 {
            rig.queue.put_back(&job, "first").await.unwrap();
        }
        assert_eq!(rig.fetch(9), [7], "{:?}", rig.kind);
        rig.queue.put_back(&job, "first").await.unwrap();
        assert_eq!(rig.fetch(9), [0; 0], "{:?}, once it has been fetched", rig.kind);
        rig.queue.put_back(&job, "second").await.unwrap();
        assert_eq!(rig.fetch(9), [7], "{:?}", rig.kind);

        rig.queue.push_front(&rig.jobs(0..1)).await.unwrap();
        let keys = |pattern| redis::<Vec<String>>(&rig.redis, &["KEYS", pattern]);
        let seconds_left = |key: &String| redis::<i64>(&rig.redis, &["TTL", key]);
        assert!(keys("*jobgate*").iter().all(|key| seconds_left(key) > 0));
        assert_eq!(keys("*put-back*").len(), 2);
        let soon = async || keys("*put-back*").iter().all(|key| seconds_left(key) <= 1200);
        eventually("the records of answered put-backs expire soon", soon).await;
    }
}

#[tokio::test]
async fn a_put_back_that_fails_halfway_is_made_by_its_repeat() {
    for rig in Rig::each().await {
        let job = rig.jobs(7..8).remove(0);
        for denied in ["-set", "-lpush", "-rpush", "-hset", "-sadd", "-del"] {
            redis::<()>(&rig.redis, &["ACL", "SETUSER", "default", denied]);
            let first = rig.queue.put_back(&job, denied).await;
            redis::<()>(&rig.redis, &["ACL", "SETUSER", "default", "+@all"]);
            rig.queue.put_back(&job, denied).await.unwrap();
            assert_eq!(rig.fetch(9), [7], "{:?} with {denied}: {first:?}", rig.kind);
        }
    }
}

#[tokio::test]
async fn a_push_that_is_refused_or_cannot_connect_is_certainly_not_made() {
    for mut rig in Rig::each().await {
        let not_pushed = |failures: [PushError; 3]| {
            assert!(failures.iter().all(|failure| matches!(failure, PushError::NotPushed(_))), "{failures:?}");
        };
        redis::<()>(&rig.redis, &["CONFIG", "SET", "maxmemory", "1"]);
        not_pushed(rig.failures().await);
        redis::<()>(&rig.redis, &["CONFIG", "SET", "maxmemory", "0"]);
        assert_eq!(rig.fetch(9), [0; 0]);

        redis::<()>(&rig.redis, &["SET", rig.list(), "no list"]);
        not_pushed(rig.failures().await);

        rig.redis.kill();
        // This one may be written to the connection that has just died.
        rig.queue.push(&rig.jobs(0..1)).await.unwrap_err();
        not_pushed(rig.failures().await);
    }
}

#[tokio::test]
async fn a_push_that_is_refused_in_part_or_not_answered_is_in_doubt() {
    let rig = Rig::start(Kind::Sidekiq).await;
    redis::<()>(&rig.redis, &["SET", "queue:a", "no list"]);
    let jobs = [Sidekiq::job("W", "a", 0).unwrap(), Sidekiq::job("W", "q", 1).unwrap()];
    assert!(matches!(rig.queue.push(&jobs).await, Err(PushError::Failed(_))));
    assert_eq!(rig.fetch(9), [1]);

    redis::<()>(&rig.redis, &["CLIENT", "PAUSE", "60000", "WRITE"]);
    assert!(matches!(rig.queue.put_back(&jobs[1], "a").await, Err(PushError::Failed(_))));
    redis::<()>(&rig.redis, &["CLIENT", "UNPAUSE"]);
    rig.queue.put_back(&jobs[1], "a").await.unwrap();
    assert_eq!(rig.fetch(9), [1]);
}

#[tokio::test]
async fn the_memory_queue_has_a_front_and_puts_back_once() {
    let (queue, job) = (MemoryQueue::default(), |id: &str| Job::new(id, "W", "q", "[]"));
    queue.put_back(&job("back"), "a").await.unwrap();
    queue.push_front(&[job("0"), job("1")]).await.unwrap();
    assert_eq!(queue.pop().await.id(), "0");
    queue.push_front(&[job("2")]).await.unwrap();
    queue.put_back(&job("back"), "a").await.unwrap();
    assert_eq!(Vec::from_iter(queue.jobs().iter().map(Job::id)), ["1", "2", "back"]);
}

#[tokio::test]
async fn the_manuals_acl_user_for_a_queue_is_denied_nothing() {
    let pages = [include_str!("../../docs/sidekiq.md"), include_str!("../../docs/apalis.md")];
    for (rig, page) in Rig::each().await.into_iter().zip(pages) {
        acl::add_user(&rig.redis, &page.replace("QUEUE", "q"), "");
        let queue = rig.kind.at(&format!("{}/1", acl::as_user(&rig.redis.url())));
        let later = match rig.kind {
            Kind::Sidekiq => Sidekiq::delay(rig.jobs(0..1).remove(0), Duration::from_secs(600)),
            Kind::Apalis => {
                Apalis::job_from_task("W", &rig.storage, &apalis::prelude::TaskBuilder::new(0).run_in_hours(1).build())
            }
        };
        queue.push(&[later.unwrap()]).await.unwrap();
        queue.push(&rig.jobs(0..300)).await.unwrap();
        for _ in 0..2 {
            queue.push_front(&rig.jobs(0..2)).await.unwrap();
        }
        queue.put_back(&rig.jobs(0..1)[0], "a").await.unwrap();
        queue.locate(&[PushedCopy::of(&rig.jobs(0..1).remove(0).with_stamp(Some(1))).unwrap()]).await.unwrap();
        let checked_out_again = async || {
            assert_eq!(queue.depth("q").await.unwrap(), Some(305));
            redis::<String>(&rig.redis, &["INFO", "commandstats"]).contains("cmdstat_unwatch")
        };
        eventually("a connection has been checked out again", checked_out_again).await;
        acl::assert_nothing_denied(&rig.redis);
    }
}

#[tokio::test]
async fn the_gates_time_out_applies_to_the_queue() {
    let state = TestRedis::start();
    let outlasts_the_default = async |rig: Rig| {
        let (builder, url) = (Gate::builder(state.url()).timeout(Duration::from_secs(30)), rig.redis.url());
        let builder = match rig.kind {
            Kind::Sidekiq => builder.queue(Sidekiq::new(&url).unwrap()),
            Kind::Apalis => builder.queue(Apalis::new(&url).unwrap()),
        };
        let gate = builder.connect().await.unwrap();
        redis::<()>(&rig.redis, &["CLIENT", "PAUSE", "2500", "WRITE"]);
        gate.enqueue(rig.jobs(7..8).remove(0)).await.unwrap();
        assert_eq!(rig.fetch(9), [7]);
    };
    futures_util::future::join_all(Rig::each().await.map(outlasts_the_default)).await;
}
