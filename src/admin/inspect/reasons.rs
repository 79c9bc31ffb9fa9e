//! What one group, worker or key does to the jobs that need it, in words, and the commands that would change that.

use std::time::Duration;

use crate::{
    Control, ControlKind, LaneStatus, Level, Limit, LimitSource, Rate, RateStatus, ScopeStatus,
    settings::OPERATOR,
    text::{Grouped, Key, Named, Rough, Word},
    types::report::Bound,
};

/// How much a reason decides, most first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Rank {
    /// No job starts while it lasts.
    Stopped,
    /// A process is missing or behind: a consumer, or a resume loop.
    Unattended,
    /// Jobs are held below what the rule allows, or a rate is spent for a while.
    Throttled,
    /// The slots or the rate are in full use.
    Busy,
    /// It is worth knowing, but is not what keeps the lane waiting.
    Aside,
}

#[derive(Debug)]
pub(super) struct Reason {
    pub rank: Rank,
    /// A clause that can follow "because".
    pub text: String,
    pub command: Option<String>,
}

impl Reason {
    pub fn new(rank: Rank, text: String, command: impl Into<Option<String>>) -> Self {
        Self { rank, text, command: command.into() }
    }

    /// The same, for jobs other than those being explained. Its command moves into its text.
    pub fn aside(self) -> Self {
        let command = self.command.map(|command| format!(", which `{command}` changes")).unwrap_or_default();
        Self::new(Rank::Aside, self.text + &command, None)
    }
}

pub(super) fn jobs(count: u64, one: &str, several: &str) -> String {
    if count == 1 { format!("1 job {one}") } else { format!("{} jobs {several}", Grouped(count)) }
}

/// A group, a worker or a key, with the name of its group.
#[derive(Clone, Copy)]
pub(super) struct Subject<'a> {
    pub group: &'a str,
    pub status: &'a ScopeStatus,
    /// The lane whose next job is to start. Without one, that is a job of one slot that costs 1.
    pub lane: Option<&'a LaneStatus>,
}

/// A wait shorter than this is a rate at work. A longer one looks like a halt.
const NOTICEABLE: Duration = Duration::from_secs(1);

/// A raise is for an hour, unless it replaces a control that has no end.
fn lasting(replaced: Option<&Control>) -> &'static str {
    if replaced.is_some_and(|set| set.ends_in.is_none()) { "" } else { " --for 1h" }
}

