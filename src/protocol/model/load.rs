//! A steady load: lanes whose backlogs never end, and consumers that run their jobs for a time on the rig's clock.

use std::{
    collections::{BTreeMap, VecDeque},
    sync::Arc,
};

use fastrand::Rng;

use super::{
    Check, ensure,
    ledger::id_of,
    limits::Rules,
    rig::{self, Rig},
};
use crate::{
    Job,
    protocol::{
        backlog::entry::{Asks, Entry},
        call::{
            op::{Claim, Ending, Op, Release},
            outcome::Outcome,
        },
        ids::{CopyId, HolderId, LaneId, LeaseId, RecordId},
    },
};

/// The budget that a process gives its calls.
const BUDGET: u32 = 24;
/// How many calls may be made at one moment.
const MOST_CALLS: usize = 2000;
/// The milliseconds after which newcomers ask again, and how many permits they hold at most.
const NEWCOMERS_EVERY: u64 = 25;
const MOST_PERMITS: usize = 8;

/// The jobs of one lane.
#[derive(Clone, Debug)]
pub struct Flow {
    pub lane: LaneId,
    pub asks: Asks,
    /// About how many milliseconds each runs.
    pub takes: u64,
    /// When each has started.
    pub starts: Vec<u64>,
}

impl Flow {
    pub fn new(lane: LaneId, takes: u64) -> Self {
        Self { lane, asks: Asks::default(), takes, starts: Vec::new() }
    }

    pub fn asking(self, slots: u32, cost: u32) -> Self {
        let [slots, cost] = [slots, cost].map(|amount| (amount > 1).then_some(amount));
        Self { asks: Asks { slots, cost, ..Asks::default() }, ..self }
    }
}

pub struct Load<'a> {
    pub rig: &'a mut Rig,
    pub random: Rng,
    pub flows: Vec<Flow>,
    /// Callers that never wait: every few milliseconds, and whenever a job starts or ends, each asks for a permit.
    pub newcomers: Vec<Flow>,
    pub threads: usize,
    /// What every release is changed to.
    pub ending: fn(Release) -> Release,
    /// What the next call is to send.
    pub ops: Vec<Op>,
    pub starts: usize,
    /// The flow of each job, by its id.
    jobs: Vec<usize>,
    queue: VecDeque<CopyId>,
    /// By when it ends.
    running: BTreeMap<(u64, HolderId), Release>,
    holders: u64,
    timer: Option<u64>,
    calls_now: usize,
}

impl<'a> Load<'a> {
    pub async fn new(rig: &'a mut Rig, rules: &Rules) -> Check<Self> {
        rig.reset(BUDGET).await?;
        rig.call(&[rig::declare(rules)]).await?;
        let (flows, newcomers, ops, starts, jobs, queue, running, holders, timer, calls_now) = Default::default();
        let (random, threads, ending) = (Rng::with_seed(0), 12, |release| release);
        Ok(Self {
            rig,
            random,
            flows,
            newcomers,
            threads,
            ending,
            ops,
            starts,
            jobs,
            queue,
            running,
            holders,
            timer,
            calls_now,
        })
    }

    /// Gives each flow a backlog of so many jobs. One is added for each that starts.
    pub async fn add(&mut self, flows: impl IntoIterator<Item = Flow>, backlog: usize) -> Check {
        let mut submits = Vec::new();
        for flow in flows {
            self.flows.push(flow);
            submits.push(self.submit(self.flows.len() - 1, backlog));
        }
        for submits in submits.chunks(100) {
            self.call(submits).await?;
        }
        Ok(())
    }

    fn job(&self, id: usize) -> Job {
        Job::new(id.to_string(), self.flows[self.jobs[id]].lane.worker(), "default", *b"[]")
    }

    fn submit(&mut self, flow: usize, count: usize) -> Op {
        let ids = self.jobs.len()..self.jobs.len() + count;
        self.jobs.resize(ids.end, flow);
        let entries = ids.map(|id| Entry::new(&self.job(id), self.rig.now, &self.flows[flow].asks)).collect();
        Op::Submit { admission: rig::admission(&self.flows[flow].lane), entries, delay: None, parent: None }
    }

