//! Making sure that `REDIS_URL` names this fleet's job queue. In an operator's shell it often names a cache.

use super::{args::Global, builder, state_url};
use crate::{Error, Gate, Sidekiq, link::Link, store::Store};

/// The queue that the shell names, if any.
pub(super) fn named(global: &Global) -> Result<Option<Sidekiq>, Error> {
    let url = global.queue_url.as_deref().filter(|url| !url.is_empty());
    url.map(|url| Ok(Sidekiq::new(url)?.namespace(global.namespace.as_deref().unwrap_or_default()))).transpose()
}

/// A gate that pushes only to the fleet's queue. If the shell names another, it also gives a warning.
pub(super) async fn connect(global: &Global) -> Result<(Gate, Option<String>), Error> {
    let builder = builder(global)?;
    let Some(queue) = named(global)? else { return Ok((builder.connect().await?, None)) };
    let fleet = Store::new(Link::new("state URL", state_url(global)?)?, &global.prefix).fleet().await?;
    let doubt = match queue.belongs_to(fleet.as_deref()).await {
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
