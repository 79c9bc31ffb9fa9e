//! What a worker or a group declares.

use std::{collections::BTreeMap, fmt, sync::Arc, time::Duration};

use futures_util::{FutureExt, future::BoxFuture};

use super::{
    asks::{AskFunctions, OfJob},
    origin::{Function, Origin},
    per::FurtherKey,
};
use crate::{
    BoxError, Error, Health, Job, Limit, Rate,
    protocol::call::{
        declaration::{Breaker, Unique},
        op::Says,
    },
};

pub(crate) type KeyFunction = OfJob<String>;
/// Asked of one of a limit's jobs: its limit, its rate or its weight.
pub(crate) type Asking = Arc<dyn Fn(Job) -> BoxFuture<'static, Result<Says, BoxError>> + Send + Sync>;
pub(crate) type HealthSignal = Arc<dyn Fn() -> BoxFuture<'static, Result<Health, BoxError>> + Send + Sync>;
pub(crate) type DeferMapping = Arc<dyn Fn(u32) -> Limit + Send + Sync>;

/// What becomes of a new job that is over a limit.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Overflow {
    /// It parks. At a backlog cap, enqueue hands it back, and the server layer parks it all the same.
    #[default]
    Park,
    /// It is discarded: at a backlog cap if there is one, otherwise as soon as a limit or a rate
    /// stops it. A pause or a defer flag is a limit too. With no cap, a job still parks if it waits for a
    /// hold, an ordered key, a limit function's first answer, or its own debounce or scheduled time.
    Discard,
}

/// What the server layer does with a job while the state Redis is away.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum OnOutage {
    /// Holds it and retries; on shutdown, puts it back on its queue.
    #[default]
    Hold,
    /// Runs it, with no limit, once the gate's [patience](crate::GateBuilder::patience) is up.
    /// A job whose claim was under way as Redis went, or that has two copies in the queue, may run twice.
    RunUnlimited,
}

#[derive(Clone, Default)]
pub(crate) struct Bound {
    pub constant: Option<Limit>,
    pub function: Option<Asking>,
    /// The limit until the function has answered.
    pub until_answered: Option<Limit>,
    pub rates: Vec<Rate>,
    pub rate_function: Option<Asking>,
}

/// The limits and policies of one worker, or of a group of workers.
///
/// Each worker is its own group unless it says [`in_group`](Self::in_group). Settings marked
/// *group* then belong on the group's rule. A rule that contradicts itself or another is an error
/// from [`connect`](crate::GateBuilder::connect). If a key, a key limit or a rate is set twice, the
/// last applies, and `connect` logs a warning: a second key is [`per`](Self::per), and several rates are
/// [`rates`](Self::rates).
///
/// [`Rules`](crate::Rules) reads rules from a file.
///
/// ```
/// use jobgate::{BoxError, Rule};
/// # async fn plan_of(tenant: u64) -> Result<u32, BoxError> { Ok(2) }
///
/// // Eight at once, across the fleet.
/// let report = Rule::worker("Report").limit(8);
///
/// // Fifty at once, and for each tenant what its plan allows.
/// let sync = Rule::worker("SyncTenant")
///     .limit(50)
///     .key(|job| Ok(format!("tenant/{}", job.arg::<u64>(0)?)))
///     .key_limit_with(|job| async move { plan_of(job.arg(0)?).await });
///
/// // Two workers that share each account's three slots.
/// let billing = Rule::group("billing").key_limit(3);
/// let charge = Rule::worker("Charge").in_group("billing").key(|job| Ok(job.arg(0)?));
/// let refund = Rule::worker("Refund").in_group("billing").key(|job| Ok(job.arg(0)?));
/// ```
#[derive(Clone, Default)]
#[must_use]
pub struct Rule(pub(crate) Declared);

#[derive(Clone, Default)]
pub(crate) struct Declared {
    pub name: String,
    pub is_group: bool,
    pub group: Option<String>,
    pub own: Bound,
    pub keys: Bound,
    pub key: Option<KeyFunction>,
    /// How the key is made, if that is by a template.
    pub key_template: Option<String>,
    /// Its further keys by name, which is also their order in a lane's id.
    pub per: BTreeMap<String, FurtherKey>,
    pub ordered: bool,
    pub breaker: Option<Breaker>,
    pub asks: AskFunctions,
    pub unique: Unique,
    pub weight: Option<u32>,
    pub key_weight: Option<Asking>,
    pub max_back_offs: Option<u32>,
    pub window: Option<u32>,
    pub max_backlog: Option<u64>,
    pub max_queue_depth: Option<u64>,
    pub max_lane_backlog: Option<u64>,
    pub max_wait: Option<Duration>,
    pub overflow: Overflow,
    pub on_outage: OnOutage,
    pub recover: Option<u32>,
    pub ceiling: Option<u32>,
    pub mapping: Option<DeferMapping>,
    pub health: Option<(Duration, HealthSignal)>,
    pub health_floor: Option<u32>,
    /// Only a rule that was data has one.
    pub origin: Option<Origin>,
    /// Settings that someone may have expected to add up, of which only the last is kept.
    pub set_twice: Vec<&'static str>,
}

