//! The status of a group's limits. `lua/reports/status.lua` describes them.

use std::time::Duration;

use indexmap::IndexSet;
use serde::Deserialize;

use super::inspect::{PAGE, Question, START, between};
use crate::{
    Blocker, Cause, GroupStatus, LaneStatus, Limit, LimitSource, RateStatus, ScopeStatus,
    protocol::{
        call::setting::StoredControl,
        garbled,
        group::GroupStore,
        ids::{LaneId, LimitId},
    },
    redis::Failure,
    types::{
        rate::StoredRate,
        report::{Bound, Inner},
    },
};

#[derive(Deserialize)]
struct Described {
    id: LimitId,
    parked: u64,
    ready: u64,
    running: u64,
    used: u64,
    aside: Option<u64>,
    width: u64,
    limit: Limit,
    source: LimitSource,
    fixed: Option<Fixed>,
    hold: Option<Hold>,
    failures: Option<u32>,
    rates: Vec<DescribedRate>,
    tripped: bool,
    controls: Vec<StoredControl>,
    lanes: Vec<DescribedLane>,
    dropped: Option<u64>,
    weight: Option<u32>,
    unique: bool,
    debounce: Option<u64>,
    ordered: bool,
    permits: Option<u64>,
    known: bool,
    keyless: bool,
    bounds: Vec<Bound>,
    queue_room: Option<i64>,
    version: String,
    max_wait: Option<u64>,
}

#[derive(Deserialize)]
struct Fixed {
    limit: Limit,
    ends: Option<u64>,
}

#[derive(Deserialize)]
struct Hold {
    source: LimitSource,
    ends: Option<u64>,
}

#[derive(Deserialize)]
struct DescribedRate {
    rate: StoredRate,
    is_set: bool,
    /// Below 0 for a debt.
    left: i64,
    spent: u64,
    reserved: u64,
    wait: Option<u64>,
}

#[derive(Deserialize)]
struct DescribedLane {
    id: LaneId,
    parked: u64,
    high: Option<u64>,
    low: Option<u64>,
    weight: u32,
    since: Option<u64>,
    joins: Option<u64>,
    slots: Option<u32>,
    cost: Option<u32>,
    trouble: Option<String>,
    blocker: Option<DescribedBlocker>,
}

#[derive(Deserialize)]
struct DescribedBlocker {
    id: LimitId,
    cause: Cause,
    limit: Limit,
    source: LimitSource,
    #[serde(default)]
    is_kept: bool,
}

#[derive(Deserialize)]
struct Summary {
    group: Described,
    limits: Vec<Described>,
    lost: Option<u64>,
    calls: u64,
    keys: i64,
    further_keys: Vec<String>,
    /// How many keys are held, tripped and stopped.
    holds: [u64; 3],
    runner: Option<String>,
    since: Option<u64>,
    ready_since: Option<u64>,
    max_queue_depth: Option<u64>,
    window_full: bool,
    first_lease_ends: Option<u64>,
}

/// One of a group's keys, as a scan finds it.
#[derive(Deserialize)]
pub(crate) struct FoundLimit {
    pub id: LimitId,
    pub parked: u64,
    /// Whether the index of keys by backlog has it.
    is_listed: bool,
}

impl DescribedLane {
    fn report(self, now: u64) -> LaneStatus {
        let blocker = |DescribedBlocker { id, cause, limit, source, is_kept }| Blocker {
            level: id.level(),
            per: id.per().map(Into::into),
            cause,
            limit,
            source,
            is_kept,
        };
        let further = |limit: LimitId| (limit.per().unwrap_or_default().into(), limit.name().into());
        LaneStatus {
            worker: self.id.worker().into(),
            key: self.id.key().map(Into::into),
            per: self.id.further_limits().map(further).collect(),
            parked: self.parked,
            parked_high: self.high.unwrap_or_default(),
            parked_low: self.low.unwrap_or_default(),
            waiting_permits: if self.id.is_for_permits() { self.parked } else { 0 },
            weight: self.weight,
            oldest_wait: self.since.map(|since| between(since, now)),
            next_due_in: self.joins.map(|at| between(now, at)),
            blocked_by: self.blocker.filter(|_| self.parked > 0).map(blocker),
            stalled: self.trouble,
            next_slots: self.slots.unwrap_or(1),
            next_cost: self.cost.unwrap_or(1),
            id: self.id.for_jobs().0,
        }
    }
}

