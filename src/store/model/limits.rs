//! After each call: is every limit kept, is no slot idle beside a backlog, and do the reports agree?

use super::{
    Check,
    asking::TOKEN,
    compare::Moves,
    ensure,
    plain::{State, path},
    told,
    world::{WORKERS, World},
};
use crate::{
    Level, Presence,
    store::{
        ids::{CopyId, SemaphoreId},
        op::Op,
        outcome::{Claimed, Outcome},
        reply::Reply,
    },
};

impl World {
    /// Strays narrow the window. A copy may count as one only if it is void and may still be in the queue.
    pub async fn check_strays(&mut self, ops: &[Op], reply: &Reply) -> Check {
        for (op, outcome) in ops.iter().zip(&reply.outcomes) {
            match (op, outcome) {
                (Op::Claim(claim, _), Outcome::Claimed(Claimed::Void | Claimed::Granted(_) | Claimed::Parked)) => {
                    self.unheard_of.remove(&claim.copy)
                }
                (Op::Stray(copy, Presence::Gone), _) => self.unheard_of.remove(copy),
                _ => false,
            };
        }
        self.unheard_of.extend(reply.pushes.iter().map(|push| push.copy.clone()));
        let strays: Vec<String> = self.redis(redis::cmd("ZRANGE").arg(self.store.key("strays")).arg(0).arg(-1)).await?;
        self.plain.strays = strays.len() as i64;
        for copy in strays.into_iter().map(CopyId) {
            let is_void = !self.plain.jobs[copy.job_id()].valid.contains(&copy);
            ensure!(is_void && self.unheard_of.contains(&copy), "{copy:?} takes up the window, but is no stray");
        }
        Ok(())
    }

    pub fn check_limits(&mut self, moves: &Moves) -> Check {
        let plain = &mut self.plain;
        let group = SemaphoreId::group();
        for id in moves.admitted.iter().flat_map(path) {
            ensure!(
                plain.held(&id) <= plain.limit(&id),
                "{id:?} admitted a job over its limit of {}",
                plain.limit(&id)
            );
        }
        let window = i64::from(plain.rules.group.window.unwrap());
        ensure!(moves.resumed.is_empty() || plain.ready(&group) <= window, "more than a window of jobs is ready");
        for (id, cost) in moves.started.iter().flat_map(|(lane, cost)| path(lane).map(|id| (id, *cost))) {
            ensure!(plain.held(&id) - plain.ready(&id) <= plain.limit(&id), "{id:?} started a job over its limit");
            let (now, rate) = (plain.now, plain.rate(&id));
            let controls = plain.controls(&id);
            // A start needs one token, whatever it then costs.
            let mut taken = 1;
            for (since, cost) in controls.starts.iter().rev() {
                taken += cost;
                let allowed = |rate: crate::Rate| u64::from(rate.burst()) + (now - since + 20) / TOKEN;
                ensure!(rate.is_none_or(|rate| taken <= allowed(rate)), "{id:?} is over its rate");
            }
            controls.starts.push((now, cost));
        }
        moves.started.iter().for_each(|(lane, cost)| plain.pay(lane, cost - 1));
        let plain = &self.plain;
        for lane in self.lanes.iter().filter(|lane| self.settled && !self.stored.stalled.contains(lane)) {
            let (path, parked) = (path(lane), plain.parked(lane));
            let free = path.iter().all(|id| plain.has_room(id)) && plain.rules.group.max_queue_depth.is_none();
            ensure!(
                parked.is_empty() || !free || self.may_be_behind_a_reservation(lane),
                "{lane:?} has a backlog beside free slots"
            );
            let over = path.iter().find(|id| plain.ready(id) > 0 && plain.held(id) > plain.limit(id));
            ensure!(over.is_none(), "{over:?} keeps ready jobs over its limit");
            let wait = plain.worker_rule(lane.worker()).max_wait.zip(parked.first());
            ensure!(
                wait.is_none_or(|(wait, first)| plain.jobs[first].parked_at + wait > plain.now),
                "{lane:?} waits too long"
            );
        }
        Ok(())
    }

    pub async fn check_reports(&mut self) -> Check {
        if self.audits {
            let findings = told(self.store.audit(&WORKERS).await)?;
            ensure!(findings.whole && findings.faults.is_empty(), "the audit found {:?}", findings.faults);
        }
        let status = told(self.store.status("G", &WORKERS).await)?;
        for worker in &status.workers {
            let limit = Some(i64::from(worker.limit)).filter(|limit| *limit >= 0).unwrap_or(i64::MAX);
            ensure!(
                limit == self.plain.limit(&SemaphoreId::worker(&worker.name)),
                "{} has the limit {limit}",
                worker.name
            );
        }
        let width = self.plain.width(&self.lanes);
        ensure!(
            !self.settled || status.total.width as i64 == width,
            "the width is {}, not {width}",
            status.total.width
        );

        // An idle key leaves Redis and takes its answer along, unless a control keeps it.
        for key in self.lanes.iter().map(|lane| lane.semaphore(Level::Key)) {
            let alive = |state: &State| matches!(state, State::Parked | State::Ready(_) | State::Running);
            if self.plain.controls(&key).answer.is_some() && self.plain.count(&key, alive) == 0 {
                let kept: bool =
                    self.redis(redis::cmd("HEXISTS").arg(self.store.key("semaphores")).arg(&key.0)).await?;
                self.plain.controls(&key).answer.take_if(|_| !kept);
            }
        }
        Ok(())
    }
}
