//! What the clones of a gate share, and the thread that it runs on.
//!
//! Calls, pushes and renewals run on a thread of their own, so that a job that blocks the
//! application's runtime keeps its lease and holds up no other job's release.

use std::{
    collections::HashMap,
    sync::{Arc, Mutex},
    time::Duration,
};

use arc_swap::ArcSwap;
use futures_util::future::join_all;
use tokio::{runtime::Handle, sync::oneshot};
use tokio_util::sync::{CancellationToken, DropGuard};

use super::{
    rules::plan::Plan,
    session::outlet::Outlet,
    session::{Session, Wiring},
    settings::Settings,
};
use crate::{
    Error, FlagSource, Queue,
    link::Link,
    store::{Store, ids::new_session, op::Op, registry::Registry},
    types::name::Word,
};

/// How often each process looks for new flags: one small command, for a flag to reach the whole
/// fleet within a second.
const VIEW_EVERY: Duration = Duration::from_millis(500);

pub(super) struct Core {
    pub store: Store,
    pub settings: Settings,
    pub plan: Plan,
    pub outlet: Option<Outlet>,
    pub flag_sources: Vec<Arc<dyn FlagSource>>,
    pub runtime: Handle,
    /// The registry, as last read.
    pub view: ArcSwap<Registry>,
    /// Cancelled once the process is shutting down.
    pub quiet: CancellationToken,
    pub session_name: String,
    sessions: ArcSwap<HashMap<String, Arc<Session>>>,
    opening: Mutex<()>,
    reading_view: tokio::sync::Mutex<()>,
}

/// Starts the gate's thread. It runs until the guard is dropped, then flushes the core that it is given.
fn spawn_thread() -> Result<(Handle, DropGuard, oneshot::Sender<Arc<Core>>), std::io::Error> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let (handle, dropped) = (runtime.handle().clone(), CancellationToken::new());
    let (give_core, core) = oneshot::channel::<Arc<Core>>();
    let guard = dropped.clone().drop_guard();
    std::thread::Builder::new().name("jobgate".into()).spawn(move || {
        runtime.block_on(async {
            dropped.cancelled().await;
            if let Ok(core) = core.await {
                let _ = core.flush().await;
            }
        });
    })?;
    Ok((handle, guard, give_core))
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
            spawn_thread().map_err(|error| Error::Unavailable(format!("cannot start the gate's thread: {error}")))?;
        let core = Arc::new(Self {
            store: Store::new(link.another(Some(runtime.clone()), settings.timeout), &settings.prefix),
            outlet: queue.map(|queue| Outlet::new(queue, runtime.clone(), settings.timeout * 3)),
            settings,
            plan,
            flag_sources,
            runtime,
            view: ArcSwap::default(),
            quiet: CancellationToken::new(),
            session_name: new_session(),
            sessions: ArcSwap::default(),
            opening: Mutex::default(),
            reading_view: tokio::sync::Mutex::default(),
        });
        super::telemetry::describe();
        core.store.reach().await?;
        let mut warnings = core.store.check_server().await?;
        core.store.check_scripts().await?;
        core.read_view().await?;
        core.check_rules_against_format().await?;
        core.enter_own_workers().await?;
        core.read_view().await?;
        // An empty fleet had no format until now, and the first release may have been quicker.
        core.check_rules_against_format().await?;
        core.declare().await?;
        // One warning is that no client waits for replicas, and the declaration has just done so.
        if core.settings.replicas > 0 && !warnings.is_empty() {
            warnings = core.store.check_server().await.unwrap_or(warnings);
        }
        for warning in warnings {
            tracing::warn!("{warning}");
        }
        core.runtime.spawn(core.clone().follow_view());
        let _ = give_core.send(core.clone());
        Ok((core, alive))
    }

    async fn enter_own_workers(&self) -> Result<(), Error> {
        let workers: Vec<_> = self.plan.workers.iter().map(|(worker, plan)| (&**worker, &*plan.group)).collect();
        let view = self.view.load_full();
        let moved = |worker: &str, problem: String| {
            let how = format!(
                "{problem}. To move it, let its jobs drain, stop the processes with the old rule, and run `jobgate forget {}`",
                Word(worker)
            );
            Err(Error::setting(format!("rule for {worker:?}"), how))
        };
        for &(worker, group) in &workers {
            if worker != group && view.workers.contains_key(group) {
                return moved(group, format!("Redis knows {group:?} as a worker, and this process as a group"));
            }
            if let Some(member) = view.workers_of(worker).find(|member| *member != worker) {
                return moved(
                    member,
                    format!("Redis has it in the group {worker:?}, which is a worker in this process"),
                );
            }
        }
        match self.store.enter(&workers).await? {
            None => Ok(()),
            Some([worker, group]) => {
                let here = &self.plan.workers[&worker].group;
                moved(&worker, format!("Redis has it in the group {group:?}, and this process in {here:?}"))
            }
        }
    }

    /// A group whose shard is away does not stop the start: its rule is written when it is back.
    async fn declare(&self) -> Result<(), Error> {
        let declarations = self.plan.groups.iter().map(|(group, rules)| async move {
            match self.session(group).send(Op::Declare { rules: rules.clone(), only_missing: false }).await {
                Err(refused) if refused.failure.is_lasting() => Err(refused.failure.into()),
                _ => Ok(()),
            }
        });
        join_all(declarations).await.into_iter().collect()
    }

    /// Brings the view up to date. One reader at a time, so that an older view never replaces a newer.
    pub async fn read_view(&self) -> Result<Arc<Registry>, Error> {
        let version = self.store.registry_version().await?;
        if version != self.view.load().version {
            let _turn = tokio::time::timeout(self.settings.timeout, self.reading_view.lock()).await;
            self.view.store(Arc::new(self.store.registry().await?));
        }
        Ok(self.view.load_full())
    }

    async fn follow_view(self: Arc<Self>) {
        let mut failing = false;
        loop {
            tokio::time::sleep(VIEW_EVERY).await;
            let result = match self.read_view().await {
                Ok(view) if self.plan.workers.keys().any(|worker| !view.workers.contains_key(worker)) => {
                    self.enter_own_workers().await
                }
                read => read.map(drop),
            };
            if let (Err(error), false) = (&result, failing) {
                tracing::warn!(%error, "cannot read the flags; the last ones stay in force");
            }
            failing = result.is_err();
        }
    }

    pub fn session(&self, group: &str) -> Arc<Session> {
        if let Some(session) = self.sessions.load().get(group) {
            return session.clone();
        }
        let _alone = self.opening.lock().expect("no panic holds this lock");
        let mut sessions = HashMap::clone(&self.sessions.load());
        let session = sessions
            .entry(group.into())
            .or_insert_with(|| {
                let wiring = Wiring {
                    name: &self.session_name,
                    store: &self.store,
                    settings: &self.settings,
                    outlet: self.outlet.as_ref(),
                    runtime: &self.runtime,
                    quiet: &self.quiet,
                };
                Session::open(wiring, group, self.plan.groups.get(group).cloned())
            })
            .clone();
        self.sessions.store(Arc::new(sessions));
        session
    }

    pub async fn flush(&self) -> Result<(), Error> {
        let sessions = self.sessions.load_full();
        join_all(sessions.values().map(|session| session.flush())).await.into_iter().collect::<Result<(), _>>()?;
        sessions.values().try_for_each(|session| session.check_pushes())
    }
}
