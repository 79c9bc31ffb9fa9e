//! Setting or ending a control, as a value, and how that gets to Redis.

use std::{fmt, time::Duration};

use super::scope::{Scope, Target};
use crate::{
    Defer, Error, Limit, Rate,
    protocol::{
        call::{op::Op, outcome::Outcome, setting::NewControl},
        ids::LimitId,
    },
    rules::asks::check_weight,
    settings::check_duration,
    text::{Plain, Quoted, Rough},
    types::name::check_name,
};

/// A control to set or to end, for [`Scope::apply`]. Each is described at the method that does the same.
///
/// It is displayed in the words of the record of changes, such as `pause for 30m`.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub enum Action {
    /// [`Scope::override_limit`], or with a limit of 0 [`Scope::pause`].
    Limit {
        /// The limit.
        limit: Limit,
        /// How long it lasts, if not until it is ended.
        lasts: Option<Duration>,
    },
    /// [`Scope::clear_override`].
    ClearOverride,
    /// [`Scope::unpause`].
    Unpause,
    /// [`Scope::end_hold`].
    EndHold,
    /// [`Scope::refresh`].
    Refresh(Limit),
    /// [`Scope::override_rate`].
    Rate {
        /// The rate.
        rate: Rate,
        /// How long it lasts, if not until it is ended.
        lasts: Option<Duration>,
    },
    /// [`Scope::override_rate`] with `None`.
    ClearRate,
    /// [`Scope::override_weight`].
    Weight(Option<u32>),
    /// [`Scope::override_max_queue_depth`].
    QueueDepth(Option<u64>),
    /// [`Gate::defer`](crate::Gate::defer).
    Defer {
        /// The flag.
        defer: Defer,
        /// How long it lasts, if not until it is ended.
        lasts: Option<Duration>,
    },
    /// [`Gate::ramp`](crate::Gate::ramp).
    Ramp(Duration),
    /// [`Gate::drop_new_jobs`](crate::Gate::drop_new_jobs).
    Drop(bool),
    /// [`Gate::clear_flags_from`](crate::Gate::clear_flags_from).
    ClearFlagsFrom(String),
}

impl Action {
    fn lasts(&self) -> Option<Duration> {
        match *self {
            Self::Limit { lasts, .. } | Self::Rate { lasts, .. } | Self::Defer { lasts, .. } => lasts,
            _ => None,
        }
    }

    /// The control that it sets, or else the subjects of those that it ends. A flag belongs to its `source`.
    fn control(&self, source: &str) -> Result<Result<NewControl, Vec<String>>, Error> {
        let ends = |subjects: &[&str]| Err(subjects.iter().map(|&subject| subject.into()).collect());
        Ok(match *self {
            Self::Limit { limit: limit @ Limit::Paused, .. } => Ok(NewControl::Pause { limit }),
            Self::Limit { limit, .. } => Ok(NewControl::Limit { limit }),
            Self::ClearOverride => ends(&["limit", "refresh"]),
            Self::Unpause => ends(&["pause"]),
            Self::EndHold => ends(&["hold"]),
            Self::Refresh(limit) => Ok(NewControl::Refresh { limit }),
            Self::Rate { rate, .. } => Ok(NewControl::Rate { rate: rate.into() }),
            Self::ClearRate => ends(&["rate", "rate of jobs"]),
            Self::Weight(Some(weight)) => Ok(NewControl::Weight { weight: check_weight(weight)? }),
            Self::Weight(None) => ends(&["weight"]),
            Self::QueueDepth(Some(depth)) => Ok(NewControl::QueueDepth { depth }),
            Self::QueueDepth(None) => ends(&["queue_depth"]),
            Self::Defer { defer, .. } => match defer.allowed_percent() {
                Some(allow) => Ok(NewControl::Defer { source: source.into(), allow }),
                None => ends(&[&format!("defer:{source}")]),
            },
            Self::Ramp(_) => Ok(NewControl::Ramp { source: source.into() }),
            Self::Drop(true) => Ok(NewControl::Drop { source: source.into() }),
            Self::Drop(false) => ends(&[&format!("drop:{source}")]),
            Self::ClearFlagsFrom(ref source) => {
                check_name("flag source", source)?;
                ends(&[&format!("drop:{source}"), &format!("defer:{source}")])
            }
        })
    }

    /// For how many milliseconds its control lasts.
    fn millis(&self) -> Result<Option<u64>, Error> {
        match *self {
            Self::Ramp(over) => check_duration("ramp", over, Duration::from_millis(7)).map(Some),
            _ => self.lasts().map(|lasts| check_duration("duration", lasts, Duration::from_millis(1))).transpose(),
        }
    }

