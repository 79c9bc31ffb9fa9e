//! Controls for a person to use: what to ask them first, and what to tell them afterwards.

use super::{action::Action, scope::Scope};
use crate::{
    Control, ControlKind, Defer, Error, FlagStatus, GroupStatus, Limit, Rate, RateStatus, ScopeStatus,
    text::{Grouped, Named, Plain, Word},
};

/// What an [`Action`] did. From [`Scope::apply`].
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Effect {
    /// Whether it changed anything. If not, it is not in the record of changes either.
    pub changed: bool,
    /// The limit that was in force before it. It is `None` if a function decides the limit, and
    /// [had not been asked](ScopeStatus::is_idle).
    pub limit_before: Option<Limit>,
    /// The group, the worker or the key as it is now.
    pub status: ScopeStatus,
    /// Sentences for the person who acted. They say why nothing changed if that is so, what has ended, what is in
    /// force and what lies beneath it, which other workers it covers, and what still stops the jobs. Commands are
    /// between backticks.
    pub lines: Vec<String>,
}

impl Action {
    fn why_unchanged(&self) -> &'static str {
        match self {
            Self::Defer { defer, .. } if *defer == Defer::OFF => "no operator has deferred it",
            Self::Defer { .. } => "it is already deferred so, for at least that long",
            Self::ClearFlagsFrom(_) => "that source has set no flag on it",
            Self::Drop(false) => "no operator has told it to drop jobs",
            Self::Limit { limit: Limit::Paused, .. } => "it is already paused for at least that long",
            Self::Unpause => "it has no pause of its own",
            Self::ClearOverride => "it has no override",
            Self::ClearRate => "no operator has set its rate",
            Self::Weight(None) => "no operator has set its weight",
            Self::QueueDepth(None) => "no operator has set its queue depth",
            Self::EndHold => "it has no hold of its own",
            _ => "that is already set",
        }
    }

    /// Whether an operator expects jobs to run after it.
    fn lets_jobs_run(&self) -> bool {
        match self {
            Self::Limit { limit, .. } | Self::Refresh(limit) => *limit != Limit::Paused,
            Self::Defer { defer, .. } => *defer != Defer::FULLY,
            Self::Drop(_) | Self::Weight(_) | Self::QueueDepth(_) => false,
            _ => true,
        }
    }
}

/// Whether two controls set the same thing, so that one replaces or covers the other.
fn is_alike(a: &Control, b: &Control) -> bool {
    (a.kind, &a.source, a.rate.map(Rate::counts_jobs)) == (b.kind, &b.source, b.rate.map(Rate::counts_jobs))
}

/// The controls that ended, and those that are set.
fn layers(before: &[Control], now: &[Control]) -> Vec<String> {
    let has = |kind| now.iter().any(|control| control.kind == kind);
    let stays =
        |old: &Control| now.iter().any(|new| (new.kind, &new.source, new.at) == (old.kind, &old.source, old.at));
    let gone = before.iter().filter(|old| !stays(old)).map(|control| match control.kind {
        _ if now.iter().any(|other| is_alike(other, control)) => format!("Replaced: {control}"),
        ControlKind::Pause => format!("Ended: the pause{}", control.details()),
        _ => format!("Ended: {control}"),
    });
    let set = now.iter().enumerate().map(|(position, control)| match control.kind {
        _ if now[..position].iter().any(|above| is_alike(above, control)) => format!("Once that ends: {control}"),
        ControlKind::Limit | ControlKind::Refresh if has(ControlKind::Pause) => format!("Beneath the pause: {control}"),
        ControlKind::Refresh if has(ControlKind::Limit) => format!("Beneath the override: {control}"),
        _ => format!("In force: {control}"),
    });
    gone.chain(set).collect()
}

/// Which kind of rate an operator's replaces, where that may not be all.
fn kind_of_rate(set: Rate, now: &[RateStatus]) -> Option<String> {
    let kept = now.iter().map(|of| of.rate).filter(|rate| rate.counts_jobs() != set.counts_jobs());
    let kept = Vec::from_iter(kept.map(|rate| rate.to_string())).join(" and ");
    let (own, other) = if set.counts_jobs() { ("jobs", "costs") } else { ("costs", "jobs") };
    match kept.is_empty() {
        true => set.counts_jobs().then(|| "It replaces only the rates that count jobs.".into()),
        false => Some(format!("It replaces only the rates that count {own}. Still counting {other}: {kept}.")),
    }
}

