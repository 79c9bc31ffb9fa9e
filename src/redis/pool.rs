//! Connections from a deadpool pool, which tests each one as it hands it out.
//!
//! A call that cannot be repeated, such as a push, needs that test: a connection that the server has
//! closed fails there, where it costs nothing, and is replaced.

use std::{
    sync::{Arc, Mutex},
    time::Duration,
};

use deadpool_redis::{Hook, HookError, Manager, Pool, PoolError};
use redis::{ErrorKind, RedisError, RedisResult, aio::MultiplexedConnection};

use super::{
    address::{Address, Endpoint},
    dial::{client, expect_primary, without_time_outs},
};

/// The size of a pool that is made from a URL. Small calls share checkouts, so only large ones fill it.
const POOL_SIZE: usize = 16;

/// A pool's connections time out after 500 ms by default, and that can be lengthened but not unset.
/// The link puts its own time-out around every call.
const NEVER: Duration = Duration::from_secs(365 * 24 * 3600);

/// A connection that goes back to its pool when this is dropped.
pub(super) struct Loan {
    pool: Pool,
    connection: Mutex<Option<deadpool_redis::Connection>>,
}

impl Loan {
    /// Keeps a connection that has failed from going back. The idle ones go too, as they lead to the same server.
    pub fn condemn(&self) {
        drop(self.connection.lock().expect("no panic holds this lock").take().map(deadpool_redis::Connection::take));
        close_idle(&self.pool);
    }
}

fn close_idle(pool: &Pool) {
    drop(pool.retain(|_, _| false));
}

async fn get(pool: &Pool) -> RedisResult<deadpool_redis::Connection> {
    pool.get().await.map_err(|error| match error {
        PoolError::Backend(error) | PoolError::PostCreateHook(HookError::Backend(error)) => error,
        error => (ErrorKind::Io, "the pool gave no connection", error.to_string()).into(),
    })
}

/// Checks a connection out, within two time-outs.
pub(super) async fn borrow(pool: &Pool, timeout: Duration) -> RedisResult<(MultiplexedConnection, Arc<Loan>)> {
    // A firewall may have forgotten the idle connections, and then only a new one gets an answer.
    for _ in 0..if pool.status().available > 0 { 2 } else { 1 } {
        if let Ok(lent) = tokio::time::timeout(timeout, get(pool)).await {
            let lent = lent?;
            // The time-out is the clone's own, so the application's stays as it is.
            let mut connection = MultiplexedConnection::clone(&lent);
            connection.set_response_timeout(NEVER);
            return Ok((connection, Arc::new(Loan { pool: pool.clone(), connection: Mutex::new(Some(lent)) })));
        }
        close_idle(pool);
    }
    Err(RedisError::from((ErrorKind::Io, "no connection was ready", format!("it did not answer within {timeout:?}"))))
}

/// Takes a connection out of the pool for good.
///
/// A connection is driven by the runtime that made it, and leases must be renewed even while the
/// application's is blocked. With no idle connection, the pool makes one on the caller's.
pub(super) async fn take(pool: &Pool) -> RedisResult<MultiplexedConnection> {
    close_idle(pool);
    let mut connection = deadpool_redis::Connection::take(get(pool).await?);
    connection.set_response_timeout(NEVER);
    Ok(connection)
}

/// The pool for a URL. Under Sentinel it is for one primary, and is replaced when they name another:
/// deadpool's own Sentinel pool would keep its connections to the old one.
#[derive(Default)]
pub(super) struct OwnPool(Mutex<Option<(Option<Endpoint>, Pool)>>);

impl OwnPool {
    pub fn to(&self, address: &Address, primary: Option<Endpoint>) -> RedisResult<Pool> {
        let mut current = self.0.lock().expect("no panic holds this lock");
        if let Some((_, pool)) = current.as_ref().filter(|(made_for, _)| *made_for == primary) {
            return Ok(pool.clone());
        }
        let node = primary.as_ref().map_or_else(|| address.nodes[0].clone(), |primary| address.at(primary));
        let with_certificates = client(address, node)?.get_connection_info().clone();
        let manager = Manager::new_with_config(with_certificates, without_time_outs())?;
        let mut builder = Pool::builder(manager).max_size(POOL_SIZE);
        if primary.is_some() {
            builder = builder.post_create(Hook::async_fn(|connection, _| {
                Box::pin(async move { expect_primary(connection).await.map_err(HookError::Backend) })
            }));
        }
        let pool = builder.build().expect("a pool without time-outs needs no runtime");
        *current = Some((primary, pool.clone()));
        Ok(pool)
    }
}
