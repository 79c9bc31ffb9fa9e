//! The steps in which something goes wrong for a process.

use super::{Check, ensure, plain::LEASE, world::World};
use crate::{
    Limit,
    store::{ids::SemaphoreId, op::Op, setting::Setting},
};

impl World {
    /// Consumers take jobs and die, twice over.
    pub async fn crash_loop(&mut self) -> Check {
        for _ in 0..2 {
            self.push(false);
            self.work(0, 9, 0).await?;
            for _ in 0..4 {
                self.advance(LEASE / 2).await.and(self.tend().await)?;
            }
        }
        Ok(())
    }

    /// A short pause is set in the very call in which ready jobs are claimed.
    pub async fn pause_beside_claims(&mut self) -> Check {
        let pause = Setting::Override(Some(Limit::Paused), Some(5));
        self.notes.push(Op::Set(SemaphoreId::group(), pause, None));
        self.work(0, 3, 0).await
    }

    /// An earlier call arrives again.
    pub async fn replay(&mut self) -> Check {
        let process = self.random.usize(..self.processes.len());
        let calls = &self.processes[process].calls;
        let Some(number) = calls.len().checked_sub(self.random.usize(..3)).filter(|number| *number > 0) else {
            return Ok(());
        };
        let ((ops, outcomes), last) = (calls[number - 1].clone(), calls.len());
        let reply = self.send(process, number, &ops, true).await;
        ensure!(reply.is_ok() == (number == last), "call {number} of {last} came again: {reply:?}");
        ensure!(reply.is_err() || reply.is_ok_and(|reply| reply.outcomes == outcomes), "a repeat got another answer");
        ensure!(self.read().await? == self.stored, "a repeated call changed something");
        Ok(())
    }

    /// A consumer gives a job up, before or after it starts, and perhaps only once its lease has run out.
    pub async fn abandon(&mut self) -> Check {
        let Some((place, job)) = self.running_job() else { return Ok(()) };
        let (lane, copy) = (self.plain.jobs[&job].lane.clone(), self.spent[&job].clone());
        for _ in 0..if self.one_in(4) { 4 } else { 0 } {
            self.advance(LEASE / 2).await.and(self.tend().await)?;
        }
        let unstarted = self.random.bool().then(|| self.entry(&job));
        self.call(vec![Op::Abandon { place, lane, copy, unstarted }]).await.map(drop)
    }

    /// A process repeats a release, in case a failover has lost it.
    pub async fn release_again(&mut self) -> Check {
        let ended = Vec::from_iter(self.holds.iter().filter(|place| !self.plain.leases.contains_key(place)).cloned());
        let Some(place) = self.pick(&ended[ended.len().saturating_sub(4)..]) else { return Ok(()) };
        self.call(vec![Op::ReleaseAgain(place.holder, vec![place.index])]).await.map(drop)
    }

    /// A copy leaves the queue without a claim: the runner refuses it, or it runs during an outage.
    pub async fn bypass_the_claim(&mut self) -> Check {
        let Some(position) = self.queue.iter().position(|queued| !queued.is_retry) else { return Ok(()) };
        let Some(copy) = self.queue.remove(position).copy else { return Ok(()) };
        let op = if self.random.bool() { Op::Ran(copy) } else { Op::Reject(copy, "undeliverable", String::new()) };
        self.call(vec![op]).await.map(drop)
    }
}
