//! What a resume loop has seen of each group. A group that is idle and unchanged is not read again.

use std::{
    collections::{BTreeSet, HashMap},
    sync::{Arc, Mutex, MutexGuard},
    time::Duration,
};

use tokio::time::Instant;

use crate::{
    Error, GroupStatus,
    protocol::fleet::{chores::Glance, registry::Registry},
    runtime::{core::Core, pace::paced},
};

/// While a group is tended, its last glance is younger than this.
pub(super) const RECENT: Duration = Duration::from_secs(2);

#[derive(Default)]
struct Seen {
    glance: Option<(Instant, Glance)>,
    /// The status of an idle group, and its count of calls before that was read.
    status: Option<(u64, Arc<GroupStatus>)>,
}

#[derive(Default)]
pub(super) struct Summaries(Mutex<HashMap<String, Seen>>);

impl Summaries {
    fn lock(&self) -> MutexGuard<'_, HashMap<String, Seen>> {
        self.0.lock().expect("no panic holds this lock")
    }

    fn with<T>(&self, group: &str, work: impl FnOnce(&mut Seen) -> T) -> T {
        work(self.lock().entry(group.into()).or_default())
    }

    pub fn last_glance(&self, group: &str) -> Option<(Instant, Glance)> {
        self.lock().get(group)?.glance
    }

    /// The last glance at a group if it is younger than `age`, and otherwise a new one.
    pub async fn glance(&self, core: &Core, group: &str, age: Duration) -> Result<Glance, Error> {
        if let Some((_, glance)) = self.last_glance(group).filter(|(at, _)| at.elapsed() < age) {
            return Ok(glance);
        }
        let (at, glance) = (Instant::now(), core.session(group).store.glance().await?);
        self.with(group, |seen| seen.glance = Some((at, glance)));
        Ok(glance)
    }

    /// The groups that had parked jobs when they were last seen.
    pub fn backlogs(&self) -> BTreeSet<String> {
        let has_backlog = |seen: &Seen| seen.glance.is_some_and(|(_, glance)| glance.has_backlog);
        self.lock().iter().filter(|(_, seen)| has_backlog(seen)).map(|(group, _)| group.clone()).collect()
    }

    /// Whether a group was last seen with no worker and nothing set aside.
    pub fn saw_nothing_in(&self, group: &str) -> bool {
        let status = self.with(group, |seen| seen.status.clone());
        status.is_some_and(|(_, status)| status.workers.is_empty() && status.set_aside == 0)
    }

    /// A group's status as of `age` ago or later. The times left that it names may be older.
    pub async fn status(
        &self,
        core: &Core,
        view: &Registry,
        group: &str,
        age: Duration,
    ) -> Result<Arc<GroupStatus>, Error> {
        let glance = self.glance(core, group, age).await?;
        let holds = |(calls, status): &(u64, Arc<GroupStatus>)| {
            *calls == glance.calls
                && glance.due_in != Some(Duration::ZERO)
                && status.workers.iter().map(|worker| worker.name.as_str()).eq(view.workers_of(group))
        };
        if let Some((_, status)) = self.with(group, |seen| seen.status.clone()).filter(holds) {
            return Ok(status);
        }
        let status = Arc::new(core.group_status(view, group).await?);
        self.with(group, |seen| seen.status = glance.is_idle.then(|| (glance.calls, status.clone())));
        Ok(status)
    }

    pub async fn statuses(
        &self,
        core: &Core,
        view: &Registry,
        groups: &[&String],
        age: Duration,
    ) -> Vec<Result<Arc<GroupStatus>, Error>> {
        paced(Vec::from_iter(groups.iter().map(|group| self.status(core, view, group, age)))).await
    }
}
