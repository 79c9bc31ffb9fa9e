//! Why a scope's jobs wait: everything that is in their way, and the commands that would change it.

use super::{
    ready::{PROMPTLY, Waiting},
    reasons::{Rank, Reason, Semaphore, jobs},
};
use crate::{
    Cause, Error, Explanation, GroupStatus, LaneStatus, Level, ScopeStatus, Status,
    admin::controls::scope::{Scope, Target},
    protocol::{ids::LaneId, reports::inspect::PAGE},
    types::{
        name::{Word, command_line},
        report::Rough,
    },
};

/// How many reasons are given for jobs other than those of the longest lane.
const OTHERS_NAMED: usize = 5;

/// What is known of a scope that is being explained.
struct Inquiry<'a> {
    scope: &'a Scope,
    target: Target,
    group: GroupStatus,
    here: ScopeStatus,
    /// Its key, or else its group's largest.
    keys: Vec<ScopeStatus>,
}

fn resume_loop() -> String {
    command_line("resume-loop", &[], "")
}

impl Inquiry<'_> {
    fn semaphore<'a>(&'a self, status: &'a ScopeStatus) -> Semaphore<'a> {
        Semaphore { group: &self.group.total.name, status }
    }

    fn workers(&self) -> impl Iterator<Item = &ScopeStatus> {
        self.group.workers.iter().filter(|worker| self.target.worker.as_ref().is_none_or(|one| *one == worker.name))
    }

    /// The group's own semaphore, which a worker that is its own group does not use.
    fn whole(&self) -> Option<&ScopeStatus> {
        Some(&self.group.total).filter(|total| total.level == Level::Group)
    }

    /// The scope's lanes that have a backlog, among the keys that were read.
    fn lanes(&self) -> impl Iterator<Item = (&ScopeStatus, &LaneStatus)> {
        let lanes = self.keys.iter().flat_map(|key| key.lanes.iter().map(move |lane| (key, lane)));
        lanes.filter(|(_, lane)| lane.parked > 0 && self.target.worker.as_ref().is_none_or(|one| *one == lane.worker))
    }

    async fn resume_loop_is_alive(&self) -> Result<bool, Error> {
        let since_resume_pass = self.scope.gate.core.store.since_last_pass().await?;
        Ok(Status { since_resume_pass, ..Status::default() }.resume_loop_is_alive())
    }

    async fn unfetched(&self, waiting: Waiting) -> Result<Vec<Reason>, Error> {
        let mut reasons = vec![Reason::new(Rank::Unattended, waiting.in_words(self.group.total.running > 0), None)];
        if !waiting.confirmed && !self.resume_loop_is_alive().await? {
            let text =
                "the oldest of them may never have reached its queue, and no resume loop is alive to push it again";
            reasons.push(Reason::new(Rank::Unattended, text.into(), resume_loop()));
        }
        Ok(reasons)
    }

    /// The window of ready jobs, and the depth of the job queue. `is_held` is whether something else is in the way.
    async fn crowding(&self, worker: &ScopeStatus, cause: Option<Cause>, is_held: bool) -> Result<Vec<Reason>, Error> {
        let mut reasons = Vec::new();
        if self.group.window_is_full || cause == Some(Cause::Window) {
            let text = format!("the window of ready jobs is full: {}", jobs(self.group.total.ready, "waits", "wait"));
            reasons.push(Reason::new(Rank::Busy, text + " for more consumers", None));
        }
        let Some(depth) = self.group.max_queue_depth else { return Ok(reasons) };
        let text = format!("the backlog drains only while the job queue holds fewer than {depth} jobs");
        reasons.push(match worker.inner.queue_room.filter(|room| *room <= 0) {
            Some(room) => {
                let found = depth.saturating_add(room.unsigned_abs());
                let deeper = format!("--to {}", found.saturating_mul(2));
                let command = command_line("queue-depth", &[&self.group.total.name], &deeper);
                Reason::new(Rank::Busy, format!("{text}, and it last held {found}"), command)
            }
            None if is_held || cause != Some(Cause::QueueDepth) => Reason::new(Rank::Aside, text, None),
            None if self.resume_loop_is_alive().await? => Reason::new(Rank::Busy, text, None),
            None => Reason::new(Rank::Unattended, text + ", and no resume loop is alive to measure it", resume_loop()),
        });
        Ok(reasons)
    }

    /// For a lane that has room at this instant. Behind a rate, that is so between two starts.
    async fn despite_room(&self, path: &[&ScopeStatus]) -> Result<Reason, Error> {
        let semaphores = Vec::from_iter(path.iter().map(|status| self.semaphore(status)));
        let rates = semaphores.iter().filter_map(|semaphore| Some((semaphore, semaphore.tightest_rate()?)));
        Ok(match rates.min_by_key(|(_, tightest)| tightest.left) {
            Some((semaphore, tightest)) if self.resume_loop_is_alive().await? => semaphore.at_rate(tightest),
            _ => {
                Reason::new(Rank::Unattended, "there is room, but no resume loop has pushed them".into(), resume_loop())
            }
        })
    }

    /// Everything that keeps a worker's jobs waiting in this lane, or in one that was not read.
    async fn of_lane(
        &self,
        worker: &ScopeStatus,
        at: Option<(&ScopeStatus, &LaneStatus)>,
    ) -> Result<Vec<Reason>, Error> {
        let (key, blocker) = (at.map(|(key, _)| key), at.and_then(|(_, lane)| lane.blocked_by.as_ref()));
        let path = Vec::from_iter([key, Some(worker), self.whole()].into_iter().flatten());
        let (mut reasons, mut full) = (Vec::new(), Vec::new());
        for &status in &path {
            let mut found = self.semaphore(status).reasons();
            if found.is_empty() && blocker.is_some_and(|by| by.level == Level::Key && by.cause == Cause::Limit) {
                found.extend((status.level == Level::Key).then(|| self.semaphore(status).reserved(status.lanes.len())));
            }
            full.extend(found.iter().any(|reason| reason.rank > Rank::Stopped).then_some(status.level));
            // The widest stop comes first, and the narrowest limit.
            let (stops, limits): (Vec<_>, Vec<_>) = found.into_iter().partition(|reason| reason.rank == Rank::Stopped);
            reasons.splice(..0, stops);
            reasons.extend(limits);
        }
        if let Some(trouble) = at.and_then(|(_, lane)| lane.stalled.as_deref()) {
            let text = trouble.escape_debug().to_string();
            reasons.insert(0, Reason::new(Rank::Stopped, text, command_line("doctor", &[], "")));
        }
        let cause = blocker.map(|by| by.cause);
        reasons.extend(self.crowding(worker, cause, !reasons.is_empty()).await?);

        let fills_group = full.contains(&Level::Group) || self.group.window_is_full || cause == Some(Cause::Window);
        let holds_a_slot = |lane: &LaneId| {
            fills_group
                || full.contains(&Level::Worker) && lane.worker() == worker.name
                || full.contains(&Level::Key) && lane.key() == key.map(|key| &*key.name)
        };
        if fills_group || !full.is_empty() {
            if self.group.total.ready > 0
                && let Some(waiting) = Waiting::find_late(&self.target, &holds_a_slot).await?
            {
                reasons.extend(self.unfetched(waiting).await?);
            }
            if self.group.has_dead_lease && !self.resume_loop_is_alive().await? {
                let text = "a dead process still holds slots, and no resume loop is alive to take them back";
                reasons.push(Reason::new(Rank::Unattended, text.into(), resume_loop()));
            }
        }
        if reasons.iter().all(|reason| reason.rank == Rank::Aside) {
            let list = command_line("jobs", &[&worker.name], "--state parked");
            reasons.push(match at {
                Some(_) => self.despite_room(&path).await?,
                None => Reason::new(Rank::Busy, format!("their own keys hold them back, which `{list}` lists"), None),
            });
        }
        let shares_slots = full.iter().any(|level| matches!(level, Level::Worker | Level::Group));
        reasons.extend(at.into_iter().flat_map(|(_, lane)| order_in(lane, shares_slots)));
        Ok(reasons)
    }

    /// What stops the scope's other workers and keys.
    fn of_others(&self, worker: &ScopeStatus, key: Option<&ScopeStatus>) -> Vec<Reason> {
        let has_backlog = |other: &ScopeStatus| match self.target.key {
            Some(_) => self.lanes().any(|(_, lane)| lane.worker == other.name),
            None => other.parked > 0,
        };
        let workers = self.workers().filter(|other| other.name != worker.name && has_backlog(other));
        let mut keys = Vec::from_iter(self.lanes().map(|(other, _)| other));
        keys.dedup_by(|a, b| std::ptr::eq(*a, *b));
        keys.retain(|other| key.is_none_or(|key| !std::ptr::eq(*other, key)));
        let of_keys = keys.iter().map(|key| self.semaphore(key).reasons()).filter(|found| !found.is_empty());
        let (busy, held): (Vec<_>, Vec<_>) = of_keys.partition(|found| found.iter().all(|of| of.rank == Rank::Busy));

        let mut all = Vec::from_iter(workers.flat_map(|other| self.semaphore(other).reasons()));
        all.extend(held.into_iter().flatten());
        all.sort_by_key(|reason| reason.rank);
        let unnamed = all.len().saturating_sub(OTHERS_NAMED) + busy.len();
        let mut named = Vec::from_iter(all.into_iter().take(OTHERS_NAMED).map(Reason::aside));
        if unnamed > 0 {
            let status = command_line("status", &[&self.group.total.name], "");
            named.push(Reason::new(
                Rank::Aside,
                format!("other lanes wait at limits of their own: see `{status}`"),
                None,
            ));
        }
        named
    }

    async fn with_backlog(&self, worker: &ScopeStatus, parked: u64) -> Result<(String, Vec<Reason>), Error> {
        let longest = self.lanes().min_by_key(|(_, lane)| (lane.stalled.is_none(), !lane.parked));
        let worker =
            self.workers().find(|of| longest.is_some_and(|(_, lane)| lane.worker == of.name)).unwrap_or(worker);
        let mut reasons = self.of_lane(worker, longest).await?;
        reasons.extend(self.of_others(worker, longest.map(|(key, _)| key)));
        if reasons.iter().all(|reason| reason.rank != Rank::Unattended) && self.group.urgency >= Some(PROMPTLY) {
            let by = self.target.session.store.clock.now().saturating_sub(PROMPTLY.as_millis() as u64);
            if let Some(waiting) = Waiting::find(&self.target, by, &|lane| self.target.covers(lane)).await? {
                reasons.extend(self.unfetched(waiting).await?.into_iter().map(Reason::aside));
            }
        }
        reasons.extend(self.workers().flat_map(|worker| self.semaphore(worker).dropping()).map(Reason::aside));

        let oldest = self.lanes().filter_map(|(_, lane)| lane.oldest_wait).max();
        let oldest = if self.target.key.is_some() { oldest } else { self.here.oldest_wait.or(oldest) };
        let oldest = oldest.map(|wait| format!(", the oldest for {},", Rough(wait))).unwrap_or_default();
        let which = match longest {
            Some((_, lane)) if lane.parked < parked && lane.stalled.is_some() => {
                format!(" and a lane of {} waits", lane.parked)
            }
            Some((_, lane)) if lane.parked < parked => format!(" and the longest lane, of {}, waits", lane.parked),
            _ => String::new(),
        };
        Ok((format!("{}{oldest}{which} because", jobs(parked, "is parked", "are parked")), reasons))
    }

    async fn without_backlog(&self) -> Result<(String, Vec<Reason>), Error> {
        let mut reasons = Vec::from_iter(self.workers().flat_map(|worker| self.semaphore(worker).dropping()));
        let key = self.target.key.as_ref().map(|_| &self.here);
        let path = self.whole().into_iter().chain(self.workers()).chain(key);
        let found = path.flat_map(|status| self.semaphore(status).reasons());
        reasons.extend(found.filter(|reason| reason.rank <= Rank::Throttled));
        let now = self.target.session.store.clock.now();
        let waiting = match self.here.ready {
            0 => None,
            _ => Waiting::find(&self.target, now, &|lane| self.target.covers(lane)).await?,
        };
        let head = match waiting {
            Some(waiting) if waiting.age >= PROMPTLY => {
                reasons.extend(self.unfetched(waiting).await?);
                "No job is parked, but".into()
            }
            Some(waiting) => {
                let text = format!("{} in {} for a consumer", jobs(self.here.ready, "waits", "wait"), waiting.place());
                reasons.push(Reason::new(Rank::Unattended, text, None));
                "No job is parked, but".into()
            }
            None if !reasons.is_empty() => "No job is waiting, but".into(),
            None if self.here.running == 0 => {
                let key = if key.is_some() { "the key " } else { "" };
                format!("No job is waiting: {key}{} is idle.", Word(&self.here.name))
            }
            None => {
                let limit =
                    u64::try_from(i64::from(self.here.limit)).map_or("no limit".into(), |n| format!("a limit of {n}"));
                format!("No job is waiting: {} under {limit}.", jobs(self.here.running, "is running", "are running"))
            }
        };
        Ok((head, reasons))
    }

    /// What may be why a job is missing, rather than waiting.
    async fn missing_jobs(&self) -> Vec<Reason> {
        let (name, mut texts) = (&*self.group.total.name, Vec::new());
        if self.scope.redis_is_full().await.unwrap_or_default() {
            texts.push("the state Redis is full, so no new job can park".into());
        }
        if self.group.set_aside > 0 {
            let set_aside = jobs(self.group.set_aside, "that is set aside", "that are set aside");
            texts.push(format!("{} has {set_aside}: {}", Word(name), how_to_deal_with_set_aside(&[name])));
        }
        let unique = self.workers().filter(|worker| worker.unique).take(OTHERS_NAMED);
        texts.extend(unique.map(|of| format!("jobs of {} are unique, so a duplicate is not added", Word(&of.name))));
        texts.into_iter().map(|text| Reason::new(Rank::Aside, text, None)).collect()
    }
}

