//! What happens in the world: each step is one thing that a process, a queue or an operator does.
//! Those of producers and consumers are here, and the others in `mishaps` and `upkeep`.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::Duration,
};

use super::{
    Check,
    asking::MAX_BACK_OFFS,
    ensure,
    plain::{LEASE, State, path},
    told,
    world::{Delivery, WORKERS, World},
};
use crate::{
    Level, Limit, Rate,
    store::{
        declaration::{Declaration, GroupRule, SemaphoreRule, WorkerRule},
        ids::{CopyId, HolderId, LaneId, Place, SemaphoreId},
        inspect::Index,
        op::{Admission, Answer, Claim, Op, Says, Stage},
        outcome::{Claimed, Outcome, Rest, Submitted},
        setting::Setting,
    },
};

impl World {
    pub fn one_in(&mut self, chances: u8) -> bool {
        self.random.u8(..chances) == 0
    }

    pub fn pick<T: Clone>(&mut self, from: &[T]) -> Option<T> {
        self.random.choice(from).cloned()
    }

    pub fn lane(&mut self) -> LaneId {
        self.lanes[self.random.usize(..self.lanes.len())].clone()
    }

    pub fn limit(&mut self) -> Limit {
        self.pick(&[-1_i64, 0, 1, 1, 2, 2, 3, 5]).unwrap().try_into().unwrap()
    }

    pub fn rate(&mut self) -> Rate {
        Rate::new(1, Duration::from_millis(100)).unwrap().with_burst(self.random.u32(1..4)).unwrap()
    }

    fn semaphore_rule(&mut self) -> SemaphoreRule {
        SemaphoreRule { limit: (!self.one_in(3)).then(|| self.random.u32(1..5).into()), ..SemaphoreRule::default() }
    }

    pub async fn deploy(&mut self) -> Check {
        let keys =
            if self.one_in(2) { self.semaphore_rule() } else { SemaphoreRule { dynamic: true, ..Default::default() } };
        let own = if self.one_in(2) { self.semaphore_rule() } else { SemaphoreRule::default() };
        let window = self.pick(&[2, 4, 9, 9]);
        let group = GroupRule { own, keys, window, ask_every: 1000, answers_last: 2000, ..GroupRule::default() };
        let workers = WORKERS.map(|name| {
            let rule = WorkerRule {
                own: self.semaphore_rule(),
                discard: self.one_in(10),
                max_lane_backlog: self.one_in(4).then_some(4),
                max_wait: self.one_in(5).then_some(3000),
                recover: (name == "B").then_some(1),
                unique: self.asking.filter(|_| name == "B"),
                max_back_offs: self.asking.map(|_| MAX_BACK_OFFS),
                ..WorkerRule::default()
            };
            (name.to_owned(), rule, None)
        });
        self.advance(0).await?;
        let rules = Arc::new(Declaration { group, workers: workers.into() });
        let depth = Op::Set(SemaphoreId::group(), Setting::MaxQueueDepth(None), None);
        self.call(vec![Op::declare(rules), depth]).await.map(drop)
    }

    fn new_job(&mut self, lane: &LaneId, alone: bool) -> String {
        let (id, asks) = (format!("j{}", self.plain.jobs.len()), self.asks(lane, alone));
        self.plain.add_job(&id, lane, asks);
        id
    }

    /// An answer changes a limit, and the model checks limits at the end of a call: so only one
    /// that is alone in its call has any.
    fn admission(&mut self, lane: LaneId, alone: bool) -> Admission {
        let asks = alone && lane.key().is_some() && self.plain.rules.group.keys.dynamic && !self.one_in(6);
        let generation = if self.one_in(4) { 0 } else { self.generation };
        let answer = Answer { level: Level::Key, says: Says::Limit(self.limit()), fresh: self.one_in(4), generation };
        Admission { lane, ruled: true, answers: Vec::from_iter(asks.then_some(answer)) }
    }

    pub fn submit(&mut self, alone: bool) -> Op {
        let lane = self.lane();
        let most = if self.asking.is_some() && lane.worker() == "B" { 1 } else { 4 }; // a job with a name goes alone
        let ids: Vec<_> = (0..self.random.usize(1..=most)).map(|_| self.new_job(&lane, alone)).collect();
        Op::Submit(self.admission(lane, alone), ids.iter().map(|id| self.entry(id)).collect())
    }

