//! Controls: what an operator or an application sets while the fleet runs.

use std::{sync::Arc, time::Duration};

use futures_util::future::BoxFuture;

use super::{
    action::Action,
    scope::{Scope, Target},
};
use crate::{
    Defer, Error, Limit, Rate,
    gate::Gate,
    protocol::call::{op::Op, outcome::Outcome, setting::Note},
    settings::OPERATOR,
};

/// The record keeps this many characters of who and of why.
const NOTE_CHARS: usize = 500;

impl Gate {
    /// The same gate, whose controls are entered in the [record](Self::changes) under this name
    /// and reason. Otherwise they are entered under the host and the process id.
    #[must_use]
    pub fn acting_as(&self, who: impl AsRef<str>, why: impl AsRef<str>) -> Self {
        let cut = |text: &str| text.chars().take(NOTE_CHARS).collect();
        Self { operator: Some(Arc::new([cut(who.as_ref()), cut(why.as_ref())])), ..self.clone() }
    }

    pub(crate) fn note(&self, what: String) -> Note {
        let process = || [self.core.session_name.rsplit_once('/').unwrap_or_default().0.to_owned(), String::new()];
        let [who, why] = self.operator.as_deref().cloned().unwrap_or_else(process);
        Note { what: Some(what), who, why, unnamed: self.operator.is_none(), seen: None }
    }

    /// Sets a worker's defer flag, and ends its ramp if it has one. The worker needs no rule, and
    /// need not have been seen yet: every process follows within a second.
    ///
    /// If the future is dropped, the flag may or may not have been set.
    pub async fn defer(&self, worker: &str, defer: Defer) -> Result<(), Error> {
        self.set_defer(worker, OPERATOR, defer).await
    }

    /// As [`defer`](Self::defer), but the flag turns itself off after `lasts`. It never shortens a
    /// flag that allows the same share for longer.
    ///
    /// If the future is dropped, the flag may or may not have been set.
    pub async fn defer_for(&self, worker: &str, defer: Defer, lasts: Duration) -> Result<(), Error> {
        self.scope(worker).set(Action::Defer { defer, lasts: Some(lasts) }).await
    }

    /// Lets a deferred worker back in by equal steps, allowing 1, 2, 5, 10, 25, 50 and 100%, and turns
    /// the flag off after `over`. It starts from the share that the worker's flags now allow, or from
    /// 1% if it has none. The ramp is kept in Redis, and survives restarts.
    ///
    /// If the future is dropped, the ramp may or may not have been started.
    pub async fn ramp(&self, worker: &str, over: Duration) -> Result<(), Error> {
        self.scope(worker).set(Action::Ramp(over)).await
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
        self.scope(worker).set(Action::ClearFlagsFrom(source.into())).await
    }

    pub(crate) async fn set_defer(&self, worker: &str, source: &str, defer: Defer) -> Result<(), Error> {
        self.scope(worker).carry_out(&Action::Defer { defer, lasts: None }, source).await.map(drop)
    }

    pub(crate) async fn set_drop(&self, worker: &str, source: &str, drop: bool) -> Result<(), Error> {
        self.scope(worker).carry_out(&Action::Drop(drop), source).await.map(|_| ())
    }

    /// Removes a worker's stored rule, which lifts its limits, and, if it has no jobs left, the
    /// worker itself. Returns how many jobs remain, set aside or not, with the
    /// void copies that may still be in the queue and the chunks that could not be deleted yet.
    ///
    /// A running process that has the rule writes it again. If the future is dropped, call it again.
    pub async fn forget(&self, worker: &str) -> Result<u64, Error> {
        let scope = self.scope(worker);
        let target = scope.target().await?;
        scope.need_worker(&target)?;
        // What this fails to delete is counted below.
        let _ = crate::runtime::chores::round(&target.session).await;
        target.session.tell(Op::Record { limit: target.limit(), note: self.note("forget".into()) });
        if let Outcome::Remaining(jobs @ 1..) =
            target.session.call_and_settle(Op::Forget { worker: worker.into() }).await?
        {
            return Ok(jobs);
        }
        self.core.store.forget(worker).await?;
        self.core.read_view().await.map(|_| 0)
    }
}

