//! A group, a worker or a key, by name.

use std::sync::Arc;

use crate::{
    Error,
    gate::Gate,
    protocol::{
        fleet::registry::Registry,
        ids::{LaneId, LimitId},
        reports::jobs::Record,
    },
    rules::per::check_key_name,
    runtime::session::Session,
    types::name::{check_key, check_name, check_short, similar},
};

/// A group, a worker or a key: the place for a control, or a question. From [`Gate::scope`].
///
/// Each method asks Redis. If its future is dropped, a control may or may not have been set, and
/// setting it again is harmless.
///
/// ```no_run
/// # async fn example(gate: jobgate::Gate) -> Result<(), jobgate::Error> {
/// gate.scope("SyncTenant").key("tenant/123").refresh(8).await?;
/// gate.scope("Report").pause(None).await?;
/// println!("{}", gate.scope("Report").why().await?.sentence);
/// # Ok(()) }
/// ```
#[derive(Clone, Debug)]
#[must_use]
pub struct Scope {
    pub(crate) gate: Gate,
    pub(crate) name: String,
    pub(crate) key: Option<String>,
    /// If the key is a further key, its name.
    pub(crate) per: Option<String>,
    /// The version that its controls must have for it to change anything.
    pub(super) seen: Option<String>,
}

/// A scope, looked up in the registry.
pub(crate) struct Target {
    pub session: Arc<Session>,
    /// Every worker of the group.
    pub members: Vec<String>,
    /// The one worker, if the scope's name is a worker's.
    pub worker: Option<String>,
    pub key: Option<LimitId>,
}

impl Target {
    pub fn limit(&self) -> LimitId {
        match (&self.key, &self.worker) {
            (Some(key), _) => key.clone(),
            (None, Some(worker)) => LimitId::worker(worker),
            (None, None) => LimitId::group(),
        }
    }

    pub fn workers(&self) -> Vec<&str> {
        self.members
            .iter()
            .filter(|member| self.worker.as_ref().is_none_or(|one| one == *member))
            .map(String::as_str)
            .collect()
    }

    /// A page of the jobs set aside, as [`GroupStore::set_aside`](crate::protocol::group::GroupStore::set_aside) gives it.
    pub async fn set_aside(&self, from: u64, skip: u64, with_entries: bool) -> Result<(u64, Vec<Record>), Error> {
        Ok(self.session.store.set_aside(self.key.as_ref(), self.worker.as_deref(), (from, skip), with_entries).await?)
    }

    pub fn covers(&self, lane: &LaneId) -> bool {
        self.worker.as_deref().is_none_or(|worker| worker == lane.worker())
            && self.key.as_ref().is_none_or(|key| lane.needs(key))
    }
}

impl Gate {
    /// The worker or the group with this name. A worker that is its own group is both.
    pub fn scope(&self, name: impl Into<String>) -> Scope {
        Scope { gate: self.clone(), name: name.into(), key: None, per: None, seen: None }
    }
}

impl Scope {
    /// Narrows it to one key. A key's limit and rate are shared by all the workers of its group.
    pub fn key(self, key: impl Into<String>) -> Self {
        Self { key: Some(key.into()), per: None, ..self }
    }

    /// Narrows it to one key of the [further key](crate::Rule::per) that has this `name`, such as one host.
    pub fn per(self, name: impl Into<String>, key: impl Into<String>) -> Self {
        Self { key: Some(key.into()), per: Some(name.into()), ..self }
    }

    /// Has its controls, purges and replays fail with [`Error::ControlsChanged`] unless it still has this
    /// [`controls_version`](crate::ScopeStatus::controls_version). Redis decides that in the same step as the change, so
    /// of two operators who saw the same controls, only one changes them.
    pub fn if_unchanged(self, controls_version: impl Into<String>) -> Self {
        Self { seen: Some(controls_version.into()), ..self }
    }

    fn find(&self, view: &Registry) -> Result<Target, Error> {
        let worker = view.workers.get_key_value(&self.name);
        let Some(group) = worker.map(|(_, group)| group).or(view.groups.get(&self.name)) else {
            let known = view.workers.keys().chain(&view.groups).map(String::as_str);
            return Err(Error::UnknownName { name: self.name.clone(), similar: similar(&self.name, known) });
        };
        Ok(Target {
            session: self.gate.core.session(group),
            members: view.workers_of(group).map(str::to_owned).collect(),
            worker: worker.map(|(worker, _)| worker.clone()),
            key: self.key.as_deref().map(|key| LimitId::key_per(self.per.as_deref(), key)),
        })
    }

    /// Fails with [`Error::UnknownName`] if the registry does not have it.
    pub(crate) async fn target(&self) -> Result<Target, Error> {
        check_short("name", &self.name)?;
        self.key.as_deref().map_or(Ok(()), check_key)?;
        self.per.as_deref().map_or(Ok(()), check_key_name)?;
        let core = &self.gate.core;
        // A worker of this process is found even while the registry's shard is away.
        if core.plan.load().workers.get(&self.name).is_some_and(|plan| plan.group == self.name)
            && let Ok(target) = self.find(&core.view.load())
        {
            return Ok(target);
        }
        self.find(&*core.read_view().await?)
    }

    /// Its target, and then the same in each group that its worker has left and that still has some of its jobs.
    pub(crate) async fn targets(&self) -> Result<Vec<Target>, Error> {
        let (home, core) = (self.target().await?, &self.gate.core);
        let (view, worker, key) = (core.view.load(), home.worker.clone(), home.key.clone());
        let former = |group| Target {
            session: core.session(group),
            members: vec![self.name.clone()],
            worker: worker.clone(),
            key: key.clone(),
        };
        Ok([home].into_iter().chain(view.former_groups(&self.name).map(former)).collect())
    }

    /// As `target`, but a name never seen is entered as a worker in its own group.
    pub(crate) async fn target_or_enter(&self) -> Result<Target, Error> {
        match self.target().await {
            // The registry keeps the group of a worker that has been forgotten.
            Ok(target) if target.members.is_empty() => {}
            Err(Error::UnknownName { .. }) => {}
            found => return found,
        }
        check_name("worker name", &self.name)?;
        // If the registry has just been lost, this process's own rules say where their workers belong.
        let (core, plan) = (&self.gate.core, self.gate.core.plan.load_full());
        if plan.workers.contains_key(&self.name) || plan.workers.values().any(|worker| worker.group == self.name) {
            core.enter_workers(&plan).await?;
        } else {
            core.store.enter(&[(&self.name, &self.name)]).await?;
        }
        self.gate.core.read_view().await?;
        self.target().await
    }
}
