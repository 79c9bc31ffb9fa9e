//! Sending a write until the replicas have it. A write may be sent several times, so it must be safe to repeat.

use std::{
    sync::{Arc, Mutex, MutexGuard, PoisonError},
    time::{Duration, Instant},
};

use futures_util::{FutureExt, future::BoxFuture};
use redis::{Cmd, FromRedisValue, Role, Value};

use super::{
    IDLE_FOR, Replicas, Replication, is_refusal,
    primary::{GRACE, Report},
};
use crate::redis::{Failure, Link, address::Endpoint, dial::Connection, large::size_of_command, transfer_time};

/// The longest that one `WAIT` lasts, so that a write soon follows a failover.
const LONGEST_WAIT: Duration = Duration::from_millis(500);

/// The least time between two tries at a write.
const PAUSE: Duration = Duration::from_millis(20);

/// Writes to the keys of one hash slot, or of one node.
pub(crate) struct Writer {
    replication: Arc<Replication>,
    /// For the writes that do not wait.
    link: Link,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    /// The replication id of the primary that took the last write.
    primary: String,
    /// A connection to a Cluster on which a write has failed. It is no use to others while it looks for the shard.
    failing: Option<Arc<Link>>,
}

/// One try at a write.
struct Try {
    reply: Value,
    /// Where it went, if Sentinels named that.
    primary: Option<Endpoint>,
    online: u32,
    /// `None` if it could not wait.
    confirmed: Option<u32>,
    counts: bool,
}

fn in_doubt(message: String) -> Failure {
    Failure { message, code: None, in_doubt: true }
}

impl Writer {
    pub fn new(replication: &Arc<Replication>, link: Link) -> Self {
        Self { replication: replication.clone(), link, state: Mutex::default() }
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Sends a write, which counts once the replicas that the settings ask for have it.
    pub async fn write<T: FromRedisValue>(&self, command: Cmd) -> Result<T, Failure> {
        self.read(self.send(command, self.replication.wanted, 0).await?)
    }

    /// As `write`, but it never fails for want of replicas. That is for what a process writes as it starts.
    pub async fn write_leniently<T: FromRedisValue>(&self, command: Cmd) -> Result<T, Failure> {
        let wanted = self.replication.wanted;
        let wanted = if wanted == Replicas::AtLeast(0) { wanted } else { Replicas::Connected };
        self.read(self.send(command, wanted, 0).await?)
    }

    /// As `write`, but whatever the settings it needs `least` replicas, unless the server lets no client wait.
    pub async fn write_to_at_least<T: FromRedisValue>(&self, command: Cmd, least: u32) -> Result<T, Failure> {
        let wanted = self.replication.wanted;
        let wanted = if wanted == Replicas::AtLeast(0) { Replicas::Connected } else { wanted };
        self.read(self.send(command, wanted, least).await?)
    }

    /// The future is boxed, or its type would nest too deeply for the compiler in the futures that await it.
    fn send(&self, command: Cmd, wanted: Replicas, least: u32) -> BoxFuture<'_, Result<Value, Failure>> {
        match wanted {
            Replicas::Connected => async move { self.reach_connected(&command, least).await }.boxed(),
            Replicas::AtLeast(0) => async move { self.link.command(&command).await }.boxed(),
            Replicas::AtLeast(count) => self.alone(move |link| reach_at_least(link, command, count)).boxed(),
        }
    }

    fn read<T: FromRedisValue>(&self, reply: Value) -> Result<T, Failure> {
        redis::from_redis_value(reply)
            .map_err(|error| in_doubt(format!("the reply of Redis at {:?} cannot be read: {error}", self.link)))
    }

    /// Runs `call` on a connection that nothing else uses meanwhile.
    pub(super) async fn alone<T, F>(&self, call: impl FnOnce(Arc<Link>) -> F) -> Result<T, Failure>
    where
        F: Future<Output = Result<T, Failure>>,
    {
        let failing = self.state().failing.take();
        let link = failing.unwrap_or_else(|| {
            let mut idle = self.replication.idle();
            idle.retain(|(_, since)| since.elapsed() < IDLE_FOR);
            idle.pop().map_or_else(|| Arc::new(self.link.another(None, self.link.timeout())), |(link, _)| link)
        });
        let result = call(link.clone()).await;
        match &result {
            Err(failure) if link.is_cluster() && failure.in_doubt => self.state().failing = Some(link),
            // The idle connections lead to the same server.
            Err(failure) if !link.is_cluster() && failure.needs_new_connection() => {
                *self.replication.idle() = vec![(link, Instant::now())];
            }
            _ => self.replication.idle().push((link, Instant::now())),
        }
        result
    }

