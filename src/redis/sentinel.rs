//! Following the primary that the Sentinels name.
//!
//! After a planned failover the old primary keeps its clients and takes their writes for about ten
//! seconds, and all of those are lost. So the Sentinels are asked all the time, and not only when
//! a connection fails.

use std::{
    collections::HashMap,
    sync::{Arc, Mutex},
    time::{Duration, Instant},
};

use futures_util::future::{join_all, select_ok};
use redis::{
    ConnectionInfo, ErrorKind, RedisConnectionInfo, RedisError, RedisResult, Role, aio::MultiplexedConnection,
};
use tokio::runtime::Handle;
use tokio_util::task::AbortOnDropHandle;

use super::{
    address::{Address, Endpoint},
    dial::open,
};

/// Each link asks each Sentinel this often, or four times a time-out if that is more often. A
/// Sentinel takes up to a second to see a promotion, so a switch is followed within two.
const ASK_EVERY: Duration = Duration::from_millis(500);

/// Only the Sentinel that leads a failover knows of it at first. It tells the others within two seconds.
const NEWS_SPREADS_IN: Duration = Duration::from_secs(3);

#[derive(Clone)]
struct Answer {
    /// It grows with each failover, so the highest is the newest.
    epoch: u64,
    primary: Endpoint,
    failing_over: bool,
}

struct Sentinel {
    address: Arc<Address>,
    node: ConnectionInfo,
    name: String,
    /// The connection, with when the last question on it was put, and the answer.
    connection: tokio::sync::Mutex<Option<(MultiplexedConnection, Instant, Answer)>>,
    /// Its answer to the last question, if it gave one.
    answer: Mutex<Option<Answer>>,
}

impl Sentinel {
    async fn ask(&self, timeout: Duration) -> RedisResult<Answer> {
        let answer = tokio::time::timeout(timeout, self.query())
            .await
            .unwrap_or_else(|_| Err((ErrorKind::Io, "a Sentinel did not answer").into()));
        *self.answer.lock().expect("no panic holds this lock") = answer.as_ref().ok().cloned();
        answer
    }

    async fn connect(&self) -> RedisResult<MultiplexedConnection> {
        let mut connection = open(&self.address, self.node.clone()).await?;
        match redis::cmd("ROLE").query_async(&mut connection).await? {
            Role::Sentinel { .. } => Ok(connection),
            _ => Err((ErrorKind::InvalidClientConfig, "a host in the URL is a data server, and not a Sentinel").into()),
        }
    }

    /// Those who wait for their turn share the next answer. If each put a question, the groups of a process would
    /// use up their time-outs in that line.
    async fn query(&self) -> RedisResult<Answer> {
        let came = Instant::now();
        let mut kept = self.connection.lock().await;
        if let Some((.., answer)) = kept.as_ref().filter(|(_, asked, _)| *asked > came) {
            return Ok(answer.clone());
        }
        let asked = Instant::now();
        let mut connection = match kept.take() {
            Some((connection, ..)) => connection,
            None => self.connect().await?,
        };
        let state = redis::cmd("SENTINEL").arg("MASTER").arg(&self.name).query_async(&mut connection).await;
        // `MASTER` goes on naming the old primary until every replica has moved. The address is
        // read second, so that it is no older than the epoch.
        let primary: Option<Endpoint> =
            redis::cmd("SENTINEL").arg("GET-MASTER-ADDR-BY-NAME").arg(&self.name).query_async(&mut connection).await?;
        let primary = primary.ok_or_else(|| {
            let problem = "the Sentinel watches no primary of this name";
            RedisError::from((ErrorKind::MasterNameNotFoundBySentinel, problem, self.name.clone()))
        })?;
        let state: HashMap<String, String> = state?;
        let answer = Answer {
            epoch: state.get("config-epoch").and_then(|epoch| epoch.parse().ok()).unwrap_or(0),
            primary,
            failing_over: state.get("flags").is_some_and(|flags| flags.contains("failover_in_progress")),
        };
        *kept = Some((connection, asked, answer.clone()));
        Ok(answer)
    }
}

