//! A process that finds an older storage format: it waits for the older processes to go, converts, and then starts.

use std::{
    collections::BTreeSet,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    time::Duration,
};

use tokio::{
    sync::oneshot,
    time::{Instant, sleep, timeout},
};
use tokio_util::sync::CancellationToken;

use super::{core::Core, session::job_queue::put_back};
use crate::{
    Error, Job,
    convert::convert,
    protocol::fleet::older::{Older, WaitsFor},
    rules::plan::Plan,
};

/// Gated jobs stand still for up to this long after the last older process has gone.
const LOOK_EVERY: Duration = Duration::from_millis(250);

/// An outage empties the roster too. Its processes are back on it within this time of Redis answering again.
const TIME_TO_RETURN: Duration = Duration::from_secs(3);

/// A start waits this long for a conversion that it could begin at once. A longer one goes on behind it.
const LONGEST_AT_START: Duration = Duration::from_secs(5);

/// What is waited for is logged when it changes, but no more often than the first of these, and at least as often
/// as the second.
const LOG_PAUSES: [Duration; 2] = [Duration::from_secs(5), Duration::from_secs(60)];

/// A consumer rests for this long after it has put a job back, so that an older one can fetch that job.
const REST: Duration = Duration::from_millis(50);

#[derive(Default)]
pub(crate) struct Waiting {
    /// The format that was found at the start.
    format: Option<u32>,
    /// Cancelled once the fleet has this release's format, and the process's rules are declared.
    over: CancellationToken,
    /// Whether the process has fetched a gated job. One that has neither done that nor has rules only looks.
    consumes: AtomicBool,
}

impl Waiting {
    pub fn new(format: Option<u32>) -> Self {
        Self { format, ..Self::default() }
    }

    /// The older format, for as long as the process waits.
    pub fn format(&self) -> Option<u32> {
        self.format.filter(|_| !self.over.is_cancelled())
    }

    pub fn is_on(&self) -> bool {
        self.format().is_some()
    }

    pub fn check(&self) -> Result<(), Error> {
        self.format().map_or(Ok(()), |format| Err(Error::OlderFormat(format)))
    }

    pub async fn over(&self) {
        if self.is_on() {
            self.over.cancelled().await;
        }
    }
}

/// Logs a message that is repeated at every look.
#[derive(Default)]
struct Reminder(Option<(String, Instant)>);

impl Reminder {
    fn say(&mut self, message: String) {
        if self.0.as_ref().is_none_or(|(last, at)| at.elapsed() >= LOG_PAUSES[usize::from(*last == message)]) {
            log!(warn, "{message}");
            self.0 = Some((message, Instant::now()));
        }
    }
}

fn describe(older: &Older) -> String {
    const NAMED: usize = 20;
    let mut names = Vec::from_iter(older.processes.iter().take(NAMED).cloned());
    names.extend((older.processes.len() > NAMED).then(|| format!("{} more", older.processes.len() - NAMED)));
    names.extend(older.has_loop.then(|| "a resume loop that does not give its name".into()));
    if names.is_empty() { "any that an outage has kept away".into() } else { names.join(", ") }
}

impl Core {
    /// Starts the process in waiting. It returns once that has had a first look.
    pub(super) async fn start_waiting(self: &Arc<Self>, rules: Plan) -> Result<(), Error> {
        self.plan.store(Arc::new(rules));
        self.read_view().await?;
        let (looked, first_look) = oneshot::channel::<()>();
        self.runtime.spawn(self.clone().wait(looked));
        let _ = self.runtime.spawn(async { timeout(LONGEST_AT_START, first_look).await }).await;
        Ok(())
    }

    async fn wait(self: Arc<Self>, first_look: oneshot::Sender<()>) {
        let (mut first_look, mut reminder, mut silent_since) = (Some(first_look), Reminder::default(), None::<Instant>);
        while self.waiting.is_on() {
            let has_waited = silent_since.is_some_and(|since| since.elapsed() >= TIME_TO_RETURN);
            let looked = self.look(if has_waited { WaitsFor::Live } else { WaitsFor::Silent }).await;
            let is_silent = matches!(&looked, Ok(Some(older)) if *older == Older::default());
            silent_since = is_silent.then(|| silent_since.unwrap_or_else(Instant::now));
            match looked {
                Ok(None) => {}
                Ok(Some(older)) => reminder.say(format!(
                    "waiting for the processes of an earlier release of jobgate to stop: {}. Until then this process \
                     leaves gated jobs to them. `jobgate upgrade` shuts them out",
                    describe(&older)
                )),
                Err(error) => reminder.say(format!("cannot move to storage format 3, and will keep trying: {error}")),
            }
            drop(first_look.take());
            sleep(LOOK_EVERY).await;
        }
    }

    /// Converts the fleet if it is this process's part to, and starts if the fleet is converted.
    async fn look(self: &Arc<Self>, waits_for: WaitsFor) -> Result<Option<Older>, Error> {
        if self.store.older_format().await?.is_some() {
            let has_rules = !self.plan.load().workers.is_empty();
            if self.quiet.is_cancelled() || !(has_rules || self.waiting.consumes.load(Ordering::Relaxed)) {
                return Ok(None);
            }
            // Older processes without rules are not on the roster, and their resume loops are all that shows.
            if let Some(older) = self.store.begin_conversion(Some(waits_for), !has_rules).await? {
                return Ok(Some(older));
            }
            self.convert(BTreeSet::new()).await?;
        }
        self.end_waiting().await.map(|()| None)
    }

    async fn convert(&self, others: BTreeSet<String>) -> Result<(), Error> {
        let began = Instant::now();
        log!(info, "converting the state Redis to storage format 3");
        convert(&self.store, others, self.settings.lease).await?;
        log!(info, took = ?began.elapsed(), "the state Redis is at storage format 3");
        Ok(())
    }

    /// Converts the fleet without waiting, with any groups that the registry has lost.
    pub async fn upgrade(self: &Arc<Self>) -> Result<(), Error> {
        let found = match self.store.survey().await {
            Err(failure) if failure.is("NOPERM") || failure.is("ERR") => BTreeSet::new(),
            survey => survey?.into_keys().collect(),
        };
        self.store.begin_conversion(None, false).await?;
        self.convert(found).await?;
        self.end_waiting().await
    }

    async fn end_waiting(self: &Arc<Self>) -> Result<(), Error> {
        let mut standing = self.standing.lock().await;
        // A process that is stopping must not join the roster after it has withdrawn.
        if self.waiting.is_on() && !self.quiet.is_cancelled() {
            let rules = self.plan.load_full();
            self.check_queue_mark(!rules.workers.is_empty()).await?;
            self.adopt_as(&mut standing, rules).await?;
            self.waiting.over.cancel();
        }
        Ok(())
    }

    /// Puts a gated job back on its queue as it was fetched, for as long as the process waits. Returns whether it did.
    pub async fn leave_to_older(&self, job: &Job) -> bool {
        while self.waiting.is_on() {
            self.waiting.consumes.store(true, Ordering::Relaxed);
            if put_back(self.job_queue.as_ref(), job.clone()).await {
                log!(debug, worker = job.worker(), job = job.id(), "left to the older processes");
                let _ = timeout(REST, self.quiet.run_until_cancelled(self.waiting.over())).await;
                return true;
            }
        }
        false
    }
}
