//! A running job's view of its lease, and what it can tell the gate through it.

use std::{
    fmt,
    sync::{Arc, Mutex, MutexGuard},
    time::Duration,
};

use tokio_util::sync::CancellationToken;

use crate::{
    Error,
    protocol::{call::outcome::Grant, ids::LaneId},
};

/// The longest that a back-off holds. A longer time, which an outside service may ask for, is cut to this.
const LONGEST_HOLD: Duration = Duration::from_secs(24 * 3600);

tokio::task_local! {
    pub(crate) static CURRENT: Lease;
}

/// Tells a running job that it has lost its slots, and lets it back off, or report its cost or its failure.
///
/// The gate renews the lease by itself. It is lost when a whole lease passes without a renewal,
/// because the process was frozen or cut off from the state Redis. Another job may then hold the
/// slots. The gate does not stop the job: a job that must never overlap another watches this.
/// A lease means nothing once its job has ended.
///
/// ```
/// # async fn rebuild_index() {}
/// # async fn job(lease: jobgate::Lease) -> Result<(), &'static str> {
/// tokio::select! {
///     () = rebuild_index() => Ok(()),
///     () = lease.lost() => Err("another process may be rebuilding the index"),
/// }
/// # }
/// ```
#[derive(Clone)]
pub struct Lease(pub(crate) Option<Arc<Held>>);

pub(crate) struct Held {
    lost: CancellationToken,
    waited: Duration,
    back_offs: u32,
    told: Mutex<Told>,
}

/// What a job has told the gate, which takes effect when it ends.
#[derive(Clone, Debug, Default)]
pub(super) struct Told {
    may_back_off: bool,
    /// The names of the job's further keys.
    further_keys: Vec<String>,
    pub back_off: Option<BackOff>,
    pub cost: Option<u32>,
    pub failed: bool,
    /// Whether the gate, and not the runner, tries the job again if it fails.
    pub retries_in_order: bool,
}

#[derive(Clone, Debug, Default)]
pub(super) struct BackOff {
    pub hold: Duration,
    pub whole_worker: bool,
    /// The further key to hold, in place of the first.
    pub per: Option<String>,
}

impl Lease {
    /// The lease of the job that this task is running, for runners that pass no extra argument.
    /// Outside a job, or in one that needs no slots, it is a lease that is never lost.
    pub fn current() -> Self {
        CURRENT.try_with(Self::clone).unwrap_or(Self(None))
    }

    /// Whether it has been lost.
    pub fn is_lost(&self) -> bool {
        self.0.as_ref().is_some_and(|held| held.lost.is_cancelled())
    }

    /// Completes when it is lost. Dropping the future has no effect.
    pub async fn lost(&self) {
        match &self.0 {
            Some(held) => held.lost.cancelled().await,
            None => std::future::pending().await,
        }
    }

    /// How long the job was parked before this run, or zero if it was not.
    pub fn parked_for(&self) -> Duration {
        self.0.as_ref().map_or(Duration::ZERO, |held| held.waited)
    }

    /// How often the job has backed off before this run.
    pub fn back_offs(&self) -> u32 {
        self.0.as_ref().map_or(0, |held| held.back_offs)
    }

    /// Asks to run this job again later. When the job returns, its key is stopped for `hold`, or its
    /// worker if it has no key, and the job goes back to the front of its lane. Its result is ignored,
    /// so it uses none of the runner's retries.
    ///
    /// A hold may be zero, and is cut to 24 hours. It never shortens an earlier one, and changes no
    /// operator's control. After [`max_back_offs`](crate::Rule::max_back_offs) the job is set aside.
    ///
    /// It fails if the job holds no slots: if its worker has no rule, it runs unlimited through an
    /// outage, or it has ended. Return that error, and the runner retries the job as usual.
    pub fn back_off(&self, hold: Duration) -> Result<(), Error> {
        self.ask_to_back_off(BackOff { hold, ..BackOff::default() })
    }

    /// As [`back_off`](Self::back_off), but it stops the job's worker, whatever the key.
    pub fn back_off_worker(&self, hold: Duration) -> Result<(), Error> {
        self.ask_to_back_off(BackOff { hold, whole_worker: true, per: None })
    }

    /// As [`back_off`](Self::back_off), but it stops the job's [further key](crate::Rule::per) of this name. It also
    /// fails if the job has no such key.
    ///
    /// A job stops one thing: its worker if it has asked for that, and otherwise the key that it asked for last.
    pub fn back_off_per(&self, name: &str, hold: Duration) -> Result<(), Error> {
        self.check_further_key(name)?;
        self.ask_to_back_off(BackOff { hold, whole_worker: false, per: Some(name.into()) })
    }

