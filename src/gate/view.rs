//! This process's view of the registry, and its own workers' place there.

use std::{sync::Arc, time::Duration};

use super::{core::Core, rules::plan::Plan};
use crate::{Error, store::registry::Registry, types::name::Word};

/// How often each process looks for new flags: one small command, for a flag to reach the whole
/// fleet within a second.
const VIEW_EVERY: Duration = Duration::from_millis(500);

impl Core {
    /// Enters the workers of these rules, unless Redis has one of them in another group.
    pub async fn enter_workers(&self, rules: &Plan) -> Result<(), Error> {
        let workers: Vec<_> = rules.workers.iter().map(|(worker, plan)| (&**worker, &*plan.group)).collect();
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
                let here = &rules.workers[&worker].group;
                moved(&worker, format!("Redis has it in the group {group:?}, and this process in {here:?}"))
            }
        }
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
