//! The same calls go to two stores, of which only one has the short path. After each call they must
//! have given the same reply, and hold the same state.
//!
//! `JOBGATE_SEEDS=500 cargo test --lib quick` runs more seeds.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::Duration,
};

use redis::{Cmd, FromRedisValue, cmd};

use super::*;
use crate::{
    Job, Level, Limit,
    link::{Failure, Link},
    store::{
        Store,
        declaration::{Declaration, WorkerRule},
        entry::Entry,
        group::{Call, Caller, GroupStore},
        ids::{CopyId, LaneId, Place},
        op::{Admission, Answer, Claim, Op, Stage},
        outcome::{Claimed, Outcome},
        reply::Reply,
        script::Scripts,
    },
    testing::TestRedis,
};

const LEASE: u64 = 30_000;

/// Has the short path fail the write whose position, from 0, is in the key `fail_at`.
const FAILING_WRITE: &str =
    r#"(written == tonumber(redis.call("GET", "fail_at")) and { err = "planted" } or redis.pcall(...))"#;

struct Pair {
    random: fastrand::Rng,
    short: GroupStore,
    general: GroupStore,
    rules: Arc<Declaration>,
    now: u64,
    /// The longest time between calls. Slow jobs are handed on at the back of the queue.
    pace: u64,
    calls: u64,
    jobs: u64,
    queue: Vec<(LaneId, CopyId)>,
    unconfirmed: Vec<CopyId>,
    running: Vec<(Place, LaneId)>,
    /// By what a call did: how many did so, and how many of those took the short path.
    tally: BTreeMap<&'static str, (u32, u32)>,
}

