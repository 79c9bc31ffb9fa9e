//! The client layer.

use std::time::SystemTime;

use futures_util::future::BoxFuture;
use tracing::Instrument;

use super::{
    parent::with_parent,
    route::{Answers, Route},
};
use crate::{
    EnqueueError, Enqueued, Error, Gate, Job, MAX_PAYLOAD_BYTES, PushError,
    protocol::{
        backlog::entry::{Asks, Entry},
        call::{op::Op, outcome::Outcome},
        ids::LaneId,
    },
    runtime::{
        core::Core,
        session::{Answered, Refused},
    },
    settings::LONGEST,
    types::name::{check_length, check_short},
};

/// How many jobs of a bulk enqueue are on their way at once, and after how many bytes no more join them.
const JOBS_IN_FLIGHT: usize = 4096;
const BYTES_IN_FLIGHT: usize = 8 << 20;

/// A run of one lane's jobs ends after this many jobs, or this many bytes.
const RUN_JOBS: usize = 128;
const RUN_BYTES: usize = 256 << 10;

/// Consecutive jobs of one lane, which go as one operation.
struct Run {
    route: Route,
    lane: LaneId,
    answers: Answers,
    /// Their positions among the jobs given.
    positions: Vec<usize>,
    entries: Vec<Entry>,
    /// A job with a name goes alone, for its own answer.
    named: Option<Job>,
    /// The slots and the cost of its first job, by which Redis judges whether all are to be discarded.
    needs: (Option<u32>, Option<u32>),
    bytes: usize,
}

type Results = Vec<Option<Result<Enqueued, Error>>>;

impl Run {
    fn takes(&self, lane: &LaneId, answers: &Answers, asks: &Asks) -> bool {
        self.lane == *lane
            && self.named.is_none()
            && asks.name.is_none()
            && self.answers.are_those_of(answers)
            && (self.needs == (asks.slots, asks.cost) || !self.route.rule.as_ref().is_some_and(|rule| rule.discards))
            && self.positions.len() < RUN_JOBS
            && self.bytes < RUN_BYTES
    }

    fn send(mut self) -> (Self, BoxFuture<'static, Result<Answered, Refused>>) {
        let entries = std::mem::take(&mut self.entries);
        let admission = self.route.admission(self.lane.clone(), &self.answers);
        let parent = self.named.as_ref().and_then(Job::parent).map(String::from);
        // Redis counts the delay by its own clock. This process's may differ, and its idea of Redis's lags.
        let until = |time: SystemTime| time.duration_since(SystemTime::now()).unwrap_or_default().as_millis() as u64;
        let delay = self.named.as_ref().and_then(Job::scheduled_at).map(|time| until(time) + 1);
        let sent = self.route.session.send(Op::Submit { admission, entries, delay, parent });
        (self, Box::pin(sent))
    }

    /// Leaves the jobs without a result if their worker has moved, and they have to be sent again.
    async fn finish(self, core: &Core, sent: Result<Answered, Refused>, jobs: &[Job], results: &mut Results) {
        let submitted = match sent.map_err(Error::from) {
            Ok(Answered { outcome: Outcome::Submitted(submitted), .. })
                if submitted.rest.as_deref() == Some(&Outcome::Moved) =>
            {
                core.follow_move(self.lane.worker(), &self.route.session.group).await.map(|()| None)
            }
            Ok(Answered { outcome: Outcome::Submitted(submitted), stale, .. }) => Ok(Some((submitted, stale))),
            Ok(answered) => Err(answered.outcome.into_error()),
            Err(error) => Err(error),
        };
        let (submitted, stale) = match submitted {
            Ok(Some(answered)) => answered,
            Ok(None) => return,
            Err(error) => return self.positions.iter().for_each(|&at| results[at] = Some(Err(error.clone()))),
        };
        for (&position, result) in self.positions.iter().zip(submitted.each()) {
            let (worker, key, job) = (self.lane.worker(), self.lane.key(), jobs[position].id());
            let is_scheduled = result == Ok(Enqueued::Parked) && jobs[position].is_scheduled();
            let result = if is_scheduled { Ok(Enqueued::Scheduled) } else { result };
            match &result {
                Ok(Enqueued::Dropped) => log!(warn, worker, key, job, "dropped"),
                outcome => log!(debug, worker, key, job, ?outcome, "submitted"),
            }
            results[position] = Some(result);
        }
        self.route.answered(&self.lane, &jobs[self.positions[0]], self.answers, stale, true).await;
    }
}

fn check(job: &Job) -> Result<(), Error> {
    check_length("payload", job.payload().len(), MAX_PAYLOAD_BYTES)?;
    check_short("job id", job.id())?;
    check_short("queue name", job.queue())
}

impl Gate {
    /// Enqueues a job: onto its queue if its limits have room and its lane is empty, otherwise
    /// into its lane. An error hands the job back.
    ///
    /// If the future is dropped, the job is enqueued only if it was already on its way to Redis.
    pub async fn enqueue(&self, job: Job) -> Result<Enqueued, EnqueueError> {
        self.enqueue_all([job]).await.pop().expect("there is one result for each job")
    }

    /// Enqueues jobs in order, in few round trips, and returns a result for each.
    ///
    /// If the future is dropped, any number of the first jobs may have been enqueued.
    #[must_use = "each job has its own result, and may have been handed back"]
    pub async fn enqueue_all(&self, jobs: impl IntoIterator<Item = Job>) -> Vec<Result<Enqueued, EnqueueError>> {
        self.boxed_enqueue(Vec::from_iter(jobs)).await
    }

