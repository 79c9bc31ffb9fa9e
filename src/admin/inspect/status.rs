//! Looking at the gate. Nothing here changes it, so dropping any of these futures has no effect.

use futures_util::future::BoxFuture;

use crate::{
    Error, GroupStatus, ScopeStatus, Status,
    admin::controls::scope::Scope,
    gate::Gate,
    protocol::fleet::registry::Registry,
    runtime::{core::Core, pace::paced},
};

impl Core {
    pub async fn group_status(&self, view: &Registry, group: &str) -> Result<GroupStatus, Error> {
        Ok(self.session(group).store.status(group, &Vec::from_iter(view.workers_of(group))).await?)
    }

    pub async fn status(&self) -> Result<Status, Error> {
        let view = self.read_view().await?;
        let groups = paced(Vec::from_iter(view.groups.iter().map(|group| self.group_status(&view, group)))).await;
        let since_resume_pass = self.store.since_last_pass().await?;
        let mut status =
            Status { since_resume_pass, protection: self.store.replication.protection(), ..Status::default() };
        for (name, group) in view.groups.iter().zip(groups) {
            match group {
                // The registry keeps a group whose workers have all been forgotten.
                Ok(group) if group.workers.is_empty() && group.set_aside == 0 => {}
                Ok(group) => {
                    status.parked += group.total.parked;
                    status.ready += group.total.ready;
                    status.running += group.total.running;
                    status.width += group.total.width;
                    status.set_aside += group.set_aside;
                    status.urgency = status.urgency.max(group.urgency);
                    status.groups.push(group);
                }
                Err(Error::Unavailable(_)) => status.unreachable.push(name.clone()),
                Err(error) => return Err(error),
            }
        }
        Ok(status)
    }
}

impl Gate {
    /// Every group, and the totals. It costs one call per group, however many keys and jobs there
    /// are. Dropping the future has no effect.
    pub async fn status(&self) -> Result<Status, Error> {
        self.boxed_status().await
    }

    #[inline(never)]
    fn boxed_status(&self) -> BoxFuture<'_, Result<Status, Error>> {
        Box::pin(self.read_status())
    }

    async fn read_status(&self) -> Result<Status, Error> {
        let (core, status) = (&self.core, self.core.status().await?);
        let sessions = Vec::from_iter(status.groups.iter().map(|group| core.session(&group.total.name)));
        let stores = Vec::from_iter(sessions.iter().map(|session| &session.store));
        let redis_is_full = core.store.is_full_for(stores.into_iter()).await;
        Ok(Status { redis_is_full, since_state_loss: core.store.last_loss().map(|at| at.elapsed()), ..status })
    }
}

impl Scope {
    /// Its limit, what set it, and its jobs in numbers.
    pub async fn status(&self) -> Result<ScopeStatus, Error> {
        self.boxed_status().await
    }

    #[inline(never)]
    fn boxed_status(&self) -> BoxFuture<'_, Result<ScopeStatus, Error>> {
        Box::pin(self.read_status())
    }

    async fn read_status(&self) -> Result<ScopeStatus, Error> {
        let target = self.target().await?;
        if target.key.is_some() || target.session.group != self.name {
            return Ok(target.session.store.limit(target.limit()).await?);
        }
        Ok(self.group_status().await?.total)
    }

    /// The group that it is, or is in.
    pub async fn group_status(&self) -> Result<GroupStatus, Error> {
        let target = self.target().await?;
        let members = Vec::from_iter(target.members.iter().map(String::as_str));
        Ok(target.session.store.status(&target.session.group, &members).await?)
    }

    /// Whether the server that has its group is at `maxmemory`. One that does not say is not.
    pub async fn redis_is_full(&self) -> Result<bool, Error> {
        Ok(self.target().await?.session.store.is_full().await.unwrap_or_default())
    }

    /// Up to `count` of its group's keys that have a control, whatever their backlog, after the first `skip`. They come
    /// in no order that means anything.
    pub async fn controlled_keys(&self, skip: usize, count: usize) -> Result<Vec<ScopeStatus>, Error> {
        Ok(self.target().await?.session.store.controlled_keys(skip, count).await?)
    }

    /// Up to `count` of its group's keys, further keys among them, by largest backlog, after the first `skip`.
    pub async fn keys(&self, skip: usize, count: usize) -> Result<Vec<ScopeStatus>, Error> {
        Ok(self.target().await?.session.store.keys(skip, count).await?)
    }
}
