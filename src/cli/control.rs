//! The commands that set a control, each of which then says what is in force.

use super::{Stop, args::Command, say, scope, show::describe};
use crate::{Defer, Error, Gate, Scope, types::name::Word};

/// A control on a name never seen is set all the same, for a worker that is about to appear.
pub(super) async fn warn_if_new(gate: &Gate, name: &str) -> Result<(), Stop> {
    match gate.scope(name).status().await {
        Err(unknown @ Error::UnknownName { .. }) => {
            eprintln!("jobgate: warning: {unknown}");
            eprintln!(
                "jobgate: it applies once a worker of exactly that name has jobs; `jobgate forget {}` undoes it",
                Word(name)
            );
            Ok(())
        }
        found => Ok(found.map(drop)?),
    }
}

pub(super) async fn report(gate: &Gate, scope: &Scope) -> Result<(), Stop> {
    say(describe(&scope.status().await?))?;
    Ok(gate.shutdown().await?)
}

pub(super) async fn run(gate: &Gate, command: Command) -> Result<(), Stop> {
    let (name, scope, restricts) = match &command {
        Command::Defer { worker, .. } | Command::Ramp { worker, .. } => (worker, gate.scope(worker.trim()), true),
        Command::Undefer { worker: name, .. }
        | Command::Undrop { worker: name }
        | Command::QueueDepth { group: name, .. } => (name, gate.scope(name.trim()), false),
        Command::Weight { group, key, .. } => (group, gate.scope(group.trim()).key(key), false),
        Command::Pause { place, .. }
        | Command::Limit { place, clear: false, .. }
        | Command::Rate { place, clear: false, .. } => (&place.group, scope(gate, place), true),
        Command::Unpause(place)
        | Command::Limit { place, .. }
        | Command::Rate { place, .. }
        | Command::Refresh { place, .. } => (&place.group, scope(gate, place), false),
        _ => unreachable!("the other commands are not controls"),
    };
    let name = name.trim();
    if restricts {
        warn_if_new(gate, name).await?;
    }
    match &command {
        Command::Defer { allow, .. } => gate.defer(name, allow.unwrap_or(Defer::FULLY)).await,
        Command::Undefer { source: Some(source), .. } => gate.clear_flags_from(name, source).await,
        Command::Undefer { .. } => gate.defer(name, Defer::OFF).await,
        Command::Ramp { over, .. } => gate.ramp(name, *over).await,
        Command::Undrop { .. } => gate.drop_new_jobs(name, false).await,
        Command::Pause { lasts, .. } => scope.pause(*lasts).await,
        Command::Unpause(_) => scope.unpause().await,
        Command::Limit { to: Some(limit), lasts, .. } => scope.override_limit(*limit, *lasts).await,
        Command::Limit { .. } => scope.clear_override().await,
        Command::Refresh { to, .. } => scope.refresh(*to).await,
        Command::Rate { to, burst, .. } => {
            let rate = to.map(|rate| burst.map_or(Ok(rate), |burst| rate.with_burst(burst))).transpose()?;
            scope.override_rate(rate).await
        }
        Command::Weight { to, .. } => scope.override_weight(*to).await,
        Command::QueueDepth { to, .. } => {
            scope.override_max_queue_depth(*to).await?;
            return match scope.group_status().await?.max_queue_depth {
                Some(depth) => {
                    say(format_args!("{}: drains while the job queue holds fewer than {depth} jobs", Word(name)))
                }
                None => say(format_args!("{}: drains however deep the job queue is", Word(name))),
            };
        }
        _ => unreachable!("the other commands are not controls"),
    }?;
    report(gate, &scope).await
}
