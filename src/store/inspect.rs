//! Read-only questions about a group. The files in `lua/read` answer them.

use std::{collections::BTreeMap, time::Duration};

use redis::Cmd;
use serde::{Deserialize, Serialize, de::DeserializeOwned};

use super::{
    chunk::ChunkRecord,
    entry::Entry,
    garbled,
    group::GroupStore,
    ids::{CopyId, HolderId, LaneId, SemaphoreId},
    setting::StoredControl,
};
use crate::{
    Blocker, Cause, Change, Defer, FlagStatus, GroupStatus, LaneStatus, Level, Limit, LimitSource, MAX_PAYLOAD_BYTES,
    Priority, RateStatus, ScopeStatus,
    link::Failure,
    types::{rate::StoredRate, report::Inner},
};

/// The most that one question reads, so that none holds Redis up.
pub(crate) const PAGE: usize = 100;

/// The cursor with which a scan starts, and ends.
pub(crate) const START: &str = "0";

/// A running job's holder, lane and copy, and since when it runs.
type RunningJob = (HolderId, LaneId, CopyId, u64);

#[derive(Default, Serialize)]
pub(super) struct Question<'a> {
    /// The file in `lua/read`, and the function there.
    pub topic: &'a str,
    pub question: &'a str,
    pub semaphores: &'a [SemaphoreId],
    pub lane: Option<&'a LaneId>,
    pub index: Option<Index>,
    pub cursor: &'a str,
    pub from: u64,
    pub to: Option<u64>,
    pub count: usize,
    pub priority: Option<Priority>,
    pub with_entries: bool,
    /// The kind of one of the lane's lists.
    pub kind: Option<&'a str>,
    pub record: Option<&'a ChunkRecord>,
    /// These follow the question, as arguments of their own.
    #[serde(skip)]
    pub entries: &'a [Entry],
}

/// How many entries a filtered purge has kept, then a page of entries, or else their chunk and position in it.
#[derive(Deserialize)]
struct Page(u64, Vec<Entry>, #[serde(default)] Option<(ChunkRecord, usize)>);

#[derive(Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Index {
    /// Tickets, by the microsecond at which each became ready.
    Ready,
    /// Void marks, by the millisecond at which each is to be checked.
    Voids,
    /// Void copies that count against the window, likewise.
    Strays,
    /// Jobs set aside, by microsecond.
    Aside,
}

/// A ticket, a void mark or a job set aside.
#[derive(Debug, Deserialize)]
pub(crate) struct Record {
    pub name: CopyId,
    pub score: u64,
    pub lane: Option<LaneId>,
    #[serde(default)]
    pub queue: String,
    pub confirmed: Option<u64>,
    /// The copy whose push was confirmed, if that is not the first.
    pub landed: Option<CopyId>,
    pub gone: Option<u64>,
    pub void: Option<u64>,
    pub reason: Option<String>,
    pub detail: Option<String>,
    pub entry: Option<Entry>,
}

#[derive(Deserialize)]
struct Described {
    id: SemaphoreId,
    parked: u64,
    ready: u64,
    running: u64,
    width: u64,
    limit: Limit,
    source: LimitSource,
    r#override: Option<Limit>,
    override_until: Option<u64>,
    hold_until: Option<u64>,
    rates: Vec<DescribedRate>,
    rate_set: bool,
    controls: Vec<StoredControl>,
    flags: Vec<DescribedFlag>,
    lanes: Vec<DescribedLane>,
    since: Option<u64>,
    dropped: Option<u64>,
    weight: Option<u32>,
    unique: bool,
    permits: u64,
    inner: Inner,
}

#[derive(Deserialize)]
struct DescribedRate {
    rate: StoredRate,
    /// Below 0 for a debt.
    tokens: i64,
    wait: Option<u64>,
}

#[derive(Deserialize)]
struct DescribedFlag {
    source: String,
    allow: Option<f64>,
    drop: Option<bool>,
    ramp_ends: Option<u64>,
}