impl Declared {
    /// The name of the group that it is, or is in.
    pub fn group_name(&self) -> &str {
        self.group.as_ref().unwrap_or(&self.name)
    }

    pub fn has(&self, function: Function) -> bool {
        match function {
            Function::Key => self.key.is_some(),
            Function::Limit => self.own.function.is_some(),
            Function::KeyLimit => self.keys.function.is_some(),
            Function::KeyRate => self.keys.rate_function.is_some(),
            Function::KeyWeight => self.key_weight.is_some(),
            Function::Priority => self.asks.priority.is_some(),
            Function::Cost => self.asks.cost.is_some(),
            Function::Slots => self.asks.slots.is_some(),
            Function::Unique => self.asks.name.is_some(),
            Function::Health => self.health.is_some(),
            Function::DeferMapping => self.mapping.is_some(),
        }
    }

    /// The functions that its data says code adds.
    pub fn listed_functions(&self) -> &[Function] {
        self.origin.as_ref().map_or(&[], |origin| &origin.functions)
    }

    /// Whether it has the function, or will once code has added it.
    pub fn expects(&self, function: Function) -> bool {
        self.has(function) || self.listed_functions().contains(&function)
    }

    fn note_if_set(&mut self, setting: &'static str, was_set: bool) {
        if was_set && !self.set_twice.contains(&setting) {
            self.set_twice.push(setting);
        }
    }
}

/// A time that is too long for this stays too long for the checks.
pub(super) fn millis(time: Duration) -> u64 {
    time.as_millis().try_into().unwrap_or(u64::MAX)
}

pub(super) fn breaker(failures: u32, hold: Duration) -> Breaker {
    Breaker { failures, hold: millis(hold) }
}

/// The function is cloned for each call, so that an async closure can move what it has captured into its future.
pub(crate) fn asking<F, T: 'static>(
    function: impl FnOnce(Job) -> F + Clone + Send + Sync + 'static,
    says: fn(T) -> Result<Says, Error>,
) -> Option<Asking>
where
    F: Future<Output = Result<T, BoxError>> + Send + 'static,
{
    Some(Arc::new(move |job| function.clone()(job).map(move |answer| Ok(says(answer?)?)).boxed()))
}

