//! Setting or ending the control that a form asks for.

use super::{
    button::Button,
    form::Form,
    order::{Field, Order, Refusal},
    outcome::Outcome,
    set_aside::replayed,
};
use crate::{
    Action, Defer, Error, Gate, JobState, Level, Limit, Scope, ScopeStatus, dashboard::place::Place, text::Quoted,
};

/// The worker that an order names, with its status if it has been seen. One never seen is taken, unless it looks like
/// a mistyping.
async fn named_worker(gate: &Gate, order: &Order) -> Result<(Place, Option<ScopeStatus>), Refusal> {
    let name = order.text(Field::Worker).trim();
    let status = match gate.scope(name).status().await {
        Ok(found) if found.level == Level::Group => {
            let mistake = format!("{} is a group: name one of its workers", Quoted(name));
            return Err(Refusal::Mistake(Field::Worker, mistake));
        }
        Err(Error::UnknownName { similar, .. }) if similar.is_empty() || order.has(Field::Confirm) => None,
        Err(unknown @ Error::UnknownName { .. }) => return Err(Refusal::Doubt(unknown.to_string())),
        found => Some(found.map_err(|error| Field::Worker.blame(error))?),
    };
    Ok((Place::of(name, None), status))
}

/// `None` for a restart, which replays a job.
fn action(order: &Order) -> Result<Option<Action>, Refusal> {
    Ok(Some(match order.control {
        Button::Defer if !order.has(Field::Allow) => Action::Defer { defer: Defer::FULLY, lasts: order.lasts()? },
        Button::Defer | Button::Allow => Action::Defer { defer: order.parse(Field::Allow)?, lasts: order.lasts()? },
        Button::Undefer => Action::Defer { defer: Defer::OFF, lasts: None },
        Button::Ramp => Action::Ramp(order.duration(Field::Over)?),
        Button::Undrop => Action::Drop(false),
        Button::Pause => Action::Limit { limit: Limit::Paused, lasts: order.lasts()? },
        Button::Unpause => Action::Unpause,
        Button::Limit => Action::Limit { limit: order.parse(Field::To)?, lasts: order.lasts()? },
        Button::Clear => Action::ClearOverride,
        Button::Rate => Action::Rate { rate: order.parse(Field::To)?, lasts: order.lasts()? },
        Button::ClearRate => Action::ClearRate,
        // What is no whole number gets the gate's own message, which gives the range.
        Button::Weight => Action::Weight(Some(order.text(Field::To).trim().parse().unwrap_or(0))),
        Button::ClearWeight => Action::Weight(None),
        Button::ClearDepth => Action::QueueDepth(None),
        Button::EndHold | Button::Pass => Action::EndHold,
        Button::Restart | Button::Replay | Button::Discard | Button::ReplayAll | Button::DiscardAll => return Ok(None),
    }))
}

/// Whether it stops every job. An operator who has been refused once may insist on that, or else a program that keeps
/// changing a limit could keep them from pausing it.
fn is_a_stop(action: Option<&Action>) -> bool {
    match action {
        Some(Action::Limit { limit, .. }) => *limit == Limit::Paused,
        Some(Action::Defer { defer, .. }) => *defer == Defer::FULLY,
        _ => false,
    }
}

/// Refuses a control that does not apply to what the page is about.
fn check(control: Button, here: &ScopeStatus) -> Result<(), Refusal> {
    use Button::{Allow, Defer, EndHold, Ramp, Restart, Undefer, Undrop};
    Err(Refusal::misplaced(match control {
        EndHold if here.is_stopped() => "the key has stopped, and its jobs would pass the one set aside",
        Restart if !here.is_stopped() => "it is not a key that is stopped",
        Defer | Allow | Undefer | Ramp | Undrop if here.level != Level::Worker => {
            "a flag is set for a worker, not a key or a group"
        }
        _ => return Ok(()),
    }))
}