impl Scope {
    /// Tells the fleet that a limit function's answer has changed, and applies the new one now.
    /// Change the function's source first: each process asks it again on its next admission.
    ///
    /// Where the limit is a constant, this replaces it until [`clear_override`](Self::clear_override).
    /// Either way, a pause or an operator's limit stays in force above it. Unlike other controls,
    /// it is entered in the record only under [`Gate::acting_as`].
    pub async fn refresh(&self, limit: impl Into<Limit>) -> Result<(), Error> {
        self.set(Action::Refresh(limit.into())).await
    }

    /// Replaces the rule's limit, higher or lower, until it is cleared or `lasts` has passed. One that lasts for a
    /// time lies over one that does not. A limit of 0 is a pause, and any other leaves a pause in force. A defer flag
    /// or a health signal can still hold it lower. Running jobs finish, and ready jobs over it are parked again.
    pub async fn override_limit(&self, limit: impl Into<Limit>, lasts: Option<Duration>) -> Result<(), Error> {
        self.set(Action::Limit { limit: limit.into(), lasts }).await
    }

    /// Ends an override, so that the rule's limit is in force. A pause stays until it is [ended](Self::unpause).
    pub async fn clear_override(&self) -> Result<(), Error> {
        self.set(Action::ClearOverride).await
    }

    /// Starts no more jobs until it is ended or `lasts` has passed. It never shortens a longer pause.
    pub async fn pause(&self, lasts: Option<Duration>) -> Result<(), Error> {
        self.override_limit(Limit::Paused, lasts).await
    }

    /// Ends a pause. The limit beneath it is in force again.
    pub async fn unpause(&self) -> Result<(), Error> {
        self.set(Action::Unpause).await
    }

    /// Ends a hold, whether a back-off, a breaker or an ordered job's failure began it, and closes the breaker. Returns
    /// whether there was one. It ends no pause. The jobs behind an ordered job that is set aside go on without it.
    pub async fn end_hold(&self) -> Result<bool, Error> {
        self.carry_out(&Action::EndHold, OPERATOR).await
    }

    /// Replaces the rule's rates of the same kind: those that [count jobs](Rate::of_jobs), or those that count
    /// costs. The others stay in force. `None` brings back the rule's of both kinds.
    pub async fn override_rate(&self, rate: Option<Rate>) -> Result<(), Error> {
        self.set(rate.map_or(Action::ClearRate, |rate| Action::Rate { rate, lasts: None })).await
    }

    /// As [`override_rate`](Self::override_rate), until `lasts` has passed.
    pub async fn override_rate_for(&self, rate: Rate, lasts: Duration) -> Result<(), Error> {
        self.set(Action::Rate { rate, lasts: Some(lasts) }).await
    }

    /// Gives a key a [weight](crate::Rule::weight) from 1 to 100, in place of its function's and its workers';
    /// `None` brings those back. It applies to the jobs that are already parked.
    pub async fn override_weight(&self, weight: Option<u32>) -> Result<(), Error> {
        self.set(Action::Weight(weight)).await
    }

    /// Replaces the group's [`max_queue_depth`](crate::Rule::max_queue_depth); `None` brings the rule's back.
    pub async fn override_max_queue_depth(&self, jobs: Option<u64>) -> Result<(), Error> {
        self.set(Action::QueueDepth(jobs)).await
    }

    #[inline(never)]
    fn set(&self, action: Action) -> BoxFuture<'_, Result<(), Error>> {
        Box::pin(async move { self.carry_out(&action, OPERATOR).await.map(drop) })
    }

    pub(super) fn note(&self, target: &Target, what: String) -> Note {
        Note { seen: self.seen.clone().map(|version| (target.limit(), version)), ..self.gate.note(what) }
    }
}