    #[inline(never)]
    fn boxed_enqueue(&self, jobs: Vec<Job>) -> BoxFuture<'_, Vec<Result<Enqueued, EnqueueError>>> {
        Box::pin(self.enqueue_in_chunks(jobs.into_iter().map(with_parent).collect()))
    }

    async fn enqueue_in_chunks(&self, jobs: Vec<Job>) -> Vec<Result<Enqueued, EnqueueError>> {
        let mut results = Vec::with_capacity(jobs.len());
        // Once a limit function has been late, the other jobs do not wait for theirs.
        let mut wait = true;
        while results.len() < jobs.len() {
            let (rest, mut bytes) = (&jobs[results.len()..], 0);
            let fits = |job: &&Job| {
                bytes += job.payload().len();
                bytes - job.payload().len() < BYTES_IN_FLIGHT
            };
            let chunk = &rest[..rest.iter().take(JOBS_IN_FLIGHT).take_while(fits).count()];
            let span = tracing::debug_span!("enqueue", jobs = chunk.len());
            let mut of_chunk = vec![None; chunk.len()];
            while of_chunk.iter().any(Option::is_none) {
                self.enqueue_chunk(chunk, &mut of_chunk, &mut wait).instrument(span.clone()).await;
            }
            results.extend(of_chunk);
        }
        let hand_back = |(job, result): (Job, Option<Result<_, _>>)| {
            result.expect("every job is sent one way or another").map_err(|reason| EnqueueError::new(job, reason))
        };
        jobs.into_iter().zip(results).map(hand_back).collect()
    }

    /// Whether [`enqueue`](Self::enqueue) keeps the worker's scheduled jobs, as it does if they are unique.
    #[doc(hidden)] // It is for the Ruby gem.
    pub fn keeps_scheduled(&self, worker: &str) -> bool {
        self.core.route(worker).is_some_and(|route| route.keeps_scheduled())
    }

    /// `None` for a job that goes to the runner untouched.
    pub(crate) fn route_to_enqueue(&self, job: &Job) -> Option<Route> {
        // Until an upgrade, it is the older processes that gate a job, as they fetch it.
        let route = self.core.route(job.worker()).filter(|_| !self.core.waiting.is_on())?;
        let can_be_kept = |time| !job.is_retry() && time < SystemTime::now() + LONGEST;
        (!job.is_scheduled() || route.keeps_scheduled() && job.scheduled_at().is_some_and(can_be_kept)).then_some(route)
    }

    /// Sends those of the jobs that have no result yet.
    async fn enqueue_chunk(&self, jobs: &[Job], results: &mut Results, wait: &mut bool) {
        let (mut run, mut sent, mut free) = (None::<Run>, Vec::new(), Vec::new());
        for (position, job) in jobs.iter().enumerate() {
            if results[position].is_some() {
                continue;
            }
            if self.core.job_queue.is_none() {
                results[position] = Some(Err(Error::setting("queue", "this gate was built without one")));
                continue;
            }
            if let Err(error) = check(job) {
                results[position] = Some(Err(error));
                continue;
            }
            let Some(route) = self.route_to_enqueue(job) else {
                free.push(position);
                continue;
            };
            let (lane, asks) = match (route.session.outage.repeated(job), route.lane_and_asks(job)) {
                (None, Ok(lane)) => lane,
                (known, lane) => {
                    results[position] = known.or(lane.err().map(Err));
                    continue;
                }
            };
            // Without its name, a retry is nobody's duplicate and displaces nobody.
            let asks = if job.is_retry() { Asks { name: None, ..asks } } else { asks };
            let answers = route.ask(&lane, job, *wait).await;
            *wait &= !answers.are_late();
            sent.extend(run.take_if(|run| !run.takes(&lane, &answers, &asks)).map(Run::send));
            let entry = Entry::new(job, route.session.store.clock.now(), &asks);
            let (positions, entries, named) = (Vec::new(), Vec::new(), asks.name.as_ref().map(|_| job.clone()));
            let needs = (asks.slots, asks.cost);
            let run =
                run.get_or_insert_with(|| Run { route, lane, answers, positions, entries, named, needs, bytes: 0 });
            run.entries.push(entry);
            run.positions.push(position);
            run.bytes += job.payload().len();
        }
        sent.extend(run.map(Run::send));
        self.push_ungated(jobs, free, results).await;
        for (run, sent) in sent {
            run.finish(&self.core, sent.await, jobs, results).await;
        }
    }

    async fn push_ungated(&self, jobs: &[Job], mut positions: Vec<usize>, results: &mut Results) {
        while let (Some(job_queue), false) = (&self.core.job_queue, positions.is_empty()) {
            let unstamped = positions.iter().map(|&position| jobs[position].clone().with_stamp(None)).collect();
            let failure = match job_queue.push_from_outside(unstamped).await {
                Err(PushError::Undeliverable(index, problem)) if index < positions.len() => {
                    results[positions.remove(index)] = Some(Err(Error::InvalidJob(problem)));
                    continue;
                }
                pushed => pushed.err().map(|error| Error::QueueFailed(error.to_string())),
            };
            for position in positions.drain(..) {
                let outcome = if jobs[position].is_scheduled() { Enqueued::Scheduled } else { Enqueued::Ready };
                results[position] = Some(failure.clone().map_or(Ok(outcome), Err));
            }
        }
    }
}
