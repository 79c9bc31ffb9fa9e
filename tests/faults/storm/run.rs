//! One storm. Three threads work side by side: one breaks Redis, one breaks processes, and one sets
//! controls. Each spreads its deeds evenly over the jobs.

use std::{
    collections::{BTreeMap, HashSet},
    sync::Mutex,
    thread::sleep,
    time::{Duration, Instant},
};

use fastrand::Rng;
use jobgate::Gate;
use tokio::runtime::Runtime;

use super::{
    controls::{self, CONTROLS, insist},
    topology::{Servers, Topology},
};
use crate::{
    history::{
        Entry, Event,
        check::{Tally, Violation, check},
        now,
    },
    rig::{
        fleet::{Fleet, Process},
        freeze,
        server::ask,
        thaw, wait_until,
    },
    roles::{Role, consumer::swallowed},
};

const ROLES: [(Role, usize); 3] = [(Role::Consumer, 4), (Role::Producer, 2), (Role::ResumeLoop, 2)];

/// A drain that makes no progress for this long is over, and the checker says what is left.
const STUCK: Duration = Duration::from_secs(45);

#[derive(Clone, Copy, Debug)]
pub struct Storm {
    pub topology: Topology,
    pub seed: u64,
    /// At least this many jobs are accepted.
    pub jobs: u64,
    pub redis_faults: usize,
    pub process_faults: usize,
    pub controls: usize,
}

pub struct Outcome {
    pub tally: Tally,
    /// How often each fault was inflicted.
    pub faults: BTreeMap<String, usize>,
}

#[derive(Clone, Copy, Debug)]
enum Harm {
    Kill,
    Freeze,
    Shutdown,
}

struct Stage<'a> {
    storm: Storm,
    fleet: &'a Fleet,
    runtime: &'a Runtime,
    /// The operator's.
    gate: &'a Gate,
    faults: Mutex<BTreeMap<String, usize>>,
}

impl<'a> Stage<'a> {
    /// Goes through `kinds` again and again, shuffled anew once each has had a turn.
    fn spread<T: Copy>(&self, thread: u64, count: usize, mut kinds: Vec<T>, mut act: impl FnMut(T, &mut Rng)) {
        let mut random = Rng::with_seed(self.storm.seed ^ thread << 48);
        for turn in 0..count {
            if turn > 0 && turn % kinds.len() == 0 {
                random.shuffle(&mut kinds);
            }
            self.wait_for_jobs(self.storm.jobs * (turn as u64 + 1) / (count as u64 + 1));
            act(kinds[turn % kinds.len()], &mut random.fork());
        }
    }

    /// Waits for that many jobs, and in any case for some, so that each deed meets a fleet at work.
    fn wait_for_jobs(&self, wanted: u64) {
        let mut accepted = self.fleet.history().accepted;
        let wanted = wanted.max(accepted + 50);
        while accepted < wanted {
            sleep(Duration::from_millis(30));
            let before = accepted;
            wait_until("the fleet accepts another job", || {
                accepted = self.fleet.history().accepted;
                accepted > before
            });
        }
    }

    /// Counts a fault, and picks its length. One in four outlasts a lease.
    fn begin(&self, fault: String, random: &mut Rng) -> Duration {
        let lease = self.fleet.setup.lease;
        let lasting = lease.mul_f32(if random.u8(..4) == 0 { 1.2 + random.f32() } else { 0.05 + random.f32() / 2.0 });
        let mut log =
            std::fs::File::options().create(true).append(true).open(self.fleet.folder.path().join("faults.log"));
        std::io::Write::write_all(log.as_mut().unwrap(), format!("{} {fault} {lasting:?}\n", now()).as_bytes())
            .unwrap();
        *self.faults.lock().unwrap().entry(fault).or_default() += 1;
        lasting
    }

    fn break_processes(&self, processes: &mut Vec<Process<'a>>) {
        let kinds =
            ROLES.into_iter().flat_map(|(role, _)| [Harm::Kill, Harm::Freeze, Harm::Shutdown].map(|harm| (role, harm)));
        self.spread(1, self.storm.process_faults, kinds.collect(), |(role, harm), random| {
            let lasting = self.begin(format!("{harm:?}({role:?})"), random);
            let oldest = processes.iter().position(|process| process.role == role).unwrap();
            if let Harm::Freeze = harm {
                freeze(processes[oldest].id());
                sleep(lasting * 2);
                return thaw(processes[oldest].id());
            }
            let process = processes.remove(oldest);
            processes.push(self.fleet.start(role));
            if let Harm::Shutdown = harm { process.stop() } else { process.kill() }
        });
    }

    /// Running, ready, parked, set aside and queued.
    fn outstanding(&self, servers: &Servers) -> [u64; 5] {
        let Self { runtime, gate, .. } = self;
        let status = runtime.block_on(insist(async || {
            let status = gate.status().await?;
            if status.unreachable.is_empty() { Ok(status) } else { Err(jobgate::Error::Unavailable("a shard".into())) }
        }));
        let queued = ask(&servers.queue, &["LLEN", "queue:default"]).unwrap();
        [status.running, status.ready, status.parked, status.set_aside, queued]
    }

