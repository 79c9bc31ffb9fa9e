//! This process's view of the registry, and its own workers' place there.

use std::{sync::Arc, time::Duration};

use super::core::Core;
use crate::{Error, protocol::fleet::registry::Registry, rules::plan::Plan, text::Word};

/// How often each process looks for new flags: one small command, for a flag to reach the whole
/// fleet within a second.
const VIEW_EVERY: Duration = Duration::from_millis(500);

impl Core {
    /// Enters those of these rules' workers that are in no group yet. A name cannot be both a worker's and that of
    /// another worker's group.
    pub async fn enter_workers(&self, rules: &Plan) -> Result<(), Error> {
        let workers: Vec<_> = rules.workers.iter().map(|(worker, plan)| (&**worker, &*plan.group)).collect();
        let view = self.view.load_full();
        let clash = |stale: &str, problem: String| {
            let how = format!(
                "{problem}. Choose another name, or let its jobs drain and run `jobgate forget {}`",
                Word(stale)
            );
            Err(Error::setting(format!("rule for {stale:?}"), how))
        };
        for &(worker, group) in &workers {
            if worker != group && view.workers.contains_key(group) {
                return clash(group, format!("Redis knows {group:?} as a worker, and this process as a group"));
            }
            let stays = |member: &&str| {
                view.workers.get(*member).is_some_and(|home| home == worker) && !rules.workers.contains_key(*member)
            };
            if let Some(member) = view.workers_of(worker).find(stays) {
                return clash(
                    member,
                    format!("Redis has it in the group {worker:?}, which is a worker in this process"),
                );
            }
        }
        Ok(self.store.enter(&workers).await?)
    }

    /// Brings the view up to date. One reader at a time, so that an older view never replaces a newer.
    pub async fn read_view(&self) -> Result<Arc<Registry>, Error> {
        let version = self.store.registry_version().await?;
        if version != self.view.load().version {
            let _turn = tokio::time::timeout(self.settings.timeout, self.reading_view.lock()).await;
            let known = self.view.load_full();
            if version != known.version {
                self.view.store(Arc::new(self.store.registry_after(&known, version).await?));
            }
        }
        Ok(self.view.load_full())
    }

    pub async fn follow_view(self: Arc<Self>) {
        let mut failing = false;
        loop {
            tokio::time::sleep(VIEW_EVERY).await;
            let (view, rules) = (self.read_view().await, self.plan.load_full());
            let result = match view {
                Ok(_) if self.waiting.is_on() => Ok(()),
                Ok(view) if rules.workers.keys().any(|worker| !view.workers.contains_key(worker)) => {
                    self.enter_workers(&rules).await
                }
                read => read.map(drop),
            };
            if let (Err(error), false) = (&result, failing) {
                log!(warn, %error, "cannot read the flags; the last ones stay in force");
            }
            failing = result.is_err();
        }
    }
}