/// A lane of permits is reported with the lane of jobs that has the same keys.
fn report_lanes(mut lanes: Vec<DescribedLane>, now: u64) -> Vec<LaneStatus> {
    lanes.sort_by_cached_key(|lane| (lane.id.clone().for_jobs(), lane.id.is_for_permits()));
    let mut reports = Vec::from_iter(lanes.into_iter().map(|lane| lane.report(now)));
    reports.dedup_by(|permits, jobs| {
        let is_same = permits.id == jobs.id;
        if is_same {
            (jobs.parked, jobs.waiting_permits) = (jobs.parked + permits.parked, permits.parked);
            jobs.blocked_by = jobs.blocked_by.take().or(permits.blocked_by.take());
        }
        is_same
    });
    reports
}

impl Described {
    fn report(self, now: u64) -> ScopeStatus {
        let rate = |rate: &DescribedRate| RateStatus {
            rate: rate.rate.into(),
            is_override: rate.is_set,
            left: u32::try_from(rate.left).unwrap_or_default(),
            debt: rate.left.min(0).unsigned_abs(),
            next_start_in: rate.wait.map(Duration::from_millis),
            spent: rate.spent,
            reserved: rate.reserved,
        };
        let (lanes, until) = (report_lanes(self.lanes, now), |ends: Option<u64>| ends.map(|at| between(now, at)));
        let mut controls = Vec::from_iter(self.controls.iter().map(|control| control.report(now)));
        controls.sort_by_key(|control| (control.source.clone(), control.kind as u8));
        ScopeStatus {
            level: self.id.level(),
            name: self.id.name().into(),
            per: self.id.per().map(Into::into),
            limit: self.limit,
            source: self.source,
            override_limit: self.fixed.as_ref().map(|fixed| fixed.limit),
            override_ends_in: until(self.fixed.and_then(|fixed| fixed.ends)),
            back_off_ends_in: until(self.hold.as_ref().and_then(|hold| hold.ends)),
            held_by: self.hold.map(|hold| hold.source),
            failures: self.failures.unwrap_or_default(),
            rate: self.rates.first().map(|first| first.rate.into()),
            rate_is_override: self.rates.first().is_some_and(|first| first.is_set),
            breaker_tripped: self.tripped,
            rates: self.rates.iter().map(rate).collect(),
            weight: self.weight,
            unique: self.unique,
            debounce: self.debounce.map(Duration::from_millis),
            ordered: self.ordered,
            held_permits: self.permits.unwrap_or_default(),
            parked: self.parked,
            ready: self.ready,
            running: self.running,
            set_aside: self.aside.unwrap_or_default(),
            max_wait: self.max_wait.map(Duration::from_millis),
            controls_version: self.version,
            slots_in_use: self.used,
            width: u64::try_from(i64::from(self.limit)).map_or(self.width, |limit| limit.min(self.width)),
            oldest_wait: lanes.iter().filter_map(|lane| lane.oldest_wait).max(),
            dropped: self.dropped.unwrap_or_default(),
            flags: StoredControl::flags(&self.controls, now),
            controls,
            lanes,
            inner: Inner { known: self.known, keyless: self.keyless, bounds: self.bounds, queue_room: self.queue_room },
        }
    }
}

impl GroupStore {
    /// The group named `name`, which has these workers.
    pub async fn status(&self, name: &str, workers: &[&str]) -> Result<GroupStatus, Failure> {
        let limits = &Vec::from_iter(workers.iter().map(|worker| LimitId::worker(worker)));
        let (saw_calls, question) = (self.follow_read(), "reports.status.summary");
        let (now, summary): (_, Summary) =
            self.ask_with_time(Question { question, limits, ..Question::default() }).await?;
        saw_calls(summary.calls);
        let workers: Vec<_> = summary.limits.into_iter().map(|worker| worker.report(now)).collect();
        let whole = summary.group.report(now);
        let (width, set_aside) = (whole.width.min(workers.iter().map(|worker| worker.width).sum()), whole.set_aside);
        let base = match workers.iter().find(|worker| worker.name == name) {
            Some(worker) => {
                ScopeStatus { controls: [&worker.controls[..], &whole.controls].concat(), ..worker.clone() }
            }
            None => whole,
        };
        let total = ScopeStatus {
            name: name.into(),
            width,
            set_aside,
            oldest_wait: summary.since.map(|since| between(since, now)),
            dropped: workers.iter().map(|worker| worker.dropped).sum(),
            ..base
        };
        let [held_keys, tripped_keys, stopped_keys] = summary.holds;
        Ok(GroupStatus {
            held_keys,
            tripped_keys,
            stopped_keys,
            further_keys: summary.further_keys,
            runner: summary.runner,
            total,
            set_aside,
            urgency: summary.ready_since.map(|since| between(since, now)),
            keys: summary.keys.try_into().unwrap_or_default(),
            lost_leases: summary.lost.unwrap_or_default(),
            max_queue_depth: summary.max_queue_depth,
            workers,
            has_dead_lease: summary.first_lease_ends.is_some_and(|ends| ends < now),
            window_is_full: summary.window_full,
        })
    }

