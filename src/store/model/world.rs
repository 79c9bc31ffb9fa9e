//! The real store, and everything around it: processes, a queue, and a clock.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use super::{
    Check, Sent, ensure, operations,
    plain::{LEASE, Plain},
    rig, told,
    turns::Wait,
};
use crate::store::{
    chunk::Wanted,
    declaration::Unique,
    entry::Entry,
    group::{Call, Caller, GroupStore},
    ids::{CopyId, HolderId, LaneId, Place},
    inspect::{Index, START},
    op::Op,
    outcome::Outcome,
    reply::Reply,
};

pub const WORKERS: [&str; 2] = ["A", "B"];

pub struct Process {
    pub caller: Caller,
    /// Its calls so far, and what each answered. A call's number is its position, from 1.
    pub calls: Vec<(Vec<Op>, Vec<Outcome>)>,
}

/// A job in the runner's hands.
#[derive(Clone, Debug)]
pub struct Delivery {
    pub job: String,
    pub copy: Option<CopyId>,
    /// The runner put it there itself, perhaps with a spent ticket inside.
    pub is_retry: bool,
}

/// Where Redis says that the jobs are.
#[derive(Debug, Default, PartialEq)]
pub struct Stored {
    pub parked: BTreeMap<LaneId, Vec<String>>,
    /// Oldest first.
    pub ready: Vec<(LaneId, CopyId)>,
    pub running: BTreeSet<(HolderId, String)>,
    pub aside: Vec<CopyId>,
    /// The lanes that wait for a chunk.
    pub stalled: BTreeSet<LaneId>,
}

pub struct World {
    pub random: fastrand::Rng,
    pub store: GroupStore,
    pub plain: Plain,
    pub lanes: Vec<LaneId>,
    pub processes: Vec<Process>,
    pub stored: Stored,
    pub queue: Vec<Delivery>,
    /// Copies that a process is still to push, and since when.
    pub unpushed: Vec<(CopyId, u64)>,
    /// Copies in the hands of a consumer that has not claimed them, and since when.
    pub frozen: Vec<(Delivery, u64)>,
    /// The copy under which each job last started.
    pub spent: BTreeMap<String, CopyId>,
    /// The jobs of the next call's claims that the runner put on its queue itself.
    pub retries: BTreeSet<String>,
    /// Confirmations and the like, still to be sent.
    pub notes: Vec<Op>,
    /// Every hold there has been, for late renewals and releases.
    pub holds: Vec<Place>,
    /// Whether the last call left no work.
    pub settled: bool,
    pub generation: u64,
    /// The lanes that have parked jobs.
    pub waits: BTreeMap<LaneId, Wait>,
    /// Copies that the gate has sent, and has not since heard to have left the queue.
    pub unheard_of: BTreeSet<CopyId>,
    /// Whether each call is first made to fail in every way.
    pub fails_halfway: bool,
    /// Whether the audit runs after each call, which takes most of the time.
    pub audits: bool,
    pub sent: Sent,
    /// If the fleet is at format 2, and its jobs ask for things: how B's are unique.
    pub asking: Option<Unique>,
    /// The permit that is being asked for, and its job.
    pub asked_permit: Option<(Place, String)>,
    /// The chunks that processes have been asked to load.
    pub loads: Vec<Wanted>,
    log: Vec<String>,
}

impl World {
    pub async fn new(store: GroupStore, seed: u64) -> Check<Self> {
        let mut random = fastrand::Rng::with_seed(seed);
        let mut process = |name: &str| Process {
            caller: rig::caller(name, Duration::from_millis(LEASE), [1, 2, 3, 64][random.usize(..4)]),
            calls: Vec::new(),
        };
        let processes = vec![process("p"), process("q"), process("r")];
        let keys =
            [("A", Some("x")), ("A", Some("y")), ("A", Some("}\t{")), ("A", None), ("B", Some("x")), ("B", Some(""))];
        let now = rig::START_TIME;
        let asking = (seed % 2 == 1).then_some(Unique { while_running: seed & 2 > 0, keep_newest: seed & 4 > 0 });
        store.store.saw_format(if asking.is_some() { 2 } else { 1 });
        let mut world = Self {
            random,
            store,
            plain: Plain { now, last_call: now, ..Plain::default() },
            lanes: keys.map(|(worker, key)| LaneId::new(worker, key)).into(),
            processes,
            stored: Stored::default(),
            queue: Vec::new(),
            unpushed: Vec::new(),
            frozen: Vec::new(),
            spent: BTreeMap::new(),
            retries: BTreeSet::new(),
            notes: Vec::new(),
            holds: Vec::new(),
            settled: true,
            generation: 0,
            waits: BTreeMap::new(),
            unheard_of: BTreeSet::new(),
            fails_halfway: false,
            audits: true,
            sent: Sent::new(),
            asking,
            asked_permit: None,
            loads: Vec::new(),
            log: Vec::new(),
        };
        world.deploy().await?;
        Ok(world)
    }

