//! A function that gives a limit, a rate or a weight; the answers that this process remembers; and the questions
//! that are still open.

use std::{
    collections::HashMap,
    sync::{
        Arc, Mutex, MutexGuard,
        atomic::{AtomicBool, Ordering},
    },
    time::Duration,
};

use futures_util::{
    FutureExt,
    future::{BoxFuture, Shared},
};
use moka::future::Cache;
use tokio::{
    sync::Semaphore,
    time::{Instant, timeout_at},
};

use super::rule::Asking;
use crate::{
    Job,
    guard::guarded,
    protocol::{
        call::op::{Answer, Says},
        ids::{LaneId, LimitId},
    },
};

pub(crate) const FUNCTION_TIMEOUT: Duration = Duration::from_secs(10);

/// Jobs wait for a question only while it is younger than this. Then they go by the stored limit,
/// and the answer applies when it comes.
const PATIENCE: Duration = Duration::from_millis(500);

/// After a failure, the function is not asked about that key for this long.
const FAILURE_LASTS: Duration = Duration::from_secs(1);

/// Past this many bytes of keys and answers, the least used are forgotten early.
const MEMO_BYTES: u64 = 64 << 20;

/// An open question holds its job. Each counts as its job's size, and as at least `QUESTION_BYTES`;
/// past `OPEN_BYTES` of them, no more are asked.
const OPEN_BYTES: usize = 64 << 20;
const QUESTION_BYTES: usize = 64 << 10;

/// Which of a lane's limits a function is asked about.
#[derive(Clone)]
pub(crate) enum Subject {
    Group,
    Worker,
    /// A further key has a name.
    Key(Option<String>),
}

impl Subject {
    pub fn limit_of(&self, lane: &LaneId) -> Option<LimitId> {
        match self {
            Self::Group => Some(LimitId::group()),
            Self::Worker => Some(LimitId::worker(lane.worker())),
            Self::Key(None) => lane.key().map(LimitId::key),
            Self::Key(Some(per)) => lane.further_limits().find(|limit| limit.per() == Some(per)),
        }
    }
}

pub(crate) struct Memo {
    pub subject: Subject,
    function: Asking,
    /// `None` if nothing is to be remembered.
    answers: Option<Cache<LimitId, Arc<Remembered>>>,
    failures: Cache<LimitId, ()>,
    open: Mutex<HashMap<LimitId, Arc<Question>>>,
    room: Arc<Semaphore>,
}

pub(crate) struct Remembered {
    of: LimitId,
    says: Says,
    generation: u64,
    /// Until Redis has heard it, every admission offers it as fresh.
    heard: AtomicBool,
}

pub(crate) struct Question {
    asked: Instant,
    answer: Shared<BoxFuture<'static, Option<Arc<Remembered>>>>,
    /// Whether a task sees it through, however long jobs wait for it.
    driven: AtomicBool,
    followed: AtomicBool,
}

pub(crate) enum Lookup {
    Known(Arc<Remembered>),
    Open(Arc<Question>),
    /// The function has failed, or too many questions are open.
    Unknown,
}

impl Remembered {
    pub fn answer(&self) -> Answer {
        Answer {
            of: self.of.clone(),
            says: self.says,
            generation: self.generation,
            fresh: !self.heard.load(Ordering::Relaxed),
        }
    }

    pub fn was_heard(&self) {
        self.heard.store(true, Ordering::Relaxed);
    }
}

impl Question {
    /// Its answer, or `None` if the function fails.
    pub async fn answer(&self) -> Option<Arc<Remembered>> {
        self.answer.clone().await
    }

    /// True for the first caller only, who is then to tell Redis the answer.
    pub fn follow(&self) -> bool {
        !self.followed.swap(true, Ordering::Relaxed)
    }
}

