//! The way to a Redis, with a time-out on every call.
//!
//! A link to the state Redis keeps one multiplexed connection until it fails, because a checkout from a
//! pool costs a round trip. A link to a queue borrows from a pool. Either way, a large call gets a
//! connection to itself.

mod address;
mod cluster;
mod dial;
mod failure;
mod large;
mod names;
mod pool;
mod replicas;
mod sentinel;
#[cfg(test)]
mod tests;

use std::{
    fmt,
    sync::{
        Arc, Mutex,
        atomic::{AtomicBool, Ordering},
    },
    time::Duration,
};

use deadpool_redis::Pool;
use futures_util::{
    FutureExt,
    future::{BoxFuture, Shared},
};
use redis::{Cmd, FromRedisValue, RedisResult};
use tokio::runtime::Handle;

use self::{
    address::{Address, Endpoint, Topology},
    dial::{Connection, Servers},
    large::{Spares, size_of_command},
};
use crate::Error;
pub(crate) use crate::redis::{
    failure::Failure,
    large::{LARGE, transfer_time},
    replicas::{Replicas, Replication, Writer},
};

pub(crate) const DEFAULT_TIMEOUT: Duration = Duration::from_secs(2);

tokio::task_local! {
    static GATES_TIMEOUT: Duration;
}

/// Runs a gate's call on a queue or a flag source. A link that has no time-out of its own takes this
/// one, however the application has wrapped the adapter.
pub(crate) async fn with_timeout<T>(timeout: Duration, call: impl Future<Output = T>) -> T {
    GATES_TIMEOUT.scope(timeout, call).await
}

type Dialing = Shared<BoxFuture<'static, Result<Connection, Failure>>>;

/// A connection, or the one try at it that all callers share, and how many came before it.
type Current = Mutex<(u64, Option<Dialing>)>;

pub(crate) struct Link {
    servers: Arc<Servers>,
    timeout: Option<Duration>,
    /// Whether each call borrows its connection from a pool.
    borrows: bool,
    /// Where the connection is driven; without one, on the runtime that first uses it.
    runtime: Option<Handle>,
    /// The usual connection and, on a Cluster, one for the links whose last call failed. The client
    /// holds up every call on a connection while it looks for a shard that is silent.
    connections: Arc<[Current; 2]>,
    failing: Arc<AtomicBool>,
    spares: Arc<Spares>,
    /// How large a reply its calls allow for.
    reply_bytes: usize,
}

impl Link {
    pub fn new(setting: &str, url: &str) -> Result<Self, Error> {
        Ok(Self::to(Servers::new(Address::parse(setting, url)?)))
    }

    pub fn from_pool(pool: Pool) -> Self {
        Self::to(Servers::behind(pool))
    }

    fn to(servers: Servers) -> Self {
        Self {
            servers: Arc::new(servers),
            timeout: None,
            borrows: false,
            runtime: None,
            connections: Arc::default(),
            failing: Arc::default(),
            spares: Arc::default(),
            reply_bytes: 0,
        }
    }

    /// This link, with each call on a connection that a pool has just tested. On a Cluster that test
    /// would go to every primary, and one dead shard would fail it, so there the link stays as it is.
    pub fn borrowing(self) -> Self {
        Self { borrows: !self.is_cluster(), ..self }
    }

    /// A link to the same Redis, with a connection of its own.
    pub fn another(&self, runtime: Option<Handle>, timeout: Duration) -> Self {
        let runtime = runtime.or_else(|| self.runtime.clone());
        Self {
            timeout: Some(timeout),
            runtime,
            connections: Arc::default(),
            spares: Arc::default(),
            ..self.for_one_slot()
        }
    }

    /// A link on the same connection, whose shard's troubles are kept from the others.
    pub fn for_one_slot(&self) -> Self {
        Self {
            servers: self.servers.clone(),
            timeout: self.timeout,
            borrows: self.borrows,
            runtime: self.runtime.clone(),
            connections: self.connections.clone(),
            failing: Arc::default(),
            spares: self.spares.clone(),
            reply_bytes: 0,
        }
    }

    pub fn timeout(&self) -> Duration {
        self.timeout.unwrap_or_else(|| GATES_TIMEOUT.try_with(|timeout| *timeout).unwrap_or(DEFAULT_TIMEOUT))
    }

