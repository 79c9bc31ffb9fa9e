//! Calling the application's code, which may fail, hang or panic.

use std::{panic::AssertUnwindSafe, time::Duration};

use futures_util::FutureExt;

use crate::BoxError;

/// Turns a panic or a time-out into an error. Pass an `async` block that makes the call, so that
/// a panic before the first `await` is caught too.
pub(crate) async fn guarded<T, E>(timeout: Duration, call: impl Future<Output = Result<T, E>>) -> Result<T, E>
where
    E: From<BoxError>,
{
    match tokio::time::timeout(timeout, AssertUnwindSafe(call).catch_unwind()).await {
        Ok(Ok(result)) => result,
        Ok(Err(_)) => Err(BoxError::from("it panicked").into()),
        Err(_) => Err(BoxError::from(format!("no answer within {timeout:?}")).into()),
    }
}