impl Memo {
    pub fn new(subject: Subject, function: Asking, period: Duration) -> Self {
        fn cache<T: Clone + Send + Sync + 'static>(period: Duration) -> Cache<LimitId, T> {
            let weight = |key: &LimitId, _: &T| 320 + 2 * key.0.len() as u32;
            Cache::builder().weigher(weight).max_capacity(MEMO_BYTES).time_to_live(period).build()
        }
        Self {
            subject,
            function,
            answers: (!period.is_zero()).then(|| cache(period)),
            failures: cache(FAILURE_LASTS.min(period)),
            open: Mutex::default(),
            room: Arc::new(Semaphore::new(OPEN_BYTES)),
        }
    }

    fn open(&self) -> MutexGuard<'_, HashMap<LimitId, Arc<Question>>> {
        self.open.lock().expect("no panic holds this lock")
    }

    /// The remembered answer, or else the function's. Without `wait`, only one that comes at once.
    pub async fn get(self: &Arc<Self>, key: &LimitId, job: &Job, generation: u64, wait: bool) -> Lookup {
        if let Some(known) = self.remembered(key).await {
            return Lookup::Known(known);
        }
        let Some(question) = self.question(key, job, generation) else { return Lookup::Unknown };
        // Most functions that need no I/O answer here, and cost no task.
        let mut answer = question.answer.clone().now_or_never();
        if answer.is_none() && !question.driven.swap(true, Ordering::Relaxed) {
            tokio::spawn(question.answer.clone());
        }
        if answer.is_none() && wait && question.asked.elapsed() < PATIENCE {
            answer = timeout_at(question.asked + PATIENCE, question.answer()).await.ok();
        }
        answer.map_or(Lookup::Open(question), |answer| answer.map_or(Lookup::Unknown, Lookup::Known))
    }

    async fn remembered(&self, key: &LimitId) -> Option<Arc<Remembered>> {
        self.answers.as_ref()?.get(key).await
    }

    /// The key's open question, or a new one. Where answers are not remembered, each job asks its
    /// own, unless an earlier one has had no answer in time.
    fn question(self: &Arc<Self>, key: &LimitId, job: &Job, generation: u64) -> Option<Arc<Question>> {
        let mut open = self.open();
        let shared = |question: &&Arc<Question>| self.answers.is_some() || question.asked.elapsed() >= PATIENCE;
        if let Some(question) = open.get(key).filter(shared) {
            return Some(question.clone());
        }
        if self.failures.contains_key(key) {
            return None;
        }
        let bytes = job.payload().len().clamp(QUESTION_BYTES, OPEN_BYTES);
        let room = self.room.clone().try_acquire_many_owned(bytes as u32).ok()?;
        let (memo, key, job, listed) = (self.clone(), key.clone(), job.clone(), !open.contains_key(key));
        let name = key.clone();
        let answer = async move {
            let (answer, _room) = (memo.ask(&key, job, generation).await, room);
            if listed {
                memo.open().remove(&key);
            }
            answer
        };
        let question = Question {
            asked: Instant::now(),
            answer: answer.boxed().shared(),
            driven: false.into(),
            followed: false.into(),
        };
        let question = Arc::new(question);
        open.entry(name).or_insert_with(|| question.clone());
        Some(question)
    }

    async fn ask(&self, key: &LimitId, job: Job, generation: u64) -> Option<Arc<Remembered>> {
        // Another question may have been answered since the caller looked.
        if let Some(known) = self.remembered(key).await {
            return Some(known);
        }
        match guarded(FUNCTION_TIMEOUT, async { (self.function)(job.clone()).await }).await {
            Ok(says) => {
                let answer = Arc::new(Remembered { of: key.clone(), says, generation, heard: false.into() });
                if let Some(answers) = &self.answers {
                    answers.insert(key.clone(), answer.clone()).await;
                }
                Some(answer)
            }
            Err(error) => {
                let worker = job.worker();
                log!(warn, worker, key = &*key.name(), %error, "a rule's function failed; its last answer stays in force");
                self.failures.insert(key.clone(), ()).await;
                None
            }
        }
    }

    /// Forgets the answer for a key if it was obtained before this generation.
    pub async fn forget_before(&self, key: &LimitId, generation: u64) {
        if let Some(answers) = &self.answers
            && answers.get(key).await.is_some_and(|remembered| remembered.generation < generation)
        {
            answers.invalidate(key).await;
        }
    }
}