    /// The time allowed for a call that sends and receives this many bytes.
    pub fn time_for(&self, bytes: usize) -> Duration {
        self.timeout() + transfer_time(bytes)
    }

    /// This link, for a call whose reply may be this large. What a call sends is counted anyway.
    pub fn expecting(&self, reply_bytes: usize) -> Self {
        Self { reply_bytes, failing: self.failing.clone(), ..self.for_one_slot() }
    }

    pub fn is_cluster(&self) -> bool {
        matches!(self.servers.address.topology, Topology::Cluster)
    }

    /// Where it leads, without credentials: its hosts, the primary's name under Sentinel, and the database.
    #[allow(dead_code, reason = "only adapters use it, and each is a feature")]
    pub fn address(&self) -> String {
        let Address { hosts, topology, nodes, .. } = &*self.servers.address;
        let Some(database) = nodes.first().map(|node| node.redis_settings().db()) else { return "pool".into() };
        match topology {
            Topology::Sentinel { primary, .. } => format!("{hosts}/{primary}/{database}"),
            Topology::Single | Topology::Cluster => format!("{hosts}/{database}"),
        }
    }

    pub async fn connect(&self) -> Result<(), Failure> {
        self.call(0, |_| async { Ok(()) }).await
    }

    pub async fn command<T: FromRedisValue>(&self, command: &Cmd) -> Result<T, Failure> {
        self.call(size_of_command(command), |mut connection| async move { connection.command(command).await }).await
    }

    #[allow(dead_code, reason = "only adapters use it, and each is a feature")]
    pub async fn pipeline<T: FromRedisValue>(&self, pipeline: &redis::Pipeline) -> Result<T, Failure> {
        self.try_pipeline(pipeline).await?
    }

    /// As `pipeline`. The outer error means that there was no connection, and so nothing was sent.
    pub async fn try_pipeline<T: FromRedisValue>(
        &self,
        pipeline: &redis::Pipeline,
    ) -> Result<Result<T, Failure>, Failure> {
        let bytes = pipeline.cmd_iter().map(size_of_command).sum();
        self.try_call(bytes, |mut connection| async move { connection.pipeline(pipeline).await }).await
    }

    /// Whether Sentinels may be replacing a primary that has just taken a write, with so many replicas.
    async fn is_being_replaced(&self, primary: Option<&Endpoint>, replicas: u32) -> bool {
        let Some((sentinels, primary)) = self.servers.sentinels.as_ref().zip(primary) else { return false };
        sentinels.may_be_replacing(primary, replicas as usize, self.timeout() / 4).await
    }

    async fn call<T, F>(&self, bytes: usize, send: impl FnOnce(Connection) -> F) -> Result<T, Failure>
    where
        F: Future<Output = RedisResult<T>>,
    {
        self.try_call(bytes, send).await?
    }

    async fn try_call<T, F>(
        &self,
        bytes: usize,
        send: impl FnOnce(Connection) -> F,
    ) -> Result<Result<T, Failure>, Failure>
    where
        F: Future<Output = RedisResult<T>>,
    {
        if let Some(sentinels) = &self.servers.sentinels {
            sentinels.watch(&self.runtime(), self.timeout());
        }
        let bytes = bytes + self.reply_bytes;
        if self.borrows || (bytes > LARGE && self.servers.has_given_pool()) {
            let connection = if bytes > LARGE { self.borrow(|| ()).await? } else { self.shared_loan().await? };
            let result = self.within(self.time_for(bytes), send(connection.clone())).await;
            if let (Connection::Lent(_, loan), Err(failure)) = (&connection, &result)
                && failure.needs_new_connection()
            {
                loan.condemn();
            }
            return Ok(result);
        }
        if bytes > LARGE {
            let connection = match self.spares.take().filter(|spare| !self.servers.has_moved_from(spare)) {
                Some(spare) => spare,
                None => self.dial(true).await?,
            };
            let result = self.within(self.time_for(bytes), send(connection.clone())).await;
            return Ok(result.inspect(|_| self.spares.put_back(connection)));
        }

        let current = &self.connections[usize::from(self.failing.load(Ordering::Relaxed))];
        let (mut number, mut connection) = self.shared_connection(current).await?;
        if self.servers.has_moved_from(&connection) {
            discard(current, number);
            (number, connection) = self.shared_connection(current).await?;
        }
        let result = self.within(self.time_for(bytes), send(connection)).await;
        let failure = result.as_ref().err();
        if self.is_cluster() {
            // The Cluster client mends its own connections.
            let shared = Arc::strong_count(&self.connections) > 1;
            self.failing.store(shared && failure.is_some_and(|failure| failure.in_doubt), Ordering::Relaxed);
        } else if failure.is_some_and(Failure::needs_new_connection) {
            discard(current, number);
        }
        Ok(result)
    }

