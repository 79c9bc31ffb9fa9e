//! Controls: what an operator or an application sets while the fleet runs.

use std::{sync::Arc, time::Duration};

use crate::gate::{
    Gate,
    controls::scope::{Scope, Target},
    settings::{OPERATOR, check_duration},
};
use crate::{
    Defer, Error, Limit, Rate,
    store::{
        ids::SemaphoreId,
        op::Op,
        outcome::{Done, Forgotten},
        setting::{Note, Setting},
    },
    types::{name::check_name, report::Rough},
};

/// The record keeps this many characters of who and of why.
const NOTE_CHARS: usize = 500;

fn for_how_long(lasts: Option<Duration>) -> Result<(Option<u64>, String), Error> {
    let millis = lasts.map(|lasts| check_duration("duration", lasts, Duration::from_millis(1))).transpose()?;
    Ok((millis, lasts.map(|lasts| format!(" for {}", Rough(lasts))).unwrap_or_default()))
}

impl Gate {
    /// The same gate, whose controls are entered in the [record](Self::changes) under this name
    /// and reason. Otherwise they are entered under the host and the process id.
    #[must_use]
    pub fn acting_as(&self, who: impl AsRef<str>, why: impl AsRef<str>) -> Self {
        let cut = |text: &str| text.chars().take(NOTE_CHARS).collect();
        Self { operator: Some(Arc::new([cut(who.as_ref()), cut(why.as_ref())])), ..self.clone() }
    }

    pub(in crate::gate) fn note(&self, what: String) -> Note {
        let process = || [self.core.session_name.rsplit_once('/').unwrap_or_default().0.to_owned(), String::new()];
        let [who, why] = self.operator.as_deref().cloned().unwrap_or_else(process);
        [what, who, why]
    }

    /// Sets a worker's defer flag, and ends its ramp if it has one. The worker needs no rule, and
    /// need not have been seen yet: every process follows within a second.
    ///
    /// If the future is dropped, the flag may or may not have been set.
    pub async fn defer(&self, worker: &str, defer: Defer) -> Result<(), Error> {
        self.set_defer(worker, OPERATOR, defer).await
    }

    /// Lets a deferred worker back in, allowing 1, 2, 5, 10, 25, 50 and 100% for a seventh of
    /// `over` each, then turns the flag off. The ramp is kept in Redis, and survives restarts.
    ///
    /// If the future is dropped, the ramp may or may not have been started.
    pub async fn ramp(&self, worker: &str, over: Duration) -> Result<(), Error> {
        let setting = Setting::Ramp(OPERATOR.into(), check_duration("ramp", over, Duration::from_millis(7))?);
        self.set_flag(worker, setting, format!("ramp over {}", Rough(over))).await
    }

    /// Discards a worker's new jobs, retries among them, or stops doing so. It beats deferring,
    /// and leaves the backlog alone.
    ///
    /// If the future is dropped, the flag may or may not have been set.
    pub async fn drop_new_jobs(&self, worker: &str, drop: bool) -> Result<(), Error> {
        self.set_drop(worker, OPERATOR, drop).await
    }

    /// Clears what a [`FlagSource`](crate::FlagSource) last said of a worker, for a source that
    /// has been retired. One that is still read sets its flags again.
    ///
    /// If the future is dropped, they may or may not have been cleared.
    pub async fn clear_flags_from(&self, worker: &str, source: &str) -> Result<(), Error> {
        check_name("flag source", source)?;
        self.set_drop(worker, source, false).await?;
        self.set_defer(worker, source, Defer::OFF).await
    }

    pub(in crate::gate) async fn set_defer(&self, worker: &str, source: &str, defer: Defer) -> Result<(), Error> {
        let what = match defer.allowed_percent() {
            None => "undefer".into(),
            Some(0.0) => "defer".into(),
            Some(percent) => format!("defer, allowing {percent}%"),
        };
        self.set_flag(worker, Setting::Defer(source.into(), defer.allowed_percent()), what).await
    }

    pub(in crate::gate) async fn set_drop(&self, worker: &str, source: &str, drop: bool) -> Result<(), Error> {
        self.set_flag(worker, Setting::Drop(source.into(), drop), if drop { "drop" } else { "undrop" }.into()).await
    }

    async fn set_flag(&self, worker: &str, setting: Setting, what: String) -> Result<(), Error> {
        let scope = self.scope(worker);
        let target = scope.target_for(&setting).await?;
        scope.need_worker(&target)?;
        scope.apply(&target, target.semaphore(), setting, Some(self.note(what))).await
    }

    /// Removes a worker's stored rule, which lifts its limits, and, if it has no jobs left, the
    /// worker itself, so that it can join another group. Returns how many jobs remain, with the
    /// void copies that may still be in the queue.
    ///
    /// A running process that has the rule writes it again. If the future is dropped, call it again.
    pub async fn forget(&self, worker: &str) -> Result<u64, Error> {
        let scope = self.scope(worker);
        let target = scope.target().await?;
        scope.need_worker(&target)?;
        target.session.tell(Op::Record(target.semaphore(), self.note("forget".into())));
        if let Forgotten { remaining: jobs @ 1.. } = target.session.call_and_settle(Op::Forget(worker.into())).await? {
            return Ok(jobs);
        }
        self.core.store.forget(worker).await?;
        self.core.read_view().await.map(|_| 0)
    }
}

