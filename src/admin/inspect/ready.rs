//! Ready jobs that no consumer fetches. They hold their slots, so they look like a limit that is too low.

use std::{collections::BTreeSet, time::Duration};

use crate::{
    Error,
    admin::controls::scope::Target,
    protocol::{
        ids::LaneId,
        reports::{
            inspect::{PAGE, between},
            jobs::Index,
        },
    },
    types::{name::Word, report::Rough},
};

/// A consumer with a free worker fetches a job well within this time.
pub(super) const PROMPTLY: Duration = Duration::from_secs(1);

/// How many pages of ready jobs are looked at, oldest first. That is two default windows.
const PAGES: usize = 20;

const QUEUES_NAMED: usize = 3;

/// The oldest of some ready jobs.
pub(super) struct Waiting {
    pub age: Duration,
    /// Whether the gate has heard that the oldest reached its queue.
    pub confirmed: bool,
    /// Whether the resume loop has found one of them missing from its queue.
    missing: bool,
    queues: BTreeSet<String>,
}

impl Waiting {
    /// The oldest ready jobs of these lanes, among those that were ready at the time `by`.
    pub async fn find(target: &Target, by: u64, of: &impl Fn(&LaneId) -> bool) -> Result<Option<Self>, Error> {
        let (store, mut from) = (&target.session.store, 0);
        for _ in 0..PAGES {
            let page = store.records(Index::Ready, from, Some(by * 1000 + 999)).await?;
            let found = Vec::from_iter(page.iter().filter(|ticket| ticket.lane.as_ref().is_some_and(of)));
            if let Some(oldest) = found.first() {
                let age_of = |score: u64| between(score / 1000, store.clock.now());
                let age = age_of(oldest.score);
                let missing = found.iter().any(|ticket| ticket.gone.is_some());
                let as_slow = found.iter().filter(|ticket| age_of(ticket.score) >= age / 2);
                let queues = as_slow.filter_map(|ticket| ticket.queue.clone()).collect();
                return Ok(Some(Self { age, confirmed: oldest.confirmed.is_some(), missing, queues }));
            }
            match page.last() {
                Some(last) if page.len() == PAGE => from = last.score,
                _ => break,
            }
        }
        Ok(None)
    }

    /// The same, if they are not fetched promptly. Jobs that have only just become ready are watched
    /// until they are fetched or late, since nothing else tells a quick consumer from none.
    pub async fn find_late(target: &Target, of: &impl Fn(&LaneId) -> bool) -> Result<Option<Self>, Error> {
        let by = target.session.store.clock.now();
        loop {
            match Self::find(target, by, of).await? {
                Some(Self { age, .. }) if age < PROMPTLY => {
                    tokio::time::sleep(age.min(PROMPTLY - age).max(Duration::from_millis(10))).await;
                }
                late => return Ok(late),
            }
        }
    }

    /// Such as `the queue mail`.
    pub fn place(&self) -> String {
        let names = Vec::from_iter(self.queues.iter().take(QUEUES_NAMED).map(|queue| Word(queue).to_string()));
        let more = if self.queues.len() > QUEUES_NAMED { " and others" } else { "" };
        format!("the queue{} {}{more}", if names.len() == 1 { "" } else { "s" }, names.join(", "))
    }

    /// What is wrong, and what to do. `any_run` is whether any job of the group is running.
    pub fn in_words(&self, any_run: bool) -> String {
        if self.missing {
            return format!(
                "ready jobs are missing from {}: it was cleared, or a consumer died as it fetched them. Within a lease \
                 they give up their slots, and are set aside or pushed again",
                self.place()
            );
        }
        let cause =
            if any_run { "no consumer reads it, or all that do are busy" } else { "no consumer seems to read it" };
        format!("ready jobs have waited {} in {}: {cause}, so start one for it", Rough(self.age), self.place())
    }
}