/// Puts an error of the gate's beside the field that it is about.
fn blame(order: &Order, error: Error) -> Refusal {
    match &error {
        Error::Setting { setting, .. } if setting == "duration" => Field::For.blame(error),
        Error::Setting { setting, .. } if setting == "ramp" => Field::Over.blame(error),
        Error::Setting { setting, .. } if setting == "weight" && order.control == Button::Weight => {
            Field::To.blame(error)
        }
        _ if order.is_by_name() => Field::Worker.blame(error),
        _ => error.into(),
    }
}

/// For an order from a page that shows other controls than there are. That may be the order's own doing.
async fn outdated(scope: &Scope, place: &Place, order: &Order, action: Option<&Action>) -> Result<Outcome, Error> {
    let mut changes = scope.history().await?;
    changes.retain(|change| {
        (&change.key, &change.per) == (&place.key, &place.per)
            && (change.key.is_some() || place.group.as_ref() == Some(&change.name))
            && order.seen.as_ref().is_some_and(|seen| seen.has_missed(change.age))
    });
    let is_the_last = |action: &&Action| {
        changes
            .first()
            .is_some_and(|last| [&*last.what, &last.who, &last.why] == [&action.to_string(), &order.who, order.why()])
    };
    Ok(match action.filter(is_the_last) {
        Some(action) => Outcome::of_action(action, vec!["The form was sent twice, and was carried out once.".into()]),
        None if is_a_stop(action) => Outcome::outdated(changes, Form::refill(order).anyway()),
        None => Outcome::outdated(changes, Form::refill(order)),
    })
}

/// Replays the jobs of an ordered key that is stopped. The one that has stopped it may be another worker's.
async fn restart(gate: &Gate, place: &Place, scope: &Scope, version: Option<&str>) -> Result<Outcome, Error> {
    let whole = Place { group: Some(scope.group_status().await?.total.name), ..place.clone() }.scope(gate);
    let whole = version.into_iter().fold(whole.unwrap_or(scope.clone()), Scope::if_unchanged);
    let jobs = whole.jobs(JobState::SetAside);
    let count = jobs.count().await?;
    Ok(replayed(jobs.replay().await?, count))
}

/// Returns the page to show, and what to say there.
pub(super) async fn on_control(gate: &Gate, sent_to: &Place, order: &Order) -> Result<(Place, Outcome), Refusal> {
    let nowhere = || Refusal::misplaced("it names no group or worker");
    let (place, here) = match order.is_by_name() {
        true => named_worker(gate, order).await?,
        // A control on a name never seen would enter it as a new worker.
        false => (sent_to.clone(), Some(sent_to.scope(gate).ok_or_else(nowhere)?.status().await?)),
    };
    let (scope, action) = (place.scope(gate).ok_or_else(nowhere)?, action(order)?);
    let seen = order.seen.as_ref().filter(|_| !(order.has(Field::Anyway) && is_a_stop(action.as_ref())));
    let version = seen.map(|_| here.as_ref().map_or("", |here| &here.controls_version));
    let done = match &action {
        _ if seen.zip(here.as_ref()).is_some_and(|(seen, here)| !seen.is_current(here)) => Err(Error::ControlsChanged),
        _ if let Some(Err(refusal)) = here.as_ref().map(|here| check(order.control, here)) => return Err(refusal),
        None => restart(gate, &place, &scope, version).await,
        Some(action) => {
            // The words of the button that passes a job say what it does.
            let asks = seen.is_some() && !order.has(Field::Anyway) && order.control != Button::Pass;
            if asks && let Some(doubt) = scope.doubt_about(action).await? {
                return Ok((place, Outcome::question(vec![doubt], Form::refill(order).anyway())));
            }
            let scope = version.into_iter().fold(scope.clone(), Scope::if_unchanged);
            scope.apply(action).await.map(|effect| Outcome::of_effect(action, effect))
        }
    };
    let outcome = match done {
        Err(Error::ControlsChanged) => outdated(&scope, &place, order, action.as_ref()).await?,
        done => done.map_err(|error| blame(order, error))?,
    };
    Ok((place, outcome))
}
