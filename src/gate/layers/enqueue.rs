//! The client layer.

use futures_util::future::BoxFuture;
use tracing::Instrument;

use super::{
    parent::with_parent,
    route::{Answers, Route},
};
use crate::{
    EnqueueError, Enqueued, Error, Gate, Job, MAX_PAYLOAD_BYTES, PushError,
    gate::session::{Answered, BATCH, Refused},
    store::{
        entry::{Asks, Entry},
        ids::LaneId,
        op::Op,
        outcome::Submitted,
    },
    types::name::{check_length, check_short},
};

/// How many jobs of a bulk enqueue are on their way at once, and after how many bytes no more join them.
const JOBS_IN_FLIGHT: usize = 4096;
const BYTES_IN_FLIGHT: usize = 8 << 20;

/// A run of one lane's jobs ends after this many bytes.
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
    is_named: bool,
    bytes: usize,
}

type Results = Vec<Option<Result<Enqueued, Error>>>;

impl Run {
    fn takes(&self, lane: &LaneId, answers: &Answers, asks: &Asks) -> bool {
        self.lane == *lane
            && !(self.is_named || asks.name.is_some())
            && self.answers.are_those_of(answers)
            && self.positions.len() < BATCH
            && self.bytes < RUN_BYTES
    }

    fn send(mut self) -> (Self, BoxFuture<'static, Result<Answered, Refused>>) {
        let entries = std::mem::take(&mut self.entries);
        let sent = self.route.session.send(Op::Submit(self.route.admission(self.lane.clone(), &self.answers), entries));
        (self, Box::pin(sent))
    }

    async fn finish(self, sent: Result<Answered, Refused>, jobs: &[Job], results: &mut Results) {
        let read = |answered: Answered| Ok((Submitted::try_from(answered.outcome)?, answered.stale));
        let (submitted, stale) = match sent.map_err(Error::from).and_then(read) {
            Ok(answered) => answered,
            Err(error) => return self.positions.iter().for_each(|&at| results[at] = Some(Err(error.clone()))),
        };
        for (&position, result) in self.positions.iter().zip(submitted.each()) {
            let (worker, key, job) = (self.lane.worker(), self.lane.key(), jobs[position].id());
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
        let jobs = Vec::from_iter(jobs.into_iter().map(with_parent));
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
            results.extend(self.enqueue_chunk(chunk, &mut wait).instrument(span).await);
        }
        for (job, result) in jobs.iter().zip(&mut results) {
            if matches!(result, Some(Ok(Enqueued::Duplicate(of))) if job.parent() == Some(of.id())) {
                *result = self.enqueue_chunk(&[job.clone().with_retry(true)], &mut wait).await.remove(0);
            }
        }
        let hand_back = |(job, result): (Job, Option<Result<_, _>>)| {
            result.expect("every job is sent one way or another").map_err(|reason| EnqueueError::new(job, reason))
        };
        jobs.into_iter().zip(results).map(hand_back).collect()
    }

    async fn enqueue_chunk(&self, jobs: &[Job], wait: &mut bool) -> Results {
        let mut results: Results = vec![None; jobs.len()];
        let (mut run, mut sent, mut free) = (None::<Run>, Vec::new(), Vec::new());
        for (position, job) in jobs.iter().enumerate() {
            if self.core.outlet.is_none() {
                results[position] = Some(Err(Error::setting("queue", "this gate was built without one")));
                continue;
            }
            if let Err(error) = check(job) {
                results[position] = Some(Err(error));
                continue;
            }
            let Some(route) = self.core.route(job.worker()).filter(|_| !job.is_scheduled()) else {
                free.push(position);
                continue;
            };
            let (lane, asks) = match (route.session.outage.repeated(job.id()), route.lane_and_asks(job)) {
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
            let entry = Entry::asking(job, route.session.store.clock.now(), &asks);
            let (positions, entries, is_named) = (Vec::new(), Vec::new(), asks.name.is_some());
            let run = run.get_or_insert_with(|| Run { route, lane, answers, positions, entries, is_named, bytes: 0 });
            run.entries.push(entry);
            run.positions.push(position);
            run.bytes += job.payload().len();
        }
        sent.extend(run.map(Run::send));
        self.push_ungated(jobs, free, &mut results).await;
        for (run, sent) in sent {
            run.finish(sent.await, jobs, &mut results).await;
        }
        results
    }

    async fn push_ungated(&self, jobs: &[Job], mut positions: Vec<usize>, results: &mut Results) {
        while let (Some(outlet), false) = (&self.core.outlet, positions.is_empty()) {
            let unstamped = positions.iter().map(|&position| jobs[position].clone().with_stamp(None)).collect();
            let failure = match outlet.push_from_outside(unstamped).await {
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
