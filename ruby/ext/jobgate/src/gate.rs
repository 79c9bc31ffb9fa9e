//! The gate's two layers and its resume loop, for Sidekiq's jobs.

use std::{cell::RefCell, collections::HashMap, future::pending, sync::Arc, time::Duration};

use jobgate::{Claimed, EnqueueError, Enqueued, Job, Sidekiq};
use magnus::{Error, IntoValue, Ruby, Value};
use serde_json::value::RawValue;
use tokio_util::task::AbortOnDropHandle;

use crate::{
    call::Call,
    control::Request,
    error,
    facts::{Facts, Known},
    function::Answers,
    host::Shared,
    local::Local,
    permit::Permit,
    rules::RuleSet,
    web::Site,
};

#[magnus::wrap(class = "Jobgate::Native::Gate", free_immediately)]
pub struct Gate {
    parts: RefCell<Local<(jobgate::Gate, Arc<Shared>)>>,
    resume_loop: RefCell<Option<Local<AbortOnDropHandle<()>>>>,
}

/// What became of a job, and the id of the one that it duplicates; or the name of an error's class, and its message.
type Outcome = (&'static str, Option<String>);

fn describe(result: Result<Enqueued, EnqueueError>) -> Outcome {
    match result {
        Ok(Enqueued::Parked) => ("parked", None),
        Ok(Enqueued::Dropped) => ("dropped", None),
        Ok(Enqueued::Duplicate(survivor)) => ("duplicate", Some(survivor.id().into())),
        Ok(_) => ("taken", None),
        Err(error) => (error::class_name(error.reason()), Some(error.reason().to_string())),
    }
}

enum Verdict {
    Granted(Box<Permit>),
    /// With the job's key.
    Other(Outcome, Option<String>),
}

impl IntoValue for Verdict {
    fn into_value_with(self, ruby: &Ruby) -> Value {
        match self {
            Self::Granted(permit) => permit.into_value_with(ruby),
            Self::Other((outcome, detail), key) => (outcome, detail, key).into_value_with(ruby),
        }
    }
}

impl Gate {
    pub fn new(gate: jobgate::Gate, host: Arc<Shared>) -> Self {
        Self { parts: Local::new((gate, host)).into(), resume_loop: None.into() }
    }

    fn parts(&self, ruby: &Ruby) -> Result<(jobgate::Gate, Arc<Shared>), Error> {
        self.parts.borrow().get().cloned().ok_or_else(|| error::of_fork(ruby))
    }

    pub fn is_gated(&self, worker: String) -> bool {
        self.parts.borrow().get().is_some_and(|(gate, _)| gate.is_gated(&worker, None))
    }

    pub fn keeps_scheduled(&self, worker: String) -> bool {
        self.parts.borrow().get().is_some_and(|(gate, _)| gate.keeps_scheduled(&worker))
    }

    pub fn reload(ruby: &Ruby, this: &Self, rules: String) -> Result<Call, Error> {
        let (gate, host) = this.parts(ruby)?;
        let rules = RuleSet::read(ruby, &rules, &Answers::Asked(host.clone()))?;
        Ok(Call::new(&host.runtime, async move { gate.reload(rules).await }))
    }

    pub fn site(ruby: &Ruby, this: &Self, show_args: bool) -> Result<Site, Error> {
        let (gate, host) = this.parts(ruby)?;
        Site::new(gate, &host.runtime, show_args).map_err(|cause| error::of_gate(ruby, &cause))
    }

    /// Gives each job's outcome and key.
    /// A job that the gate cannot read stops the whole call, before any job is sent.
    pub fn enqueue(ruby: &Ruby, this: &Self, given: Vec<(String, Facts)>) -> Result<Call, Error> {
        let (gate, host) = this.parts(ruby)?;
        let (mut jobs, mut known) = (Vec::new(), HashMap::new());
        for (json, facts) in given {
            let job = Sidekiq::parse(json).map_err(|cause| error::of_gate(ruby, &cause))?;
            known.insert(job.id().to_owned(), facts);
            jobs.push(job);
        }
        let enqueue = async move {
            let keys = Vec::from_iter(jobs.iter().map(|job| gate.key_of(job)));
            let outcomes = gate.enqueue_all(jobs).await.into_iter().map(describe);
            Ok(Vec::from_iter(outcomes.zip(keys).map(|((outcome, detail), key)| (outcome, detail, key))))
        };
        Ok(Call::new(&host.runtime, Known::ById(known).during(enqueue)))
    }

    /// Gives a permit, or the outcome and the key of a job that is not to run now. A job that the adapter cannot read is
    /// still limited, by its id, worker and queue in `names`. With no `facts`, no function is called.
    pub fn claim(
        ruby: &Ruby,
        this: &Self,
        json: String,
        facts: Option<Facts>,
        names: [String; 3],
    ) -> Result<Call, Error> {
        let ((gate, host), [id, worker, queue]) = (this.parts(ruby)?, names);
        let job = Sidekiq::parse(&*json).unwrap_or_else(|_| Job::new(id, worker, queue, json).with_args_at(0..0));
        let (runtime, has_facts) = (host.runtime.clone(), facts.is_some());
        let claim = async move {
            let key = gate.key_of(&job);
            let claimed = if has_facts { gate.claim(job).await } else { gate.claim_without_functions(job).await };
            let outcome = match claimed {
                Claimed::Granted(permit) => {
                    return Ok(Verdict::Granted(Permit::new(permit, key, gate, runtime).into()));
                }
                Claimed::Parked => ("parked", None),
                Claimed::Dropped => ("dropped", None),
                Claimed::Duplicate(survivor) => ("duplicate", Some(survivor.id().into())),
                _ => ("taken", None),
            };
            Ok(Verdict::Other(outcome, key))
        };
        Ok(Call::new(&host.runtime, Known::OfOne(facts.unwrap_or_default()).during(claim)))
    }

    /// `args` is JSON, and `wait` is in milliseconds.
    pub fn permit(
        ruby: &Ruby,
        this: &Self,
        worker: String,
        args: String,
        facts: Facts,
        wait: u64,
    ) -> Result<Call, Error> {
        let (gate, host) = this.parts(ruby)?;
        let args = RawValue::from_string(args).map_err(|cause| error::of_json(ruby, &cause))?;
        let runtime = host.runtime.clone();
        let take = async move {
            let permit = gate.permit(&worker, args, Duration::from_millis(wait)).await?;
            Ok(Permit::new(permit, None, gate, runtime))
        };
        Ok(Call::new(&host.runtime, Known::OfOne(facts).during(take)))
    }

    pub fn control(ruby: &Ruby, this: &Self, request: String) -> Result<Call, Error> {
        let (gate, host) = this.parts(ruby)?;
        let request: Request = serde_json::from_str(&request).map_err(|cause| error::of_json(ruby, &cause))?;
        Ok(Call::new(&host.runtime, request.run(gate)))
    }

    pub fn start_resuming(ruby: &Ruby, this: &Self) -> Result<(), Error> {
        let (gate, host) = this.parts(ruby)?;
        let task = host.runtime.spawn(gate.resume_loop().run(pending::<()>()));
        this.resume_loop.replace(Some(Local::new(AbortOnDropHandle::new(task))));
        Ok(())
    }

    pub fn stop_resuming(&self) {
        self.resume_loop.take();
    }

    /// Lets go of the gate, whose thread ends with its last running job.
    pub fn close(&self) {
        self.stop_resuming();
        self.parts.borrow_mut().take();
    }

    pub fn quiet(ruby: &Ruby, this: &Self) -> Result<(), Error> {
        this.parts(ruby).map(|(gate, _)| gate.quiet())
    }

    pub fn shutdown(ruby: &Ruby, this: &Self) -> Result<Call, Error> {
        let (gate, host) = this.parts(ruby)?;
        Ok(Call::new(&host.runtime, async move { gate.shutdown().await }))
    }
}
