//! The record of who changed which control. Nothing here changes it, so dropping any of these futures has no effect.

use std::cmp::Reverse;

use crate::{Change, Error, admin::controls::scope::Scope, gate::Gate, runtime::pace::paced};

impl Gate {
    /// The newest entries in the record of who changed which control, newest first. Each group
    /// keeps its last 500, and one whose Redis is away is left out.
    /// Dropping the future has no effect.
    pub async fn changes(&self, count: usize) -> Result<Vec<Change>, Error> {
        let view = self.core.read_view().await?;
        let of_group = |group| async move { self.core.session(group).store.changes(group, count).await };
        let answers = paced(Vec::from_iter(view.groups.iter().map(String::as_str).map(of_group))).await;
        let mut changes: Vec<_> = answers.into_iter().flatten().flatten().collect();
        changes.sort_by_key(|change| Reverse(change.at));
        changes.truncate(count);
        Ok(changes)
    }
}

impl Scope {
    /// As [`Gate::changes`], but only those in its group.
    pub async fn changes(&self, count: usize) -> Result<Vec<Change>, Error> {
        let session = self.target().await?.session;
        let mut changes = session.store.changes(&session.group, count).await?;
        changes.truncate(count);
        Ok(changes)
    }

    /// All that the record has of the changes that bear on its jobs, newest first: those to it, to what it is in, and
    /// to what is in it. For a key that leaves out the other keys, and for a worker the other workers.
    pub async fn history(&self) -> Result<Vec<Change>, Error> {
        let target = self.target().await?;
        let group = &target.session.group;
        let is_its_worker = |change: &Change| *group == self.name || [group, &self.name].contains(&&change.name);
        let is_its_key = |change: &Change| {
            change.key.is_none() || self.key.is_none() || (&change.key, &change.per) == (&self.key, &self.per)
        };
        let mut changes = target.session.store.changes(group, usize::MAX).await?;
        changes.retain(|change| is_its_worker(change) && is_its_key(change));
        Ok(changes)
    }
}
