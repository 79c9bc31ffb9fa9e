//! A limit function, and the answers that this process remembers.

use std::{
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    time::Duration,
};

use moka::future::Cache;

use crate::gate::{guard::guarded, rules::rule::LimitFunction};
use crate::{BoxError, Job, Level, Limit, store::op::Answer};

pub(in crate::gate) const FUNCTION_TIMEOUT: Duration = Duration::from_secs(10);

/// Past this many bytes of keys and answers, the least used are forgotten early.
const MEMO_BYTES: u64 = 64 << 20;

pub(in crate::gate) struct Memo {
    pub level: Level,
    function: LimitFunction,
    answers: Option<Cache<String, Arc<Remembered>>>,
}

pub(in crate::gate) struct Remembered {
    level: Level,
    limit: Limit,
    generation: u64,
    /// Until Redis has heard it, every admission offers it as fresh.
    heard: AtomicBool,
}

impl Remembered {
    pub fn answer(&self) -> Answer {
        Answer {
            level: self.level,
            limit: self.limit,
            generation: self.generation,
            fresh: !self.heard.load(Ordering::Relaxed),
        }
    }

    pub fn was_heard(&self) {
        self.heard.store(true, Ordering::Relaxed);
    }
}

impl Memo {
    pub fn new(level: Level, function: LimitFunction, period: Duration) -> Self {
        let cache = || {
            let weight = |key: &String, _: &Arc<Remembered>| 320 + key.len() as u32;
            Cache::builder().weigher(weight).max_capacity(MEMO_BYTES).time_to_live(period).build()
        };
        Self { level, function, answers: (!period.is_zero()).then(cache) }
    }

    /// The remembered answer, or else the function's. Concurrent callers share one call of it.
    pub async fn get(&self, key: &str, job: &Job, generation: u64) -> Option<Arc<Remembered>> {
        let ask = async {
            let asked = guarded(FUNCTION_TIMEOUT, async { (self.function)(job.clone()).await }).await;
            let limit = asked.inspect_err(|error| {
                tracing::warn!(worker = job.worker(), key, %error, "a limit function failed; the stored limit stays in force");
            })?;
            Ok::<_, BoxError>(Arc::new(Remembered {
                level: self.level,
                limit,
                generation,
                heard: AtomicBool::new(false),
            }))
        };
        match &self.answers {
            Some(answers) => match answers.get(key).await {
                None => Box::pin(answers.try_get_with_by_ref(key, ask)).await.ok(),
                remembered => remembered,
            },
            None => ask.await.ok(),
        }
    }

    /// Forgets the answer for a key if it was obtained before this generation.
    pub async fn forget_before(&self, key: &str, generation: u64) {
        if let Some(answers) = &self.answers
            && answers.get(key).await.is_some_and(|remembered| remembered.generation < generation)
        {
            answers.invalidate(key).await;
        }
    }
}