    fn claim(&mut self, delivery: &Delivery, alone: bool) -> Op {
        let job =
            crate::Job::new(&delivery.job, "", "default", "[]").with_stamp(delivery.copy.as_ref().map(CopyId::stamp));
        let claim = Claim {
            admission: self.admission(self.plain.jobs[&delivery.job].lane.clone(), alone),
            job,
            fetched_at: self.plain.now,
            copy: delivery.copy.clone().unwrap_or(CopyId::new(self.plain.now, &delivery.job)),
            key_failure: None,
            asks: self.plain.jobs[&delivery.job].asks.clone(),
        };
        let stage = match self.random.u8(..8) {
            0 => Stage::Granted(
                Place {
                    holder: HolderId("reaped".into()),
                    index: 0,
                    kept: false,
                    past: Default::default(),
                    lane: None,
                },
                self.random.bool().then(|| claim.entry()),
            ),
            1..4 => Stage::WithEntry(claim.entry()),
            _ => Stage::WithoutEntry,
        };
        Op::Claim(Arc::new(claim), stage)
    }

    /// Pushes arrive, are lost, or stay on their way; and those that arrive may go unconfirmed.
    pub fn push(&mut self, faults: bool) {
        for (copy, since) in std::mem::take(&mut self.unpushed) {
            match if faults { self.random.u8(..16) } else { 15 } {
                _ if self.plain.now - since > 4 * LEASE => {}
                0 => {}
                1 => self.unpushed.push((copy, since)),
                fate => {
                    self.notes.extend((fate > 3).then(|| Op::Confirm(copy.clone())));
                    self.queue.push(Delivery { job: copy.job_id().into(), copy: Some(copy), is_retry: false });
                }
            }
        }
    }

    /// One batch, in the order in which a process sends it: releases, notes, then admissions.
    pub async fn work(&mut self, releases: usize, claims: usize, submits: usize) -> Check {
        let mut ops = Vec::new();
        for _ in 0..releases {
            let holds = if self.one_in(8) { self.holds.clone() } else { self.plain.leases.keys().cloned().collect() };
            ops.extend(self.pick(&holds).map(|place| Op::Release(place, self.lane())));
        }
        let job_of = |op: &Op| if let Op::Release(hold, _) = op { self.plain.leases.get(hold).cloned() } else { None };
        let ended: BTreeSet<_> = ops.iter().filter_map(job_of).map(|(job, _)| job).collect();
        ops.append(&mut self.notes);
        let (first, alone) = (ops.len(), claims + submits == 1);
        let mut taken: Vec<Delivery> = Vec::new();
        while taken.len() < claims
            && self.queue.first().is_some_and(|next| taken.iter().all(|other| other.job != next.job))
        {
            taken.push(self.queue.remove(0));
        }
        self.retries = taken.iter().filter(|taken| taken.is_retry).map(|taken| taken.job.clone()).collect();
        for delivery in &taken {
            ops.push(self.claim(delivery, alone));
        }
        for _ in 0..submits {
            ops.push(self.submit(alone));
        }
        let outcomes = self.call(ops.clone()).await?;
        for (op, outcome) in ops.iter().zip(&outcomes) {
            if let Outcome::Submitted(Submitted { rest: Some(Rest::Again), .. }) = outcome {
                self.call(vec![op.clone()]).await?;
            }
        }
        for ((op, outcome), delivery) in ops[first..].iter().zip(&outcomes[first..]).zip(taken) {
            match (op, outcome) {
                (_, Outcome::Claimed(Claimed::Again | Claimed::NeedsEntry)) => self.queue.insert(0, delivery),
                (Op::Claim(claim, _), Outcome::Claimed(Claimed::Parked)) if submits == 0 && self.one_in(6) => {
                    // The consumer never heard, and put its copy back.
                    self.queue.push(Delivery { copy: Some(claim.copy.clone()), is_retry: false, ..delivery });
                }
                (Op::Claim(claim, _), Outcome::Claimed(Claimed::Parked | Claimed::Void)) => {
                    self.notes.push(Op::Seen(claim.copy.clone()))
                }
                (Op::Claim(claim, _), Outcome::Claimed(Claimed::Granted(_))) => {
                    drop(self.spent.insert(delivery.job, claim.copy.clone()))
                }
                _ => {}
            }
        }
        // Some jobs fail, and the runner retries them with the old ticket inside.
        for job in ended {
            if self.spent.contains_key(&job) && self.one_in(5) {
                self.plain.leave(&job, State::Outside);
                self.queue.push(Delivery { copy: self.spent.get(&job).cloned(), job, is_retry: true });
            }
        }
        Ok(())
    }

