//! How a control gets to Redis.

use std::time::Duration;

use super::scope::{Scope, Target};
use crate::{
    Defer, Error, Limit, Rate,
    protocol::{
        call::{op::Op, outcome::Outcome, setting::NewControl},
        ids::LimitId,
    },
    rules::asks::check_weight,
    settings::{OPERATOR, check_duration},
    text::{Plain, Rough},
};

/// A control to set. Each is described at its public method.
#[derive(Clone, Copy, Debug)]
pub(super) enum Order<'a> {
    Limit { limit: Limit, lasts: Option<Duration> },
    ClearLimit,
    Unpause,
    Refresh(Limit),
    Rate { rate: Option<Rate>, lasts: Option<Duration> },
    Weight(Option<u32>),
    QueueDepth(Option<u64>),
    Defer { source: &'a str, defer: Defer, lasts: Option<Duration> },
    Ramp(Duration),
    Drop { source: &'a str, drop: bool },
}

impl Order<'_> {
    fn lasts(self) -> Option<Duration> {
        match self {
            Self::Limit { lasts, .. } | Self::Rate { lasts, .. } | Self::Defer { lasts, .. } => lasts,
            _ => None,
        }
    }

    /// The control that it sets, or else the subjects of those that it ends.
    fn control(self) -> Result<Result<NewControl, Vec<String>>, Error> {
        let ends = |subjects: &[&str]| Err(subjects.iter().map(|&subject| subject.into()).collect());
        Ok(match self {
            Self::Limit { limit: limit @ Limit::Paused, .. } => Ok(NewControl::Pause { limit }),
            Self::Limit { limit, .. } => Ok(NewControl::Limit { limit }),
            Self::ClearLimit => ends(&["limit", "refresh"]),
            Self::Unpause => ends(&["pause"]),
            Self::Refresh(limit) => Ok(NewControl::Refresh { limit }),
            Self::Rate { rate: Some(rate), .. } => Ok(NewControl::Rate { rate: rate.into() }),
            Self::Rate { rate: None, .. } => ends(&["rate", "rate of jobs"]),
            Self::Weight(Some(weight)) => Ok(NewControl::Weight { weight: check_weight(weight)? }),
            Self::Weight(None) => ends(&["weight"]),
            Self::QueueDepth(Some(depth)) => Ok(NewControl::QueueDepth { depth }),
            Self::QueueDepth(None) => ends(&["queue_depth"]),
            Self::Defer { source, defer, .. } => match defer.allowed_percent() {
                Some(allow) => Ok(NewControl::Defer { source: source.into(), allow }),
                None => ends(&[&format!("defer:{source}")]),
            },
            Self::Ramp(_) => Ok(NewControl::Ramp { source: OPERATOR.into() }),
            Self::Drop { source, drop: true } => Ok(NewControl::Drop { source: source.into() }),
            Self::Drop { source, drop: false } => ends(&[&format!("drop:{source}")]),
        })
    }

    /// For how many milliseconds its control lasts.
    fn millis(self) -> Result<Option<u64>, Error> {
        match self {
            Self::Ramp(over) => check_duration("ramp", over, Duration::from_millis(7)).map(Some),
            _ => self.lasts().map(|lasts| check_duration("duration", lasts, Duration::from_millis(1))).transpose(),
        }
    }

    /// Its words in the record of changes.
    fn what(self) -> String {
        let what = match self {
            Self::Limit { limit: Limit::Paused, .. } => "pause".into(),
            Self::Limit { limit, .. } => format!("limit to {limit}"),
            Self::ClearLimit => "clear the override".into(),
            Self::Unpause => "unpause".into(),
            Self::Refresh(limit) => format!("refresh to {limit}"),
            Self::Rate { rate: Some(rate), .. } => format!("rate to {rate}"),
            Self::Rate { rate: None, .. } => "clear the rate".into(),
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
            Self::Drop { drop, .. } => if drop { "drop" } else { "undrop" }.into(),
        };
        self.lasts().into_iter().fold(what, |what, lasts| format!("{what} for {}", Rough(lasts)))
    }

    /// Whether it holds jobs back, so that processes without a rule must hear of it.
    fn restricts(self) -> bool {
        match self {
            Self::Defer { defer, .. } => defer != Defer::OFF,
            Self::Drop { drop, .. } => drop,
            _ => matches!(self, Self::Limit { .. } | Self::Rate { rate: Some(_), .. } | Self::Ramp(_)),
        }
    }
}

impl Scope {
    pub(super) async fn order(&self, order: Order<'_>) -> Result<(), Error> {
        let (control, lasts) = (order.control()?, order.millis()?);
        if matches!(order, Order::QueueDepth(jobs) if jobs == Some(0) || self.key.is_some()) {
            return Err(Error::setting("queue depth", "it must be at least 1, and is set for a group, not a key"));
        }
        if matches!(order, Order::Weight(_)) && self.key.is_none() {
            return Err(Error::setting("weight", "it is set for a key; a worker's weight is part of its rule"));
        }
        if matches!(order, Order::Weight(Some(_))) && self.per.is_some() {
            return Err(Error::setting("weight", "slots are shared by a job's first key, so a further key has none"));
        }
        let target = if order.restricts() { self.target_or_enter().await } else { self.target().await }?;
        if matches!(order, Order::Defer { .. } | Order::Ramp(_) | Order::Drop { .. }) {
            self.need_worker(&target)?;
        }
        if order.restricts() || matches!(order, Order::Weight(Some(_))) {
            self.need_keys(&target).await?;
        }
        self.apply(&target, order, control, lasts).await
    }

    pub(super) fn need_worker(&self, target: &Target) -> Result<(), Error> {
        let problem = || format!("{:?} is a group: name one of its workers ({})", self.name, target.members.join(", "));
        target.worker.as_ref().map(drop).ok_or_else(|| Error::setting("worker", problem()))
    }

    /// The registry and the group are in different slots. The workers are flagged before, so that
    /// no control is ever unheard, and after, in case a resume loop unflagged them in between.
    async fn apply(
        &self,
        target: &Target,
        order: Order<'_>,
        control: Result<NewControl, Vec<String>>,
        lasts: Option<u64>,
    ) -> Result<(), Error> {
        let core = &self.gate.core;
        let flagged = order.restricts() && target.key.is_none();
        if flagged {
            core.store.flag(&target.workers()).await?;
        }
        let mut note = self.gate.note(order.what());
        note.what.take_if(|_| note.unnamed && matches!(order, Order::Refresh(_)));
        if let Some(what) = &note.what {
            let (who, why) = (Plain(&note.who), Plain(&note.why));
            log!(info, name = self.name, key = self.key, per = self.per, what, %who, %why, "setting a control");
        }
        let limit = if matches!(order, Order::QueueDepth(_)) { LimitId::group() } else { target.limit() };
        let (clear, control) = (control.clone().err().unwrap_or_default(), control.ok());
        match target.session.call_and_settle(Op::Set { limit, control, lasts, clear, note }).await? {
            Outcome::Set { .. } => {}
            other => return Err(other.into_error()),
        }
        if flagged {
            let set = |error: Error| Error::OutcomeUnknown(error.to_string());
            core.store.flag(&target.workers()).await.map_err(|failure| set(failure.into()))?;
            core.read_view().await.map_err(set)?;
        }
        Ok(())
    }
}
