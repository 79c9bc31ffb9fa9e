//! Making sure that `REDIS_URL` names this fleet's job queue. In an operator's shell it often names a cache.

use super::{Stop, args::Global, builder, destroy::confirm, say, state_url};
use crate::{
    Error, Gate, Queue, Sidekiq,
    protocol::{Store, fleet::queue::QueueRecord},
    redis::Link,
    types::name::Word,
};

fn store(global: &Global) -> Result<Store, Error> {
    Ok(Store::new(Link::new("state URL", state_url(global)?)?, &global.prefix))
}

/// The queue that the shell names, if any.
pub(super) fn named(global: &Global) -> Result<Option<Sidekiq>, Error> {
    let url = global.queue_url.as_deref().filter(|url| !url.is_empty());
    url.map(|url| Ok(Sidekiq::new(url)?.namespace(global.namespace.as_deref().unwrap_or_default()))).transpose()
}

/// A gate that pushes only to the fleet's queue. If the shell names another, it also gives a warning.
pub(super) async fn connect(global: &Global) -> Result<(Gate, Option<String>), Error> {
    let builder = builder(global)?;
    let Some(queue) = named(global)? else { return Ok((builder.connect().await?, None)) };
    let record = store(global)?.queue_of(&queue.runner()).await?.record;
    let doubt = match queue.belongs_to(record.as_ref().map(|record| &*record.name)).await {
        Ok(true) => return Ok((builder.queue(queue).connect().await?, None)),
        Ok(false) => "is not this fleet's job queue, or has only just restarted empty".into(),
        Err(failure) => format!("cannot be checked ({failure})"),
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

/// `jobgate move-queue`. The record gets a new name, so the old queue's mark no longer counts.
pub(super) async fn move_to(global: &Global, runner: &str, address: &str, yes: bool) -> Result<(), Stop> {
    let store = store(global)?;
    let stored = store.queue_of(runner).await.map_err(Error::from)?;
    let Some(old) = stored.record.as_ref().map(|record| record.addresses.join(" or ")) else {
        return Err(Stop::Unknown(format!("the fleet has no queue of a runner named {}", Word(runner))));
    };
    let question = format!(
        "This will send the fleet's parked jobs to the queue at {address}, and no process will start with the one \
        at {old}. Go on?"
    );
    confirm(&question, yes)?;
    store.replication.look().await;
    if !store.replace_queue(&stored, &QueueRecord::new(address)).await.map_err(Error::from)? {
        return Err(Stop::Failed("the record of the fleet's queue has just changed, so run this again".into()));
    }
    say(format_args!("The fleet's queue is at {address}."))
}