/// What decides which of a lane's jobs is next, and how soon the lane's turn comes.
fn order_in(lane: &LaneStatus, shares_slots: bool) -> impl Iterator<Item = Reason> + use<> {
    let (high, low, permits) = (lane.parked_high, lane.parked_low, lane.waiting_permits);
    let texts = [
        (high > 0)
            .then(|| format!("in that lane {} first", jobs(high, "of high priority goes", "of high priority go"))),
        (low > 0).then(|| format!("in that lane {} last", jobs(low, "of low priority goes", "of low priority go"))),
        (permits > 0).then(|| format!("callers that wait for a permit count as {permits} of that lane's jobs")),
        (shares_slots && lane.weight > 1)
            .then(|| format!("that lane shares the slots with a weight of {}", lane.weight)),
    ];
    texts.into_iter().flatten().map(|text| Reason::new(Rank::Aside, text, None))
}

/// The commands for the jobs that are set aside in this group, worker or key.
pub(crate) fn how_to_deal_with_set_aside(names: &[&str]) -> String {
    format!(
        "`{}` says why, `{}` tries again, and `{}` discards",
        command_line("jobs", names, "--state set-aside"),
        command_line("replay", names, ""),
        command_line("purge", names, "--set-aside")
    )
}

/// The commands that lift these reasons. No limit is raised where a job would not start for it.
fn commands(reasons: &[Reason]) -> Option<String> {
    let in_the_way = || reasons.iter().filter(|reason| reason.rank < Rank::Aside);
    let raising_helps = in_the_way().all(|reason| reason.command.is_some() && reason.rank != Rank::Unattended);
    let mut commands = Vec::new();
    for reason in in_the_way().filter(|reason| raising_helps || reason.rank <= Rank::Unattended) {
        commands.extend(reason.command.as_deref().filter(|command| !commands.contains(command)));
    }
    (!commands.is_empty()).then(|| commands.join(" && "))
}

