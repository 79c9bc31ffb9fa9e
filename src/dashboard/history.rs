//! The recent past, for the charts. It is kept in this process, and is bounded.

use std::{
    cmp::Reverse,
    collections::{HashMap, VecDeque},
    sync::{Arc, Mutex, MutexGuard},
    time::{Duration, Instant},
};

use futures_util::future::join_all;

use crate::{Gate, Level, ScopeStatus, Status};

/// How far back the charts go.
const KEPT: Duration = Duration::from_secs(15 * 60);

/// How often the gate is sampled while nobody looks, at a call per group.
pub(super) const SAMPLE_EVERY: Duration = Duration::from_secs(5);

/// Open pages add samples too, but no closer together than this.
const CLOSEST: Duration = Duration::from_secs(2);

/// Keys are sampled in this many groups, and this many in each, by largest backlog.
const LARGEST: usize = 10;

/// The most keys with a history. The one that was sampled longest ago makes way.
const MAX_KEYS: usize = 300;

#[derive(Clone, PartialEq, Eq, Hash)]
pub(super) enum Subject {
    Fleet,
    /// A group or a worker.
    Named(String),
    /// A group, one of its keys, and its name if that is a further key.
    Key(String, String, Option<String>),
}

impl Subject {
    pub fn key(group: &str, key: &ScopeStatus) -> Self {
        Self::Key(group.into(), key.name.clone(), key.per.clone())
    }
}

#[derive(Clone, Copy)]
pub(super) struct Sample {
    pub at: Instant,
    pub parked: u64,
    pub running: u64,
    /// The limit, if there is one. For the fleet, its width.
    pub ceiling: Option<u64>,
}

impl Sample {
    pub fn of(scope: &ScopeStatus) -> Self {
        let ceiling = i64::from(scope.limit).try_into().ok();
        Self { at: Instant::now(), parked: scope.parked, running: scope.running, ceiling }
    }

    pub fn of_fleet(status: &Status) -> Self {
        Self { at: Instant::now(), parked: status.parked, running: status.running, ceiling: Some(status.width) }
    }
}

#[derive(Default)]
pub(super) struct History(Mutex<HashMap<Subject, VecDeque<Sample>>>);

impl History {
    fn lock(&self) -> MutexGuard<'_, HashMap<Subject, VecDeque<Sample>>> {
        self.0.lock().expect("no panic holds this lock")
    }

    fn add(&self, subject: Subject, sample: Sample) {
        let mut all = self.lock();
        if matches!(subject, Subject::Key(..)) && !all.contains_key(&subject) {
            let keys = || all.iter().filter(|(subject, _)| matches!(subject, Subject::Key(..)));
            let stalest = keys().min_by_key(|(_, samples)| samples.back().map(|sample| sample.at));
            if let Some(stalest) = stalest.filter(|_| keys().count() >= MAX_KEYS).map(|(key, _)| key.clone()) {
                all.remove(&stalest);
            }
        }
        let samples = all.entry(subject).or_default();
        if samples.back().is_none_or(|last| sample.at - last.at >= CLOSEST) {
            samples.push_back(sample);
        }
        while samples.front().is_some_and(|first| sample.at - first.at > KEPT) {
            samples.pop_front();
        }
    }

    /// A subject's samples, oldest first, ending with `now`.
    pub fn up_to(&self, subject: Subject, now: Sample) -> Vec<Sample> {
        self.add(subject.clone(), now);
        let all = self.lock();
        all.get(&subject).into_iter().flatten().copied().filter(|sample| sample.at < now.at).chain([now]).collect()
    }

    async fn sample(&self, gate: &Gate, mut status: Status) {
        self.add(Subject::Fleet, Sample::of_fleet(&status));
        for scope in status.groups.iter().flat_map(|group| [&group.total].into_iter().chain(&group.workers)) {
            self.add(Subject::Named(scope.name.clone()), Sample::of(scope));
        }
        status.groups.sort_by_key(|group| Reverse(group.total.parked));
        let busiest = status.groups.iter().filter(|group| group.keys > 0).take(LARGEST);
        join_all(busiest.map(|group| async {
            let keys = gate.scope(&group.total.name).keys(0, LARGEST).await.unwrap_or_default();
            for key in keys.iter().filter(|key| key.level == Level::Key) {
                self.add(Subject::key(&group.total.name, key), Sample::of(key));
            }
        }))
        .await;
    }

    /// Samples for ever. An outage leaves a gap.
    pub async fn follow(self: Arc<Self>, gate: Gate) {
        loop {
            if let Ok(status) = gate.status().await {
                self.sample(&gate, status).await;
            }
            self.lock().retain(|_, samples| samples.back().is_some_and(|last| last.at.elapsed() < KEPT));
            tokio::time::sleep(SAMPLE_EVERY).await;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn history_is_bounded_in_time_and_in_keys() {
        let (history, began) = (History::default(), Instant::now());
        let at = |second| Sample { at: began + Duration::from_secs(second), parked: second, running: 0, ceiling: None };
        let key = |number: u64| Subject::Key("G".into(), number.to_string(), None);
        for second in 0..2000 {
            history.add(Subject::Fleet, at(second));
            history.add(key(second), at(second));
        }
        let fleet = history.up_to(Subject::Fleet, at(2000));
        assert_eq!((fleet.len(), fleet[0].parked, fleet[450].parked), (451, 1100, 2000));
        let all = history.lock();
        assert_eq!(all.len(), MAX_KEYS + 1);
        assert!(all.contains_key(&key(1700)) && !all.contains_key(&key(1699)));
    }
}
