//! What a child process does.

pub mod consumer;
mod flood;
mod permits;
pub mod producer;
mod queue;

use std::{
    path::{Path, PathBuf},
    sync::Arc,
    time::Duration,
};

use jobgate::{Gate, GateBuilder, Sidekiq};
use serde::{Deserialize, Serialize};
use tokio_util::sync::CancellationToken;

pub use self::queue::Step;
use crate::{
    history::{Event, journal::Journal},
    workload,
};

pub const ENTRY: &str = "roles::child_process";
pub const VARIABLE: &str = "JOBGATE_FAULTS_ROLE";

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Role {
    Producer,
    Consumer,
    ResumeLoop,
    /// A consumer with a resume loop.
    Both,
    /// A resume loop that freezes itself in its first hand-over.
    Stalling(Step),
    /// Enqueues 400 MB into an outage, and reports its memory before and after.
    Flood,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Setup {
    pub state: String,
    pub queue: String,
    pub folder: PathBuf,
    pub lease: Duration,
    pub timeout: Duration,
    pub seed: u64,
    /// Whether consumers also take permits.
    pub permits: bool,
}

impl Setup {
    pub fn new(state: String, queue: String, folder: &Path) -> Self {
        let (lease, timeout) = (Duration::from_millis(700), Duration::from_millis(600));
        Self { state, queue, folder: folder.into(), lease, timeout, seed: 0, permits: false }
    }

    /// With no queue and no rules. The times are short, so that faults outlast them; all else is at its default.
    pub fn operator(&self) -> GateBuilder {
        Gate::builder(&self.state)
            .lease(self.lease)
            .timeout(self.timeout)
            .patience(self.timeout / 3)
            .memo(Duration::from_secs(2))
    }

    pub fn builder(&self) -> GateBuilder {
        self.operator().queue(Sidekiq::new(&self.queue).unwrap()).rules(workload::rules(&self.folder))
    }
}

struct Context {
    setup: Setup,
    number: u32,
    gate: Gate,
    journal: Arc<Journal>,
    stop: CancellationToken,
}

/// A line on the input asks for a shutdown. Its end means that the test is gone.
fn follow_input(stop: CancellationToken) {
    std::io::stdin().lines().map_while(Result::ok).for_each(|_| stop.cancel());
    std::process::exit(2);
}

#[tokio::test]
#[ignore = "the entry point of the child processes that other tests start"]
async fn child_process() {
    let given = std::env::var(VARIABLE).expect("only other tests run this one");
    let (setup, role, number): (Setup, Role, u32) = serde_json::from_str(&given).unwrap();
    let report = std::panic::take_hook();
    std::panic::set_hook(Box::new(move |panic| {
        report(panic);
        std::process::exit(1);
    }));
    let log = std::fs::File::create(setup.folder.join(format!("{number}.log"))).unwrap();
    tracing_subscriber::fmt().with_env_filter("jobgate=info").with_ansi(false).with_writer(log).init();
    let (stop, journal) = (CancellationToken::new(), Arc::new(Journal::create(&setup.folder, number)));
    let asked_to_stop = stop.clone();
    std::thread::spawn(move || follow_input(asked_to_stop));

    // As under a supervisor, a start that meets an outage is tried again.
    let gate = loop {
        let stall_at = if let Role::Stalling(step) = role { Some(step) } else { None };
        match setup.builder().queue(queue::watched(&setup, stall_at, journal.clone())).connect().await {
            Ok(gate) => break gate,
            Err(_) if stop.is_cancelled() => return,
            Err(jobgate::Error::Unavailable(_)) => tokio::time::sleep(Duration::from_millis(50)).await,
            Err(error) => panic!("{error}"),
        }
    };
    journal.write(Event::Up);
    let context = Arc::new(Context { setup, number, gate, journal, stop });
    let resume = || context.gate.resume_loop().run(context.stop.cancelled());
    match role {
        Role::Producer => producer::run(&context).await,
        Role::Consumer => consumer::run(&context).await,
        Role::Both => drop(tokio::join!(consumer::run(&context), resume())),
        Role::ResumeLoop | Role::Stalling(_) => resume().await,
        Role::Flood => flood::run(&context).await,
    }
    if !matches!(role, Role::Consumer | Role::Both) {
        let _ = context.gate.shutdown().await;
    }
}