    async fn renew(&mut self) -> Check {
        let latest = BTreeSet::from_iter(self.holds.iter().rev().take(12).map(|hold| hold.holder.clone()));
        let holders: Vec<_> = latest.into_iter().filter(|_| !self.one_in(4)).collect();
        if holders.is_empty() {
            return Ok(());
        }
        let lost = told(self.store.renew(Duration::from_millis(LEASE), &holders).await)?;
        for (position, holder) in holders.iter().enumerate() {
            ensure!(self.plain.renew(holder) != lost.contains(&position), "a renewal is wrong about {holder:?}");
        }
        self.check_leases().await
    }

    /// The answer to a claim came late, so the consumer asks whether it still stands.
    async fn claim_again(&mut self) -> Check {
        let Some((hold, job)) = self.running_job() else { return Ok(()) };
        let delivery = Delivery { copy: self.spent.get(&job).cloned(), job, is_retry: false };
        let Op::Claim(claim, _) = self.claim(&delivery, false) else { unreachable!() };
        self.call(vec![Op::Claim(claim.clone(), Stage::Granted(hold, Some(claim.entry())))]).await?;
        self.check_leases().await
    }

    async fn check_leases(&self) -> Check {
        let stored: BTreeMap<String, u64> =
            self.redis(redis::cmd("ZRANGE").arg(self.store.key("leases")).arg(&["0", "-1", "WITHSCORES"])).await?;
        let plain = self.plain.leases.iter().map(|(hold, (_, ends))| (hold.holder.0.to_string(), *ends)).collect();
        ensure!(stored == plain, "the leases end at {stored:?}, not {plain:?}");
        Ok(())
    }

    /// Jobs of one lane, from a producer without the gate, are fetched all at once.
    pub async fn burst(&mut self) -> Check {
        let lane = self.lane();
        for _ in 0..4 {
            let job = self.new_job(&lane, false);
            self.queue.insert(0, Delivery { job, copy: None, is_retry: true });
        }
        self.work(4, 4, 0).await
    }

    pub async fn step(&mut self) -> Check {
        self.push(true);
        if self.asking.is_some() {
            self.load_chunks(true).await?;
            match self.random.u8(..16) {
                0 | 1 => return self.report().await,
                2 => return self.permit().await,
                3 | 4 => return self.move_chunks().await,
                _ => {}
            }
        }
        let [few, some] = [self.random.usize(..3), self.random.usize(..4)];
        match self.random.u8(..112) {
            0..14 => self.work(0, 0, 1).await,
            14..26 => self.work(0, 1, 0).await,
            26..38 => self.work(1, 0, 0).await,
            38..54 => self.work(few, some, few / 2).await,
            54..58 => {
                let lane = self.lane();
                for _ in 0..=few {
                    let job = self.new_job(&lane, false);
                    self.queue.push(Delivery { job, copy: None, is_retry: true });
                }
                Ok(())
            }
            // A consumer dies between the queue and its claim, or is frozen there.
            58..60 => {
                let lost =
                    self.queue.iter().position(|queued| !queued.is_retry).map(|position| self.queue.remove(position));
                self.frozen.extend(lost.map(|delivery| (delivery, self.plain.now)));
                Ok(())
            }
            60 => {
                let woken = self.frozen.pop().filter(|(_, since)| self.plain.now - since < 50 * LEASE);
                self.queue.splice(..0, woken.map(|(delivery, _)| delivery));
                Ok(())
            }
            61..69 => self.advance([30, 150, 400, 550][some]).await.and(self.tend().await),
            69 => self.advance(3 * LEASE / 2).await.and(self.tend().await),
            70..73 => self.advance(120).await,
            73 => self.claim_again().await,
            74..77 => self.renew().await,
            77..87 => self.control().await,
            87..91 => self.purge().await,
            91..94 => self.replay().await,
            94 => self.deploy().await,
            97 | 98 => self.burst().await,
            96 => self.crash_loop().await,
            95 => {
                let lane = self.lane();
                let Admission { lane, answers, .. } = self.admission(lane, true);
                self.call(vec![Op::Answer(lane, answers)]).await.map(drop)
            }
            100..103 => self.abandon().await,
            103 => self.release_again().await,
            104 | 105 => self.bypass_the_claim().await,
            106 | 107 => self.ask().await,
            108 => self.record().await,
            109 => self.forget().await,
            110 | 111 => self.pause_beside_claims().await,
            _ => self.call(vec![Op::Continue]).await.map(drop),
        }
    }