#[derive(Deserialize)]
struct DescribedLane {
    worker: String,
    parked: u64,
    high: u64,
    low: u64,
    waiters: u64,
    weight: u32,
    since: Option<u64>,
    trouble: Option<String>,
    blocker: Option<SemaphoreId>,
    why: Option<Cause>,
    blocker_limit: Option<Limit>,
    blocker_source: Option<LimitSource>,
}

#[derive(Deserialize)]
struct Summary {
    group: Described,
    semaphores: Vec<Described>,
    aside: u64,
    lost: u64,
    calls: u64,
    keys: u64,
    since: Option<u64>,
    ready_since: Option<u64>,
    max_queue_depth: Option<u64>,
    window_full: Option<bool>,
    first_lease_ends: Option<u64>,
}

#[derive(Deserialize)]
struct StoredChange {
    at: u64,
    semaphore: SemaphoreId,
    what: String,
    who: String,
    why: String,
}

pub(crate) fn between(from: u64, to: u64) -> Duration {
    Duration::from_millis(to.saturating_sub(from))
}

fn capped(limit: Limit, width: u64) -> u64 {
    u64::try_from(i64::from(limit)).map_or(width, |limit| limit.min(width))
}

impl Described {
    fn report(self, now: u64) -> ScopeStatus {
        let flag = |flag: DescribedFlag| FlagStatus {
            source: flag.source,
            defer: flag.allow.and_then(|allow| Defer::allow_percent(allow).ok()).unwrap_or_default(),
            ramp_ends_in: flag.ramp_ends.map(|at| between(now, at)),
            drop: flag.drop.unwrap_or_default(),
        };
        let lane = |lane: DescribedLane| LaneStatus {
            blocked_by: lane.blocker.filter(|_| lane.parked > 0).and_then(|id| {
                Some(Blocker {
                    level: id.level(),
                    cause: lane.why?,
                    limit: lane.blocker_limit?,
                    source: lane.blocker_source?,
                })
            }),
            oldest_wait: lane.since.map(|since| between(since, now)),
            stalled: lane.trouble,
            worker: lane.worker,
            parked: lane.parked,
            parked_high: lane.high,
            parked_low: lane.low,
            waiting_permits: lane.waiters,
            weight: lane.weight,
        };
        let rate = |rate: &DescribedRate| RateStatus {
            rate: rate.rate.into(),
            left: u32::try_from(rate.tokens).unwrap_or_default(),
            debt: rate.tokens.min(0).unsigned_abs(),
            next_start_in: rate.wait.map(Duration::from_millis),
        };
        let mut status = ScopeStatus {
            level: self.id.level(),
            name: self.id.name().into(),
            limit: self.limit,
            source: self.source,
            override_limit: self.r#override,
            override_ends_in: self.override_until.map(|at| between(now, at)),
            back_off_ends_in: self.hold_until.map(|at| between(now, at)),
            rate: self.rates.first().map(|first| first.rate.into()),
            rate_is_override: self.rate_set,
            rates: self.rates.iter().map(rate).collect(),
            weight: self.weight,
            unique: self.unique,
            held_permits: self.permits,
            parked: self.parked,
            ready: self.ready,
            running: self.running,
            width: capped(self.limit, self.width),
            oldest_wait: self.since.map(|since| between(since, now)),
            dropped: self.dropped.unwrap_or_default(),
            controls: self.controls.iter().map(|control| control.report(now)).collect(),
            flags: self.flags.into_iter().map(flag).collect(),
            lanes: self.lanes.into_iter().map(lane).collect(),
            inner: self.inner,
        };
        status.controls.sort_by(|a, b| a.source.cmp(&b.source));
        status.flags.sort_by(|a, b| a.source.cmp(&b.source));
        status.lanes.sort_by(|a, b| a.worker.cmp(&b.worker));
        status
    }
}

