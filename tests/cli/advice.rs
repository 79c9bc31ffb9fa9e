//! Doing what `why` advises starts a job, whatever is in the way.

use std::{collections::BTreeSet, time::Duration};

use fastrand::Rng;
use futures_util::{StreamExt, future::join_all, stream};
use jobgate::{JobState, Limit, Rate, Rule, Sidekiq, testing::eventually};
use serde_json::Value;

use crate::{
    fleet::{Fleet, by_tenant},
    support::*,
};

const QUEUES: [&str; 2] = ["imports", "exports"];

/// The lane that is asked about is `Import`'s for this key, which is the longest.
const KEY: &str = "tenant/acme";

fn sometimes(rng: &mut Rng) -> bool {
    rng.u8(..4) == 0
}

fn limit(rng: &mut Rng) -> Limit {
    rng.choice([Limit::Unlimited, Limit::Unlimited, Limit::Unlimited, 0.into(), 1.into(), 2.into()]).unwrap()
}

/// Rates that earn nothing while the test runs.
fn rates(rng: &mut Rng) -> Vec<Rate> {
    let count = if sometimes(rng) { rng.usize(1..=2) } else { 0 };
    let rate = |position: usize| ["1/h", "5/24h"][position].parse::<Rate>().unwrap().with_burst(rng.u32(1..4)).unwrap();
    (0..count).map(rate).collect()
}

fn limited(rule: Rule, rng: &mut Rng) -> Rule {
    let (rule, rates) = (rule.limit(limit(rng)), rates(rng));
    if rates.is_empty() { rule } else { rule.rates(rates) }
}

/// Adds what is set on a group.
fn shared(rule: Rule, rng: &mut Rng) -> Rule {
    let (rule, rates) = match rng.u8(..8) {
        0 => (rule.key_limit_with(async |_| Ok(1_u32)), rates(rng)),
        1 => (rule.key_limit_with(async |_| Err::<u32, _>("the database is down".into())), rates(rng)),
        _ => (rule.key_limit(limit(rng)), rates(rng)),
    };
    let rule = if rates.is_empty() { rule } else { rule.key_rates(rates) };
    if sometimes(rng) { rule.window(2) } else { rule }
}

/// Controls, each with the words by which `why` must name it if it stops every job.
fn controls(places: &[String], rng: &mut Rng) -> Vec<(String, Option<&'static str>)> {
    let mut control = || {
        let place = rng.choice(places).unwrap();
        match rng.u8(..8) {
            0 | 1 => (format!("pause {place}"), Some("is paused")),
            2 => ("defer Import".into(), Some("is deferred")),
            3 => ("defer Import --allow 1%".into(), None),
            4 => ("ramp Import --over 7h".into(), None),
            5 => (format!("limit {place} --to 1"), None),
            6 => (format!("refresh {place} --to {}", rng.u8(..2)), None),
            _ => (format!("rate {place} --to 1/h"), None),
        }
    };
    let mut chosen = Vec::from_iter((0..3).map(|_| control()));
    chosen.truncate(rng.usize(..=3));
    // A share replaces a defer, so that is set last.
    chosen.sort_by_key(|(_, named)| *named == Some("is deferred"));
    chosen
}

/// A fleet whose jobs never end, so that only the advice can start one.
struct Scene {
    fleet: Fleet,
    /// The queues that have a consumer.
    read: BTreeSet<&'static str>,
    has_resume_loop: bool,
    running: Vec<Running>,
    /// What has been done and said, for a failure's message.
    story: String,
}

impl Scene {
    /// Lets the resume loop and the consumers do what they can.
    async fn settle(&mut self) {
        loop {
            if self.has_resume_loop {
                self.fleet.gate.resume_loop().pass().await.unwrap();
            }
            let fetched = Vec::from_iter(std::iter::from_fn(|| self.read.iter().find_map(|of| self.fleet.fetch(of))));
            if fetched.is_empty() {
                return;
            }
            let starts = join_all(fetched.into_iter().map(|job| start(&self.fleet.gate, job))).await;
            self.running.extend(starts.into_iter().flatten());
        }
    }

    async fn run(&mut self, line: &str) {
        self.story += &format!("$ {line}\n{}", self.fleet.run(line).await);
    }

    async fn in_lane(&self, state: JobState) -> u64 {
        self.fleet.gate.scope("Import").key(KEY).jobs(state).count().await.unwrap()
    }

    async fn why(&mut self, place: &str) -> (String, String) {
        self.settle().await;
        let why: Value = serde_json::from_str(&self.fleet.run(&format!("jobgate why {place} --json")).await).unwrap();
        let [sentence, command] = ["sentence", "command"].map(|part| why[part].as_str().unwrap_or_default().to_owned());
        self.story += &format!("$ jobgate why {place}\n{sentence}\n");
        (sentence, command)
    }

    /// Waits until a job has started, or has gone to a queue that nobody reads.
    async fn expect_progress(&mut self, (running, ready, _): (u64, u64, u64)) {
        let what = format!("a job starts after this:\n{}", self.story);
        eventually(&what, async || {
            self.settle().await;
            let now = counts(&self.fleet.gate).await;
            now.0 > running || now.0 + now.1 > running + ready
        })
        .await;
    }
}

