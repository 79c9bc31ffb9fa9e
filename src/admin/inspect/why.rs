//! Why a scope's jobs wait: everything that is in their way, and the commands that would change it.

use std::collections::BTreeMap;

use super::{
    ready::{PROMPTLY, Waiting},
    reasons::{Rank, Reason, Subject, jobs},
};
use crate::{
    Cause, Error, Explanation, GroupStatus, LaneStatus, Level, ScopeStatus, Status,
    admin::controls::scope::{Scope, Target},
    protocol::{
        ids::{LaneId, LimitId},
        reports::inspect::PAGE,
    },
    text::{Grouped, Key, Named, Plain, Rough, Word, command_line, how_to_deal_with_set_aside, set_aside_because},
};

/// With further keys a key has many lanes, so only this many of the largest keys are read.
const KEYS_WITH_MANY_LANES: usize = 10;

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

fn id_of(status: &ScopeStatus) -> LimitId {
    match status.level {
        Level::Group => LimitId::group(),
        Level::Worker => LimitId::worker(&status.name),
        Level::Key => LimitId::key_per(status.per.as_deref(), &status.name),
        Level::NoKey => LaneId::new(&status.name, None).key_limit(),
    }
}

impl Inquiry<'_> {
    fn subject<'a>(&'a self, status: &'a ScopeStatus) -> Subject<'a> {
        Subject { group: &self.group.total.name, status, lane: None }
    }

    fn workers(&self) -> impl Iterator<Item = &ScopeStatus> {
        self.group.workers.iter().filter(|worker| self.target.worker.as_ref().is_none_or(|one| *one == worker.name))
    }

    /// The group's own limit, which a worker that is its own group does not use.
    fn whole(&self) -> Option<&ScopeStatus> {
        Some(&self.group.total).filter(|total| total.level == Level::Group)
    }

    /// The scope's lanes that have a backlog, among the keys that were read. A lane comes once for each of its keys.
    fn lanes(&self) -> impl Iterator<Item = (&ScopeStatus, &LaneStatus)> {
        let lanes = self.keys.iter().flat_map(|key| key.lanes.iter().map(move |lane| (key, lane)));
        lanes.filter(|(_, lane)| lane.parked > 0 && self.target.worker.as_ref().is_none_or(|one| *one == lane.worker))
    }

    async fn resume_loop_is_alive(&self) -> Result<bool, Error> {
        let since_resume_pass = self.scope.gate.core.store.since_last_pass().await?;
        Ok(Status { since_resume_pass, ..Status::default() }.resume_loop_is_alive())
    }

    async fn unfetched(&self, waiting: Waiting) -> Result<Vec<Reason>, Error> {
        let job_queue = self.scope.gate.core.job_queue.as_ref();
        let job_queue = job_queue.filter(|job_queue| self.group.runner == Some(job_queue.runner()));
        if waiting.is_missing(&self.target, job_queue).await? {
            let command = (!self.resume_loop_is_alive().await?).then(resume_loop);
            return Ok(vec![Reason::new(Rank::Unattended, waiting.missing_in_words(), command)]);
        }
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
        let text = format!("the backlog drains only while the job queue holds fewer than {} jobs", Grouped(depth));
        reasons.push(match worker.inner.queue_room.filter(|room| *room <= 0) {
            Some(room) => {
                let found = depth.saturating_add(room.unsigned_abs());
                let deeper = format!("--to {}", found.saturating_mul(2));
                let command = command_line("queue-depth", &[&self.group.total.name], &deeper);
                Reason::new(Rank::Busy, format!("{text}, and it last held {}", Grouped(found)), command)
            }
            None if is_held || cause != Some(Cause::QueueDepth) => Reason::new(Rank::Aside, text, None),
            None if self.resume_loop_is_alive().await? => Reason::new(Rank::Busy, text, None),
            None => Reason::new(Rank::Unattended, text + ", and no resume loop is alive to measure it", resume_loop()),
        });
        Ok(reasons)
    }

    /// For a lane that has room at this instant. Behind a rate, that is so between two starts.
    async fn despite_room(&self, path: &[Subject<'_>]) -> Result<Reason, Error> {
        let rates = path.iter().filter_map(|subject| Some((subject, subject.tightest_rate()?)));
        Ok(match rates.min_by_key(|(_, tightest)| tightest.left) {
            Some((subject, tightest)) if self.resume_loop_is_alive().await? => subject.at_rate(tightest),
            _ => {
                Reason::new(Rank::Unattended, "there is room, but no resume loop has pushed them".into(), resume_loop())
            }
        })
    }

    /// The keys that a lane needs. Without a lane, the scope's own key.
    async fn keys_of(&self, lane: Option<&LaneStatus>) -> Result<Vec<ScopeStatus>, Error> {
        let Some(lane) = lane.map(|lane| LaneId(lane.id.clone())) else {
            return Ok(Vec::from_iter(self.target.key.as_ref().map(|_| self.here.clone())));
        };
        let mut keys = Vec::new();
        for id in [lane.key_limit()].into_iter().chain(lane.further_limits()) {
            keys.push(match self.keys.iter().find(|key| id_of(key) == id) {
                Some(read) => read.clone(),
                None => self.target.session.store.limit(id).await?,
            });
        }
        Ok(keys)
    }

    /// Everything that keeps a worker's jobs waiting in this lane, which has these keys, or in one that was not read.
    async fn of_lane(
        &self,
        worker: &ScopeStatus,
        lane: Option<&LaneStatus>,
        keys: &[ScopeStatus],
    ) -> Result<Vec<Reason>, Error> {
        let blocker = lane.and_then(|lane| lane.blocked_by.as_ref());
        let path = keys.iter().chain([worker]).chain(self.whole());
        let path = Vec::from_iter(path.map(|status| Subject { lane, ..self.subject(status) }));
        let (mut reasons, mut full) = (Vec::new(), Vec::new());
        for &subject in &path {
            let (status, mut found) = (subject.status, subject.reasons());
            let blocks_here = blocker.filter(|by| (by.level, &by.per) == (status.level, &status.per));
            match blocks_here.filter(|by| by.is_kept && found.is_empty()).map(|by| by.cause) {
                Some(Cause::Limit) => found.push(subject.kept()),
                Some(_) => found.extend(subject.tightest_rate().map(|tightest| subject.at_rate(tightest))),
                None => {}
            }
            full.extend(found.iter().any(|reason| reason.rank > Rank::Stopped).then(|| id_of(status)));
            // The widest stop comes first, and the narrowest limit.
            let (stops, limits): (Vec<_>, Vec<_>) = found.into_iter().partition(|reason| reason.rank == Rank::Stopped);
            reasons.splice(..0, stops);
            reasons.extend(limits);
        }
        if let Some(wait) = lane.and_then(|lane| lane.next_due_in) {
            let debounced = |quiet| format!("debounced for {}, or scheduled for later", Rough(quiet));
            let why = worker.debounce.map_or("scheduled for later".into(), debounced);
            let text = format!("its jobs are {why}, and the first is due in {}", Rough(wait));
            reasons.retain(|reason| reason.rank == Rank::Stopped);
            reasons.push(Reason::new(Rank::Stopped, text, None));
            return Ok(reasons);
        }
        if let Some(trouble) = lane.and_then(|lane| lane.stalled.as_deref()) {
            let text = Plain(trouble).to_string();
            reasons.insert(0, Reason::new(Rank::Stopped, text, command_line("doctor", &[], "")));
        }
        let cause = blocker.map(|by| by.cause);
        reasons.extend(self.crowding(worker, cause, !reasons.is_empty()).await?);

        let fills_group = self.group.window_is_full || cause == Some(Cause::Window);
        let holds_a_slot = |lane: &LaneId| fills_group || full.iter().any(|limit| lane.needs(limit));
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
            reasons.push(match lane {
                Some(_) => self.despite_room(&path).await?,
                None => Reason::new(Rank::Busy, format!("their own keys hold them back, which `{list}` lists"), None),
            });
        }
        let shares_slots = full.iter().any(|limit| matches!(limit.level(), Level::Worker | Level::Group));
        reasons.extend(lane.into_iter().flat_map(|lane| order_in(lane, shares_slots)));
        Ok(reasons)
    }

    /// What stops the scope's other workers and keys.
    fn of_others(&self, worker: &ScopeStatus, explained: &[ScopeStatus]) -> Vec<Reason> {
        let has_backlog = |other: &ScopeStatus| match self.target.key {
            Some(_) => self.lanes().any(|(_, lane)| lane.worker == other.name),
            None => other.parked > 0,
        };
        let workers = self.workers().filter(|other| other.name != worker.name && has_backlog(other));
        let mut keys = Vec::from_iter(self.lanes().map(|(other, _)| other));
        keys.dedup_by(|a, b| std::ptr::eq(*a, *b));
        keys.retain(|other| explained.iter().all(|key| id_of(key) != id_of(other)));
        let of_keys = keys.iter().map(|key| self.subject(key).reasons()).filter(|found| !found.is_empty());
        let (busy, held): (Vec<_>, Vec<_>) = of_keys.partition(|found| found.iter().all(|of| of.rank == Rank::Busy));

        let mut all = Vec::from_iter(workers.flat_map(|other| self.subject(other).reasons()));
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
        let lanes = self.lanes().map(|(_, lane)| lane);
        let longest = lanes.min_by_key(|lane| (lane.stalled.is_none(), lane.next_due_in.is_some(), !lane.parked));
        let worker = self.workers().find(|of| longest.is_some_and(|lane| lane.worker == of.name)).unwrap_or(worker);
        let keys = self.keys_of(longest).await?;
        let mut reasons = self.of_lane(worker, longest, &keys).await?;
        reasons.extend(self.of_others(worker, &keys));
        if reasons.iter().all(|reason| reason.rank != Rank::Unattended) && self.group.urgency >= Some(PROMPTLY) {
            let by = self.target.session.store.clock.now().saturating_sub(PROMPTLY.as_millis() as u64);
            if let Some(waiting) = Waiting::find(&self.target, by, &|lane| self.target.covers(lane)).await? {
                reasons.extend(self.unfetched(waiting).await?.into_iter().map(Reason::aside));
            }
        }
        reasons.extend(self.workers().flat_map(|worker| self.subject(worker).dropping()).map(Reason::aside));

        let oldest = self.lanes().filter_map(|(_, lane)| lane.oldest_wait).max();
        let oldest = if self.target.key.is_some() { oldest } else { self.here.oldest_wait.or(oldest) };
        let oldest = oldest.filter(|_| longest.is_none_or(|lane| lane.next_due_in.is_none()));
        let oldest = oldest.map(|wait| format!(", the oldest for {},", Rough(wait))).unwrap_or_default();
        let which = match longest {
            Some(lane) if self.lanes().any(|(_, other)| other.parked > lane.parked) => {
                format!(" and a lane of {} waits", Grouped(lane.parked))
            }
            Some(lane) if lane.parked < parked => format!(" and the longest lane, of {}, waits", Grouped(lane.parked)),
            _ => String::new(),
        };
        Ok((format!("{}{oldest}{which} because", jobs(parked, "is parked", "are parked")), reasons))
    }

    async fn without_backlog(&self) -> Result<(String, Vec<Reason>), Error> {
        let mut reasons = Vec::from_iter(self.workers().flat_map(|worker| self.subject(worker).dropping()));
        let key = self.target.key.as_ref().map(|_| &self.here);
        let path = self.whole().into_iter().chain(self.workers()).chain(key);
        let found = path.flat_map(|status| self.subject(status).reasons());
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
            None if self.here.running == 0 && self.here.set_aside > 0 => "No job is waiting for a slot.".into(),
            None if self.here.running == 0 => {
                let key = if key.is_some() { "the key " } else { "" };
                format!(
                    "No job is waiting: {key}{} is idle.",
                    Key { per: self.here.per.as_deref(), key: &self.here.name }
                )
            }
            None => {
                let limit = u64::try_from(i64::from(self.here.limit))
                    .map_or("no limit".into(), |n| format!("a limit of {}", Grouped(n)));
                format!("No job is waiting: {} under {limit}.", jobs(self.here.running, "is running", "are running"))
            }
        };
        Ok((head, reasons))
    }

    /// The commonest reasons among the scope's jobs on the first page of those set aside.
    async fn why_set_aside(&self) -> Vec<String> {
        let (_, page) = self.target.set_aside(0, 0, false).await.unwrap_or_default();
        let at_least = if (page.len() as u64) < self.here.set_aside { "at least " } else { "" };
        let mut counts = BTreeMap::<_, u64>::new();
        for record in &page {
            let Some(lane) = record.lane.as_ref().filter(|lane| self.target.covers(lane)) else { continue };
            let reason = record.reason.as_deref().unwrap_or_default().replace('_', " ");
            let max_wait =
                self.workers().find(|worker| worker.name == lane.worker()).and_then(|worker| worker.max_wait);
            let Some((words, meaning)) = set_aside_because(&reason, max_wait) else { continue };
            *counts.entry(format!("the reason \"{words}\": {meaning}")).or_default() += 1;
        }
        let mut counts = Vec::from_iter(counts);
        counts.sort_by_key(|(_, count)| !count);
        let in_words = |(reason, count): &(String, u64)| format!("{at_least}{} {reason}", jobs(*count, "has", "have"));
        counts.iter().map(in_words).take(OTHERS_NAMED).collect()
    }

    /// What may be why a job is missing, rather than waiting.
    async fn missing_jobs(&self) -> Vec<Reason> {
        let (name, mut texts) = (&*self.group.total.name, Vec::new());
        if self.scope.redis_is_full().await.unwrap_or_default() {
            texts.push("the state Redis is full, so no new job can park".into());
        }
        // A job whose key function failed has no key, so a key that has none set aside is told of its group's.
        let (subject, place, count) = match &self.scope.key {
            Some(key) if self.here.set_aside > 0 => {
                let key = Key { per: self.here.per.as_deref(), key };
                (format!("the key {key}"), self.scope.named(), self.here.set_aside)
            }
            _ => (Word(name).to_string(), Named::whole(name), self.group.set_aside),
        };
        if count > 0 {
            let set_aside = jobs(count, "that is set aside", "that are set aside");
            texts.push(format!("{subject} has {set_aside}: {}", how_to_deal_with_set_aside(place)));
            texts.extend(self.why_set_aside().await);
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
    /// The stops that are set on its group or its workers rather than on it, in words, each with the command that
    /// lifts it. Dropping the future has no effect.
    #[doc(hidden)] // It is for the program and the dashboard.
    pub async fn other_stops(&self) -> Result<Vec<String>, Error> {
        let group = self.group_status().await?;
        let names_the_group = group.workers.iter().all(|worker| worker.name != self.name);
        let whole = Some(&group.total).filter(|total| total.level == Level::Group);
        let workers = group.workers.iter().filter(|worker| names_the_group || worker.name == self.name);
        let others = whole.into_iter().chain(workers).filter(|of| self.key.is_some() || of.name != self.name);
        let reasons = others.flat_map(|status| Subject { group: &group.total.name, status, lane: None }.reasons());
        Ok(reasons.filter(|reason| reason.rank == Rank::Stopped).map(|reason| reason.aside().text).collect())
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
            None if here.parked == 0 => Vec::new(),
            None => self.keys(0, if group.further_keys.is_empty() { PAGE } else { KEYS_WITH_MANY_LANES }).await?,
        };
        let inquiry = Inquiry { scope: self, target, group, here, keys };
        let of_lanes = inquiry.lanes().map(|(_, lane)| lane.parked).sum();
        let is_part_of_a_key = self.key.is_some() && inquiry.workers().count() < inquiry.group.workers.len();
        let parked = if is_part_of_a_key { of_lanes } else { inquiry.here.parked };
        let (mut sentence, mut reasons) = match inquiry.workers().max_by_key(|worker| worker.parked) {
            Some(worker) if parked > 0 => inquiry.with_backlog(worker, parked).await?,
            _ => inquiry.without_backlog().await?,
        };
        if let Some(doubt) = self.doubt_about_key().await? {
            sentence = format!("No job is waiting, as {}", doubt.sentence);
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