    /// Whether it holds jobs back, so that processes without a rule must hear of it.
    fn restricts(&self) -> bool {
        match *self {
            Self::Defer { defer, .. } => defer != Defer::OFF,
            Self::Drop(drop) => drop,
            _ => matches!(self, Self::Limit { .. } | Self::Rate { .. } | Self::Ramp(_)),
        }
    }
}

impl fmt::Display for Action {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let what = match *self {
            Self::Limit { limit: Limit::Paused, .. } => "pause".into(),
            Self::Limit { limit, .. } => format!("limit to {limit}"),
            Self::ClearOverride => "clear the override".into(),
            Self::Unpause => "unpause".into(),
            Self::EndHold => "end the hold".into(),
            Self::Refresh(limit) => format!("refresh to {limit}"),
            Self::Rate { rate, .. } => format!("rate to {rate}"),
            Self::ClearRate => "clear the rate".into(),
            Self::Weight(Some(weight)) => format!("weight to {weight}"),
            Self::Weight(None) => "clear the weight".into(),
            Self::QueueDepth(Some(jobs)) => format!("queue depth to {jobs}"),
            Self::QueueDepth(None) => "clear the queue depth".into(),
            Self::Defer { defer, .. } => match defer.allowed_percent() {
                None => "undefer".into(),
                Some(0.0) => "defer".into(),
                Some(percent) => format!("defer, allowing {percent}%"),
            },
            Self::Ramp(over) => format!("ramp over {}", Rough(over)),
            Self::Drop(drop) => if drop { "drop" } else { "undrop" }.into(),
            Self::ClearFlagsFrom(ref source) => format!("clear the flags from {source}"),
        };
        f.write_str(&what)?;
        self.lasts().into_iter().try_for_each(|lasts| write!(f, " for {}", Rough(lasts)))
    }
}

impl Scope {
    /// Returns whether it changed anything. A flag belongs to its `source`.
    pub(super) async fn carry_out(&self, action: &Action, source: &str) -> Result<bool, Error> {
        let (control, lasts) = (action.control(source)?, action.millis()?);
        if matches!(action, Action::QueueDepth(jobs) if *jobs == Some(0) || self.key.is_some()) {
            return Err(Error::setting("queue depth", "it must be at least 1, and is set for a group, not a key"));
        }
        if matches!(action, Action::Weight(_)) && self.key.is_none() {
            return Err(Error::setting("weight", "it is set for a key; a worker's weight is part of its rule"));
        }
        if matches!(action, Action::Weight(Some(_))) && self.per.is_some() {
            return Err(Error::setting("weight", "slots are shared by a job's first key, so a further key has none"));
        }
        let target = if action.restricts() { self.target_or_enter().await } else { self.target().await }?;
        if matches!(action, Action::Defer { .. } | Action::Ramp(_) | Action::Drop(_) | Action::ClearFlagsFrom(_)) {
            self.need_worker(&target)?;
        }
        if action.restricts() || matches!(action, Action::Weight(Some(_))) {
            self.need_keys(&target).await?;
        }
        self.send(&target, action, control, lasts).await
    }

    pub(super) fn need_worker(&self, target: &Target) -> Result<(), Error> {
        let problem = || {
            format!(
                "{} is a group: name one of its workers ({})",
                Quoted(&self.name),
                Plain(&target.members.join(", "))
            )
        };
        target.worker.as_ref().map(drop).ok_or_else(|| Error::setting("worker", problem()))
    }

    /// The registry and the group are in different slots. The workers are flagged before, so that
    /// no control is ever unheard, and after, in case a resume loop unflagged them in between.
    async fn send(
        &self,
        target: &Target,
        action: &Action,
        control: Result<NewControl, Vec<String>>,
        lasts: Option<u64>,
    ) -> Result<bool, Error> {
        let core = &self.gate.core;
        let flagged = action.restricts() && target.key.is_none();
        if flagged {
            core.store.flag(&target.workers()).await?;
        }
        let mut note = self.note(target, action.to_string());
        note.what.take_if(|_| note.unnamed && matches!(action, Action::Refresh(_)));
        if let Some(what) = &note.what {
            let (who, why) = (Plain(&note.who), Plain(&note.why));
            log!(info, name = self.name, key = self.key, per = self.per, what, %who, %why, "setting a control");
        }
        let limit = if matches!(action, Action::QueueDepth(_)) { LimitId::group() } else { target.limit() };
        let (clear, control) = (control.clone().err().unwrap_or_default(), control.ok());
        let changed = match target.session.call_and_settle(Op::Set { limit, control, lasts, clear, note }).await? {
            Outcome::Set { changed } => changed,
            Outcome::Refused => return Err(Error::ControlsChanged),
            other => return Err(other.into_error()),
        };
        if flagged {
            let set = |error: Error| Error::OutcomeUnknown(error.to_string());
            core.store.flag(&target.workers()).await.map_err(|failure| set(failure.into()))?;
            core.read_view().await.map_err(set)?;
        }
        Ok(changed)
    }
}