pub(super) fn rate_function<F>(function: impl FnOnce(Job) -> F + Clone + Send + Sync + 'static) -> Option<Asking>
where
    F: Future<Output = Result<Rate, BoxError>> + Send + 'static,
{
    asking(function, |rate| Ok(Says::Rate(rate.into())))
}

pub(super) fn limit_function<F, L>(function: impl FnOnce(Job) -> F + Clone + Send + Sync + 'static) -> Option<Asking>
where
    F: Future<Output = Result<L, BoxError>> + Send + 'static,
    L: Into<Limit>,
{
    Some(Arc::new(move |job| function.clone()(job).map(|answer| Ok(Says::Limit(answer?.into()))).boxed()))
}

impl Rule {
    /// The rule of the worker with this class name.
    pub fn worker(name: impl Into<String>) -> Self {
        Self(Declared { name: name.into(), ..Declared::default() })
    }

    /// The rule of a group that workers join with [`in_group`](Self::in_group). No worker may
    /// have the same name.
    pub fn group(name: impl Into<String>) -> Self {
        Self(Declared { name: name.into(), is_group: true, ..Declared::default() })
    }

    /// Puts the worker in a group, whose keys and total limit it shares.
    pub fn in_group(mut self, group: impl Into<String>) -> Self {
        self.0.group = Some(group.into());
        self
    }

    /// How many of the worker's jobs, or all the group's, may run at once. Default: unlimited.
    pub fn limit(mut self, limit: impl Into<Limit>) -> Self {
        self.0.own.constant = Some(limit.into());
        self
    }

    /// As [`limit`](Self::limit), but asked of a function, as for [`key_limit_with`](Self::key_limit_with).
    pub fn limit_with<F, L>(mut self, function: impl FnOnce(Job) -> F + Clone + Send + Sync + 'static) -> Self
    where
        F: Future<Output = Result<L, BoxError>> + Send + 'static,
        L: Into<Limit>,
    {
        self.0.own.function = limit_function(function);
        self
    }

    /// The limit to use until the function of [`limit_with`](Self::limit_with) has answered.
    /// Default: jobs park until then.
    pub fn limit_until_answered(mut self, limit: impl Into<Limit>) -> Self {
        self.0.own.until_answered = Some(limit.into());
        self
    }

    /// How often the worker's jobs, or all the group's, may start.
    pub fn rate(self, rate: Rate) -> Self {
        self.rates([rate])
    }

    /// As [`rate`](Self::rate), but up to eight, which all hold at once.
    pub fn rates(mut self, rates: impl IntoIterator<Item = Rate>) -> Self {
        self.0.note_if_set("rate", !self.0.own.rates.is_empty());
        self.0.own.rates = rates.into_iter().collect();
        self
    }

    /// Who shares a cap: any string up to [`MAX_KEY_BYTES`](crate::MAX_KEY_BYTES). Keys take
    /// turns under the wider limits, even with no limit of their own.
    ///
    /// If the function fails, enqueue hands the job back and the server layer sets it aside.
    pub fn key(mut self, function: impl Fn(&Job) -> Result<String, BoxError> + Send + Sync + 'static) -> Self {
        self.0.note_if_set("key", self.0.key.is_some());
        self.0.key = Some(Arc::new(function));
        self.0.key_template = None;
        self
    }

    /// *Group.* How many jobs of one key may run at once.
    pub fn key_limit(mut self, limit: impl Into<Limit>) -> Self {
        self.0.note_if_set("key_limit", self.0.keys.constant.is_some());
        self.0.keys.constant = Some(limit.into());
        self
    }

    /// *Group.* As [`key_limit`](Self::key_limit), but asked of a function of one of the key's jobs.
    ///
    /// Each process remembers an answer for the [memo period](crate::GateBuilder::memo), or until
    /// a [`refresh`](crate::Scope::refresh). If the function fails, panics or takes over ten
    /// seconds, the stored limit stays in force; with none stored, the job parks.
    ///
    /// A new job waits up to half a second for an answer, and then goes by the stored limit. An answer is stored in
    /// Redis, where it applies to the parked jobs too, until its key has no jobs. While jobs are parked because the
    /// answer is 0 or has never come, a resume loop that has this rule asks again once in each memo period.
    ///
    /// The function is cloned for each call, so it may be an async closure that has captured an `Arc`:
    ///
    /// ```
    /// # struct Database;
    /// # impl Database { async fn plan_of(&self, tenant: u64) -> Result<u32, jobgate::BoxError> { Ok(2) } }
    /// let database = std::sync::Arc::new(Database);
    /// let rule = jobgate::Rule::worker("Sync")
    ///     .key(|job| Ok(job.arg(0)?))
    ///     .key_limit_with(async move |job| database.plan_of(job.arg(0)?).await);
    /// ```
    pub fn key_limit_with<F, L>(mut self, function: impl FnOnce(Job) -> F + Clone + Send + Sync + 'static) -> Self
    where
        F: Future<Output = Result<L, BoxError>> + Send + 'static,
        L: Into<Limit>,
    {
        self.0.note_if_set("key_limit_with", self.0.keys.function.is_some());
        self.0.keys.function = limit_function(function);
        self
    }

    /// *Group.* The limit of a key for which the function of [`key_limit_with`](Self::key_limit_with)
    /// has not yet answered. Default: the key's jobs park until then.
    pub fn key_limit_until_answered(mut self, limit: impl Into<Limit>) -> Self {
        self.0.keys.until_answered = Some(limit.into());
        self
    }

    /// *Group.* How often the jobs of one key may start.
    pub fn key_rate(self, rate: Rate) -> Self {
        self.key_rates([rate])
    }

    /// *Group.* As [`rates`](Self::rates), for the jobs of one key.
    pub fn key_rates(mut self, rates: impl IntoIterator<Item = Rate>) -> Self {
        self.0.note_if_set("key_rate", !self.0.keys.rates.is_empty());
        self.0.keys.rates = rates.into_iter().collect();
        self
    }

    /// *Group.* A key's rate, asked of a function as for [`key_limit_with`](Self::key_limit_with). It
    /// holds beside any constant ones, and the key's jobs park until it is known.
    pub fn key_rate_with<F>(mut self, function: impl FnOnce(Job) -> F + Clone + Send + Sync + 'static) -> Self
    where
        F: Future<Output = Result<Rate, BoxError>> + Send + 'static,
    {
        self.0.keys.rate_function = rate_function(function);
        self
    }

    /// Runs each key's jobs one at a time, in the order in which they reached the gate. A job that
    /// [fails](crate::Lease::report_failure), panics or is killed stays first, and the runner does not retry it.
    /// The gate does, after a hold that starts at a second and doubles, up to ten minutes.
    ///
    /// After [`max_back_offs`](Self::max_back_offs) retries the job is set aside. Its key then stays stopped until an
    /// operator replays or purges the job, or [ends the hold](crate::Scope::end_hold).
    ///
    /// A scheduled or debounced job takes its place when it is due. One that [`max_wait`](Self::max_wait) sets aside,
    /// or that the rule discards, leaves the order, and stops nothing.
    ///
    /// The rule needs a [key](Self::key), which no other worker of its group may have. It may have no priority and no
    /// further key, and may not run unlimited in an outage.
    pub fn ordered(mut self, ordered: bool) -> Self {
        self.0.ordered = ordered;
        self
    }

    /// *Group.* Holds a key for `hold` once this many of its jobs have [failed](crate::Lease::report_failure) in a row.
    /// One job then tries. If it succeeds the key is open again, and otherwise the hold doubles, up to ten minutes.
    /// The jobs that fail are the runner's to retry, and those behind them use no retries.
    ///
    /// A first hold of over ten minutes does not grow. Jobs that were running when the hold began change nothing.
    ///
    /// Where jobs have no [key](Self::key), it holds the whole worker, or the whole group.
    pub fn breaker(mut self, failures: u32, hold: Duration) -> Self {
        self.0.breaker = Some(breaker(failures, hold));
        self
    }

    /// *Group.* The most jobs that are ready at once, from 1 to 10,000, so that lifting a limit
    /// never floods the queue. Default: 1,000.
    pub fn window(mut self, jobs: u32) -> Self {
        self.0.window = Some(jobs);
        self
    }

    /// *Group.* The backlog drains only while the job queue holds fewer jobs than this, of any worker. About
    /// twice a second, the gate measures the queue that the next parked job would go to.
    pub fn max_queue_depth(mut self, jobs: u64) -> Self {
        self.0.max_queue_depth = Some(jobs);
        self
    }

    /// *Group.* A cap on the group's parked jobs. See [`Overflow`] for what happens at it.
    pub fn max_backlog(mut self, jobs: u64) -> Self {
        self.0.max_backlog = Some(jobs);
        self
    }

    /// A cap on the parked jobs of each of the worker's lanes. See [`Overflow`].
    pub fn max_lane_backlog(mut self, jobs: u64) -> Self {
        self.0.max_lane_backlog = Some(jobs);
        self
    }

    /// A job of the worker that has been parked this long is set aside.
    pub fn max_wait(mut self, wait: Duration) -> Self {
        self.0.max_wait = Some(wait);
        self
    }

    /// What becomes of the worker's new jobs over a limit. Default: they park.
    pub fn overflow(mut self, overflow: Overflow) -> Self {
        self.0.overflow = overflow;
        self
    }

    /// What becomes of the worker's jobs while the state Redis is away. Default: they are held.
    pub fn on_outage(mut self, policy: OnOutage) -> Self {
        self.0.on_outage = policy;
        self
    }

    /// Runs a job of the worker again if its process dies, it panics or is cancelled, or the runner
    /// loses it. It returns to the front of its lane, up to this many times, and is then set aside.
    /// Default: it is set aside at once.
    ///
    /// This is for runners that lose a killed process's jobs, as Sidekiq's basic fetch does. A
    /// recovered job may already have run, in part or whole.
    pub fn recover(mut self, times: u32) -> Self {
        self.0.recover = Some(times);
        self
    }

    /// What 100% means to the worker's defer flag and health signal. Default: its own limit, or
    /// 100 if it has none.
    pub fn ceiling(mut self, jobs: u32) -> Self {
        self.0.ceiling = Some(jobs);
        self
    }

    /// Replaces the defer flag's mapping from percentage allowed to limit. It is called at
    /// start-up for 1 to 100, and a fractional percentage is rounded up. 0% always pauses.
    pub fn defer_mapping(mut self, mapping: impl Fn(u32) -> Limit + Send + Sync + 'static) -> Self {
        self.0.mapping = Some(Arc::new(mapping));
        self
    }

    /// Lowers the worker's limit while `signal` reports trouble, and raises it again in steps.
    ///
    /// Each resume loop with this rule reads the signal twice a period. The limit moves once a
    /// period for the whole fleet, by the worst reading. After three periods without a reading,
    /// the worker's own limit is back. Choose a period longer than a change takes to show its effect.
    pub fn health<F>(mut self, period: Duration, signal: impl FnOnce() -> F + Clone + Send + Sync + 'static) -> Self
    where
        F: Future<Output = Result<Health, BoxError>> + Send + 'static,
    {
        self.0.health = Some((period, Arc::new(move || signal.clone()().boxed())));
        self
    }

    /// The lowest that the [health signal](Self::health) takes the limit. Default: 1.
    pub fn health_floor(mut self, jobs: u32) -> Self {
        self.0.health_floor = Some(jobs);
        self
    }
}

impl fmt::Debug for Rule {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Rule").field("name", &self.0.name).finish_non_exhaustive()
    }
}