/// Whether a setting holds jobs back, so that processes without a rule must hear of it.
fn restricts(setting: &Setting) -> bool {
    use Setting::*;
    matches!(setting, Override(Some(_), _) | Rate(Some(_)) | Defer(_, Some(_)) | Ramp(..) | Drop(_, true))
}

impl Scope {
    /// Tells the fleet that a limit function's answer has changed, and applies the new one now.
    /// Change the function's source first: each process asks it again on its next admission.
    ///
    /// Where the limit is a constant, this sets an override. Unlike other controls, it is entered
    /// in the record only under [`Gate::acting_as`].
    pub async fn refresh(&self, limit: impl Into<Limit>) -> Result<(), Error> {
        let (limit, target) = (limit.into(), self.target().await?);
        let note = self.gate.operator.is_some().then(|| self.gate.note(format!("refresh to {limit}")));
        self.apply(&target, target.semaphore(), Setting::Refresh(limit), note).await
    }

    /// Replaces the rule's limit, higher or lower, until it is cleared or `lasts` has passed. A
    /// defer flag or a health signal can still hold it lower. Running jobs finish, and ready jobs
    /// over the new limit are parked again.
    pub async fn override_limit(&self, limit: impl Into<Limit>, lasts: Option<Duration>) -> Result<(), Error> {
        let (limit, (millis, how_long)) = (limit.into(), for_how_long(lasts)?);
        let what =
            if limit == Limit::Paused { format!("pause{how_long}") } else { format!("limit to {limit}{how_long}") };
        self.set(Setting::Override(Some(limit), millis), what).await
    }

    /// Ends an override or a pause.
    pub async fn clear_override(&self) -> Result<(), Error> {
        self.set(Setting::Override(None, None), "clear the override".into()).await
    }

    /// An override of 0.
    pub async fn pause(&self, lasts: Option<Duration>) -> Result<(), Error> {
        self.override_limit(Limit::Paused, lasts).await
    }

    /// Ends a pause. Any other override stays.
    pub async fn unpause(&self) -> Result<(), Error> {
        self.set(Setting::Unpause, "unpause".into()).await
    }

    /// Replaces the rule's rate; `None` brings the rule's back.
    pub async fn override_rate(&self, rate: Option<Rate>) -> Result<(), Error> {
        let what = rate.map_or("clear the rate".into(), |rate| format!("rate to {rate}, burst {}", rate.burst()));
        self.set(Setting::Rate(rate), what).await
    }

    /// Replaces the group's [`max_queue_depth`](crate::Rule::max_queue_depth); `None` brings the rule's back.
    pub async fn override_max_queue_depth(&self, jobs: Option<u64>) -> Result<(), Error> {
        if jobs == Some(0) || self.key.is_some() {
            return Err(Error::setting("queue depth", "it must be at least 1, and is set for a group, not a key"));
        }
        let what = jobs.map_or("clear the queue depth".into(), |jobs| format!("queue depth to {jobs}"));
        self.set(Setting::MaxQueueDepth(jobs), what).await
    }

    async fn set(&self, setting: Setting, what: String) -> Result<(), Error> {
        let target = self.target_for(&setting).await?;
        self.apply(&target, target.semaphore(), setting, Some(self.gate.note(what))).await
    }

    async fn target_for(&self, setting: &Setting) -> Result<Target, Error> {
        if restricts(setting) { self.target_or_enter().await } else { self.target().await }
    }

    fn need_worker(&self, target: &Target) -> Result<(), Error> {
        let problem = || format!("{:?} is a group: name one of its workers ({})", self.name, target.members.join(", "));
        target.worker.as_ref().map(drop).ok_or_else(|| Error::setting("worker", problem()))
    }

    /// The registry and the group are in different slots. The workers are flagged before, so that
    /// no control is ever unheard, and after, in case a resume loop unflagged them in between.
    async fn apply(
        &self,
        target: &Target,
        semaphore: SemaphoreId,
        setting: Setting,
        note: Option<Note>,
    ) -> Result<(), Error> {
        let core = &self.gate.core;
        let flagged = restricts(&setting) && target.key.is_none();
        if flagged {
            core.store.flag(&target.workers()).await?;
        }
        if let Some([what, who, why]) = &note {
            tracing::info!(name = self.name, key = self.key, what, who, why, "setting a control");
        }
        target.session.call_and_settle::<Done>(Op::Set(semaphore, setting, note)).await?;
        if flagged {
            let set = |error: Error| Error::OutcomeUnknown(error.to_string());
            core.store.flag(&target.workers()).await.map_err(|failure| set(failure.into()))?;
            core.read_view().await.map_err(set)?;
        }
        Ok(())
    }
}
