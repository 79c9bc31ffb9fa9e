//! Making sure that `REDIS_URL` names this fleet's job queue. In an operator's shell it often names a cache.

use super::{Stop, args::Global, builder, destroy::confirm, say};
use crate::{
    Error, Gate, Sidekiq,
    text::{Plain, Word, shortened},
};

/// The queue that the shell names, if any.
pub(super) fn named(global: &Global) -> Result<Option<Sidekiq>, Error> {
    let url = global.queue_url.as_deref().filter(|url| !url.is_empty());
    url.map(|url| Ok(Sidekiq::new(url)?.namespace(global.namespace.as_deref().unwrap_or_default()))).transpose()
}

/// A gate that pushes only to the fleet's queue. If the shell names another, it also gives a warning.
pub(super) async fn connect(global: &Global) -> Result<(Gate, Option<String>), Error> {
    let builder = builder(global)?;
    let Some(queue) = named(global)? else { return Ok((builder.connect().await?, None)) };
    let doubt = match builder.is_fleets_queue(&queue).await {
        Ok(true) => return Ok((builder.queue(queue).connect().await?, None)),
        Ok(false) => "is not this fleet's job queue, or has only just restarted empty".into(),
        Err(Error::QueueFailed(failure)) => format!("cannot be checked ({failure})"),
        Err(error) => return Err(error),
    };
    let warning = format!(
        "the Redis at REDIS_URL {doubt}, so nothing is pushed to it. Controls apply, and the fleet's resume loop \
        pushes the jobs that they free"
    );
    Ok((builder.connect().await?, Some(warning)))
}

/// The same, with the warning printed.
pub(super) async fn connect_and_warn(global: &Global) -> Result<Gate, Error> {
    let (gate, warning) = connect(global).await?;
    warning.inspect(|warning| eprintln!("jobgate: warning: {warning}"));
    Ok(gate)
}

/// A gate with the fleet's queue if it can have that, for `why` to see whether ready jobs are missing from it.
pub(super) async fn connect_to_look(global: &Global) -> Result<Gate, Error> {
    if let Ok(Some(queue)) = named(global) {
        let builder = builder(global)?;
        match builder.is_fleets_queue(&queue).await {
            Ok(true) => {
                // A user who may only read the state Redis cannot enter a new address of the queue there.
                if let Ok(gate) = builder.queue(queue).connect().await {
                    return Ok(gate);
                }
            }
            Err(away @ Error::Unavailable(_)) => return Err(away),
            Ok(false) | Err(_) => {}
        }
    }
    builder(global)?.connect().await
}

/// `jobgate move-queue`.
pub(super) async fn move_to(global: &Global, runner: &str, address: &str, yes: bool) -> Result<(), Stop> {
    let gate = builder(global)?.connect().await?;
    let old = gate.queue_addresses(runner).await?.join(" or ");
    if old.is_empty() {
        return Err(Stop::Unknown(format!("the fleet has no queue of a runner named {}", Word(&shortened(runner)))));
    }
    let (shown, old) = (Plain(address), Plain(&old));
    let question = format!(
        "This will send the fleet's parked jobs to the queue at {shown}, and no process will start with the one \
        at {old}. Go on?"
    );
    confirm(&question, yes)?;
    gate.move_queue(runner, address).await?;
    say(format_args!("The fleet's queue is at {shown}."))
}
