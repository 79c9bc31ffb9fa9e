//! What the Redis-backed queues have in common: a push's outcome, and the record of a put-back.

use redis::Pipeline;

use super::connection::Connection;
use crate::{PushError, redis::with_timeout};

/// The most jobs that wait at the front of one queue. A Sidekiq queue's `locate`, in every release,
/// needs most of the 256 entries at the fetch end to be the queue's oldest.
pub(super) const MOST_AT_FRONT: usize = 64;

/// For how many seconds a queue's Redis remembers its last job at the front.
pub(super) const FRONT_REMEMBERED: u64 = 24 * 3600;

/// For how many seconds a put-back is remembered if its reply was not heard. It is repeated for as
/// long as the consumer is cut off.
pub(super) const UNHEARD_REMEMBERED: u64 = 7 * 24 * 3600;

/// Once its reply is heard, only a try that the network has delayed can still come, and TCP gives
/// up within this many seconds.
const HEARD_REMEMBERED: u64 = 20 * 60;

/// Sends a pipeline whose first `pushes` commands queue jobs. Each must fail whole or with `ERR`.
pub(super) async fn send(link: &Connection, pipeline: &Pipeline, pushes: usize) -> Result<(), PushError> {
    let sent = link.try_pipeline(pipeline).await.map_err(|failure| PushError::NotPushed(failure.into()))?;
    // Redis goes on with a pipeline after it has refused one command.
    sent.map_err(|failure| match failure.in_doubt || pushes > 1 {
        true => PushError::Failed(failure.into()),
        false => PushError::NotPushed(failure.into()),
    })
}

/// Sends a script that queues a job unless the key `record` says that it has done so.
pub(super) async fn send_once(link: &Connection, script: &Pipeline, record: String) -> Result<(), PushError> {
    send(link, script, 1).await?;
    // Not awaited: a time-out here would put in doubt a put-back whose record is about to expire.
    let (timeout, link) = (link.timeout(), link.clone());
    let shorten = async move { link.command::<()>(redis::cmd("EXPIRE").arg(record).arg(HEARD_REMEMBERED)).await };
    tokio::spawn(with_timeout(timeout, shorten));
    Ok(())
}