    fn new_holder(&mut self) -> HolderId {
        self.holders += 1;
        HolderId::new("model", self.holders)
    }

    /// Makes one call, after waiting for a job to end or for the group's timer if there is nothing else to do.
    pub async fn step(&mut self) -> Check {
        let mut ops = std::mem::take(&mut self.ops);
        let permits = self.running.values().filter(|release| release.lane.is_for_permits()).count();
        let busy = self.running.len() - permits;
        for copy in Vec::from_iter(self.queue.drain(..self.queue.len().min(self.threads - busy))) {
            let (id, holder) = (id_of(copy.job_id()), self.new_holder());
            let (flow, job) = (&self.flows[self.jobs[id]], self.job(id).with_stamp(Some(copy.stamp())));
            let claim = Claim::new(rig::admission(&flow.lane), job, flow.asks.clone(), holder, self.rig.now);
            ops.push(Op::Claim { claim: Arc::new(claim), entries: Vec::new(), job: None });
        }
        let waits = ops.is_empty();
        if waits {
            let newcomer = self.newcomers.first().map(|_| self.rig.now + NEWCOMERS_EVERY);
            let first_end = self.running.keys().next().map(|(ends, _)| *ends);
            let next = [first_end, self.timer, newcomer]
                .into_iter()
                .flatten()
                .min()
                .ok_or("every lane starves: nothing is due")?;
            self.rig.pass(next.saturating_sub(self.rig.now)).await?;
            (self.timer, self.calls_now) = (self.timer.filter(|timer| *timer > next), 0);
            let ended = first_end.filter(|ends| *ends == next).and_then(|_| self.running.pop_first());
            ops.push(ended.map_or(Op::Continue, |(_, release)| Op::Release((self.ending)(release))));
        }
        let has_started = ops.iter().any(|op| matches!(op, Op::Claim { .. }));
        if (waits || has_started) && permits < MOST_PERMITS {
            for Flow { lane, asks, .. } in self.newcomers.clone() {
                let (admission, holder) = (rig::admission(&lane.for_permits()), self.new_holder());
                ops.push(Op::Permit { admission, job: RecordId::of_permit(&holder), holder, asks, waits: false });
            }
        }
        self.calls_now += 1;
        ensure!(self.calls_now < MOST_CALLS, "calls say for ever that work remains");
        self.call(&ops).await
    }

    async fn call(&mut self, ops: &[Op]) -> Check {
        let (reply, now) = (self.rig.call(ops).await?, self.rig.now);
        for (op, result) in ops.iter().zip(reply.answers.results) {
            let (takes, holder, grant) = match (op, result) {
                (_, Outcome::Failed(cause)) => return Err(format!("the Lua fails: {cause}")),
                (Op::Claim { claim, .. }, Outcome::Granted(grant)) => {
                    let flow = self.jobs[id_of(claim.job.id())];
                    let submit = self.submit(flow, 1);
                    self.ops.push(submit);
                    self.flows[flow].starts.push(now);
                    self.starts += 1;
                    (self.flows[flow].takes, claim.holder.clone(), grant)
                }
                (Op::Permit { holder, .. }, Outcome::Granted(grant)) => {
                    (self.newcomers[0].takes, holder.clone(), grant)
                }
                _ => continue,
            };
            let lane = op.admission().expect("claims and permits have one").lane.clone();
            let release = Release::new(LeaseId { job: grant.job, holder: holder.clone() }, lane, Ending::Finished);
            self.running.insert((now + self.random.u64(takes / 2..=takes * 3 / 2), holder), release);
        }
        self.queue.extend(reply.pushes.into_iter().map(|push| push.copy));
        self.timer = reply.head.timer().map(|wait| now + wait.as_millis() as u64).or(self.timer);
        self.ops.extend(reply.head.depths.into_iter().map(|(worker, _)| Op::Depth { worker, depth: 0 }));
        self.ops.extend(reply.head.more.then_some(Op::Continue));
        Ok(())
    }
}