    /// Fails if the job holds slots, and has no further key of this name.
    #[doc(hidden)] // It is for the Ruby gem, which passes back-offs on only when the job has ended.
    pub fn check_further_key(&self, name: &str) -> Result<(), Error> {
        match self.told().as_ref().map(|told| &told.further_keys) {
            Some(known) if !known.iter().any(|known| known == name) => {
                Err(Error::setting("back-off", format!("the job has no further key {name:?}, only {known:?}")))
            }
            _ => Ok(()),
        }
    }

    /// Whether the gate, and not the runner, tries the job again if it fails.
    #[doc(hidden)] // It is for the Ruby gem.
    pub fn is_ordered(&self) -> bool {
        self.told().is_some_and(|told| told.retries_in_order)
    }

    /// Says that the job has failed. That counts towards a [breaker](crate::Rule::breaker), and an
    /// [ordered](crate::Rule::ordered) rule tries the job again. A job that backs off has not failed.
    ///
    /// The built-in adapters call this for a job that returns an error. Call it yourself in
    /// [`Gate::perform`](crate::Gate::perform), or for a failure that the job does not return.
    pub fn report_failure(&self) {
        if let Some(mut told) = self.told() {
            told.failed = true;
        }
    }

    /// For an adapter: reports a job's error. One that the runner will never see is logged.
    #[cfg(any(feature = "sidekiq", feature = "tower", feature = "apalis"))]
    pub(crate) fn report_error(&self, error: &dyn fmt::Display) {
        self.report_failure();
        if self.told().is_some_and(|told| told.retries_in_order && told.back_off.is_none()) {
            log!(warn, %error, earlier_tries = self.back_offs(), "an ordered job failed, and its key waits for it");
        }
    }

    /// Whether the job has asked to back off, or has failed under an ordered rule. A runner that uses
    /// [`Gate::claim`](crate::Gate::claim) must then ignore its failure, because the gate runs it again.
    pub fn is_backing_off(&self) -> bool {
        self.told().is_some_and(|told| told.back_off.is_some() || told.failed && told.retries_in_order)
    }

    /// Says what the job really [cost](crate::Rule::cost). When it ends, its rates are charged the
    /// difference from what its start took, or get it back. The last report counts.
    pub fn report_cost(&self, cost: u32) {
        if let Some(mut told) = self.told() {
            told.cost = Some(cost);
        }
    }

    fn ask_to_back_off(&self, asked: BackOff) -> Result<(), Error> {
        let refused = || Error::setting("back-off", "only a running job that holds slots under a rule can back off");
        let mut told = self.told().filter(|told| told.may_back_off).ok_or_else(refused)?;
        let earlier = told.back_off.take().unwrap_or_default();
        let hold = asked.hold.max(earlier.hold).min(LONGEST_HOLD);
        told.back_off =
            Some(BackOff { hold, whole_worker: asked.whole_worker || earlier.whole_worker, per: asked.per });
        Ok(())
    }

    fn told(&self) -> Option<MutexGuard<'_, Told>> {
        self.0.as_ref().map(|held| held.told.lock().expect("no panic holds this lock"))
    }

    pub(super) fn new(lost: CancellationToken, grant: &Grant, may_back_off: bool) -> Self {
        let (waited, told) =
            (Duration::from_millis(grant.waited), Mutex::new(Told { may_back_off, ..Told::default() }));
        Self(Some(Arc::new(Held { lost, waited, back_offs: grant.back_offs, told })))
    }

    pub(super) fn in_lane(self, lane: &LaneId) -> Self {
        if let Some(mut told) = self.told() {
            told.further_keys = lane.further_limits().filter_map(|limit| limit.per().map(Into::into)).collect();
        }
        self
    }

    pub(super) fn retry_in_order(&self, ordered: bool) {
        self.told().into_iter().for_each(|mut told| told.retries_in_order = ordered);
    }

    /// The job has ended. Returns what it told the gate.
    pub(super) fn close(&self) -> Told {
        let Some(mut told) = self.told() else { return Told::default() };
        told.may_back_off = false;
        told.clone()
    }
}

impl fmt::Debug for Lease {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Lease")
            .field("lost", &self.is_lost())
            .field("parked_for", &self.parked_for())
            .field("back_offs", &self.back_offs())
            .finish_non_exhaustive()
    }
}
