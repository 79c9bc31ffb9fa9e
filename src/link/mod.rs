//! One shared, multiplexed connection to a Redis, with a time-out on every call.
//!
//! There is no pool: a checkout costs a PING, which on a Cluster goes to every primary, so that
//! one dead shard would fail them all.

mod address;
mod dial;

use std::{
    fmt,
    sync::{
        Arc, Mutex,
        atomic::{AtomicBool, Ordering},
    },
    time::Duration,
};

use futures_util::{
    FutureExt,
    future::{BoxFuture, Shared},
};
use redis::{Cmd, FromRedisValue, Pipeline, RedisError, RedisResult};
use tokio::runtime::Handle;

use self::{
    address::{Address, Topology},
    dial::{Connection, dial},
};
use crate::Error;

pub(crate) const DEFAULT_TIMEOUT: Duration = Duration::from_secs(2);

/// A call that failed.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{message}")]
pub(crate) struct Failure {
    pub message: String,
    /// The error's code, if Redis itself refused the call.
    pub code: Option<String>,
    /// Whether the call may have run all the same.
    pub in_doubt: bool,
}

impl Failure {
    pub fn is(&self, code: &str) -> bool {
        self.code.as_deref() == Some(code)
    }

    /// Whether waiting will not help.
    pub fn is_lasting(&self) -> bool {
        ["JOBGATE_FORMAT", "NOPERM", "NOAUTH", "WRONGPASS", "WRONGTYPE", "ERR"].iter().any(|code| self.is(code))
    }
}

type Dialing = Shared<BoxFuture<'static, Result<Connection, Failure>>>;

/// A connection, or the one try at it that all callers share, and how many came before it.
type Current = Mutex<(u64, Option<Dialing>)>;

pub(crate) struct Link {
    address: Arc<Address>,
    timeout: Duration,
    /// Where the connection is driven; without one, on the runtime that first uses it.
    runtime: Option<Handle>,
    /// The usual connection and, on a Cluster, one for the links whose last call failed. The client
    /// holds up every call on a connection while it looks for a shard that is silent.
    connections: Arc<[Current; 2]>,
    failing: AtomicBool,
    #[cfg_attr(not(any(feature = "sidekiq", feature = "apalis")), expect(dead_code))]
    freshened: Mutex<Option<std::time::Instant>>,
}

impl Link {
    pub fn new(setting: &str, url: &str) -> Result<Self, Error> {
        let address = Arc::new(Address::parse(setting, url)?);
        Ok(Self {
            address,
            timeout: DEFAULT_TIMEOUT,
            runtime: None,
            connections: Arc::default(),
            failing: AtomicBool::new(false),
            freshened: Mutex::default(),
        })
    }

    /// A link to the same Redis, with a connection of its own.
    pub fn another(&self, runtime: Option<Handle>, timeout: Duration) -> Self {
        let runtime = runtime.or_else(|| self.runtime.clone());
        Self { timeout, runtime, connections: Arc::default(), ..self.for_one_slot() }
    }

    /// A link on the same connection, whose shard's troubles are kept from the others.
    pub fn for_one_slot(&self) -> Self {
        Self {
            address: self.address.clone(),
            timeout: self.timeout,
            runtime: self.runtime.clone(),
            connections: self.connections.clone(),
            failing: AtomicBool::new(false),
            freshened: Mutex::default(),
        }
    }

    pub fn timeout(&self) -> Duration {
        self.timeout
    }

    pub fn is_cluster(&self) -> bool {
        matches!(self.address.topology, Topology::Cluster)
    }

    pub async fn connect(&self) -> Result<(), Failure> {
        self.call(|_| async { Ok(()) }).await
    }

    /// For a link that is seldom used, before a call that cannot be repeated: a connection that
    /// the server has closed meanwhile fails here, where it costs nothing, and is made anew.
    #[cfg(any(feature = "sidekiq", feature = "apalis"))]
    pub async fn freshen(&self) {
        let last = self.freshened.lock().expect("no panic holds this lock").replace(std::time::Instant::now());
        if !self.is_cluster() && last.is_none_or(|last| last.elapsed() > Duration::from_millis(500)) {
            let _ = self.command::<()>(&redis::cmd("PING")).await;
        }
    }

    pub async fn command<T: FromRedisValue>(&self, command: &Cmd) -> Result<T, Failure> {
        self.call(|mut connection| async move { connection.command(command).await }).await
    }