impl Pair {
    async fn new(redis: &TestRedis, seed: u64) -> Self {
        let edit = |source: String| {
            let source = source.replace(r#"redis.call("TIME")"#, r#"{ 0, redis.call("GET", "clock") }"#);
            source.replace("redis.pcall(...)", FAILING_WRITE)
        };
        let store = |prefix, scripts| {
            let link = Link::new("url", &redis.url()).unwrap().another(None, Duration::from_secs(600));
            Store { scripts: Arc::new(scripts), ..Store::new(link, prefix) }.group("G")
        };
        let pair = Self {
            random: fastrand::Rng::with_seed(seed),
            short: store("short", Scripts::edited(edit)),
            general: store("general", Scripts::edited(edit).without_short_path()),
            rules: Arc::default(),
            now: 1_700_000_000_000,
            pace: [30, 30, 1500][seed as usize % 3],
            calls: 0,
            jobs: 0,
            queue: Vec::new(),
            unconfirmed: Vec::new(),
            running: Vec::new(),
            tally: BTreeMap::new(),
        };
        pair.redis::<()>(&cmd("FLUSHALL")).await;
        pair
    }

    async fn redis<T: FromRedisValue>(&self, command: &Cmd) -> T {
        self.short.store.link.command(command).await.unwrap()
    }

    fn one_in(&mut self, count: u32) -> bool {
        self.random.u32(..count) == 0
    }

    fn limit(&mut self, choices: &[i64]) -> Limit {
        choices[self.random.usize(..choices.len())].try_into().unwrap()
    }

    /// Mostly plain rules, under which each kind of limit binds now and then.
    async fn deploy(&mut self) {
        let mut rules = Declaration::default();
        rules.group.own.limit = self.one_in(5).then(|| self.limit(&[4, 9]));
        rules.group.keys.dynamic = self.one_in(2);
        rules.group.keys.limit = (!rules.group.keys.dynamic).then(|| self.limit(&[1, 1, 2, 3, -1]));
        rules.group.window = self.one_in(4).then(|| self.random.u32(3..25));
        for name in &["A", "B"][..if self.one_in(5) { 2 } else { 1 }] {
            let mut rule = WorkerRule::default();
            rule.own.dynamic = self.one_in(6);
            rule.own.limit = (!rule.own.dynamic && self.one_in(4)).then(|| self.limit(&[3, 8, 20]));
            match self.random.u8(..40) {
                0 => rule.discard = true,
                1 => rule.recover = Some(1),
                2 => rule.max_lane_backlog = Some(2),
                3 => rule.own.rate = Some("50/s".parse().unwrap()),
                _ => {}
            }
            rules.workers.push((name.to_string(), rule, None));
        }
        self.declare(rules).await;
    }

    async fn declare(&mut self, rules: Declaration) {
        self.rules = Arc::new(rules);
        self.call(vec![Op::declare(self.rules.clone())]).await;
    }

    fn lane(&mut self) -> LaneId {
        let worker = &self.rules.workers[self.random.usize(..self.rules.workers.len())].0;
        LaneId::new(worker, [Some("x"), Some("x"), Some("y"), Some("y"), Some("z\t"), None][self.random.usize(..6)])
    }

    fn admission(&mut self, lane: LaneId) -> Admission {
        let mut answers = Vec::new();
        let of_worker = self.rules.workers.iter().any(|(name, rule, _)| name == lane.worker() && rule.own.dynamic);
        let of_key = self.rules.group.keys.dynamic && lane.key().is_some();
        for (level, is_dynamic, usual) in [(Level::Worker, of_worker, 12), (Level::Key, of_key, 2)] {
            if is_dynamic != self.one_in(40) {
                let limit = if self.one_in(10) { self.limit(&[-1, 0, 1, 3]) } else { usual.into() };
                answers.push(Answer {
                    level,
                    says: super::super::op::Says::Limit(limit),
                    fresh: self.one_in(8),
                    generation: 0,
                });
            }
        }
        Admission { lane, ruled: !self.one_in(30), answers }
    }

    /// Now and then two jobs have one id.
    fn job(&mut self) -> Job {
        self.jobs += u64::from(!self.one_in(30));
        let length = if self.one_in(40) { 9000 } else { self.random.usize(1..400) };
        Job::new(format!("j{}", self.jobs), "", "default", "x".repeat(length))
    }

    fn claim(&mut self, lane: LaneId, job: Job, copy: CopyId) -> Op {
        let claim = Claim {
            admission: self.admission(lane),
            job,
            fetched_at: self.now,
            copy,
            key_failure: None,
            asks: Default::default(),
        };
        let stage = if self.one_in(4) { Stage::WithEntry(claim.entry()) } else { Stage::WithoutEntry };
        Op::Claim(Arc::new(claim), stage)
    }

    fn submit(&mut self, lane: LaneId, count: usize) -> Op {
        let entries = Vec::from_iter((0..count).map(|_| Entry::new(&self.job(), self.now)));
        Op::Submit(self.admission(lane), entries)
    }

    /// One call, as a process might gather it.
    async fn step(&mut self) {
        let mut ops = Vec::new();
        while !self.running.is_empty() && self.one_in(2) {
            let at = self.random.usize(..self.running.len());
            let (place, lane) = if self.one_in(50) { self.running[at].clone() } else { self.running.remove(at) };
            ops.push(Op::Release(place, lane));
        }
        while !self.unconfirmed.is_empty() && self.one_in(2) {
            ops.push(Op::Confirm(self.unconfirmed.remove(self.random.usize(..self.unconfirmed.len()))));
        }
        while !self.queue.is_empty() && self.one_in(2) {
            let (lane, copy) = if self.one_in(50) { self.queue[0].clone() } else { self.queue.remove(0) };
            let lane = if self.one_in(50) { self.lane() } else { lane };
            ops.push(self.claim(
                lane,
                Job::new(copy.job_id(), "", "default", "[]").with_stamp(Some(copy.stamp())),
                copy,
            ));
        }
        while self.one_in(5) {
            let (lane, job, count) = (self.lane(), self.job(), self.random.usize(1..5));
            let copy = CopyId::new(self.now, job.id());
            ops.push(if self.one_in(2) { self.claim(lane, job, copy) } else { self.submit(lane, count) });
        }
        if self.one_in(20) {
            self.random.shuffle(&mut ops);
        }
        ops.extend(self.one_in(30).then_some(Op::Beat));
        self.now += if self.one_in(200) { LEASE * 2 / 3 } else { self.random.u64(..self.pace) };
        if !ops.is_empty() {
            self.call(ops).await;
        }
    }

    /// Returns whether the short path took the call.
    async fn call(&mut self, ops: Vec<Op>) -> bool {
        self.calls += 1;
        let caller = Caller {
            session: ["p", "q"][self.random.usize(..2)].into(),
            runner: (!self.one_in(80)).then(|| "runner".into()),
            lease: Duration::from_millis(if self.one_in(80) { LEASE + 1 } else { LEASE }),
            budget: if self.one_in(10) { 2 } else { 64 },
        };
        let (congested, fail_at) = (self.one_in(60), if self.one_in(10) { self.random.i32(0..12) } else { -1 });
        let (refs, given_up, number) = (Vec::from_iter(&ops), vec![false; ops.len()], self.calls);
        let send = async |store: &GroupStore| -> Result<Reply, Failure> {
            store.offers.rest.store(0, Relaxed);
            store.offers.refusals.store(1, Relaxed);
            store.call(&caller, Call { number, ops: &refs, given_up: &given_up, congested }).await
        };

        self.redis::<()>(cmd("MSET").arg(("clock", self.now * 1000, "fail_at", fail_at))).await;
        let (expected, tried) = (send(&self.general).await.unwrap(), send(&self.short).await);
        let was_short = self.short.offers.refusals.load(Relaxed) == 0;
        match &tried {
            Ok(reply) => assert_eq!(format!("{reply:?}"), format!("{expected:?}"), "the replies to {ops:?}"),
            Err(failure) => assert!(failure.message.contains("planted"), "{failure} for {ops:?}"),
        }
        if tried.is_err() || self.one_in(20) {
            self.redis::<()>(cmd("DEL").arg("fail_at")).await;
            let again = send(&self.short).await.unwrap();
            assert_eq!(again.outcomes, expected.outcomes, "a repeat of {ops:?}");
        }
        // A commit that failed halfway has called for the resume loop, which the next call puts right.
        let (mut short, mut general) = (self.state("short").await, self.state("general").await);
        for state in [&mut short, &mut general] {
            state.retain(|line| tried.is_ok() || !line.starts_with("semaphores due"));
        }
        let differences = (Vec::from_iter(short.difference(&general)), Vec::from_iter(general.difference(&short)));
        assert!(short == general, "the short path has, and lacks: {differences:#?} after {ops:?}");

        self.follow(&ops, expected, was_short, tried.is_err());
        was_short || tried.is_err()
    }

    async fn state(&self, prefix: &str) -> BTreeSet<String> {
        let lines: Vec<Vec<u8>> = self.redis(cmd("EVAL").arg(include_str!("state.lua")).arg(0).arg(prefix)).await;
        lines.iter().map(|line| line.escape_ascii().to_string()).collect()
    }

    fn follow(&mut self, ops: &[Op], reply: Reply, was_short: bool, failed: bool) {
        let mut did = BTreeSet::from(["anything"]);
        did.extend(failed.then_some("failed halfway"));
        for (op, outcome) in ops.iter().zip(reply.outcomes) {
            match (op, outcome) {
                (Op::Claim(claim, _), Outcome::Claimed(Claimed::Granted(place))) => {
                    did.insert(if claim.is_stamped() { "claimed a ticket" } else { "claimed without one" });
                    self.running.push((place, claim.admission.lane.clone()));
                }
                (_, Outcome::Submitted(jobs)) => _ = did.insert(if jobs.parked > 0 { "parked" } else { "passed" }),
                (Op::Release(..), _) => _ = did.insert("released"),
                (Op::Confirm(_), _) => _ = did.insert("confirmed"),
                _ => {}
            }
        }
        for push in reply.pushes {
            did.extend(push.resumed.then_some(if push.at_front { "handed on at the front" } else { "handed on" }));
            self.unconfirmed.push(push.copy.clone());
            self.queue.push((push.lane, push.copy));
        }
        for what in did {
            let (all, short) = self.tally.entry(what).or_default();
            (*all, *short) = (*all + 1, *short + u32::from(was_short || failed));
        }
    }

    /// Makes calls of these operations until one has had none of the accidents that `call` mixes in.
    async fn takes_the_short_path(&mut self, ops: impl AsyncFn(&mut Self) -> Vec<Op>) -> bool {
        for _ in 0..8 {
            self.now += 1;
            let ops = ops(self).await;
            if self.call(ops).await {
                return true;
            }
        }
        false
    }

    async fn with_one_plain_worker(redis: &TestRedis, window: Option<u32>, limit: Option<Limit>) -> Self {
        let (mut pair, mut rules) = (Self::new(redis, 1).await, Declaration::default());
        let mut rule = WorkerRule::default();
        (rules.group.window, rule.own.limit) = (window, limit);
        rules.workers.push(("A".into(), rule, None));
        pair.declare(rules).await;
        pair
    }
}

#[tokio::test]
async fn the_short_path_does_what_the_general_code_does() {
    let (redis, mut tally) = (TestRedis::start(), BTreeMap::new());
    for seed in 0..std::env::var("JOBGATE_SEEDS").map_or(12, |seeds| seeds.parse().unwrap()) {
        println!("seed {seed}");
        let mut pair = Pair { tally, ..Pair::new(&redis, seed).await };
        for _ in 0..2 {
            pair.deploy().await;
            for _ in 0..100 {
                pair.step().await;
            }
        }
        tally = pair.tally;
    }
    println!("{tally:?}");
    assert_eq!(tally.len(), 10, "some kind of call was never made: {tally:?}");
    assert!(tally.values().all(|(all, short)| short * 5 >= *all), "too few took the short path: {tally:?}");
}

#[tokio::test]
async fn claims_behind_a_full_window_take_the_short_path() {
    let redis = TestRedis::start();
    for limit in [None, Some(1000.into())] {
        let mut pair = Pair::with_one_plain_worker(&redis, Some(100), limit).await;
        let submits = ["x", "y"].map(|key| pair.submit(LaneId::new("A", Some(key)), 110));
        pair.call(submits.into()).await;
        assert_eq!(pair.queue.len(), 100);
        let claim = async |pair: &mut Pair| {
            let (lane, copy) = pair.queue.remove(0);
            vec![pair.claim(lane, Job::new(copy.job_id(), "", "default", "[]").with_stamp(Some(copy.stamp())), copy)]
        };
        assert!(pair.takes_the_short_path(claim).await, "at a limit of {limit:?}");
        for _ in 0..30 {
            let ops = claim(&mut pair).await;
            pair.call(ops).await;
        }
        assert!(pair.queue.len() > 90, "the window was not refilled");
    }
}

#[tokio::test]
async fn newcomers_on_the_short_path_leave_the_last_slot_to_a_lane_behind_the_window() {
    let redis = TestRedis::start();
    let mut pair = Pair::with_one_plain_worker(&redis, Some(10), Some(30.into())).await;
    let submit = pair.submit(LaneId::new("A", Some("x")), 12);
    pair.call(vec![submit]).await;
    let mut short_calls = 0;
    for _ in 0..25 {
        let job = pair.job();
        let copy = CopyId::new(pair.now, job.id());
        let claim = pair.claim(LaneId::new("A", Some("y")), job, copy);
        short_calls += usize::from(pair.call(vec![claim]).await);
    }
    assert!(short_calls > 10, "only {short_calls} calls took the short path");
    assert_eq!((pair.queue.len(), pair.running.len()), (10, 19));
}

#[tokio::test]
async fn a_field_that_the_short_path_does_not_know_sends_the_call_to_the_general_code() {
    let redis = TestRedis::start();
    let submit = async |pair: &mut Pair| vec![pair.submit(LaneId::new("A", Some("x")), 1)];
    for (field, path) in [("g", ""), ("g", ".rule"), ("g", ".rule.keys"), ("w:A", ""), ("w:A", ".rule")] {
        let mut pair = Pair::with_one_plain_worker(&redis, None, None).await;
        assert!(pair.takes_the_short_path(submit).await);
        let add = format!(
            "local record = cmsgpack.unpack(redis.call('HGET', KEYS[1], ARGV[1])) record{path}.novel = false \
            redis.call('HSET', KEYS[1], ARGV[1], cmsgpack.pack(record))"
        );
        for store in [&pair.short, &pair.general] {
            pair.redis::<()>(cmd("EVAL").arg((&add, 1, store.key("semaphores"), field))).await;
        }
        assert!(!pair.takes_the_short_path(submit).await, "{field}{path}");
    }
}

#[test]
fn a_group_that_is_never_plain_is_seldom_offered_a_call_until_it_is() {
    let offers = Offers::default();
    let offered = |first: Value| {
        (0..1000).filter(|_| offers.take_turn() && offers.answered(vec![first.clone()]).len() < 2).count()
    };
    assert!((30..60).contains(&offered(Value::Nil)));
    assert!(offered(Value::Int(1)) >= 1000 - LONGEST_REST as usize);
}
