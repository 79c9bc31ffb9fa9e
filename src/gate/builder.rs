//! Setting a gate up.

use std::{fmt, sync::Arc, time::Duration};

use futures_util::future::BoxFuture;

use super::Gate;
use crate::{
    Error, FlagSource, Queue, Rule,
    protocol::Store,
    redis::{DEFAULT_TIMEOUT, Link, Replicas},
    rules::plan::Plan,
    runtime::{core::Core, deploy::check_queue},
    settings::{OPERATOR, Settings},
    types::name::check_name,
};

/// Sets up a [`Gate`]. Give every process of a fleet the same settings and rules.
#[must_use]
pub struct GateBuilder {
    state: StateRedis,
    settings: Settings,
    rules: Vec<Rule>,
    queue: Option<Arc<dyn Queue>>,
    flag_sources: Vec<Arc<dyn FlagSource>>,
}

enum StateRedis {
    Url(String),
    Pool(deadpool_redis::Pool),
}

impl GateBuilder {
    pub(super) fn new(url: String) -> Self {
        Self::on(StateRedis::Url(url))
    }

    /// As [`Gate::builder`], with the state Redis reached through the application's own pool.
    ///
    /// The gate takes a connection out of the pool, and keeps it until it fails. Before that it closes
    /// the pool's idle connections, so as to get one that does not depend on the application's runtime.
    /// It takes more for calls that wait for replicas, and a call of more than 512 KiB borrows one. The gate's
    /// [time-out](Self::timeout) replaces the pool's for the gate's own calls.
    ///
    /// A pool leads to one server, so a Cluster or Sentinel needs a URL.
    pub fn from_pool(pool: deadpool_redis::Pool) -> Self {
        Self::on(StateRedis::Pool(pool))
    }

    fn on(state: StateRedis) -> Self {
        let settings = Settings {
            prefix: "jobgate".into(),
            lease: Duration::from_secs(30),
            timeout: DEFAULT_TIMEOUT,
            patience: Duration::from_secs(5),
            memo: Duration::from_secs(30),
            replicas: Replicas::Connected,
        };
        Self { state, settings, rules: Vec::new(), queue: None, flag_sources: Vec::new() }
    }

    /// The runner's queue. A gate without one, and so without rules, inspects and sets controls,
    /// and leaves it to a resume loop elsewhere to push the jobs that they free.
    pub fn queue(mut self, queue: impl Queue) -> Self {
        self.queue = Some(Arc::new(queue));
        self
    }

    /// Adds a worker's or a group's rule.
    pub fn rule(mut self, rule: Rule) -> Self {
        self.rules.push(rule);
        self
    }

    /// Adds several rules, such as the [`Rules`](crate::Rules) of a file.
    pub fn rules(mut self, rules: impl IntoIterator<Item = Rule>) -> Self {
        self.rules.extend(rules);
        self
    }

    /// Has this process's resume loop follow a source of flags.
    pub fn flag_source(mut self, source: impl FlagSource) -> Self {
        self.flag_sources.push(Arc::new(source));
        self
    }

    /// What every key in the state Redis starts with, before a colon. Default: `jobgate`.
    pub fn prefix(mut self, prefix: impl Into<String>) -> Self {
        self.settings.prefix = prefix.into();
        self
    }

    /// How long the slots of a killed process stay held. Leases are renewed every third of this,
    /// so it does not bound a job's length; a process frozen for two thirds of it can lose its
    /// leases. Default: 30 s; at least 100 ms.
    pub fn lease(mut self, lease: Duration) -> Self {
        self.settings.lease = lease;
        self
    }

    /// The time-out of each try at connecting to the state Redis or calling it. The built-in queues
    /// apply it to their Redis too. A whole call on the [`Queue`] gets three times as long. Default: 2 s.
    pub fn timeout(mut self, timeout: Duration) -> Self {
        self.settings.timeout = timeout;
        self
    }

    /// How long into an outage of the state Redis enqueues and controls go on retrying. After
    /// that they fail at once, and [`OnOutage::RunUnlimited`](crate::OnOutage) applies, until
    /// Redis is back. Default: 5 s.
    pub fn patience(mut self, patience: Duration) -> Self {
        self.settings.patience = patience;
        self
    }

    /// How long this process remembers a limit function's answer. Zero asks on every admission.
    /// Default: 30 s.
    pub fn memo(mut self, period: Duration) -> Self {
        self.settings.memo = period;
        self
    }

    /// A call counts only once this many replicas of the state Redis have it. Too few replicas are then
    /// an outage, for releases and controls too. With 0 no call waits, and a failover loses the last jobs.
    ///
    /// By default a call waits for every replica that is connected. Calls go on without one that has been
    /// gone or behind for three seconds, and do not wait where the server refuses `WAIT`.
    pub fn wait_for_replicas(mut self, replicas: u32) -> Self {
        self.settings.replicas = Replicas::AtLeast(replicas);
        self
    }

    fn link(&self) -> Result<Link, Error> {
        match &self.state {
            StateRedis::Url(url) => Link::new("state URL", url),
            StateRedis::Pool(pool) => Ok(Link::from_pool(pool.clone())),
        }
    }

    /// The state Redis, for what has to be done before a gate can connect.
    pub(crate) fn store(&self) -> Result<Store, Error> {
        self.settings.check()?;
        Ok(Store::new(self.link()?.another(None, self.settings.timeout), &self.settings.prefix))
    }

    /// Checks the settings and rules, connects, and declares the rules. They apply to the whole fleet
    /// unless a live process declares a newer version of them. A queue that is not the fleet's is refused.
    ///
    /// If Redis holds the storage format of an earlier release, a gate with rules converts it once that release's
    /// processes have stopped. Until then it pushes new jobs straight to the queue, puts back the gated jobs that it
    /// fetches, and answers anything else with [`Error::OlderFormat`].
    ///
    /// If the future is dropped, some of the rules may have been written.
    pub async fn connect(self) -> Result<Gate, Error> {
        self.boxed_connect().await
    }

    #[inline(never)]
    fn boxed_connect(self) -> BoxFuture<'static, Result<Gate, Error>> {
        Box::pin(self.start())
    }

    async fn start(self) -> Result<Gate, Error> {
        self.settings.check()?;
        let link = self.link()?;
        let plan = Plan::new(self.rules, &self.settings)?;
        check_queue(self.queue.is_some(), &plan)?;
        let mut names = vec![OPERATOR.to_owned()];
        for name in self.flag_sources.iter().map(|source| source.name()) {
            check_name("flag source", &name)?;
            if names.contains(&name) {
                return Err(Error::setting("flag source", format!("the name {name:?} is taken")));
            }
            names.push(name);
        }
        let (core, alive) = Core::start(link, self.settings, plan, self.queue, self.flag_sources).await?;
        Ok(Gate { core, _alive: Arc::new(alive), operator: None })
    }
}

impl fmt::Debug for GateBuilder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("GateBuilder")
            .field("settings", &self.settings)
            .field("rules", &self.rules)
            .finish_non_exhaustive()
    }
}