    pub fn last_calls(&self) -> String {
        format!("{}\nunder {:?}", self.log[self.log.len().saturating_sub(8)..].join("\n"), self.plain.rules)
    }

    pub async fn redis<T: redis::FromRedisValue>(&self, command: &redis::Cmd) -> Check<T> {
        rig::command(&self.store, command).await
    }

    pub async fn advance(&mut self, millis: u64) -> Check {
        self.plain.now += millis;
        rig::set_clock(&self.store, self.plain.now).await
    }

    pub fn entry(&self, job: &str) -> Entry {
        Entry::asking(&crate::Job::new(job, "", "default", "[]"), self.plain.now, &self.plain.jobs[job].asks)
    }

    /// One that is running, and is no permit.
    pub fn running_job(&mut self) -> Option<(Place, String)> {
        let jobs = self.plain.leases.iter().filter(|(_, (job, _))| self.spent.contains_key(job));
        self.pick(&Vec::from_iter(jobs.map(|(place, (job, _))| (place.clone(), job.clone()))))
    }

    /// By the time that a call is sent again, some of its callers have given up.
    pub async fn send(&mut self, process: usize, number: usize, ops: &[Op], again: bool) -> Check<Reply> {
        let given_up = Vec::from_iter(ops.iter().map(|_| again && self.random.u8(..4) == 0));
        let call = Call { number: number as u64, ops: &Vec::from_iter(ops), given_up: &given_up, congested: false };
        told(self.store.call(&self.processes[process].caller, call).await)
    }

    /// Makes a call, whose first reply is sometimes lost, and compares what follows with the model.
    pub async fn call(&mut self, ops: Vec<Op>) -> Check<Vec<Outcome>> {
        let process = self.random.usize(..self.processes.len());
        let number = self.processes[process].calls.len() + 1;
        self.log.push(format!("{} budget {}: {ops:?}", self.plain.now, self.processes[process].caller.budget));
        self.sent.extend(ops.iter().map(operations::name));
        if self.fails_halfway {
            self.fail_in_every_way(process, number, &ops).await?;
        }
        let reply = self.send(process, number, &ops, false).await?;
        self.log.push(format!("  -> {reply:?}"));
        if self.random.u8(..8) == 0 {
            let again = self.send(process, number, &ops, true).await?;
            let copies = |reply: &Reply| Vec::from_iter(reply.pushes.iter().map(|push| push.copy.clone()));
            ensure!(
                again.outcomes == reply.outcomes && copies(&again) == copies(&reply),
                "a repeat answered {again:?}"
            );
        }
        self.processes[process].calls.push((ops.clone(), reply.outcomes.clone()));
        self.compare(&ops, &reply).await?;
        self.loads.extend(reply.loads);
        self.unpushed.extend(reply.pushes.into_iter().map(|push| (push.copy, self.plain.now)));
        self.notes.extend(reply.depth_wanted.into_iter().map(|(worker, _)| Op::Depth(worker, self.queue.len() as u64)));
        // No two copies of one job are stamped in the same millisecond but by the gate's own count.
        self.advance(3).await?;
        Ok(reply.outcomes)
    }

    pub async fn read(&self) -> Check<Stored> {
        let mut stored = Stored::default();
        for (lane, parked) in told(self.store.lanes(START).await)?.1 {
            let mut ids = Vec::new();
            while let page = told(self.store.entries(&lane, ids.len() as u64, 1000).await)?
                && !page.is_empty()
            {
                ids.extend(page.iter().map(|entry| entry.open("").unwrap().0.id().to_owned()));
                if ids.len() as u64 >= parked {
                    break;
                }
            }
            if self.asking.is_some() && !told(self.store.awaited(&lane).await)?.is_empty() {
                stored.stalled.insert(lane.clone());
            }
            stored.parked.insert(lane, ids);
        }
        for ticket in told(self.store.records(Index::Ready, 0, None).await)? {
            stored.ready.push((ticket.lane.ok_or("a ticket has no lane")?, ticket.name));
        }
        stored.aside =
            told(self.store.records(Index::Aside, 0, None).await)?.into_iter().map(|aside| aside.name).collect();
        for (holder, _, copy, _) in told(self.store.holders().await)? {
            stored.running.insert((holder, copy.job_id().into()));
        }
        Ok(stored)
    }
}
