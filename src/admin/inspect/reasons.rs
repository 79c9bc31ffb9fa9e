//! What one semaphore does to the jobs that need it, in words, and the commands that would change that.

use std::time::Duration;

use crate::{
    Control, ControlKind, Level, Limit, LimitSource, Rate, RateStatus, ScopeStatus,
    settings::OPERATOR,
    types::{
        name::{Word, command_line},
        report::{Bound, Rough},
    },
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
    if count == 1 { format!("1 job {one}") } else { format!("{count} jobs {several}") }
}

/// A group, a worker or a key, with the name of its group.
#[derive(Clone, Copy)]
pub(super) struct Semaphore<'a> {
    pub group: &'a str,
    pub status: &'a ScopeStatus,
}

/// A wait shorter than this is a rate at work. A longer one looks like a halt.
const NOTICEABLE: Duration = Duration::from_secs(1);

impl Semaphore<'_> {
    fn subject(self) -> String {
        let name = Word(&self.status.name);
        match self.status.level {
            Level::Group => format!("the group {name}"),
            Level::Key => format!("the key {name}"),
            Level::Worker | Level::NoKey => name.to_string(),
        }
    }

    fn command(self, verb: &str, options: &str) -> String {
        match self.status.level {
            Level::Key => command_line(verb, &[self.group, &self.status.name], options),
            _ => command_line(verb, &[&self.status.name], options),
        }
    }

    fn control(&self, kinds: &[ControlKind], source: Option<&str>) -> Option<&Control> {
        self.status.controls.iter().find(|set| kinds.contains(&set.kind) && set.source.as_deref() == source)
    }

    fn details(self, kinds: &[ControlKind], source: Option<&str>) -> String {
        self.control(kinds, source).map(Control::details).unwrap_or_default()
    }

    /// A raise is for an hour, unless it replaces a control that has no end.
    fn lasting(self, kind: ControlKind) -> &'static str {
        if self.control(&[kind], None).is_some_and(|set| set.ends_in.is_none()) { "" } else { " --for 1h" }
    }

    fn held(self) -> u64 {
        self.status.slots_in_use
    }

    /// The command for a limit that is twice as high, and has room for at least `more` jobs.
    fn raise(self, limit: Limit, more: u64) -> String {
        let higher = (i64::from(limit).unsigned_abs().max(1) * 2).max(self.held() + more).min(u32::MAX.into());
        self.command("limit", &format!("--to {higher}{}", self.lasting(ControlKind::Limit)))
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
        match held_permits {
            0 => format!("{running} running, {ready} ready"),
            _ => format!("{running} running, {held_permits} of them under a permit, {ready} ready"),
        }
    }

    fn deferred(self, bound: &Bound, source: &str) -> (String, Option<String>) {
        let (by, command) = self.lift(source, "undefer");
        let flag = self.status.flags.iter().find(|flag| flag.source == source);
        let share = match flag.and_then(|flag| flag.defer.allowed_percent()).filter(|percent| *percent > 0.0) {
            Some(percent) => format!(" with {percent}% allowed, a limit of {}", bound.limit),
            None => String::new(),
        };
        let ramp = if flag.is_some_and(|flag| flag.ramp_ends_in.is_some()) { ", on a ramp" } else { "" };
        let details = self.details(&[ControlKind::Defer, ControlKind::Ramp], Some(source));
        let details = if source == OPERATOR { &details } else { "" };
        (format!("{} is deferred{share}{ramp}{by}{details}", self.subject()), command)
    }

    fn at_bound(self, bound: &Bound) -> Reason {
        let (subject, limit, raise) = (self.subject(), bound.limit, Some(self.raise(bound.limit, 1)));
        let full = |set_by: &str| match limit {
            Limit::Paused => format!("{subject} has a limit of 0, set by {set_by}"),
            _ => format!("{subject} is at its limit of {limit} ({}), set by {set_by}", self.holders()),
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
            LimitSource::Function => (full("its rule's function"), raise),
            _ => (full("its rule"), raise),
        };
        let rank = match bound.source {
            _ if limit == Limit::Paused => Rank::Stopped,
            LimitSource::Flag | LimitSource::Health | LimitSource::Override => Rank::Throttled,
            _ => Rank::Busy,
        };
        Reason::new(rank, text, command)
    }

    /// The command for a rate that is at least twice as high, and lets the next job start at once. What has been
    /// spent counts against any rate.
    fn faster(self, tightest: &RateStatus) -> Option<String> {
        let (rate, next) = (tightest.rate, self.status.lanes.iter().map(|lane| lane.next_cost).max().unwrap_or(1));
        let needed = tightest.spent + tightest.reserved + u64::from(if rate.counts_jobs() { 1 } else { next });
        let faster = Rate::new(needed.max(2 * u64::from(rate.count())).try_into().ok()?, rate.period()).ok()?;
        let faster = if rate.counts_jobs() { faster.of_jobs() } else { faster };
        let spacing =
            rate.period().mul_f64(needed.saturating_sub(faster.burst().into()) as f64 / f64::from(faster.count()));
        let burst = if spacing <= NOTICEABLE { String::new() } else { format!(" --burst {needed}") };
        let to = Word(&faster.to_string()).to_string();
        Some(self.command("rate", &format!("--to {to}{burst}{}", self.lasting(ControlKind::Rate))))
    }

    /// The rate that allows a start last.
    pub fn tightest_rate(&self) -> Option<&RateStatus> {
        self.status.rates.iter().max_by_key(|rate| (rate.next_start_in, std::cmp::Reverse(rate.left)))
    }

    pub fn at_rate(self, tightest: &RateStatus) -> Reason {
        let state = |of: &RateStatus| {
            let wait = of.next_start_in.filter(|wait| *wait >= NOTICEABLE || of.debt > 0).map(Rough);
            match (wait, of.debt) {
                (Some(wait), 0) => format!(", which allows the next start in {wait}"),
                (Some(wait), debt) => format!(", where jobs' costs have left a debt of {debt} that is paid in {wait}"),
                (None, _) => String::new(),
            }
        };
        let details = self.details(&[ControlKind::Rate], None);
        let mut text = format!("{} is held to {}{details}{}", self.subject(), tightest.rate, state(tightest));
        for other in self.status.rates.iter().filter(|other| other.rate != tightest.rate) {
            let state = if other.left > 0 { format!(", of which {} is left", other.left) } else { state(other) };
            text += &format!("; and to {}{state}", other.rate);
        }
        let is_spent = tightest.next_start_in.is_some_and(|wait| wait >= NOTICEABLE);
        Reason::new(if is_spent { Rank::Throttled } else { Rank::Busy }, text, self.faster(tightest))
    }

    /// Everything here that keeps one more job from starting, whether or not something else covers it.
    pub fn reasons(self) -> Vec<Reason> {
        let (status, subject, mut reasons) = (self.status, self.subject(), Vec::new());
        if let Some(pause) = self.control(&[ControlKind::Pause], None) {
            let text = format!("{subject} is paused{}", pause.details());
            reasons.push(Reason::new(Rank::Stopped, text, self.command("unpause", "")));
        }
        if let Some(left) = status.back_off_ends_in {
            let text = format!("a job has backed off, which holds {subject} for another {}", Rough(left));
            reasons.push(Reason::new(Rank::Stopped, text + " and which no command lifts", None));
        }
        for bound in &status.inner.bounds {
            let is_unasked = bound.source == LimitSource::Unanswered && !status.has_jobs();
            if !is_unasked && u64::try_from(i64::from(bound.limit)).is_ok_and(|limit| limit <= self.held()) {
                reasons.push(self.at_bound(bound));
            }
        }
        let spent = self.tightest_rate().filter(|tightest| u64::from(tightest.left) <= tightest.reserved);
        reasons.extend(spent.map(|tightest| self.at_rate(tightest)));
        reasons
    }

    /// For a key whose free slots are kept for other lanes, of which it has `lanes` in all.
    pub fn reserved(self, lanes: usize) -> Reason {
        let text = format!("the free slots of {} are kept for other workers' jobs that came first", self.subject());
        Reason::new(Rank::Busy, text, self.raise(self.status.limit, lanes as u64))
    }

    /// For a worker: who has its new jobs discarded.
    pub fn dropping(self) -> Vec<Reason> {
        let of_source = |source: &str| {
            let (by, command) = self.lift(source, "undrop");
            let details = if source == OPERATOR { self.details(&[ControlKind::Drop], Some(source)) } else { "".into() };
            Reason::new(
                Rank::Stopped,
                format!("new jobs of {} are being dropped{by}{details}", self.subject()),
                command,
            )
        };
        self.status.flags.iter().filter(|flag| flag.drop).map(|flag| of_source(&flag.source)).collect()
    }
}