    async fn within<T>(&self, allowed: Duration, sent: impl Future<Output = RedisResult<T>>) -> Result<T, Failure> {
        // A Cluster's node has the whole time-out. The client gives it up only if the call outlives that.
        let allowed = if self.is_cluster() { allowed + self.timeout() / 4 } else { allowed };
        let failure = match tokio::time::timeout(allowed, sent).await {
            Ok(Ok(value)) => return Ok(value),
            Ok(Err(error)) => Failure::of(&self.servers.address, error),
            Err(_) => Failure::silence(&self.servers.address, allowed),
        };
        if self.is_cluster() {
            // The Cluster client may have sent the call more than once.
            let in_doubt = !["NOSCRIPT", "OOM", "JOBGATE_FORMAT", "NOPERM"].iter().any(|code| failure.is(code));
            return Err(Failure { in_doubt, ..failure });
        }
        Err(failure)
    }

    fn runtime(&self) -> Handle {
        self.runtime.clone().unwrap_or_else(Handle::current)
    }

    /// The connection, and how many came before it.
    async fn shared_connection(&self, current: &Current) -> Result<(u64, Connection), Failure> {
        let (number, dialing) = {
            let mut current = current.lock().expect("no panic holds this lock");
            (current.0, current.1.get_or_insert_with(|| self.dial(false).shared()).clone())
        };
        Ok((number, dialing.await.inspect_err(|_| discard(current, number))?))
    }

    /// The calls that come during one checkout share its connection. So any number of calls can be
    /// under way, whatever the pool's size, and the busier the link, the fewer tests a call pays for.
    async fn shared_loan(&self) -> Result<Connection, Failure> {
        let (number, borrowing) = {
            let mut current = self.connections[0].lock().expect("no panic holds this lock");
            let (number, connections) = (current.0, Arc::downgrade(&self.connections));
            let close = move || drop(connections.upgrade().inspect(|connections| discard(&connections[0], number)));
            (number, current.1.get_or_insert_with(|| self.borrow(close).shared()).clone())
        };
        borrowing.await.inspect_err(|_| discard(&self.connections[0], number))
    }

    /// `then` runs when the checkout ends, even if no call is waiting for it any more.
    fn borrow(&self, then: impl FnOnce() + Send + 'static) -> BoxFuture<'static, Result<Connection, Failure>> {
        let (servers, timeout) = (self.servers.clone(), self.timeout());
        self.in_a_task(async move {
            let borrowed = servers.borrow(timeout).await;
            then();
            borrowed.map_err(|error| Failure::of(&servers.address, error))
        })
    }

    fn dial(&self, large: bool) -> BoxFuture<'static, Result<Connection, Failure>> {
        let (servers, timeout) = (self.servers.clone(), self.timeout());
        self.in_a_task(async move {
            match tokio::time::timeout(timeout, servers.dial(timeout, large)).await {
                Ok(dialed) => dialed.map_err(|error| Failure::of(&servers.address, error)),
                Err(_) => Err(Failure::silence(&servers.address, timeout)),
            }
        })
    }

    fn in_a_task(
        &self,
        connecting: impl Future<Output = Result<Connection, Failure>> + Send + 'static,
    ) -> BoxFuture<'static, Result<Connection, Failure>> {
        let task = self.runtime().spawn(connecting);
        let stopped = |_| Err(Failure { message: "the runtime has stopped".into(), code: None, in_doubt: false });
        task.map(move |dialed| dialed.unwrap_or_else(stopped).map_err(|failure| Failure { in_doubt: false, ..failure }))
            .boxed()
    }
}

fn discard(current: &Current, number: u64) {
    let mut current = current.lock().expect("no panic holds this lock");
    if current.0 == number {
        *current = (number + 1, None);
    }
}

impl fmt::Debug for Link {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.servers.address.hosts)
    }
}
