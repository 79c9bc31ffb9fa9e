//! A group under steady load: lanes with backlogs, and consumers that take each job as it comes.
//! Nothing fails here and nothing is compared with the plain model, so a run can be long or wide.

use std::{collections::VecDeque, sync::Arc, time::Duration};

use super::{
    Check, Edit, ensure,
    rig::{self, START_TIME},
    told,
};
use crate::{
    Job,
    store::{
        declaration::{Declaration, GroupRule, SemaphoreRule, WorkerRule},
        entry::Entry,
        group::{Call, Caller, GroupStore},
        ids::{CopyId, LaneId, Place},
        op::{Admission, Claim, Op, Stage},
        outcome::{Claimed, Outcome},
    },
    testing::TestRedis,
};

pub fn limit(limit: u32) -> SemaphoreRule {
    SemaphoreRule { limit: Some(limit.into()), ..SemaphoreRule::default() }
}

pub fn unlimited() -> SemaphoreRule {
    SemaphoreRule::default()
}

/// The rules of a group, of its keys, and of its workers, which are named A, B and so on.
pub fn rules(own: SemaphoreRule, keys: SemaphoreRule, workers: &[SemaphoreRule]) -> Declaration {
    let worker = |(name, own): (char, &SemaphoreRule)| {
        (name.to_string(), WorkerRule { own: own.clone(), ..WorkerRule::default() }, None)
    };
    let workers = ('A'..).zip(workers).map(worker).collect();
    Declaration { group: GroupRule { own, keys, ..GroupRule::default() }, workers }
}

pub struct Load {
    pub store: GroupStore,
    pub random: fastrand::Rng,
    /// How many jobs the consumers can run at once.
    pub threads: usize,
    /// A job runs for this many milliseconds, or up to twice as long.
    pub job_time: u64,
    /// As soon as a job of this worker ends, another comes from a producer without the gate, under a new key.
    pub newcomers: Option<&'static str>,
    caller: Caller,
    calls: u64,
    jobs: u64,
    now: u64,
    timer: Option<u64>,
    queue: VecDeque<(LaneId, Job)>,
    /// When each job ends.
    running: Vec<(u64, Place, LaneId)>,
}

impl Load {
    pub async fn new(redis: &TestRedis, edit: Edit) -> Check<Self> {
        Ok(Self {
            store: rig::empty_group(redis, edit).await?,
            random: fastrand::Rng::with_seed(0),
            threads: usize::MAX,
            job_time: 100,
            newcomers: None,
            caller: rig::caller("p", Duration::from_secs(30), 64),
            calls: 0,
            jobs: 0,
            now: START_TIME,
            timer: None,
            queue: VecDeque::new(),
            running: Vec::new(),
        })
    }

    /// Makes a call, and the further calls that it asks for.
    async fn call(&mut self, mut ops: Vec<Op>) -> Check<Outcome> {
        let mut first = None;
        for _ in 0..1000 {
            self.calls += 1;
            let given_up = vec![false; ops.len()];
            let call = Call { number: self.calls, ops: &Vec::from_iter(&ops), given_up: &given_up, congested: false };
            let reply = told(self.store.call(&self.caller, call).await)?;
            let first = first.get_or_insert_with(|| reply.outcomes[0].clone());
            self.timer = reply.timer.map(|wait| self.now + wait.as_millis() as u64).or(self.timer);
            for push in reply.pushes {
                let job = Job::new(push.copy.job_id(), "", "default", "[]").with_stamp(Some(push.copy.stamp()));
                self.queue.push_back((push.lane, job));
            }
            let depth = self.queue.len() as u64;
            ops = reply.depth_wanted.into_iter().map(|(worker, _)| Op::Depth(worker, depth)).collect();
            ops.extend(reply.more.then_some(Op::Continue));
            if ops.is_empty() {
                return Ok(first.clone());
            }
        }
        Err("every call asks for another".into())
    }

    pub async fn declare(&mut self, rules: Declaration) -> Check {
        self.call(vec![Op::declare(Arc::new(rules))]).await.map(drop)
    }

    fn new_job(&mut self) -> Job {
        self.jobs += 1;
        Job::new(format!("j{}", self.jobs), "", "default", "[]")
    }

    /// Enqueues this many jobs in each lane.
    pub async fn enqueue(&mut self, lanes: &[LaneId], jobs: usize) -> Check {
        for lanes in lanes.chunks(500) {
            let submit = |lane: &LaneId| {
                let entries = (0..jobs).map(|_| Entry::new(&self.new_job(), self.now)).collect();
                Op::Submit(admission(lane), entries)
            };
            let ops = lanes.iter().map(submit).collect();
            self.call(ops).await?;
        }
        Ok(())
    }

    /// Returns whether the job started.
    async fn claim(&mut self, lane: &LaneId, job: Job) -> Check<bool> {
        let copy = CopyId::new(job.stamp().unwrap_or(self.now), job.id());
        let claim = Claim {
            admission: admission(lane),
            job,
            fetched_at: self.now,
            copy,
            key_failure: None,
            asks: Default::default(),
        };
        let stage = Stage::WithEntry(claim.entry());
        match self.call(vec![Op::Claim(Arc::new(claim), stage)]).await? {
            Outcome::Claimed(Claimed::Granted(place)) => {
                let ends = self.now + self.random.u64(self.job_time..=2 * self.job_time);
                self.running.push((ends, place, lane.clone()));
                Ok(true)
            }
            Outcome::Claimed(Claimed::Parked | Claimed::Void) => Ok(false),
            other => Err(format!("a claim in {lane:?} answered {other:?}")),
        }
    }

    /// Goes on until a job starts, and returns its lane.
    pub async fn next_start(&mut self) -> Check<LaneId> {
        for _ in 0..1000 {
            let has_thread = self.running.len() < self.threads;
            if let Some((lane, job)) = self.queue.pop_front_if(|_| has_thread) {
                if self.claim(&lane, job).await? {
                    return Ok(lane);
                }
                continue;
            }
            self.running.sort();
            let next = self.running.first().map(|job| job.0).into_iter().chain(self.timer).min();
            ensure!(next.is_some(), "nothing runs, and no timer is set");
            self.now = next.unwrap_or_default().max(self.now);
            rig::set_clock(&self.store, self.now).await?;
            if self.timer.take_if(|timer| *timer <= self.now).is_some() {
                self.call(vec![Op::Continue]).await?;
                continue;
            }
            let (_, place, lane) = self.running.remove(0);
            self.call(vec![Op::Release(place, lane.clone())]).await?;
            if self.newcomers == Some(lane.worker()) {
                let job = self.new_job();
                let lane = LaneId::new(lane.worker(), Some(job.id()));
                if self.claim(&lane, job).await? {
                    return Ok(lane);
                }
            }
        }
        Err("no job starts".into())
    }
}

fn admission(lane: &LaneId) -> Admission {
    Admission { lane: lane.clone(), ruled: true, answers: Vec::new() }
}