impl Scope {
    pub(crate) fn named(&self) -> Named<'_> {
        Named { name: &self.name, key: self.key.as_deref(), per: self.per.as_deref() }
    }

    /// Its status, or `None` for a worker that has not been seen yet.
    async fn status_if_known(&self) -> Result<Option<ScopeStatus>, Error> {
        match self.status().await {
            Err(Error::UnknownName { .. }) => Ok(None),
            status => status.map(Some),
        }
    }

    /// Says so if an action would do what a person may not expect of it, so that they can be asked first: a ramp that
    /// cuts a limit, a defer that lets in jobs that someone else has deferred, or the end of a hold that breaks an
    /// order. Dropping the future has no effect.
    pub async fn doubt_about(&self, action: &Action) -> Result<Option<String>, Error> {
        if !matches!(action, Action::Ramp(_) | Action::Defer { .. } | Action::EndHold) {
            return Ok(None);
        }
        let (status, place) = (self.status_if_known().await?, self.named());
        let flags = status.as_ref().map_or(&[][..], |status| &status.flags);
        Ok(match (action, &status) {
            (Action::Ramp(_), _) if flags.iter().all(|flag| flag.defer == Defer::OFF) => Some(format!(
                "{place} is not deferred, and its limit is {}. A ramp starts by allowing only 1% of its jobs, so this \
                 will hold them back before it lets them in again.",
                Grouped(status.as_ref().map_or(Limit::Unlimited, |status| status.limit))
            )),
            (Action::Defer { defer, .. }, Some(status)) => self.loosened_by(*defer, status).map(|control| {
                format!("{place} is already {}. This will let more of its jobs run.", Plain(&control.to_string()))
            }),
            (Action::EndHold, Some(status)) if status.is_stopped() => Some(format!(
                "The jobs of {place} are ordered, and the first is set aside. This will let the others pass it, \
                 whereas `{}` keeps their order.",
                place.command("replay", "")
            )),
            _ => None,
        })
    }

    /// Another operator's flag that allows less than this one.
    fn loosened_by<'a>(&self, defer: Defer, status: &'a ScopeStatus) -> Option<&'a Control> {
        let flag = status.flags.iter().find(|flag| flag.source == FlagStatus::OPERATOR)?;
        let is_the_flag = |control: &&Control| {
            matches!(control.kind, ControlKind::Defer | ControlKind::Ramp)
                && control.source.as_ref() == Some(&flag.source)
        };
        let control = status.controls.iter().filter(is_the_flag).max_by_key(|control| control.at)?;
        let is_anothers = control.who != Some(self.gate.note(String::new()).who);
        (is_anothers && flag.defer.allowed_percent()? < defer.allowed_percent()?).then_some(control)
    }

    /// Carries an action out, as the method for that control does, and says what it did. That takes a few more calls.
    ///
    /// If the future is dropped, the action may or may not have been carried out.
    ///
    /// ```no_run
    /// # async fn example(gate: jobgate::Gate) -> Result<(), jobgate::Error> {
    /// let effect = gate.acting_as("ana", "it has recovered").scope("Report").apply(&jobgate::Action::Unpause).await?;
    /// println!("{}", effect.lines.join("\n"));
    /// # Ok(()) }
    /// ```
    pub async fn apply(&self, action: &Action) -> Result<Effect, Error> {
        let before = match self.look(action).await {
            Err(Error::UnknownName { .. }) => (Some(Limit::Unlimited), Vec::new()),
            looked => looked.map(|(status, controls)| ((!status.is_idle()).then_some(status.limit), controls))?,
        };
        let changed = self.carry_out(action, FlagStatus::OPERATOR).await?;
        self.effect(action, changed, before).await.map_err(|error| match error {
            Error::Unavailable(cause) => Error::OutcomeUnknown(cause),
            error => error,
        })
    }

    /// Its status, and the controls that an action can change. A queue's depth is set on the whole group.
    async fn look(&self, action: &Action) -> Result<(ScopeStatus, Vec<Control>), Error> {
        let (status, is_depth) = (self.status().await?, matches!(action, Action::QueueDepth(_)));
        let mut controls = if is_depth { self.group_status().await?.total.controls } else { status.controls.clone() };
        controls.retain(|control| (control.kind == ControlKind::QueueDepth) == is_depth);
        Ok((status, controls))
    }

    async fn effect(
        &self,
        action: &Action,
        changed: bool,
        before: (Option<Limit>, Vec<Control>),
    ) -> Result<Effect, Error> {
        let ((status, controls), (limit_before, controls_before)) = (self.look(action).await?, before);
        let mut lines = Vec::from_iter((!changed).then(|| format!("Nothing changed: {}.", action.why_unchanged())));
        lines.extend((changed && *action == Action::EndHold).then(|| "Ended: the hold.".into()));
        lines.extend(layers(&controls_before, &controls));
        if let Action::Rate { rate, .. } = action {
            lines.extend(kind_of_rate(*rate, &status.rates));
        }
        if changed {
            lines.extend(self.reach(action, &self.group_status().await?));
        }
        if action.lets_jobs_run() {
            lines.extend(self.still_in_the_way(&status).await?);
        }
        Ok(Effect { changed, limit_before, status, lines })
    }

    /// Says so if an action reaches workers that it did not name.
    fn reach(&self, action: &Action, group: &GroupStatus) -> Option<String> {
        let names_a_worker = group.workers.iter().any(|worker| worker.name == self.name);
        let is_shared = self.key.is_some() || matches!(action, Action::QueueDepth(_));
        if names_a_worker && !(is_shared && group.workers.len() > 1) {
            return None;
        }
        let workers = Vec::from_iter(group.workers.iter().map(|worker| Word(&worker.name).to_string())).join(", ");
        let what = if self.key.is_some() { "that key for every worker" } else { "every worker" };
        Some(format!("This covers {what} of the group {}: {workers}.", Word(&group.total.name)))
    }

    async fn still_in_the_way(&self, now: &ScopeStatus) -> Result<Vec<String>, Error> {
        let command = |verb| self.named().command(verb, "");
        let is_paused = now.controls.iter().any(|control| control.kind == ControlKind::Pause);
        let paused = is_paused.then(|| format!("Still paused: only `{}` ends a pause.", command("unpause")));
        let held = now.held_by.map(|_| format!("Still held: `{}` says by what.", command("why")));
        let others = self.other_stops().await?.into_iter().map(|stop| format!("Still in the way: {stop}."));
        Ok(paused.into_iter().chain(held).chain(others).collect())
    }
}