    /// Lifts every limit and ends the faults. Every job must then run, and leave nothing behind.
    pub async fn drain(&mut self) -> Check {
        let group = GroupRule { window: Some(9), ..GroupRule::default() };
        let workers = WORKERS.map(|name| (name.to_owned(), WorkerRule::default(), None)).into();
        let mut ops = vec![Op::declare(Arc::new(Declaration { group, workers }))];
        for id in self.lanes.iter().flat_map(path).collect::<BTreeSet<_>>() {
            let mut settings =
                vec![Setting::Override(None, None), Setting::Rate(None, None), Setting::MaxQueueDepth(None)];
            settings.extend((id.level() == Level::Key).then_some(Setting::Weight(None)));
            if id.level() == Level::Worker {
                settings
                    .extend([Setting::Defer("operator".into(), None, None), Setting::Drop("operator".into(), false)]);
            }
            ops.extend(settings.into_iter().map(|setting| Op::Set(id.clone(), setting, None)));
        }
        self.call(ops).await?;
        let (mut fewest, mut idle_rounds) = (usize::MAX, 0);
        loop {
            let left = Vec::from_iter(
                self.plain.jobs.iter().filter(|(_, job)| job.state != State::Over).map(|(id, job)| (id, &job.state)),
            );
            if left.is_empty() && self.queue.is_empty() && self.notes.is_empty() {
                break;
            }
            idle_rounds = if left.len() < fewest { 0 } else { idle_rounds + 1 };
            fewest = fewest.min(left.len());
            ensure!(idle_rounds < 80, "these never ran: {left:?}");
            self.push(false);
            self.load_chunks(false).await?;
            if let Some(name) = self.stored.aside.first().cloned() {
                self.call(vec![Op::EndAside { names: vec![name], replay: true }]).await?;
                // Each job is replayed once, so these rounds end.
                idle_rounds = 0;
            } else if self.queue.is_empty() && self.plain.leases.is_empty() && self.notes.is_empty() {
                self.advance(LEASE / 2).await.and(self.tend().await).and(self.move_chunks().await)?;
            } else {
                self.work(12, 9, 0).await?;
            }
        }
        self.advance(200 * LEASE).await?;
        for _ in 0..24 {
            self.advance(LEASE / 2).await.and(self.tend().await).and(self.move_chunks().await)?;
        }
        let mut keys: Vec<String> = self.redis(redis::cmd("KEYS").arg("jobgate:*")).await?;
        keys.retain(|key| !key.contains(":call:") && !key.ends_with(":changes"));
        let mut fields: Vec<String> = self.redis(redis::cmd("HKEYS").arg(self.store.key("semaphores"))).await?;
        fields.sort();
        let marks = told(self.store.records(Index::Voids, 0, None).await)?;
        ensure!(marks.is_empty(), "left behind: {marks:?}");
        ensure!(
            keys.len() == 1 && fields == ["format", "g", "versions", "w:A", "w:B"],
            "left behind: {keys:?} {fields:?}"
        );
        Ok(())
    }
}