impl GroupStore {
    pub(super) async fn ask<T: DeserializeOwned>(&self, question: Question<'_>) -> Result<(u64, T), Failure> {
        let encoded = rmp_serde::to_vec_named(&question).expect("plain values encode into a Vec");
        let add = |command: &mut Cmd| {
            self.add_keys(command, "semaphores");
            command.arg(&encoded);
            for entry in question.entries {
                command.arg(&*entry.0);
            }
        };
        // A page of entries ends with the first that takes it past its size, and that may be the largest.
        let link = self.store.link.expecting(if question.with_entries { MAX_PAYLOAD_BYTES } else { 0 });
        let reply: Vec<u8> = self.store.scripts.read.run(&link, add).await?;
        let (now, answer) = rmp_serde::from_slice(&reply).map_err(garbled)?;
        self.clock.saw(now);
        Ok((now, answer))
    }

    /// The group named `name`, which has these workers.
    pub async fn status(&self, name: &str, workers: &[&str]) -> Result<GroupStatus, Failure> {
        let ids: Vec<_> = workers.iter().map(|worker| SemaphoreId::worker(worker)).collect();
        let saw_calls = self.follow_read();
        let (now, summary): (_, Summary) = self
            .ask(Question { topic: "status", question: "summary", semaphores: &ids, ..Question::default() })
            .await?;
        saw_calls(summary.calls);
        let workers: Vec<_> = summary.semaphores.into_iter().map(|worker| worker.report(now)).collect();
        let whole = summary.group.report(now);
        let width = whole.width.min(workers.iter().map(|worker| worker.width).sum());
        let base = match workers.iter().find(|worker| worker.name == name) {
            Some(worker) => {
                ScopeStatus { controls: [&worker.controls[..], &whole.controls].concat(), ..worker.clone() }
            }
            None => whole,
        };
        let total = ScopeStatus {
            name: name.into(),
            width,
            oldest_wait: summary.since.map(|since| between(since, now)),
            dropped: workers.iter().map(|worker| worker.dropped).sum(),
            ..base
        };
        Ok(GroupStatus {
            total,
            set_aside: summary.aside,
            urgency: summary.ready_since.map(|since| between(since, now)),
            keys: summary.keys,
            lost_leases: summary.lost,
            max_queue_depth: summary.max_queue_depth,
            workers,
            has_dead_lease: summary.first_lease_ends.is_some_and(|ends| ends < now),
            window_is_full: summary.window_full.unwrap_or_default(),
        })
    }

    pub async fn semaphore(&self, id: SemaphoreId) -> Result<ScopeStatus, Failure> {
        let (now, mut summary): (_, Summary) = self
            .ask(Question { topic: "status", question: "summary", semaphores: &[id], ..Question::default() })
            .await?;
        Ok(summary.semaphores.pop().ok_or_else(|| garbled("no semaphore"))?.report(now))
    }

    /// Keys by largest backlog.
    pub async fn keys(&self, from: usize, count: usize) -> Result<Vec<ScopeStatus>, Failure> {
        let question = Question {
            topic: "status",
            question: "keys",
            from: from.min(u32::MAX as usize) as u64,
            count: count.min(PAGE),
            ..Question::default()
        };
        let (now, keys): (_, Vec<Described>) = self.ask(question).await?;
        Ok(keys.into_iter().map(|key| key.report(now)).collect())
    }

    /// A page of the keys that have jobs or controls, each with its backlog. The first page has the key
    /// `wanted`, if there is one. A key may come twice.
    pub async fn key_names(&self, cursor: &str, wanted: &str) -> Result<(String, Vec<(SemaphoreId, u64)>), Failure> {
        let semaphores = &[SemaphoreId::key(wanted)];
        let question =
            Question { topic: "keys", question: "names", semaphores, cursor, count: 5 * PAGE, ..Question::default() };
        Ok(self.ask(question).await?.1)
    }

    /// A page of the lanes that have a backlog, with its size. A lane may come twice.
    pub async fn lanes(&self, cursor: &str) -> Result<(String, Vec<(LaneId, u64)>), Failure> {
        Ok(self
            .ask(Question { topic: "jobs", question: "backlogs", cursor, count: PAGE, ..Question::default() })
            .await?
            .1)
    }

