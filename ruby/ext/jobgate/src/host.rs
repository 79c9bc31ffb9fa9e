//! What the gates of one process share: a runtime, and the ways to Ruby's functions and to Sidekiq's Redis.

use std::{cell::RefCell, collections::HashMap, future::pending, io, sync::Arc, thread};

use jobgate::{BoxError, Job};
use magnus::{Error, IntoValue, Ruby, Value};
use tokio::{
    runtime::{Builder, Handle},
    sync::{Mutex, mpsc, oneshot},
};

use crate::{
    call::Call, errand::Errand, error, function::Answers, gate::Gate, local::Local, log, rules::RuleSet, setup::Setup,
};

#[magnus::wrap(class = "Jobgate::Native::Host", free_immediately)]
pub struct Host(Local<Arc<Shared>>);

pub struct Shared {
    pub runtime: Handle,
    events: mpsc::UnboundedSender<Event>,
    unread: Mutex<mpsc::UnboundedReceiver<Event>>,
    pub errands: mpsc::UnboundedSender<Errand>,
    to_run: Mutex<mpsc::UnboundedReceiver<Errand>>,
}

pub enum Event {
    Warning(String),
    /// The fields of the gate's report that a job was set aside.
    SetAside(HashMap<&'static str, String>),
    Question(Question),
}

impl IntoValue for Event {
    fn into_value_with(self, ruby: &Ruby) -> Value {
        match self {
            Self::Warning(line) => line.into_value_with(ruby),
            Self::SetAside(fields) => fields.into_value_with(ruby),
            Self::Question(question) => question.into_value_with(ruby),
        }
    }
}

/// A call of a Ruby function whose answer the gate remembers.
#[magnus::wrap(class = "Jobgate::Native::Question", free_immediately)]
pub struct Question {
    rule: String,
    function: String,
    job: Job,
    reply: RefCell<Local<oneshot::Sender<Result<String, String>>>>,
}

impl Question {
    /// The rule, its function and the job's JSON; or nothing, if the gate has stopped waiting.
    pub fn subject(&self) -> Option<(String, String, String)> {
        let awaited = self.reply.borrow().get().is_some_and(|reply| !reply.is_closed());
        awaited.then(|| {
            (self.rule.clone(), self.function.clone(), String::from_utf8_lossy(self.job.payload()).into_owned())
        })
    }

    pub fn answer(&self, answer: String) {
        self.reply(Ok(answer));
    }

    pub fn refuse(&self, failure: String) {
        self.reply(Err(failure));
    }

    fn reply(&self, result: Result<String, String>) {
        if let Some(reply) = self.reply.borrow_mut().take() {
            let _ = reply.send(result);
        }
    }
}

impl Shared {
    pub async fn ask(self: Arc<Self>, rule: String, function: String, job: Job) -> Result<String, BoxError> {
        let (reply, answer) = oneshot::channel();
        let question = Question { rule, function, job, reply: Local::new(reply).into() };
        let _ = self.events.send(Event::Question(question));
        Ok(answer.await??)
    }
}

fn start_runtime() -> io::Result<Handle> {
    let runtime = Builder::new_current_thread().enable_all().build()?;
    let handle = runtime.handle().clone();
    thread::Builder::new().name("jobgate-ruby".into()).spawn(move || runtime.block_on(pending::<()>()))?;
    Ok(handle)
}

impl Host {
    pub fn start(ruby: &Ruby) -> Result<Self, Error> {
        let runtime = start_runtime().map_err(|cause| error::of_system(ruby, &cause))?;
        let (events, unread) = mpsc::unbounded_channel();
        log::send_to(events.clone());
        let (errands, to_run) = mpsc::unbounded_channel();
        Ok(Self(Local::new(Arc::new(Shared {
            runtime,
            events,
            unread: unread.into(),
            errands,
            to_run: to_run.into(),
        }))))
    }

    fn shared(&self, ruby: &Ruby) -> Result<Arc<Shared>, Error> {
        self.0.get().cloned().ok_or_else(|| error::of_fork(ruby))
    }

    pub fn connect(ruby: &Ruby, this: &Self, setup: String, rules: String) -> Result<Call, Error> {
        let host = this.shared(ruby)?;
        let setup: Setup = serde_json::from_str(&setup).map_err(|cause| error::of_json(ruby, &cause))?;
        let (rules, runtime) = (RuleSet::read(ruby, &rules, &Answers::Asked(host.clone()))?, host.runtime.clone());
        // On the runtime, whose tasks drive any connection that is opened on the way.
        let connecting =
            runtime.spawn(async move { Ok(Gate::new(setup.builder(&host)?.rules(rules).connect().await?, host)) });
        Ok(Call::new(&runtime, async { connecting.await.expect("connecting does not panic") }))
    }

    pub fn next_errand(ruby: &Ruby, this: &Self) -> Result<Call, Error> {
        let host = this.shared(ruby)?;
        Ok(Call::new(&host.runtime.clone(), async move { Ok(host.to_run.lock().await.recv().await) }))
    }

    pub fn next_event(ruby: &Ruby, this: &Self) -> Result<Call, Error> {
        let host = this.shared(ruby)?;
        Ok(Call::new(&host.runtime.clone(), async move { Ok(host.unread.lock().await.recv().await) }))
    }
}
