//! Rules and jobs made from a rusty-sidekiq worker's type, so that no class name is typed by hand.

use serde::{Serialize, de::DeserializeOwned};
use sidekiq::Worker;

use super::Sidekiq;
use crate::{Error, Job, Rule};

impl Sidekiq {
    /// The rule of a worker, under the class name that rusty-sidekiq gives it. That is not always
    /// the type's name: the class of `LLMJob` is `LlmJob`.
    ///
    /// ```
    /// use jobgate::Sidekiq;
    ///
    /// struct LLMJob;
    ///
    /// #[jobgate::async_trait]
    /// impl sidekiq::Worker<(u64, String)> for LLMJob {
    ///     async fn perform(&self, (tenant, prompt): (u64, String)) -> sidekiq::Result<()> { Ok(()) }
    /// }
    ///
    /// let in_all = Sidekiq::rule::<LLMJob, _>().limit(8);
    /// let by_tenant = Sidekiq::keyed_rule::<LLMJob, _>(|(tenant, _)| format!("tenant/{tenant}")).key_limit(2);
    /// let job = Sidekiq::job_for::<LLMJob, _>((7, "Summarise this".into()))?;
    /// assert_eq!(job.worker(), "LlmJob");
    /// # Ok::<(), jobgate::Error>(())
    /// ```
    pub fn rule<W: Worker<Args>, Args>() -> Rule {
        Rule::worker(W::class_name())
    }

    /// As [`rule`](Self::rule), with a [key](Rule::key) made from the arguments that the worker takes.
    pub fn keyed_rule<W: Worker<Args>, Args: DeserializeOwned>(
        key: impl Fn(Args) -> String + Send + Sync + 'static,
    ) -> Rule {
        // rusty-sidekiq gives a worker its only argument without the array, unless the worker opts out.
        let args = |job: &Job| serde_json::from_slice(job.raw_args()).map(|(only,)| only).or_else(|_| job.args());
        Self::rule::<W, Args>().key(move |job| Ok(key(args(job)?)))
    }

    /// A new job of a worker, with the queue and the retry settings of its `opts()`.
    ///
    /// A worker with `unique_for` is refused, as only rusty-sidekiq's own push checks that. Use its
    /// `perform_async`, and the server layer limits the job.
    pub fn job_for<W: Worker<Args>, Args: Serialize>(args: Args) -> Result<Job, Error> {
        // A `Serialize` of the application's may quote the value in its error.
        let created = W::opts().into_opts().create_job(W::class_name(), args);
        let mut job = created.map_err(|_| Error::InvalidJob("its arguments cannot be written as JSON".into()))?;
        if job.unique_for.is_some() {
            return Err(Error::InvalidJob("its worker has `unique_for`, so enqueue it with `perform_async`".into()));
        }
        // rusty-sidekiq writes milliseconds, which Sidekiq 6 and 7 would read as seconds.
        job.created_at /= 1000.0;
        Job::try_from(&job)
    }
}