impl Subject<'_> {
    fn name(self) -> String {
        let name = Word(&self.status.name);
        match self.status.level {
            Level::Group => format!("the group {name}"),
            Level::Key => format!("the key {}", Key { per: self.status.per.as_deref(), key: &self.status.name }),
            Level::Worker | Level::NoKey => name.to_string(),
        }
    }

    fn command(self, verb: &str, options: &str) -> String {
        let ScopeStatus { name, per, level, .. } = self.status;
        let key = Named { name: self.group, key: Some(name), per: per.as_deref() };
        if *level == Level::Key { key } else { Named::whole(name) }.command(verb, options)
    }

    fn next_slots(self) -> u64 {
        self.lane.map_or(1, |lane| lane.next_slots).into()
    }

    /// What the next job takes from a rate.
    fn next_cost(self, rate: Rate) -> u64 {
        self.lane.filter(|_| !rate.counts_jobs()).map_or(1, |lane| lane.next_cost).into()
    }

    /// The operator's rate of the same kind as this one.
    fn rate_control(&self, rate: Rate) -> Option<&Control> {
        self.status.controls.iter().find(|set| set.rate.is_some_and(|set| set.counts_jobs() == rate.counts_jobs()))
    }

    fn control(&self, kinds: &[ControlKind], source: Option<&str>) -> Option<&Control> {
        self.status.controls.iter().find(|set| kinds.contains(&set.kind) && set.source.as_deref() == source)
    }

    fn details(self, kinds: &[ControlKind], source: Option<&str>) -> String {
        self.control(kinds, source).map(Control::details).unwrap_or_default()
    }

    fn held(self) -> u64 {
        self.status.slots_in_use
    }

    /// The command for a limit that is twice as high, and has room for at least `more` slots.
    fn raise(self, limit: Limit, more: u64) -> String {
        let higher = (i64::from(limit).unsigned_abs().max(1) * 2).max(self.held() + more).min(u32::MAX.into());
        self.command("limit", &format!("--to {higher}{}", lasting(self.control(&[ControlKind::Limit], None))))
    }

    /// Where a flag has to be changed, and the command for it if that is here.
    fn lift(self, source: &str, verb: &str) -> (String, Option<String>) {
        match source {
            OPERATOR => (String::new(), Some(self.command(verb, ""))),
            _ => (format!(" by {}, where it has to be changed", Word(source)), None),
        }
    }

    fn holders(self) -> String {
        let ScopeStatus { running, ready, held_permits, .. } = self.status;
        let permits = if *held_permits > 0 {
            format!(", {} of them under a permit", Grouped(held_permits))
        } else {
            String::new()
        };
        let slots =
            if self.held() > running + ready { format!(", in {} slots", Grouped(self.held())) } else { String::new() };
        format!("{} running{permits}, {} ready{slots}", Grouped(running), Grouped(ready))
    }

    fn deferred(self, bound: &Bound, source: &str) -> (String, Option<String>) {
        let (by, command) = self.lift(source, "undefer");
        let flag = self.status.flags.iter().find(|flag| flag.source == source);
        let share = match flag.and_then(|flag| flag.defer.allowed_percent()).filter(|percent| *percent > 0.0) {
            Some(percent) => format!(" with {percent}% allowed, a limit of {}", Grouped(bound.limit)),
            None => String::new(),
        };
        let ramp = if flag.is_some_and(|flag| flag.ramp_ends_in.is_some()) { ", on a ramp" } else { "" };
        let details = self.details(&[ControlKind::Defer, ControlKind::Ramp], Some(source));
        let details = if source == OPERATOR { &details } else { "" };
        (format!("{} is deferred{share}{ramp}{by}{details}", self.name()), command)
    }

    fn at_bound(self, bound: &Bound) -> Reason {
        let (subject, limit, raise) = (self.name(), bound.limit, Some(self.raise(bound.limit, self.next_slots())));
        let full = |set_by: &str| match limit {
            Limit::Paused => format!("{subject} has a limit of 0, set by {set_by}"),
            _ if i64::from(limit).unsigned_abs() > self.held() => format!(
                "the next job needs {} slots, and {subject} has {} free under its limit of {} ({}), set by {set_by}",
                Grouped(self.next_slots()),
                Grouped(i64::from(limit).unsigned_abs() - self.held()),
                Grouped(limit),
                self.holders()
            ),
            _ => format!("{subject} is at its limit of {} ({}), set by {set_by}", Grouped(limit), self.holders()),
        };
        let (text, command) = match bound.source {
            LimitSource::Flag => self.deferred(bound, bound.flag.as_deref().unwrap_or_default()),
            LimitSource::Health => (full("its health signal, which raises it again as it recovers"), None),
            LimitSource::Override => (full("an override") + &self.details(&[ControlKind::Limit], None), raise),
            LimitSource::Refresh => (full("a refresh") + &self.details(&[ControlKind::Refresh], None), raise),
            LimitSource::Unanswered if limit == Limit::Paused => {
                (format!("the function that gives the limit or the rate of {subject} has not answered"), raise)
            }
            LimitSource::Unanswered => (full("its rule until its function answers"), raise),
            LimitSource::Ordered => {
                (format!("the jobs of {subject} are ordered, so they run one at a time ({})", self.holders()), None)
            }
            LimitSource::Breaker => (
                format!("the breaker of {subject} has tripped, and lets one job try at a time until one succeeds"),
                Some(self.command("end-hold", "")),
            ),
            LimitSource::Function => (full("its rule's function"), raise),
            _ => (full("its rule"), raise),
        };
        let rank = match bound.source {
            _ if limit == Limit::Paused => Rank::Stopped,
            LimitSource::Flag | LimitSource::Health | LimitSource::Override | LimitSource::Breaker => Rank::Throttled,
            _ => Rank::Busy,
        };
        Reason::new(rank, text, command)
    }

    /// The command for a rate that is at least twice as high, and lets the next job start at once. What has been
    /// spent counts against any rate.
    fn faster(self, tightest: &RateStatus) -> Option<String> {
        let rate = tightest.rate;
        let needed = tightest.spent + tightest.reserved + self.next_cost(rate);
        let faster = Rate::new(needed.max(2 * u64::from(rate.count())).try_into().ok()?, rate.period()).ok()?;
        let faster = if rate.counts_jobs() { faster.of_jobs() } else { faster };
        let spacing =
            rate.period().mul_f64(needed.saturating_sub(faster.burst().into()) as f64 / f64::from(faster.count()));
        let burst = if spacing <= NOTICEABLE { String::new() } else { format!(" --burst {needed}") };
        let to = Word(&faster.to_string()).to_string();
        Some(self.command("rate", &format!("--to {to}{burst}{}", lasting(self.rate_control(rate)))))
    }

    /// Whether a rate has no room for the next job. One that costs more than the count goes alone.
    fn lacks_room(self, of: &RateStatus) -> bool {
        let taken = of.spent + of.reserved;
        u64::from(of.left) <= of.reserved || taken > 0 && taken + self.next_cost(of.rate) > of.rate.count().into()
    }

    /// The rate that allows a start last.
    pub fn tightest_rate(&self) -> Option<&RateStatus> {
        self.status.rates.iter().max_by_key(|of| (self.lacks_room(of), of.next_start_in, std::cmp::Reverse(of.left)))
    }

    pub fn at_rate(self, tightest: &RateStatus) -> Reason {
        let state = |of: &RateStatus| {
            let wait = of.next_start_in.filter(|wait| *wait >= NOTICEABLE || of.debt > 0).map(Rough);
            match (wait, of.debt) {
                (Some(wait), 0) => format!(", which allows the next start in {wait}"),
                (Some(wait), debt) => {
                    format!(", where jobs' costs have left a debt of {} that is paid in {wait}", Grouped(debt))
                }
                (None, _) => String::new(),
            }
        };
        let details = self.rate_control(tightest.rate).map(Control::details).unwrap_or_default();
        let mut text = format!("{} is held to {}{details}{}", self.name(), tightest.rate, state(tightest));
        if let cost @ 2.. = self.next_cost(tightest.rate) {
            text += &format!(
                ", and the next job costs {} where {} is spent",
                Grouped(cost),
                Grouped(tightest.spent + tightest.reserved)
            );
        }
        for other in self.status.rates.iter().filter(|other| other.rate != tightest.rate) {
            let state =
                if other.left > 0 { format!(", of which {} is left", Grouped(other.left)) } else { state(other) };
            text += &format!("; and to {}{state}", other.rate);
        }
        let is_spent = tightest.next_start_in.is_some_and(|wait| wait >= NOTICEABLE);
        Reason::new(if is_spent { Rank::Throttled } else { Rank::Busy }, text, self.faster(tightest))
    }

    fn hold(self, cause: LimitSource) -> Reason {
        let (subject, end_it) = (self.name(), self.command("end-hold", ""));
        let Some(left) = self.status.back_off_ends_in.map(Rough) else {
            let (list, purge) = (self.command("jobs", "--state set-aside"), self.command("purge", "--set-aside"));
            let text = format!(
                "{subject} is stopped: its jobs are ordered, and the first is set aside. `{list}` says why, and \
                 `{purge}` discards that job and goes on"
            );
            return Reason::new(Rank::Stopped, text, self.command("replay", ""));
        };
        let text = match cause {
            LimitSource::Breaker => format!(
                "{} failed, so the breaker of {subject} holds it for another {left}, and then lets one job try",
                jobs(self.status.failures.into(), "has", "in a row have")
            ),
            LimitSource::Ordered => {
                format!("the jobs of {subject} are ordered, and the first has failed and is tried again in {left}")
            }
            _ => format!("a job has backed off, which holds {subject} for another {left}"),
        };
        Reason::new(Rank::Stopped, text, end_it)
    }

    /// Everything here that keeps one more job from starting, whether or not something else covers it.
    pub fn reasons(self) -> Vec<Reason> {
        let (status, subject, mut reasons) = (self.status, self.name(), Vec::new());
        if let Some(pause) = self.control(&[ControlKind::Pause], None) {
            let text = format!("{subject} is paused{}", pause.details());
            reasons.push(Reason::new(Rank::Stopped, text, self.command("unpause", "")));
        }
        reasons.extend(status.held_by.map(|cause| self.hold(cause)));
        for bound in &status.inner.bounds {
            let is_unasked = bound.source == LimitSource::Unanswered && !status.has_jobs();
            // A job that is larger than a limit runs alone there.
            let is_full = |limit| limit == 0 || self.held() > 0 && self.held() + self.next_slots() > limit;
            if !is_unasked && u64::try_from(i64::from(bound.limit)).is_ok_and(is_full) {
                reasons.push(self.at_bound(bound));
            }
        }
        // An operator's rate replaces only those of its own kind, so each kind is a reason of its own.
        let tightest = self.tightest_rate().filter(|tightest| self.lacks_room(tightest));
        reasons.extend(tightest.map(|tightest| self.at_rate(tightest)));
        let is_other_kind =
            |of: &&RateStatus| tightest.is_some_and(|by| by.rate.counts_jobs() != of.rate.counts_jobs());
        if let Some(other) = status.rates.iter().filter(is_other_kind).find(|of| self.lacks_room(of)) {
            let text = format!("{subject} has no room in {} either", other.rate);
            reasons.push(Reason::new(Rank::Busy, text, self.faster(other)));
        }
        reasons
    }

    /// For a limit whose free slots are kept for another lane.
    pub fn kept(self) -> Reason {
        let (name, holders) = (self.name(), self.holders());
        let text = format!("the free slots of {name} ({holders}) are kept for a job of another lane that came first");
        let others = self.status.lanes.iter().map(|lane| u64::from(lane.next_slots)).sum::<u64>();
        Reason::new(Rank::Busy, text, self.raise(self.status.limit, others.max(self.next_slots())))
    }

    /// For a worker: who has its new jobs discarded.
    pub fn dropping(self) -> Vec<Reason> {
        let of_source = |source: &str| {
            let (by, command) = self.lift(source, "undrop");
            let details = if source == OPERATOR { self.details(&[ControlKind::Drop], Some(source)) } else { "".into() };
            Reason::new(Rank::Stopped, format!("new jobs of {} are being dropped{by}{details}", self.name()), command)
        };
        self.status.flags.iter().filter(|flag| flag.drop).map(|flag| of_source(&flag.source)).collect()
    }
}