    /// Lets the fleet finish. A job in a consumer's hand shows nowhere, so it takes a look after they have stopped.
    fn drain(&self, servers: &Servers, processes: Vec<Process<'a>>) {
        let Self { runtime, gate, .. } = self;
        let (producers, mut others): (Vec<_>, Vec<_>) = processes.into_iter().partition(|it| it.role == Role::Producer);
        producers.into_iter().for_each(Process::stop);
        let (mut least, mut since) = (u64::MAX, Instant::now());
        let [running, ready, parked, set_aside, _] = loop {
            let outstanding = self.outstanding(servers);
            let sum = outstanding.iter().sum();
            if sum < least {
                (least, since) = (sum, Instant::now());
            }
            if sum == 0 || since.elapsed() > STUCK {
                if others.is_empty() {
                    break outstanding;
                }
                others.drain(..).for_each(Process::stop);
            } else if others.is_empty() {
                others.push(self.fleet.start(Role::Both));
            } else if outstanding[3] > 0 {
                runtime.block_on(controls::replay(gate, self.fleet));
            }
            sleep(Duration::from_millis(30));
        };
        self.fleet.journal.write(Event::Swallowed(swallowed(&servers.queue)));
        let audit = runtime.block_on(insist(async || gate.audit().await));
        assert_eq!(audit.busy_groups, [""; 0], "nothing runs, so the audit is of the whole");
        self.fleet.journal.write(Event::Left { running, ready, parked, set_aside, audit: audit.faults });
    }
}

/// What the history says of the first violations' jobs.
fn evidence(entries: &[Entry], violations: &[Violation]) -> String {
    let mut lines = Vec::new();
    for violation in violations.iter().take(5) {
        lines.push(format!("{violation:?}"));
        let Some(id) = violation.job() else { continue };
        let mut runs = HashSet::new();
        entries.iter().for_each(|entry| match entry.event {
            Event::Started { job, run, .. } if job == id => drop(runs.insert((entry.by, run))),
            _ => {}
        });
        let mut story = Vec::from_iter(entries.iter().filter_map(|Entry { at, by, event }| {
            let what = match event {
                Event::Sending { lane, jobs, bypass } if jobs.contains(&id) => {
                    format!("sent to {lane:?}, bypass {bypass}")
                }
                Event::Answered(answers) => format!("{:?}", answers.iter().find(|(job, _)| *job == id)?.1),
                Event::Took(jobs) if jobs.contains(&id) => "taken".into(),
                Event::Started { job, .. }
                | Event::NotRun(job, _)
                | Event::PutBackFailed(job)
                | Event::Aborted(job)
                    if *job == id =>
                {
                    format!("{event:?}")
                }
                Event::Ended(run)
                | Event::Failed(run)
                | Event::Cancelled(run)
                | Event::BackedOff(run)
                | Event::LostLease(run)
                    if runs.contains(&(*by, *run)) =>
                {
                    format!("{event:?}")
                }
                Event::Died(process) if runs.iter().any(|(by, _)| by == process) => format!("{event:?}"),
                _ => return None,
            };
            Some(format!("  {at} process {by}: {what}"))
        }));
        story.sort();
        lines.extend(story);
    }
    lines.join("\n")
}

impl Storm {
    /// Panics if a promise is broken, and then keeps the journals and logs.
    pub fn run(self) -> Outcome {
        let mut servers = Servers::start(self.topology);
        let mut fleet = Fleet::new(servers.state_url(), servers.queue_proxy.url());
        (fleet.setup.seed, fleet.setup.permits) = (self.seed, true);
        let slowness: u32 = super::setting("JOBGATE_FAULTS_SLOWNESS", 1);
        (fleet.setup.lease, fleet.setup.timeout) = (fleet.setup.lease * slowness, fleet.setup.timeout * slowness);
        fleet.folder.disable_cleanup(true);
        println!("{self:?} writes to {}", fleet.folder.path().display());

        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
        let gate = runtime.block_on(insist(async || fleet.setup.builder().connect().await));
        let stage = Stage { storm: self, fleet: &fleet, runtime: &runtime, gate: &gate, faults: Mutex::default() };
        let roles = ROLES.into_iter().flat_map(|(role, count)| std::iter::repeat_n(role, count));
        let mut processes = Vec::from_iter(roles.map(|role| fleet.start(role)));
        let nodes = servers.state_nodes();
        std::thread::scope(|threads| {
            threads.spawn(|| stage.break_processes(&mut processes));
            threads.spawn(|| {
                stage.spread(2, self.redis_faults, self.topology.faults(), |fault, random| {
                    servers.inflict(fault, stage.begin(format!("{fault:?}"), random), random);
                });
            });
            stage.spread(3, self.controls, CONTROLS.into(), |control, random| {
                runtime.block_on(controls::apply(control, &gate, &fleet, &nodes, random));
            });
        });
        stage.wait_for_jobs(self.jobs);
        stage.drain(&servers, processes);

        let faults = stage.faults.into_inner().unwrap();
        let history = fleet.history();
        let verdict = check(&history.entries, fleet.setup.lease);
        let broken = &verdict.violations;
        assert!(broken.is_empty(), "{} violations in {self:?}:\n{}", broken.len(), evidence(&history.entries, broken));
        drop(history);
        fleet.folder.disable_cleanup(false);
        Outcome { tally: verdict.tally, faults }
    }
}
