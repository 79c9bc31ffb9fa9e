//! The steps of the resume loop and of operators.

use super::{Check, asking::MAX_WEIGHT, ensure, plain::path, told, world::World};
use crate::{
    Level, Presence, Priority,
    store::{
        ids::SemaphoreId,
        inspect::Index,
        op::{Answer, Op, Says},
        setting::{Note, Setting},
    },
};

impl World {
    /// A resume loop's turn, with a queue that tells the truth.
    pub async fn tend(&mut self) -> Check {
        self.call(vec![Op::Beat]).await?;
        let mut records = told(self.store.records(Index::Ready, 0, None).await)?;
        records.extend(told(self.store.records(Index::Voids, 0, Some(self.plain.now)).await)?);
        let verdict = |record: crate::store::inspect::Record| {
            let copy = record.landed.as_ref().unwrap_or(&record.name);
            let present = self.queue.iter().any(|queued| queued.copy.as_ref() == Some(copy));
            match record.void.or(record.confirmed) {
                Some(as_of) => Op::Located {
                    presence: if present { Presence::Present } else { Presence::Gone },
                    name: record.name,
                    as_of,
                },
                None => Op::Resend(record.name),
            }
        };
        let mut ops: Vec<_> = records.into_iter().rev().map(verdict).collect();
        for stray in told(self.store.records(Index::Strays, 0, Some(self.plain.now)).await)? {
            let present = self.queue.iter().any(|queued| queued.copy.as_ref() == Some(&stray.name));
            ops.push(Op::Stray(stray.name, if present { Presence::Present } else { Presence::Gone }));
        }
        self.call(ops).await.map(drop)
    }

    pub async fn control(&mut self) -> Check {
        let lane = self.lane();
        let (worker, source) = (lane.semaphore(Level::Worker), String::from("operator"));
        let any = path(&lane)[self.random.usize(..if lane.key().is_some() { 3 } else { 2 })].clone();
        let (id, setting) = match self.random.u8(..16) {
            3 if self.asking.is_some() && any.level() == Level::Key => {
                (any, Setting::Weight(Some(self.random.u32(1..=MAX_WEIGHT))))
            }
            0..=2 => (any, Setting::Override(Some(self.limit()), self.pick(&[None, Some(200), Some(900)]).unwrap())),
            3..=5 => (any, Setting::Override(None, None)),
            6 => (any, Setting::Unpause),
            7 | 8 => (any, Setting::Refresh(self.limit())),
            9 => (any, Setting::Rate(self.one_in(2).then(|| self.rate()), None)),
            10 | 11 => (
                worker,
                Setting::Defer(
                    source,
                    self.pick(&[None, None, None, Some(0.0), Some(1.0), Some(50.0)]).unwrap(),
                    self.pick(&[None, Some(200), Some(900)]).unwrap(),
                ),
            ),
            12 => (worker, Setting::Ramp(source, 840)),
            13 => (worker, Setting::Drop(source, self.one_in(4))),
            14 => (SemaphoreId::group(), Setting::MaxQueueDepth(self.one_in(3).then_some(3))),
            _ => {
                let op =
                    Op::Health { worker: lane.worker().into(), reading: self.random.u8(..3), period: 200, floor: 1 };
                return self.call(vec![op]).await.map(drop);
            }
        };
        let overtaken =
            matches!(setting, Setting::Refresh(_)) && id.level() == Level::Key && self.plain.rules.group.keys.dynamic;
        let answer =
            Answer { level: Level::Key, says: Says::Limit(self.limit()), fresh: true, generation: self.generation };
        let sets_a_rate = matches!(setting, Setting::Rate(Some(_), _));
        self.call(vec![Op::Set(id, setting, None)]).await?;
        // A rate binds only while jobs come fast.
        for _ in 0..if sets_a_rate { 6 } else { 0 } {
            self.push(false);
            self.work(4, 4, 1).await?;
        }
        if overtaken {
            self.call(vec![Op::Answer(lane, vec![answer])]).await?;
        }
        Ok(())
    }

    pub async fn purge(&mut self) -> Check {
        let lane = self.lane();
        let op = match self.random.u8(..5) {
            4 => match self.pick(&self.stored.ready.clone()) {
                Some(ticket) => Op::PurgeReady(ticket.1.clone(), ticket.1.job_id().into()),
                None => Op::Continue,
            },
            0 => Op::Purge { lane, cutoff: self.plain.now - 300 },
            1 => match self.pick(&self.stored.aside.clone()) {
                Some(first) => {
                    let names = self.stored.aside.iter().skip_while(|name| **name != first).take(2).cloned().collect();
                    Op::EndAside { names, replay: !self.one_in(3) }
                }
                None => Op::Continue,
            },
            // Often it stops halfway, and leaves the lane in two lists.
            _ => {
                let priority = self.pick(&Priority::ALL).filter(|_| self.asking.is_some()).unwrap_or_default();
                let entries = told(self.store.unsifted(&lane, priority, 3).await)?.unwrap_or_default().1;
                let verdicts = entries.iter().map(|entry| (entry.fingerprint().unwrap(), self.one_in(3))).collect();
                Op::Sift { lane, priority, purge: "purge".into(), first: true, verdicts }
            }
        };
        self.call(vec![op]).await.map(drop)
    }

    /// The resume loop asks the functions that are due, which are then not due for a while.
    pub async fn ask(&mut self) -> Check {
        let due = told(self.store.due_for_asking(self.plain.now, 9).await)?;
        self.call(due.iter().cloned().map(Op::Asked).collect()).await?;
        let still_due = told(self.store.due_for_asking(self.plain.now, 9).await)?;
        ensure!(due.iter().all(|id| !still_due.contains(id)), "{due:?} were asked, and {still_due:?} are still due");
        Ok(())
    }

    pub async fn record(&mut self) -> Check {
        let mut length = redis::cmd("LLEN");
        length.arg(self.store.key("changes"));
        let before: u64 = self.redis(&length).await?;
        let note = Note { what: Some("what".into()), who: "who".into(), why: "why".into(), unnamed: false };
        self.call(vec![Op::Record(SemaphoreId::group(), note)]).await?;
        ensure!(self.redis::<u64>(&length).await? == before + 1, "a note was not recorded once");
        Ok(())
    }

    /// An operator forgets a worker, with or without jobs, and the next deploy brings it back.
    pub async fn forget(&mut self) -> Check {
        let worker = self.lane().worker().into();
        self.call(vec![Op::Forget(worker)]).await?;
        self.deploy().await
    }
}

#[tokio::test]
async fn a_worker_that_is_given_a_job_in_the_call_that_forgets_it_keeps_its_counts() -> Check {
    let redis = crate::testing::TestRedis::start();
    let mut world = World::new(super::rig::empty_group(&redis, super::UNEDITED).await?, 0).await?;
    let Op::Submit(mut admission, entries) = world.submit(false) else { unreachable!() };
    admission.ruled = false;
    world.call(vec![Op::Forget(admission.lane.worker().into()), Op::Submit(admission, entries)]).await.map(drop)
}
