//! What the clones of a gate share, from its start to its end.

use std::{
    collections::HashMap,
    sync::{Arc, PoisonError, RwLock},
};

use arc_swap::ArcSwap;
use tokio::{runtime::Handle, sync::watch};
use tokio_util::{
    sync::{CancellationToken, DropGuard},
    task::TaskTracker,
};

use super::{
    deploy::Standing,
    pace::paced,
    session::{Rounds, Session, Wiring, job_queue::JobQueue},
    thread,
    waiting::Waiting,
};
use crate::{
    Error, FlagSource, Queue,
    protocol::{Store, fleet::registry::Registry, ids::new_session},
    redis::Link,
    rules::plan::Plan,
    settings::Settings,
};

pub(crate) struct Core {
    pub store: Store,
    pub settings: Settings,
    pub plan: ArcSwap<Plan>,
    /// Told whenever the plan has been replaced.
    pub reloads: watch::Sender<()>,
    pub standing: Standing,
    pub waiting: Waiting,
    pub job_queue: Option<JobQueue>,
    pub flag_sources: Vec<Arc<dyn FlagSource>>,
    pub runtime: Handle,
    /// The registry, as last read.
    pub view: ArcSwap<Registry>,
    pub reading_view: tokio::sync::Mutex<()>,
    /// Cancelled once the process is shutting down.
    pub quiet: CancellationToken,
    /// The tasks that have a job on its way back to its lane or its queue.
    pub returns: TaskTracker,
    pub session_name: String,
    pub rounds: Rounds,
    sessions: RwLock<HashMap<String, Arc<Session>>>,
}

impl Core {
    pub async fn start(
        link: Link,
        settings: Settings,
        plan: Plan,
        queue: Option<Arc<dyn Queue>>,
        flag_sources: Vec<Arc<dyn FlagSource>>,
    ) -> Result<(Arc<Self>, DropGuard), Error> {
        let (runtime, alive, give_core) =
            thread::spawn().map_err(|error| Error::Unavailable(format!("cannot start the gate's thread: {error}")))?;
        let link = link.another(Some(runtime.clone()), settings.timeout);
        let store = Store::waiting_for(settings.replicas, link, &settings.prefix);
        store.reach().await?;
        let warnings = tokio::join!(store.check_server(), store.replication.look()).0?;
        store.check_scripts().await?;
        let core = Arc::new(Self {
            waiting: Waiting::new(store.older_format().await?),
            store,
            job_queue: queue.map(|queue| JobQueue::new(queue, runtime.clone(), settings.timeout * 3)),
            settings,
            plan: ArcSwap::default(),
            reloads: watch::Sender::new(()),
            standing: Standing::default(),
            flag_sources,
            runtime,
            view: ArcSwap::default(),
            quiet: CancellationToken::new(),
            returns: TaskTracker::new(),
            session_name: new_session(),
            rounds: Rounds::new(),
            sessions: RwLock::default(),
            reading_view: tokio::sync::Mutex::default(),
        });
        crate::telemetry::describe();
        core.runtime.spawn(core.store.replication.clone().watch());
        // A start that fails from here on takes the process off the roster again.
        let _ = give_core.send(core.clone());
        if core.waiting.is_on() {
            core.start_waiting(plan).await?;
        } else {
            core.check_queue_mark(!plan.workers.is_empty()).await?;
            core.adopt(plan).await?;
        }
        for warning in warnings {
            log!(warn, "{warning}");
        }
        core.runtime.spawn(core.clone().follow_view());
        core.runtime.spawn(core.clone().keep_standing());
        Ok((core, alive))
    }

    pub fn session(&self, group: &str) -> Arc<Session> {
        if let Some(session) = self.sessions.read().unwrap_or_else(PoisonError::into_inner).get(group) {
            return session.clone();
        }
        let wiring = Wiring {
            name: &self.session_name,
            store: &self.store,
            settings: &self.settings,
            job_queue: self.job_queue.as_ref(),
            runtime: &self.runtime,
            quiet: &self.quiet,
            returns: &self.returns,
        };
        let mut sessions = self.sessions.write().unwrap_or_else(PoisonError::into_inner);
        sessions.entry(group.into()).or_insert_with(|| Session::open(wiring, group)).clone()
    }

    pub async fn flush(&self) -> Result<(), Error> {
        let sessions = Vec::from_iter(self.sessions.read().unwrap_or_else(PoisonError::into_inner).values().cloned());
        let flushed = paced(Vec::from_iter(sessions.iter().map(|session| session.flush()))).await;
        flushed.into_iter().collect::<Result<(), _>>()?;
        sessions.iter().try_for_each(|session| session.check_pushes())
    }

    /// What a process does before it exits.
    pub async fn wind_up(&self) -> Result<(), Error> {
        let settling = async {
            self.returns.close();
            // That is time for a call to fail, for its outcome to be certain, and for a push.
            let returned = tokio::time::timeout(self.settings.timeout * 5, self.returns.wait()).await;
            self.flush().await?;
            returned.map_err(|_| Error::QueueFailed("a job could not be put back on its queue".into()))
        };
        tokio::join!(settling, self.withdraw()).0
    }
}
