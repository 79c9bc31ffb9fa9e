//! The gate's two layers and its resume loop, for Sidekiq's jobs.

use std::{cell::RefCell, collections::HashMap, future::pending, sync::Arc, time::Duration};

use jobgate::{Claimed, EnqueueError, Enqueued, Job, Sidekiq};
use magnus::{Error, Ruby};
use serde_json::value::RawValue;
use tokio_util::task::AbortOnDropHandle;

use crate::{
    call::Call,
    control::Request,
    error,
    facts::{Facts, Known},
    host::Shared,
    local::Local,
    permit::Permit,
};

#[magnus::wrap(class = "Jobgate::Native::Gate", free_immediately)]
pub struct Gate {
    parts: Local<(jobgate::Gate, Arc<Shared>)>,
    resume_loop: RefCell<Option<Local<AbortOnDropHandle<()>>>>,
}

/// What became of a job, and the id of the one that it duplicates; or the name of an error's class, and its message.
fn describe(result: Result<Enqueued, EnqueueError>) -> (&'static str, Option<String>) {
    match result {
        Ok(Enqueued::Dropped) => ("dropped", None),
        Ok(Enqueued::Duplicate(survivor)) => ("duplicate", Some(survivor.id().into())),
        Ok(_) => ("taken", None),
        Err(error) => (error::class_name(error.reason()), Some(error.reason().to_string())),
    }
}

impl Gate {
    pub fn new(gate: jobgate::Gate, host: Arc<Shared>) -> Self {
        Self { parts: Local::new((gate, host)), resume_loop: None.into() }
    }

    fn parts(&self, ruby: &Ruby) -> Result<(jobgate::Gate, &Arc<Shared>), Error> {
        self.parts.get().map(|(gate, host)| (gate.clone(), host)).ok_or_else(|| error::of_fork(ruby))
    }

    pub fn is_gated(&self, worker: String) -> bool {
        self.parts.get().is_some_and(|(gate, _)| gate.is_gated(&worker, None))
    }

    pub fn keeps_scheduled(&self, worker: String) -> bool {
        self.parts.get().is_some_and(|(gate, _)| gate.keeps_scheduled(&worker))
    }

    /// A job that the gate cannot read stops the whole call, before any job is sent.
    pub fn enqueue(ruby: &Ruby, this: &Self, given: Vec<(String, Facts)>) -> Result<Call, Error> {
        let (gate, host) = this.parts(ruby)?;
        let (mut jobs, mut known) = (Vec::new(), HashMap::new());
        for (json, facts) in given {
            let job = Sidekiq::parse(json).map_err(|cause| error::of_gate(ruby, &cause))?;
            known.insert(job.id().to_owned(), facts);
            jobs.push(job);
        }
        let enqueue = async move { Ok(Vec::from_iter(gate.enqueue_all(jobs).await.into_iter().map(describe))) };
        Ok(Call::new(&host.runtime, Known::ById(known).during(enqueue)))
    }

    /// Gives a permit, or nothing if the job is not to run now. A job that the adapter cannot read is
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
        let runtime = host.runtime.clone();
        let claim = async move {
            let claimed = match facts {
                Some(facts) => Known::OfOne(facts).during(gate.claim(job)).await,
                None => gate.claim_without_functions(job).await,
            };
            let Claimed::Granted(permit) = claimed else { return Ok(None) };
            Ok(Some(Permit::new(permit, gate, runtime)))
        };
        Ok(Call::new(&host.runtime, claim))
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
            Ok(Permit::new(permit, gate, runtime))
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

    pub fn quiet(ruby: &Ruby, this: &Self) -> Result<(), Error> {
        this.parts(ruby).map(|(gate, _)| gate.quiet())
    }

    pub fn shutdown(ruby: &Ruby, this: &Self) -> Result<Call, Error> {
        let (gate, host) = this.parts(ruby)?;
        Ok(Call::new(&host.runtime, async move { gate.shutdown().await }))
    }
}
