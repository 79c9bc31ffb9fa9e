//! Moving a worker to another group.
//!
//! Its controls and what it has spent follow it at once. Its jobs stay where they are, and drain through the queue: a
//! consumer claims each in the old group, which knows whether that copy is to run, and then in the new one, which
//! admits it.

use super::core::Core;
use crate::{
    Error,
    protocol::{
        call::{
            op::Op,
            outcome::{Belongings, Outcome},
        },
        fleet::registry::Registry,
    },
    rules::plan::Plan,
};

/// Whether no other worker is in a worker's group, so that the controls on its keys are its own.
fn is_alone(view: &Registry, worker: &str, group: &str) -> bool {
    view.workers_of(group).all(|member| member == worker || view.workers.get(member).is_none_or(|home| home != group))
}

impl Core {
    /// Refuses rules that would move an ordered worker that has jobs, because its new jobs would pass those.
    pub async fn check_moves(&self, rules: &Plan) -> Result<(), Error> {
        let view = self.view.load_full();
        for (worker, plan) in rules.workers.iter().filter(|(_, plan)| plan.ordered) {
            let Some(from) = view.workers.get(worker).filter(|from| **from != plan.group) else { continue };
            if let jobs @ 1.. = self.session(from).store.ordered_jobs(worker).await? {
                let problem = format!(
                    "{worker:?} is ordered, and its new jobs would pass the {jobs} jobs that it has in the group \
                     {from:?}. Leave it there until it has none, counting those that are set aside"
                );
                return Err(Error::setting("in_group", problem));
            }
        }
        Ok(())
    }

    /// Moves each of these rules' workers that the registry has in another group, if it `may`. The rules must have
    /// been given to their sessions.
    pub async fn move_workers(&self, rules: &Plan, may: impl Fn(&str) -> bool) -> Result<(), Error> {
        let view = self.view.load_full();
        for (worker, plan) in &rules.workers {
            let Some(from) = view.workers.get(worker).filter(|from| **from != plan.group && may(worker)) else {
                continue;
            };
            // The new group has the controls and the rule before any job is sent there.
            let controls = self.session(from).store.belongings(worker, is_alone(&view, worker, from)).await?;
            self.arrive(worker, &plan.group, controls).await?;
            if let Some(declaration) = self.session(&plan.group).declaration_of(worker) {
                self.session(&plan.group).run(declaration).await?;
            }
            self.store.move_worker(worker, from, &plan.group, &rules.name).await?;
            log!(info, worker, from, to = plan.group, "a worker has moved to another group");
            self.leave(worker, from).await?;
        }
        Ok(())
    }

    async fn arrive(&self, worker: &str, group: &str, controls: Belongings) -> Result<(), Error> {
        let (limits, entries) = controls.into_iter().unzip();
        self.session(group).run(Op::Arrive { worker: worker.into(), limits, entries }).await
    }

    /// Tells a group that a worker has left it, and takes any control that it still has to where the worker is.
    /// Returns how many of the worker's jobs remain there.
    async fn leave(&self, worker: &str, group: &str) -> Result<u64, Error> {
        let leave = Op::Leave { worker: worker.into(), alone: is_alone(&self.view.load(), worker, group) };
        let (controls, remaining) = match self.session(group).call_and_settle(leave).await? {
            Outcome::Left { controls, remaining } => (controls, remaining),
            other => return Err(other.into_error()),
        };
        match self.read_view().await?.workers.get(worker) {
            Some(home) if !controls.is_empty() || home == group => self.arrive(worker, home, controls).await?,
            _ => {}
        }
        Ok(remaining)
    }

    /// Has the registry forget each group that a worker has left, once none of its jobs is there.
    pub async fn finish_moves(&self) -> Result<(), Error> {
        for (worker, group) in &self.view.load_full().former {
            if self.leave(worker, group).await? == 0 {
                self.store.drained(worker, group).await?;
            }
        }
        Ok(())
    }

    /// A `group` has said that a worker has moved. Finds out where to, or tells the group that it has not.
    pub async fn follow_move(&self, worker: &str, group: &str) -> Result<(), Error> {
        match self.read_view().await?.workers.get(worker) {
            Some(home) if home != group => Ok(()),
            _ => self.arrive(worker, group, Belongings::new()).await,
        }
    }
}