    async fn reach_connected(&self, command: &Cmd, least: u32) -> Result<Value, Failure> {
        let (mut first_ended, link) = (None::<Instant>, &self.link);
        loop {
            let tried = self.try_once(command, least).await.map_err(|failure| match first_ended {
                // An earlier try has run. The caller mends a missing script by itself.
                Some(_) => Failure { in_doubt: true, code: failure.code.filter(|code| code == "NOSCRIPT"), ..failure },
                None => failure,
            })?;
            let is_late = first_ended.get_or_insert_with(Instant::now).elapsed() > GRACE * 2;
            if link.is_being_replaced(tried.primary.as_ref(), tried.online).await {
                if is_late {
                    return Err(in_doubt(format!("Redis at {link:?} is failing over")));
                }
            } else if tried.counts && tried.confirmed.is_none_or(|confirmed| confirmed >= least) {
                return Ok(tried.reply);
            } else if tried.counts || is_late {
                return Err(in_doubt(format!("too few replicas of Redis at {link:?} have the call")));
            }
            tokio::time::sleep(PAUSE).await;
        }
    }

    async fn try_once(&self, command: &Cmd, least: u32) -> Result<Try, Failure> {
        let asked = {
            let known = self.replication.known();
            let expected = || known.primaries.get(&self.state().primary).map(|primary| primary.expected);
            let waits = known.refused.is_none() && (known.has_replicas == Some(true) || least > 0);
            waits.then(|| expected().or(known.fewest).unwrap_or(0).max(least))
        };
        if let Some(asked) = asked {
            return self.alone(|link| self.try_and_wait(link, command, asked)).await;
        }
        let send = |mut connection: Connection| async move {
            Ok((connection.command(command).await?, connection.primary().cloned()))
        };
        let (reply, primary) = self.link.call(size_of_command(command), send).await?;
        Ok(Try { reply, primary, online: 0, confirmed: None, counts: true })
    }

    /// The report that comes back with the write shows whether `asked` was all of the replicas.
    async fn try_and_wait(&self, link: Arc<Link>, command: &Cmd, asked: u32) -> Result<Try, Failure> {
        let (bytes, mut pipeline) = (size_of_command(command), redis::pipe());
        let wait = (link.timeout() / 4).min(LONGEST_WAIT) + transfer_time(bytes);
        pipeline.ignore_errors().add_command(command.clone());
        pipeline.cmd("WAIT").arg((asked, wait.as_millis() as u64)).cmd("INFO").arg("replication");
        let send = |mut connection: Connection| async move {
            let (reply, confirmed, info): (Value, Value, Value) = connection.pipeline(&pipeline).await?;
            Ok((reply.extract_error()?, confirmed, info, connection.primary().cloned()))
        };
        let (reply, confirmed, info, primary) = link.call(bytes, send).await?;

        let mut known = self.replication.known();
        for (name, answer) in [("WAIT", &confirmed), ("INFO", &info)] {
            if let Value::ServerError(error) = answer
                && is_refusal(Some(error.code()), error.details().unwrap_or_default())
            {
                known.refused = Some(name);
                return Ok(Try { reply, primary, online: 0, confirmed: None, counts: true });
            }
        }
        let (report, confirmed) = (Report::read(info), redis::from_redis_value::<u32>(confirmed).ok());
        let counts = report.is_primary
            && confirmed.is_some_and(|confirmed| known.of(&report).accepts(&report, asked, confirmed, wait));
        self.state().primary = report.id;
        Ok(Try { reply, primary, online: report.online, confirmed, counts })
    }
}

/// One try at a write that `count` replicas must have.
async fn reach_at_least(link: Arc<Link>, command: Cmd, count: u32) -> Result<Value, Failure> {
    let (bytes, mut pipeline) = (size_of_command(&command), redis::pipe());
    let wait = link.timeout() / 4 + transfer_time(bytes);
    pipeline.add_command(command).cmd("WAIT").arg((count, wait.as_millis() as u64));
    let (reply, confirmed): (Value, u32) = if link.servers.sentinels.is_none() {
        link.call(bytes, |mut connection| async move { connection.pipeline(&pipeline).await }).await?
    } else {
        pipeline.cmd("ROLE");
        let send = |mut connection: Connection| async move {
            Ok((connection.pipeline(&pipeline).await?, connection.primary().cloned()))
        };
        match link.call(bytes, send).await? {
            ((reply, confirmed, Role::Primary { replicas, .. }), primary)
                if !link.is_being_replaced(primary.as_ref(), replicas.len() as u32).await =>
            {
                (reply, confirmed)
            }
            _ => return Err(in_doubt(format!("Redis at {link:?} is failing over"))),
        }
    };
    if confirmed < count {
        return Err(in_doubt(format!("{confirmed} of the {count} replicas asked for have the call")));
    }
    Ok(reply)
}
