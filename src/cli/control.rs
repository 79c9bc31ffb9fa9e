//! The commands that set a control. Each says what is now in force, what it replaced and what it covers.

use std::io::IsTerminal;

use super::{
    Stop,
    args::{Command, Place},
    destroy::confirm,
    place::as_a_key,
    say,
    show::describe,
};
use crate::{Action, Defer, Effect, Error, Gate, Limit};

/// Where a command applies, and what it does there.
fn read(command: Command) -> Result<(Place, Action), Error> {
    let whole = |name: String| Place::new(&name, None);
    Ok(match command {
        Command::Defer { worker, allow, lasts, .. } => {
            (whole(worker), Action::Defer { defer: allow.unwrap_or(Defer::FULLY), lasts })
        }
        Command::Undefer { worker, source } => {
            (whole(worker), source.map_or(Action::Defer { defer: Defer::OFF, lasts: None }, Action::ClearFlagsFrom))
        }
        Command::Ramp { worker, over, .. } => (whole(worker), Action::Ramp(over)),
        Command::Undrop { worker } => (whole(worker), Action::Drop(false)),
        Command::Pause { place, lasts } => (place, Action::Limit { limit: Limit::Paused, lasts }),
        Command::Unpause(place) => (place, Action::Unpause),
        Command::EndHold { place, .. } => (place, Action::EndHold),
        Command::Limit { place, to, lasts, .. } => {
            (place, to.map_or(Action::ClearOverride, |limit| Action::Limit { limit, lasts }))
        }
        Command::Refresh { place, to } => (place, Action::Refresh(to)),
        Command::Rate { place, to: Some(rate), burst, lasts, .. } => {
            (place, Action::Rate { rate: burst.map_or(Ok(rate), |burst| rate.with_burst(burst))?, lasts })
        }
        Command::Rate { place, .. } => (place, Action::ClearRate),
        Command::Weight { group, key, to, .. } => (Place::new(&group, Some(&key)), Action::Weight(to)),
        Command::QueueDepth { group, to, .. } => (whole(group), Action::QueueDepth(to)),
        _ => unreachable!("the other commands are not controls"),
    })
}

/// Whether to put a doubt about a command to the operator. A script that defers or ramps is not asked.
fn asks(command: &Command) -> bool {
    match *command {
        Command::EndHold { yes, .. } => !yes,
        Command::Defer { yes, .. } | Command::Ramp { yes, .. } => !yes && std::io::stdin().is_terminal(),
        _ => false,
    }
}

/// A ramp on a worker that is not deferred starts at 1%.
fn warn_if_lowered(place: &Place, effect: &Effect) {
    let (Some(before), after) = (effect.limit_before, effect.status.limit) else { return };
    if i64::from(after).cast_unsigned() < i64::from(before).cast_unsigned() {
        let undo = place.named().command("undefer", "");
        eprintln!(
            "jobgate: warning: this ramp lowers the limit of {place} from {before} to {after} at first; `{undo}` ends it"
        );
    }
}

/// Carries an action out, and prints its effect.
pub(super) async fn give(gate: &Gate, place: &Place, action: &Action) -> Result<(), Stop> {
    let scope = place.scope(gate);
    let effect = scope.apply(action).await?;
    say(match action {
        Action::QueueDepth(_) => match scope.group_status().await?.max_queue_depth {
            Some(depth) => format!("{place}: drains while the job queue holds fewer than {depth} jobs"),
            None => format!("{place}: drains however deep the job queue is"),
        },
        _ => describe(&effect.status),
    })?;
    effect.lines.iter().try_for_each(say)?;
    if matches!(action, Action::Ramp(_)) {
        warn_if_lowered(place, &effect);
    }
    Ok(gate.shutdown().await?)
}

pub(super) async fn run(gate: &Gate, command: Command) -> Result<(), Stop> {
    let (asks, (place, action)) = (asks(&command), read(command)?);
    // What holds jobs back may name a worker that has not been seen yet.
    let is_new = match action {
        Action::Defer { defer, .. } if defer == Defer::OFF => place.checked(gate).await.map(|_| false)?,
        Action::Defer { .. } | Action::Ramp(_) | Action::Limit { .. } | Action::Rate { .. } => {
            place.check_or_new(gate).await?
        }
        _ => place.checked(gate).await.map(|_| false)?,
    };
    if asks && let Some(doubt) = place.scope(gate).doubt_about(&action).await? {
        confirm(&format!("{doubt} Go on?"), false)?;
    }
    give(gate, &place, &action).await?;
    // The search reads every group, so it comes after the control.
    if is_new && matches!(action, Action::Limit { .. } | Action::Rate { .. }) {
        as_a_key(gate, place.name()).await.iter().for_each(|hint| eprintln!("jobgate: warning: {hint}"));
    }
    Ok(())
}