pub(super) struct Sentinels {
    all: Arc<[Sentinel]>,
    watcher: Mutex<Option<AbortOnDropHandle<()>>>,
    /// The primary, and how many replicas it had, when no failover was last known to have begun.
    settled: Mutex<Option<(Endpoint, usize)>>,
}

impl Sentinels {
    pub fn new(address: &Arc<Address>, name: &str, login: &RedisConnectionInfo) -> Self {
        let sentinel = |node: &ConnectionInfo| Sentinel {
            address: address.clone(),
            node: node.clone().set_redis_settings(login.clone()),
            name: name.into(),
            connection: Default::default(),
            answer: Mutex::default(),
        };
        Self { all: address.nodes.iter().map(sentinel).collect(), watcher: Mutex::default(), settled: Mutex::default() }
    }

    /// Starts asking, unless that is under way. The runtime that asked before may have stopped.
    pub fn watch(&self, runtime: &Handle, timeout: Duration) {
        let mut watcher = self.watcher.lock().expect("no panic holds this lock");
        if watcher.as_ref().is_some_and(|task| !task.is_finished()) {
            return;
        }
        let all = self.all.clone();
        *watcher = Some(AbortOnDropHandle::new(runtime.spawn(async move {
            let keep_asking = all.iter().map(|sentinel| async move {
                loop {
                    let _ = sentinel.ask(timeout).await;
                    tokio::time::sleep(ASK_EVERY.min(timeout / 4)).await;
                }
            });
            join_all(keep_asking).await;
        })));
    }

    /// The primary as last heard, if any Sentinel answers.
    pub fn named(&self) -> Option<Endpoint> {
        let answers = self.all.iter().filter_map(|it| it.answer.lock().expect("no panic holds this lock").clone());
        answers.max_by_key(|answer| answer.epoch).map(|answer| answer.primary)
    }

    /// As `named`, or else the first answer to come.
    pub async fn find(&self, timeout: Duration) -> RedisResult<Endpoint> {
        match self.named() {
            Some(primary) => Ok(primary),
            None => self.ask(timeout).await,
        }
    }

    /// The primary, once a Sentinel has answered anew. The one last heard of may have been restarted, empty.
    pub async fn ask(&self, timeout: Duration) -> RedisResult<Endpoint> {
        let first = select_ok(self.all.iter().map(|sentinel| Box::pin(sentinel.ask(timeout)))).await?.0;
        Ok(self.named().unwrap_or(first.primary))
    }

    /// Whether a write that this primary has just taken, with so many replicas, may be on a primary
    /// that is being replaced. The first sign of that is that one replica has left: the others go
    /// on confirming writes that the promoted one never gets.
    pub async fn may_be_replacing(&self, primary: &Endpoint, replicas: usize, timeout: Duration) -> bool {
        let settled = self.settled.lock().expect("no panic holds this lock").clone();
        let is_known = settled.is_some_and(|(known, had)| known == *primary && replicas >= had);
        if !is_known && !self.deny_a_failover(primary, timeout).await {
            return true;
        }
        *self.settled.lock().expect("no panic holds this lock") = Some((primary.clone(), replicas));
        false
    }

    /// One that is silent may be leading a failover, so the others are given time to hear of it.
    async fn deny_a_failover(&self, primary: &Endpoint, timeout: Duration) -> bool {
        let began = Instant::now();
        loop {
            let news_has_spread = began.elapsed() >= NEWS_SPREADS_IN;
            let answers = join_all(self.all.iter().map(|sentinel| sentinel.ask(timeout))).await;
            if answers.iter().flatten().any(|answer| answer.failing_over && answer.primary == *primary)
                || self.named().as_ref() != Some(primary)
            {
                return false;
            }
            if news_has_spread || answers.iter().all(Result::is_ok) {
                return true;
            }
            tokio::time::sleep(ASK_EVERY).await;
        }
    }
}