impl Scope {
    /// The stops that are set on its group or its workers rather than on it, each with the command that lifts it.
    #[cfg(feature = "cli")]
    pub(crate) fn other_stops(&self, group: &GroupStatus) -> Vec<String> {
        let names_the_group = group.workers.iter().all(|worker| worker.name != self.name);
        let whole = Some(&group.total).filter(|total| total.level == Level::Group);
        let workers = group.workers.iter().filter(|worker| names_the_group || worker.name == self.name);
        let others = whole.into_iter().chain(workers).filter(|of| self.key.is_some() || of.name != self.name);
        let reasons = others.flat_map(|status| Semaphore { group: &group.total.name, status }.reasons());
        reasons.filter(|reason| reason.rank == Rank::Stopped).map(|reason| reason.aside().text).collect()
    }

    /// Why its jobs wait. It names everything that is in the way of the longest lane, the cause that
    /// decides first, and then what stops other lanes.
    ///
    /// If jobs that have only just become ready hold the slots, it watches them for up to a second, to
    /// see whether a consumer fetches them. Dropping the future has no effect.
    pub async fn why(&self) -> Result<Explanation, Error> {
        let (target, group, here) = (self.target().await?, self.group_status().await?, self.status().await?);
        if here.controls.is_empty() {
            self.need_keys(&target).await?;
        }
        let keys = match target.key {
            Some(_) => vec![here.clone()],
            None if here.parked > 0 => self.keys(0, PAGE).await?,
            None => Vec::new(),
        };
        let inquiry = Inquiry { scope: self, target, group, here, keys };
        let of_lanes = inquiry.lanes().map(|(_, lane)| lane.parked).sum();
        let parked = if self.key.is_some() { of_lanes } else { inquiry.here.parked };
        let (mut sentence, mut reasons) = match inquiry.workers().max_by_key(|worker| worker.parked) {
            Some(worker) if parked > 0 => inquiry.with_backlog(worker, parked).await?,
            _ => inquiry.without_backlog().await?,
        };
        if let Some(doubt) = self.doubt_about_key().await? {
            sentence = format!("No job is waiting, as {doubt}");
        }
        reasons.extend(inquiry.missing_jobs().await);
        reasons.sort_by_key(|reason| reason.rank);
        for reason in &reasons {
            let also = if sentence.ends_with(['.', '?']) { " Also," } else { "" };
            sentence += &format!("{also} {}.", reason.text);
        }
        Ok(Explanation { sentence, command: commands(&reasons) })
    }
}
