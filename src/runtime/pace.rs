//! Doing something for each of thousands of groups, without sending Redis all of it at once.

use std::time::{Duration, Instant};

use futures_util::{
    StreamExt,
    future::{join_all, maybe_done},
    stream::FuturesUnordered,
};

/// With this many calls in flight from each, a hundred processes keep Redis busy for under a second.
const AT_ONCE: usize = 16;

/// A call that takes longer makes way for the next, so that one dead shard holds up no other's groups.
const SLOW: Duration = Duration::from_millis(250);

/// If no call has ended for this long, Redis is away, and the rest need not find that out a few at a time.
const STALLED: Duration = Duration::from_secs(1);

/// As `join_all`, but only a few of the futures are started at a time.
pub(crate) async fn paced<F: Future>(futures: Vec<F>) -> Vec<F::Output> {
    let mut all = Vec::from_iter(futures.into_iter().map(|future| Box::pin(maybe_done(future))));
    let (mut in_flight, mut last_end) = (FuturesUnordered::new(), Instant::now());
    for future in &mut all {
        if in_flight.len() == AT_ONCE {
            match in_flight.next().await {
                Some(Ok(())) => last_end = Instant::now(),
                _ if last_end.elapsed() > STALLED => break,
                _ => {}
            }
        }
        in_flight.push(tokio::time::timeout(SLOW, future));
    }
    while in_flight.next().await.is_some() {}
    drop(in_flight);
    join_all(&mut all).await;
    all.iter_mut().filter_map(|future| future.as_mut().take_output()).collect()
}
