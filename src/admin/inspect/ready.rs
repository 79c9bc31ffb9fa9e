//! Ready jobs that no consumer fetches. They hold their slots, so they look like a limit that is too low.

use std::{collections::BTreeSet, time::Duration};

use crate::{
    Error, Presence, PushedCopy,
    admin::controls::scope::Target,
    protocol::{
        ids::LaneId,
        reports::{
            inspect::{PAGE, between},
            jobs::{Index, Record},
        },
    },
    runtime::session::job_queue::JobQueue,
    text::{Rough, Word},
};

/// A consumer with a free worker fetches a job well within this time.
pub(super) const PROMPTLY: Duration = Duration::from_secs(1);

/// How many pages of ready jobs are looked at, oldest first. That is two default windows.
const PAGES: usize = 20;

/// A consumer claims a job well within this time of fetching it.
const CLAIMED_WITHIN: Duration = Duration::from_millis(250);

const QUEUES_NAMED: usize = 3;

/// The oldest of some ready jobs.
pub(super) struct Waiting {
    pub age: Duration,
    /// Whether the gate has heard that the oldest reached its queue.
    pub confirmed: bool,
    /// The one that the resume loop has missed in its queue, or else the oldest.
    suspect: Record,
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
                let suspect = found.iter().find(|ticket| ticket.gone.is_some()).unwrap_or(oldest);
                let as_slow = found.iter().filter(|ticket| age_of(ticket.score) >= age / 2);
                let queues = as_slow.filter_map(|ticket| ticket.queue.clone()).collect();
                return Ok(Some(Self {
                    age,
                    confirmed: oldest.confirmed.is_some(),
                    suspect: (*suspect).clone(),
                    queues,
                }));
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

    /// Whether one of them is no longer in its queue, by the word of the resume loop or of the `job_queue` itself.
    pub async fn is_missing(&self, target: &Target, job_queue: Option<&JobQueue>) -> Result<bool, Error> {
        let Record { score, gone, confirmed, queue, landed, copies, .. } = &self.suspect;
        let (Some(copy), Some(queue), Some(pushed_by)) =
            (landed.as_ref().or(copies.first()), queue.clone(), *confirmed)
        else {
            return Ok(false);
        };
        let pushed = [PushedCopy { id: copy.job_id().into(), queue, stamp: copy.stamp(), pushed_by }];
        let is_gone = match job_queue.filter(|_| gone.is_none()) {
            Some(job_queue) => job_queue.locate(&pushed).await.is_ok_and(|found| found == [Presence::Gone]),
            None => gone.is_some(),
        };
        if !is_gone {
            return Ok(false);
        }
        // A job that a consumer has only just fetched is not in its queue either.
        tokio::time::sleep(CLAIMED_WITHIN).await;
        let still_ready = target.session.store.records(Index::Ready, score - 1, Some(*score)).await?;
        Ok(still_ready.iter().any(|ticket| ticket.confirmed == *confirmed))
    }

    /// What has happened if they are missing, and what will.
    pub fn missing_in_words(&self) -> String {
        format!(
            "ready jobs are missing from {}: it was cleared, or a consumer died as it fetched them. A resume loop \
             pushes again each one that a later request was merged into. Within about a lease the others give up \
             their slots and are set aside, unless their rule has `recover`",
            self.place()
        )
    }

    /// What is wrong if they are in their queue, and what to do. `any_run` is whether any job of the group is running.
    pub fn in_words(&self, any_run: bool) -> String {
        let cause =
            if any_run { "no consumer reads it, or all that do are busy" } else { "no consumer seems to read it" };
        format!("ready jobs have waited {} in {}: {cause}, so start one for it", Rough(self.age), self.place())
    }
}