    /// A page of a lane's entries, from a position in the order in which they will start.
    pub async fn entries(&self, lane: &LaneId, from: u64, count: usize) -> Result<Vec<Entry>, Failure> {
        let mut failed = None;
        loop {
            let page = self.entries_of(lane, Question { from, count, ..Question::default() }).await?;
            let Some((record, skip)) = page.2 else { return Ok(page.1) };
            // A chunk may have been loaded and deleted since the lane named it.
            match self.entries_in(lane, &record, skip).await {
                Err(_) if failed.as_ref() != Some(&record) => failed = Some(record),
                read => return read,
            }
        }
    }

    /// How many entries of a priority a filtered purge has kept, and a page of those that it has not reached.
    /// `None` if the lane has no job of that priority.
    pub async fn unsifted(
        &self,
        lane: &LaneId,
        priority: Priority,
        count: usize,
    ) -> Result<Option<(u64, Vec<Entry>)>, Failure> {
        let page = self.entries_of(lane, Question { priority: Some(priority), count, ..Question::default() }).await?;
        Ok((page.0 > 0 || !page.1.is_empty() || page.2.is_some()).then_some((page.0, page.1)))
    }

    async fn entries_of(&self, lane: &LaneId, which: Question<'_>) -> Result<Page, Failure> {
        let question = Question { topic: "jobs", question: "entries", lane: Some(lane), with_entries: true, ..which };
        Ok(self.ask(question).await?.1)
    }

    /// Every running job, the oldest first.
    pub async fn holders(&self) -> Result<Vec<RunningJob>, Failure> {
        // A scan may give a holder twice.
        let (mut cursor, mut all) = (START.to_owned(), BTreeMap::new());
        loop {
            let question = Question {
                topic: "jobs",
                question: "running",
                cursor: &cursor,
                count: PAGE / 8,
                ..Question::default()
            };
            let (next, page): (String, Vec<(u8, RunningJob)>) = self.ask(question).await?.1;
            all.extend(page.into_iter().map(|(place, job)| ((job.3, job.0.clone(), place), job)));
            if next == START {
                return Ok(all.into_values().collect());
            }
            cursor = next;
        }
    }

    /// A page of the records with scores above `from` and up to `to`.
    pub async fn records(&self, index: Index, from: u64, to: Option<u64>) -> Result<Vec<Record>, Failure> {
        self.read_records(index, from, to, false).await
    }

    /// The same, with each record's entry.
    pub async fn records_with_entries(&self, index: Index, from: u64) -> Result<Vec<Record>, Failure> {
        self.read_records(index, from, None, true).await
    }

    async fn read_records(
        &self,
        index: Index,
        from: u64,
        to: Option<u64>,
        with_entries: bool,
    ) -> Result<Vec<Record>, Failure> {
        let question = Question {
            topic: "jobs",
            question: "tickets",
            index: Some(index),
            from,
            to,
            count: PAGE,
            with_entries,
            ..Question::default()
        };
        Ok(self.ask(question).await?.1)
    }

    /// For each of the first semaphores, a lane that waits for it and that lane's first entry.
    pub async fn samples(&self, semaphores: &[SemaphoreId]) -> Result<Vec<(SemaphoreId, LaneId, Entry)>, Failure> {
        Ok(self
            .ask(Question { topic: "jobs", question: "samples", semaphores, with_entries: true, ..Question::default() })
            .await?
            .1)
    }

    /// The newest changes to the group named `name`.
    pub async fn changes(&self, name: &str, count: usize) -> Result<Vec<Change>, Failure> {
        let last = count.clamp(1, 2000) - 1;
        let stored: Vec<Vec<u8>> =
            self.store.link.command(redis::cmd("LRANGE").arg(self.key("changes")).arg(0).arg(last)).await?;
        let change = |bytes: &Vec<u8>| {
            let StoredChange { at, semaphore, what, who, why } = rmp_serde::from_slice(bytes).map_err(garbled)?;
            let name = if semaphore.level() == Level::Worker { semaphore.name() } else { name }.to_owned();
            let key = (semaphore.level() == Level::Key).then(|| semaphore.name().to_owned());
            Ok(Change { age: between(at, self.clock.now()), at, name, key, what, who, why })
        };
        stored.iter().map(change).collect()
    }
}
