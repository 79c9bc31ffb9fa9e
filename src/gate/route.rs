//! From a job to its group, its lane and the answers of its limit functions.

use std::sync::Arc;

use crate::{
    Error, Job,
    protocol::{
        backlog::entry::Asks,
        call::op::{Admission, Op},
        fleet::registry::Flagged,
        ids::{LaneId, LimitId},
    },
    rules::{
        asks::compute,
        memo::{Lookup, Memo, Question, Remembered},
        plan::WorkerPlan,
    },
    runtime::{core::Core, session::Session},
    types::name::check_key,
};

pub(crate) struct Route {
    pub session: Arc<Session>,
    pub rule: Option<Arc<WorkerPlan>>,
    /// Whether the worker has left this group.
    pub former: bool,
}

/// What a lane's limit functions say.
#[derive(Default)]
pub(crate) struct Answers {
    known: Vec<Arc<Remembered>>,
    /// The questions that have had no answer in time.
    open: Vec<Arc<Question>>,
}

impl Answers {
    pub fn are_late(&self) -> bool {
        !self.open.is_empty()
    }

    pub fn are_those_of(&self, other: &Self) -> bool {
        self.known.iter().map(Arc::as_ptr).eq(other.known.iter().map(Arc::as_ptr))
            && self.open.iter().map(Arc::as_ptr).eq(other.open.iter().map(Arc::as_ptr))
    }
}

impl Core {
    /// `None` for a worker with no rule and no flag, which costs no Redis call.
    pub fn route(&self, worker: &str) -> Option<Route> {
        let (plan, view) = (self.plan.load(), self.view.load());
        // During a deploy, the registry may have the worker in another group than this process's rule has.
        let home = view.workers.get(worker);
        if let Some(rule) = plan.workers.get(worker) {
            return Some(Route::new(self.session(home.unwrap_or(&rule.group)), Some(rule.clone())));
        }
        plan.warn_of_near_miss(worker);
        let Flagged::Since(_) = view.flagged.get(worker)? else { return None };
        Some(Route::new(self.session(home?), None))
    }
}

impl Route {
    pub fn new(session: Arc<Session>, rule: Option<Arc<WorkerPlan>>) -> Self {
        Self { session, rule, former: false }
    }

    /// The worker's rule, if it is for this group.
    fn rule_here(&self) -> Option<&WorkerPlan> {
        self.rule.as_deref().filter(|rule| rule.group == self.session.group)
    }

    pub fn lane(&self, job: &Job) -> Result<LaneId, Error> {
        let Some(rule) = &self.rule else { return Ok(LaneId::new(job.worker(), None)) };
        let key = rule.key.as_ref().map(|function| compute(function, job)).transpose().map_err(Error::KeyFailed)?;
        key.as_deref().map_or(Ok(()), check_key)?;
        let further = rule.further_keys.iter().map(|(name, function)| {
            let key = compute(function, job).map_err(|problem| Error::KeyFailed(format!("per.{name}: {problem}")))?;
            check_key(&key).map(|()| LimitId::key_per(Some(name), &key))
        });
        Ok(LaneId::with_further(job.worker(), key.as_deref(), further.collect::<Result<Vec<_>, _>>()?))
    }

    /// Whether the gate keeps the worker's scheduled jobs, so that they have their unique names while they wait.
    pub fn keeps_scheduled(&self) -> bool {
        self.rule.as_ref().is_some_and(|rule| rule.asks.name.is_some())
    }

    pub fn lane_and_asks(&self, job: &Job) -> Result<(LaneId, Asks), Error> {
        Ok((self.lane(job)?, self.rule.as_ref().map(|rule| rule.asks.of(job)).transpose()?.unwrap_or_default()))
    }

    /// The functions that bear on a lane, and the limit that each is asked about.
    fn memos(&self, lane: &LaneId) -> Vec<(&Arc<Memo>, LimitId)> {
        let memos = self.rule_here().map(|rule| rule.memos.as_slice()).unwrap_or_default();
        memos.iter().filter_map(|memo| Some((memo, memo.subject.limit_of(lane)?))).collect()
    }

    /// What the functions say of a lane. With `wait`, it gives them a moment to answer.
    pub async fn ask(&self, lane: &LaneId, job: &Job, wait: bool) -> Answers {
        let mut answers = Answers::default();
        for (memo, key) in self.memos(lane) {
            match memo.get(&key, job, self.session.generation(), wait).await {
                Lookup::Known(answer) => answers.known.push(answer),
                Lookup::Open(question) => answers.open.push(question),
                Lookup::Unknown => {}
            }
        }
        answers
    }

    pub fn admission(&self, lane: LaneId, answers: &Answers) -> Admission {
        let answers = answers.known.iter().map(|answer| answer.answer()).collect();
        Admission { lane, ruled: self.rule_here().is_some(), answers, former: self.former }
    }

    /// Follows an admission. If Redis refused an answer as older than a refresh, the job went by
    /// the refreshed limit, and the functions are asked again.
    pub async fn answered(&self, lane: &LaneId, job: &Job, answers: Answers, stale: bool, wait: bool) {
        answers.known.iter().for_each(|answer| answer.was_heard());
        answers.open.into_iter().for_each(|question| self.tell_when_answered(question));
        if stale {
            Box::pin(self.ask_again(lane, job, self.session.generation(), wait)).await;
        }
    }

    /// Drops answers from before a generation, and tells Redis what the functions say now.
    pub async fn ask_again(&self, lane: &LaneId, job: &Job, generation: u64, wait: bool) {
        for (memo, key) in self.memos(lane) {
            memo.forget_before(&key, generation).await;
        }
        let Answers { known, open } = self.ask(lane, job, wait).await;
        open.into_iter().for_each(|question| self.tell_when_answered(question));
        let told = tell(self.session.clone(), known);
        if wait { told.await } else { drop(tokio::spawn(told)) }
    }

    fn tell_when_answered(&self, question: Arc<Question>) {
        if question.follow() {
            let session = self.session.clone();
            tokio::spawn(async move { tell(session, Vec::from_iter(question.answer().await)).await });
        }
    }
}

async fn tell(session: Arc<Session>, answers: Vec<Arc<Remembered>>) {
    let op = Op::Answer { answers: answers.iter().map(|answer| answer.answer()).collect() };
    if !answers.is_empty() && session.run(op).await.is_ok() {
        answers.iter().for_each(|answer| answer.was_heard());
    }
}
