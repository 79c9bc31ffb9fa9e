//! Finding copies in a Sidekiq queue, however long it is and however large its jobs are.

use std::time::Instant;

use jobgate::{
    Job, Presence, PushedCopy, Queue, Sidekiq,
    testing::{TestRedis, eventually},
};

use crate::{queues::now, support::redis};

struct Rig {
    redis: TestRedis,
    queue: Sidekiq,
}

/// A job that the gate pushed so many seconds ago.
fn stamped(seconds_ago: u64, args: impl serde::Serialize) -> Job {
    Sidekiq::job("W", "q", args).unwrap().with_stamp(Some(now() - seconds_ago * 1000))
}

impl Rig {
    fn start() -> Self {
        let redis = TestRedis::start();
        Self { queue: Sidekiq::new(&redis.url()).unwrap(), redis }
    }

    /// Enqueues jobs as another client did so many seconds ago.
    fn others(&self, count: usize, bytes: usize, seconds_ago: u64) {
        let (pad, at) = ("x".repeat(bytes), now() / 1000 - seconds_ago);
        let job = format!(r#"{{"class": "Mail", "jid": "other", "enqueued_at": {at}.5, "args": ["{pad}"]}}"#);
        let words = Vec::from_iter(["LPUSH", "queue:q"].into_iter().chain(std::iter::repeat_n(&*job, count)));
        redis::<()>(&self.redis, &words);
    }

    async fn push(&self, job: &Job) {
        self.queue.push(std::slice::from_ref(job)).await.unwrap();
    }

    async fn locate(&self, jobs: &[&Job]) -> Vec<Presence> {
        self.queue.locate(&Vec::from_iter(jobs.iter().map(|job| PushedCopy::of(job).unwrap()))).await.unwrap()
    }

    /// Waits until a copy that was lost an hour ago is gone, and sees that `present` never are.
    async fn finds_only_the_lost(&self, present: &[&Job], mut between_looks: impl AsyncFnMut()) {
        let lost = stamped(3600, 0);
        let found = async || {
            let presences = self.locate(&[&[&lost], present].concat()).await;
            assert!(!presences[1..].contains(&Presence::Gone), "{presences:?}");
            between_looks().await;
            presences[0] == Presence::Gone
        };
        eventually("the lost copy is gone", found).await;
    }

    fn figure(&self, section: &str, before: &str) -> u64 {
        let info: String = redis(&self.redis, &["INFO", section]);
        let after = info.split_once(before).map_or("0", |(_, after)| after);
        after.split(|letter: char| !letter.is_ascii_digit()).next().unwrap().parse().unwrap()
    }
}

#[tokio::test]
async fn large_jobs_are_not_downloaded_and_redis_reads_few_of_them_a_second() {
    for (count, bytes) in [(256, 100_000), (4, 15_000_000)] {
        let (rig, ready) = (Rig::start(), stamped(60, 0));
        rig.others(count, bytes, 70);
        rig.push(&ready).await;
        let began = Instant::now();
        for _ in 0..20 {
            assert_eq!(rig.locate(&[&ready]).await, [Presence::Present]);
        }
        let sent = rig.figure("stats", "total_net_output_bytes:");
        assert!(sent < 100_000, "{sent} bytes were downloaded");
        // Four megabytes a second, a second's worth ahead, and one last step.
        let allowed = (began.elapsed().as_secs_f64() + 1.25) * f64::from(4 << 20) + bytes as f64;
        // The ready job may be among them, and is small.
        let read = rig.figure("commandstats", "cmdstat_lindex:calls=") - 1;
        assert!(read > 0 && ((read * bytes as u64) as f64) < allowed, "Redis read {read} jobs of {bytes} bytes");
    }
}

#[tokio::test]
async fn a_short_queue_of_large_jobs_is_read_exactly_whatever_its_times_say() {
    let (rig, first, last) = (Rig::start(), stamped(600, "x".repeat(2_000_000)), stamped(600, 1));
    rig.others(2, 2_000_000, 10);
    rig.push(&first).await;
    rig.others(1, 2_000_000, 7200);
    rig.push(&last).await;
    rig.finds_only_the_lost(&[&first, &last], async || ()).await;
}

#[tokio::test]
async fn a_long_queue_of_large_jobs_shows_how_far_it_has_come_even_as_it_grows() {
    let (rig, behind) = (Rig::start(), stamped(60, 0));
    rig.others(300, 30_000, 70);
    rig.push(&behind).await;
    rig.finds_only_the_lost(&[&behind], async || rig.others(50, 0, 0)).await;
}

#[tokio::test]
async fn no_copy_is_missed_when_the_queue_changes_between_looks() {
    for change in ["front", "back", "fetch", "delete"] {
        let rig = Rig::start();
        let large = Vec::from_iter((0..12).map(|number| stamped(600, (number, "x".repeat(500_000)))));
        rig.others(3, 0, 700);
        rig.queue.push(&large).await.unwrap();
        rig.others(3, 0, 500);
        let mut changes = 0..3;
        let between_looks = async || match changes.next().map(|_| change) {
            Some("front") => rig.queue.push_front(&[stamped(0, 0)]).await.unwrap(),
            Some("back") => rig.others(1, 0, 0),
            Some("fetch") => redis(&rig.redis, &["RPOP", "queue:q"]),
            Some(_) => redis(&rig.redis, &["LPOP", "queue:q"]),
            None => (),
        };
        rig.finds_only_the_lost(&Vec::from_iter(&large), between_looks).await;
    }
}

#[tokio::test]
async fn jobs_at_the_front_hide_no_copy() {
    let (rig, behind) = (Rig::start(), stamped(60, 0));
    rig.others(300, 0, 70);
    rig.push(&behind).await;
    for _ in 0..10 {
        rig.queue.push_front(&Vec::from_iter((0..50).map(|number| stamped(0, number)))).await.unwrap();
    }
    rig.finds_only_the_lost(&[&behind], async || ()).await;
}

#[tokio::test]
async fn a_copy_that_was_put_back_behind_newer_jobs_is_not_gone() {
    let (rig, returned) = (Rig::start(), stamped(600, 0));
    rig.others(300, 0, 10);
    assert_eq!(rig.locate(&[&returned]).await, [Presence::Gone]);
    rig.queue.put_back(&returned, "a").await.unwrap();
    rig.finds_only_the_lost(&[&returned], async || ()).await;
}

#[tokio::test]
async fn a_copy_is_told_from_its_twin_and_from_what_its_arguments_say() {
    let rig = Rig::start();
    let plain = stamped(0, 0);
    let twin = stamped(0, 0).with_stamp(plain.stamp());
    let nested = stamped(1, vec![serde_json::json!({"jid": "inner", "enqueued_at": 5}); 50]);
    let odd = Sidekiq::parse(r#"{"class":"W","queue":"q","args":[],"jid":"é\"\u0041"}"#).unwrap();
    let odd = odd.with_stamp(Some(now() - 5000));
    redis::<()>(&rig.redis, &["LPUSH", "queue:q", "no JSON", "", r#"{"jid":7,"enqueued_at":"-"#]);
    rig.queue.push(&[plain.clone(), nested.clone(), odd.clone()]).await.unwrap();
    use Presence::{Gone, Present};
    assert_eq!(rig.locate(&[&plain, &twin, &nested, &odd]).await, [Present, Gone, Present, Present]);
}