    pub async fn pipeline<T: FromRedisValue>(&self, pipeline: &Pipeline) -> Result<T, Failure> {
        self.call(|mut connection| async move { connection.pipeline(pipeline).await }).await
    }

    /// Sends a command, and counts it as done only once this many replicas have it. `WAIT` blocks
    /// its connection, so this is for a link that has one of its own.
    pub async fn replicated<T: FromRedisValue>(&self, command: Cmd, replicas: u32) -> Result<T, Failure> {
        let wait = (self.timeout / 4).as_millis() as u64;
        let (reply, reached): (_, u32) =
            self.pipeline(redis::pipe().add_command(command).cmd("WAIT").arg(replicas).arg(wait)).await?;
        if reached < replicas {
            let message = format!("{reached} of the {replicas} replicas asked for have the call");
            return Err(Failure { message, code: None, in_doubt: true });
        }
        Ok(reply)
    }

    async fn call<T, F>(&self, send: impl FnOnce(Connection) -> F) -> Result<T, Failure>
    where
        F: Future<Output = RedisResult<T>>,
    {
        let current = &self.connections[usize::from(self.failing.load(Ordering::Relaxed))];
        let (number, dialing) = self.dialing(current);
        let connection = dialing.await.inspect_err(|_| discard(current, number))?;
        let failure = match tokio::time::timeout(self.timeout, send(connection)).await {
            Ok(Ok(value)) => {
                self.failing.store(false, Ordering::Relaxed);
                return Ok(value);
            }
            Ok(Err(error)) => failure(&self.address, error),
            Err(_) => silence(&self.address, self.timeout),
        };
        // The Cluster client mends its own connections, and may have sent the call more than once.
        if self.is_cluster() {
            let in_doubt = !["NOSCRIPT", "OOM", "JOBGATE_FORMAT", "NOPERM"].iter().any(|code| failure.is(code));
            let shared = Arc::strong_count(&self.connections) > 1;
            self.failing.store(in_doubt && shared, Ordering::Relaxed);
            return Err(Failure { in_doubt, ..failure });
        }
        // After a failover the old primary still answers, as a replica.
        if failure.code.is_none() || failure.is("READONLY") || failure.is("MASTERDOWN") {
            discard(current, number);
        }
        Err(failure)
    }

    fn dialing(&self, current: &Current) -> (u64, Dialing) {
        let mut current = current.lock().expect("no panic holds this lock");
        let dialing = current.1.get_or_insert_with(|| {
            let (address, timeout) = (self.address.clone(), self.timeout);
            let task = self.runtime.clone().unwrap_or_else(Handle::current).spawn(async move {
                match tokio::time::timeout(timeout, dial(&address, timeout)).await {
                    Ok(dialed) => dialed.map_err(|error| failure(&address, error)),
                    Err(_) => Err(silence(&address, timeout)),
                }
            });
            let stopped = |_| Err(Failure { message: "the runtime has stopped".into(), code: None, in_doubt: false });
            task.map(move |dialed| {
                dialed.unwrap_or_else(stopped).map_err(|failure| Failure { in_doubt: false, ..failure })
            })
            .boxed()
            .shared()
        });
        let dialing = dialing.clone();
        (current.0, dialing)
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
        f.write_str(&self.address.hosts)
    }
}

fn silence(address: &Address, timeout: Duration) -> Failure {
    let message = format!("Redis at {} did not answer within {timeout:?}", address.hosts);
    Failure { message, code: None, in_doubt: true }
}

fn failure(address: &Address, error: RedisError) -> Failure {
    let text = error.to_string().replace('\n', " ");
    let wrong_password = error.kind() == redis::ErrorKind::AuthenticationFailed;
    let refusals = error.into_server_errors().unwrap_or_default();
    let refusal = refusals.first().map(|(position, refusal)| (*position, refusal));
    let code = refusal.map(|(_, refusal)| refusal.code()).or(wrong_password.then_some("WRONGPASS"));
    Failure {
        message: format!("Redis at {}: {text}", address.hosts),
        // A script that fails with ERR has run in part, as has a pipeline whose first command passed.
        in_doubt: refusal.is_none_or(|(position, refusal)| position > 0 || refusal.code() == "ERR"),
        code: code.map(str::to_owned),
    }
}