    pub async fn limits(&self, limits: &[LimitId]) -> Result<Vec<ScopeStatus>, Failure> {
        let mut reports = Vec::new();
        loop {
            let page = &limits[reports.len()..limits.len().min(reports.len() + PAGE / 4)];
            let question = Question { question: "reports.status.limits", limits: page, ..Question::default() };
            let (now, described): (_, Vec<Described>) = self.ask_with_time(question).await?;
            reports.extend(described.into_iter().map(|limit| limit.report(now)));
            if reports.len() >= limits.len() {
                return Ok(reports);
            }
        }
    }

    pub async fn limit(&self, id: LimitId) -> Result<ScopeStatus, Failure> {
        self.limits(&[id]).await?.pop().ok_or_else(|| garbled("no limit"))
    }

    /// A page of the keys that have jobs or controls, and the next cursor. A key may come twice.
    pub async fn scan_keys(&self, cursor: &str) -> Result<(String, Vec<FoundLimit>), Failure> {
        self.ask(Question { question: "reports.status.keys", cursor, count: 10 * PAGE, ..Question::default() }).await
    }

    /// Up to `count` of the keys that have controls, after the first `skip` that a scan finds.
    pub async fn controlled_keys(&self, skip: usize, count: usize) -> Result<Vec<ScopeStatus>, Failure> {
        let (question, mut cursor, mut found) = ("reports.status.controlled_keys", START.to_owned(), IndexSet::new());
        while found.len() < skip.saturating_add(count) {
            let (next, page): (String, Vec<LimitId>) =
                self.ask(Question { question, cursor: &cursor, count: PAGE, ..Question::default() }).await?;
            found.extend(page);
            if next == START {
                break;
            }
            cursor = next;
        }
        let ids = Vec::from_iter(found.into_iter().skip(skip).take(count));
        if ids.is_empty() { Ok(Vec::new()) } else { self.limits(&ids).await }
    }

    /// Up to `count` keys by largest backlog, after the first `skip`.
    pub async fn keys(&self, skip: usize, count: usize) -> Result<Vec<ScopeStatus>, Failure> {
        let (link, index) = (&self.store.link, self.key("keys"));
        let (all, listed): (usize, usize) =
            self.ask(Question { question: "reports.status.count_keys", ..Question::default() }).await?;
        let (end, mut ids) = (skip.saturating_add(count).min(all.max(listed)), Vec::new());
        for from in (skip..end.min(listed)).step_by(10 * PAGE) {
            let mut range = redis::cmd("ZRANGE");
            let page: Vec<String> =
                link.command(range.arg((&index, from, end.min(from + 10 * PAGE) - 1, "REV"))).await?;
            ids.extend(page.into_iter().map(LimitId));
        }
        // The index leaves out the keys that have no backlog and no control, which costs their jobs nothing.
        let (mut others, mut cursor) = (std::collections::BTreeSet::new(), START.to_owned());
        while skip < end && listed + others.len() < end {
            let (next, page) = self.scan_keys(&cursor).await?;
            others.extend(page.into_iter().filter(|key| !key.is_listed).map(|key| key.id));
            cursor = next;
            if cursor == START {
                break;
            }
        }
        ids.extend(others.into_iter().take(end.saturating_sub(listed)).skip(skip.saturating_sub(listed)));
        if ids.is_empty() { Ok(Vec::new()) } else { self.limits(&ids).await }
    }
}
