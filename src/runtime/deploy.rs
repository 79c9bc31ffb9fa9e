//! This process's say in which rules are in force: it lasts while the process is on the roster.

use std::{sync::Arc, time::Duration};

use tokio::time::{Instant, sleep};

use super::{core::Core, pace::paced};
use crate::{
    Error,
    protocol::{
        call::{declaration::Declaration, op::Op},
        fleet::roster::{Attendance, Live, Roll, process_of},
    },
    rules::plan::Plan,
};

/// A process stays on the roster for a lease, but at least this long, which bounds the traffic.
const SHORTEST_STAY: Duration = Duration::from_millis(1500);

const RETRY_AFTER: Duration = Duration::from_millis(250);

/// `Some` while the process is on the roster, with the last upset that its groups have been told of.
pub(crate) type Standing = tokio::sync::Mutex<Option<u64>>;

pub(crate) fn check_queue(has_queue: bool, plan: &Plan) -> Result<(), Error> {
    if !has_queue && !plan.workers.is_empty() {
        return Err(Error::setting("queue", "a gate with rules needs a queue to resume jobs to"));
    }
    Ok(())
}

impl Core {
    fn stay(&self) -> Duration {
        self.settings.lease.max(SHORTEST_STAY)
    }

    async fn attend(&self, what: Attendance, rules: &Plan) -> Result<Roll, Error> {
        Ok(self.store.attend(what, &rules.name, &self.session_name, self.stay()).await?)
    }

    /// Makes these rules the process's own, in place of any that it had.
    pub async fn adopt(&self, rules: Plan) -> Result<(), Error> {
        let (rules, mut standing) = (Arc::new(rules), self.standing.lock().await);
        if self.waiting.is_on() {
            self.plan.store(rules);
            return Ok(());
        }
        self.adopt_as(&mut standing, rules).await
    }

    /// The same, for a caller that has the standing locked.
    pub(super) async fn adopt_as(&self, standing: &mut Option<u64>, rules: Arc<Plan>) -> Result<(), Error> {
        self.read_view().await?;
        self.check_moves(&rules).await?;
        self.enter_workers(&rules).await?;
        self.read_view().await?;
        let roll = if rules.groups.is_empty() { None } else { Some(self.attend(Attendance::Stay, &rules).await?) };
        let had_a_say = std::mem::replace(standing, roll.as_ref().map(|roll| roll.live.upsets)).is_some();
        let live = Arc::new(roll.map(|roll| roll.live).unwrap_or_default());
        // A job may find a rule missing as soon as the set is in use, and its session then declares it.
        for (group, declaration) in &rules.groups {
            self.session(group).keep_declaration(declaration.workers(), &self.declaration(&rules, declaration, &live));
        }
        let old = self.plan.swap(rules.clone());
        self.reloads.send_replace(());
        let declaring = async { self.move_workers(&rules, |_| true).await.and(self.declare(&rules, live).await) };
        let declared = self.while_attending(&rules, declaring).await;
        if had_a_say && old.name != rules.name {
            self.while_attending(&rules, self.retire(&old)).await;
        }
        declared
    }

    /// Keeps the process on the roster during work that has the standing locked, however long that takes.
    async fn while_attending<T>(&self, rules: &Plan, work: impl Future<Output = T>) -> T {
        let attending = async {
            loop {
                sleep(self.stay() / 3).await;
                let _ = self.attend(Attendance::Stay, rules).await;
            }
        };
        tokio::select! {
            result = work => result,
            never = attending, if !rules.groups.is_empty() => never,
        }
    }

    fn declaration(&self, rules: &Plan, of_group: &Declaration, live: &Arc<Live>) -> Op {
        Op::declare(of_group, &rules.name, process_of(&self.session_name), live)
    }

    /// Tells each group what these rules say and who is live, so that it chooses its rules. A group
    /// whose shard is away is no error: it is told when it is back.
    async fn declare(&self, rules: &Plan, live: Arc<Live>) -> Result<(), Error> {
        let (view, live) = (self.view.load_full(), &live);
        let is_here = |worker: &str, group: &String| view.workers.get(worker).is_none_or(|home| home == group);
        let groups = rules.groups.iter().filter(|(group, rules)| rules.workers().any(|worker| is_here(worker, group)));
        let declarations = groups.map(|(group, declaration)| async move {
            match self.session(group).send(self.declaration(rules, declaration, live)).await {
                Ok(answered) => answered.into_result().map(drop),
                Err(refused) if refused.failure.is_lasting() => Err(refused.failure.into()),
                Err(_) => Ok(()),
            }
        });
        paced(Vec::from_iter(declarations)).await.into_iter().collect()
    }

    /// Gives up the say that these rules had. The last process of a rule set hands its groups to the other sets.
    async fn retire(&self, rules: &Plan) {
        let retired = async {
            let live = self.attend(Attendance::Leave, rules).await?.live;
            if !live.sets.is_empty() && !live.sets.contains_key(&rules.name) {
                self.declare(rules, Arc::new(live)).await?;
                self.flush().await?;
            }
            self.attend(Attendance::Gone, rules).await
        };
        if let Err(error) = retired.await {
            log!(warn, %error, "cannot withdraw this process's rules; they lose their say within a lease");
        }
    }

    /// Takes the process off the roster.
    pub async fn withdraw(&self) {
        let mut standing = self.standing.lock().await;
        if standing.take().is_some() {
            self.retire(&self.plan.load_full()).await;
        }
    }

    /// Says that the process is alive, and has the rules chosen again if another has died or state was lost.
    pub async fn keep_standing(self: Arc<Self>) {
        let period = self.stay() / 3;
        let (mut heard, mut wait, mut returned) = (Instant::now(), period, false);
        let mut loss_told = None;
        loop {
            sleep(wait).await;
            // A process that is always late must not keep the dead alive.
            let returns = !returned && heard.elapsed() > period * 2;
            let loss = if returns { loss_told } else { self.store.last_loss() };
            let what = match (returns, loss == loss_told) {
                (true, _) => Attendance::Return,
                (false, true) => Attendance::Stay,
                (false, false) => Attendance::Upset,
            };
            wait = match self.answer_roll(what).await {
                Ok(next_death) => {
                    (heard, returned, loss_told) = (Instant::now(), returns, loss);
                    next_death.map_or(period, |next| (next + RETRY_AFTER / 10).min(period))
                }
                Err(_) => RETRY_AFTER,
            };
        }
    }

    async fn answer_roll(&self, what: Attendance) -> Result<Option<Duration>, Error> {
        let mut standing = self.standing.lock().await;
        let (Some(settled), rules) = (*standing, self.plan.load_full()) else { return Ok(None) };
        let Roll { joined, next_death, live } = self.attend(what, &rules).await?;
        let acts_for_its_set = live.sets.get(&rules.name) == Some(&self.session_name);
        // A worker goes back to this process's group once the processes that moved it are gone.
        let view = self.view.load_full();
        let is_unclaimed = |worker: &str| view.movers.get(worker).is_none_or(|set| !live.sets.contains_key(set));
        self.while_attending(&rules, self.move_workers(&rules, |worker| acts_for_its_set && is_unclaimed(worker)))
            .await?;
        if joined || acts_for_its_set && live.upsets != settled {
            *standing = Some(live.upsets);
            self.while_attending(&rules, self.declare(&rules, Arc::new(live))).await?;
        }
        Ok(Some(next_death))
    }
}
