//! From a job to its group, its lane and the answers of its limit functions.

use std::{
    panic::{AssertUnwindSafe, catch_unwind},
    sync::Arc,
};

use crate::gate::{
    core::Core,
    rules::memo::{Memo, Remembered},
    rules::plan::WorkerPlan,
    session::Session,
};
use crate::{
    Error, Job, Level,
    store::{
        ids::LaneId,
        op::{Admission, Op},
        registry::Flagged,
    },
    types::name::check_key,
};

pub(in crate::gate) struct Route<'a> {
    pub session: Arc<Session>,
    pub rule: Option<&'a WorkerPlan>,
}

impl Core {
    /// `None` for a worker with no rule and no flag, which costs no Redis call.
    pub fn route(&self, worker: &str) -> Option<Route<'_>> {
        if let Some(rule) = self.plan.workers.get(worker) {
            return Some(Route { session: self.session(&rule.group), rule: Some(rule) });
        }
        let view = self.view.load();
        let Flagged::Since(_) = view.flagged.get(worker)? else { return None };
        Some(Route { session: self.session(view.workers.get(worker)?), rule: None })
    }
}

impl Route<'_> {
    pub fn lane(&self, job: &Job) -> Result<LaneId, Error> {
        let Some(function) = self.rule.and_then(|rule| rule.key.as_ref()) else {
            return Ok(LaneId::new(job.worker(), None));
        };
        let key = catch_unwind(AssertUnwindSafe(|| function(job)))
            .unwrap_or_else(|_| Err("it panicked".into()))
            .map_err(|error| Error::KeyFailed(error.to_string()))?;
        check_key(&key)?;
        Ok(LaneId::new(job.worker(), Some(&key)))
    }

    /// The functions that bear on a lane, and what each remembers its answer under.
    fn memos<'a>(&'a self, lane: &'a LaneId) -> impl Iterator<Item = (&'a Memo, &'a str)> {
        let memos = self.rule.map(|rule| rule.memos.as_slice()).unwrap_or_default();
        memos.iter().filter_map(|memo| Some((&**memo, if memo.level == Level::Key { lane.key()? } else { "" })))
    }

    pub async fn ask(&self, lane: &LaneId, job: &Job) -> Vec<Arc<Remembered>> {
        let mut answers = Vec::new();
        for (memo, key) in self.memos(lane).collect::<Vec<_>>() {
            answers.extend(memo.get(key, job, self.session.generation()).await);
        }
        answers
    }

    pub fn admission(&self, lane: LaneId, answers: &[Arc<Remembered>]) -> Admission {
        Admission { lane, ruled: self.rule.is_some(), answers: answers.iter().map(|answer| answer.answer()).collect() }
    }

    /// Follows an admission. If Redis refused an answer as older than a refresh, the job went by
    /// the refreshed limit, and the functions are asked again.
    pub async fn answered(&self, job: &Job, answers: &[Arc<Remembered>], stale: bool) {
        answers.iter().for_each(|answer| answer.was_heard());
        if stale && let Ok(lane) = self.lane(job) {
            Box::pin(self.ask_again(&lane, job, self.session.generation())).await;
        }
    }

    /// Drops answers from before a generation, and tells Redis what the functions say now.
    pub async fn ask_again(&self, lane: &LaneId, job: &Job, generation: u64) {
        for (memo, key) in self.memos(lane).collect::<Vec<_>>() {
            memo.forget_before(key, generation).await;
        }
        let answers = self.ask(lane, job).await;
        let op = Op::Answer(lane.clone(), answers.iter().map(|answer| answer.answer()).collect());
        if self.session.call(op).await.is_ok() {
            answers.iter().for_each(|answer| answer.was_heard());
        }
    }
}