/// Returns the scene, the places that cover the lane, and the words that must be in the first answer.
async fn scene(seed: u64) -> (Scene, Vec<String>, Vec<&'static str>) {
    let rng = &mut Rng::with_seed(seed);
    let cost = if sometimes(rng) { 7 } else { 1 };
    let (import, is_grouped) = (limited(by_tenant("Import"), rng).cost(move |_| Ok(cost)), rng.bool());
    let mut places = vec![format!("Import {KEY}"), "Import".into()];
    let mut lanes = vec![("Import", "imports", "globex", rng.usize(..3)), ("Import", "imports", "acme", 40)];
    let rules = if is_grouped {
        places.push("shop".into());
        lanes.insert(0, ("Export", "exports", "acme", rng.usize(..3)));
        let group = shared(limited(Rule::group("shop"), rng), rng);
        vec![group, import.in_group("shop"), by_tenant("Export").in_group("shop")]
    } else {
        vec![shared(import, rng)]
    };
    let (read, has_resume_loop) = (QUEUES.into_iter().filter(|_| !sometimes(rng)).collect(), !sometimes(rng));
    let story = format!("seed {seed}: consumers of {read:?}, resume loop {has_resume_loop}, lanes {lanes:?}\n");
    let mut scene = Scene { fleet: Fleet::with(rules).await, read, has_resume_loop, running: Vec::new(), story };

    // One job of each lane may start before the controls are set.
    for is_first in [true, false] {
        for &(worker, queue, tenant, count) in &lanes {
            let count = if is_first { count.min(1) } else { count.saturating_sub(1) };
            enqueue(&scene.fleet.gate, (0..count).map(|_| Sidekiq::job(worker, queue, [tenant]).unwrap())).await;
        }
        if is_first {
            scene.settle().await;
        }
    }
    let mut named = Vec::new();
    if rng.u8(..8) == 0 && scene.in_lane(JobState::Running).await == 1 {
        let refused = scene.running.pop().unwrap();
        refused.lease.back_off(Duration::from_secs(3600)).unwrap();
        let _ = refused.end().await;
        let key = scene.fleet.gate.scope("Import").key(KEY);
        eventually("a key is held", async || {
            key.keys(0, 9).await.unwrap().iter().any(|key| key.back_off_ends_in.is_some())
        })
        .await;
        named.extend(key.status().await.unwrap().back_off_ends_in.map(|_| "has backed off"));
    }
    for (words, name) in controls(&places, rng) {
        scene.run(&format!("jobgate {words}")).await;
        named.extend(name);
    }
    if rng.u8(..5) == 0 {
        scene.run("jobgate queue-depth Import --to 2").await;
        enqueue(&scene.fleet.gate, (0..3).map(|_| Sidekiq::job("Ungated", "imports", [0]).unwrap())).await;
    }
    (scene, places, named)
}

/// Follows the advice until a job of the lane starts. Returns the kinds of advice that it followed.
async fn follow(seed: u64) -> BTreeSet<String> {
    let (mut scene, places, named) = scene(seed).await;
    let (place, mut followed) = (&places[seed as usize % places.len()], BTreeSet::new());
    scene.settle().await;
    let at_first = scene.in_lane(JobState::Running).await;
    for round in 0.. {
        let (sentence, command) = scene.why(place).await;
        let before = counts(&scene.fleet.gate).await;
        if scene.in_lane(JobState::Running).await > at_first || at_first == 40 {
            break;
        }
        assert!(round < 10, "{}", scene.story);
        if round == 0 && !named.is_empty() {
            assert!(named.iter().all(|words| sentence.contains(words)), "{named:?}\n{}", scene.story);
            let first = sentence.split(" Also, ").next().unwrap();
            let stops = ["is paused", "is deferred", "has backed off", "a limit of 0", "has not answered"];
            assert!(stops.iter().any(|words| first.contains(words)), "{}", scene.story);
        }
        let verbs = Vec::from_iter(command.split(" && ").filter_map(|command| command.split(' ').nth(1)));
        let unread = Vec::from_iter(QUEUES.into_iter().filter(|queue| sentence.contains(queue)));
        if unread.is_empty() && verbs.is_empty() {
            assert!(sentence.contains("drains only while"), "there is no advice\n{}", scene.story);
            let what = format!("the queue is measured:\n{}", scene.story);
            eventually(&what, async || {
                scene.why(place).await.0.contains("it last held") || counts(&scene.fleet.gate).await != before
            })
            .await;
        }
        for queue in unread {
            assert!(scene.read.insert(queue), "{queue} has a consumer\n{}", scene.story);
            followed.insert("consumer".into());
        }
        for line in command.split(" && ").filter(|line| !line.is_empty()) {
            match line {
                "jobgate resume-loop" => assert!(!std::mem::replace(&mut scene.has_resume_loop, true)),
                _ => scene.run(line).await,
            }
        }
        // The queue's depth is measured only once nothing else is in the way, and `why` warns of that.
        if verbs.contains(&"queue-depth") || !sentence.contains("drains only while") {
            scene.expect_progress(before).await;
        }
        followed.extend(verbs.into_iter().map(str::to_owned));
    }
    followed
}

#[tokio::test(flavor = "multi_thread")]
async fn doing_what_why_advises_starts_a_job() {
    let seeds = 0..std::env::var("JOBGATE_SEEDS").map_or(48, |seeds| seeds.parse::<u64>().unwrap().max(48));
    let followed: BTreeSet<String> =
        stream::iter(seeds).map(follow).buffer_unordered(6).flat_map(stream::iter).collect().await;
    for kind in ["consumer", "limit", "queue-depth", "rate", "undefer", "unpause", "end-hold"] {
        assert!(followed.contains(kind), "no case led to {kind}: {followed:?}");
    }
}
