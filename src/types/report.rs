//! What inspection returns. In JSON, durations are seconds and limits are numbers.

use std::{collections::BTreeMap, fmt, time::Duration};

use serde::{Deserialize, Serialize, Serializer};

use crate::{
    Control, Defer, Job, Limit, Priority, Protection, Rate,
    text::{Grouped, Rough, Word},
};

fn seconds<S: Serializer>(duration: &Duration, serializer: S) -> Result<S::Ok, S::Error> {
    duration.as_secs_f64().serialize(serializer)
}

pub(super) fn optional_seconds<S: Serializer>(duration: &Option<Duration>, serializer: S) -> Result<S::Ok, S::Error> {
    duration.map(|duration| duration.as_secs_f64()).serialize(serializer)
}

/// The whole gate.
#[derive(Clone, Debug, Default, Serialize)]
#[non_exhaustive]
pub struct Status {
    /// Jobs waiting in lanes.
    pub parked: u64,
    /// Jobs that hold their slots and have not started.
    pub ready: u64,
    /// Jobs under a lease.
    pub running: u64,
    /// Jobs kept for an operator.
    pub set_aside: u64,
    /// How many workers can usefully run: the sum of the groups' widths.
    pub width: u64,
    /// The age of the oldest ready job. A backlog that is only parked has none.
    #[serde(serialize_with = "optional_seconds")]
    pub urgency: Option<Duration>,
    /// How long ago a resume loop last made a pass. A live one does so every two seconds.
    #[serde(serialize_with = "optional_seconds")]
    pub since_resume_pass: Option<Duration>,
    /// Every group that answered, by name.
    pub groups: Vec<GroupStatus>,
    /// The groups that did not, which the totals leave out.
    pub unreachable: Vec<String>,
    /// Whether the state Redis is at `maxmemory`, and so parks no new job.
    pub redis_is_full: bool,
    /// How long ago this process found that the state Redis had been wiped or rolled back, if it has.
    #[serde(serialize_with = "optional_seconds")]
    pub since_state_loss: Option<Duration>,
    /// What protects jobs from a failover, if every primary has said.
    pub protection: Option<Protection>,
}

impl Status {
    /// Whether a resume loop has made a pass in the last ten seconds.
    pub fn resume_loop_is_alive(&self) -> bool {
        self.since_resume_pass.is_some_and(|since| since < Duration::from_secs(10))
    }
}

/// A group and its workers.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct GroupStatus {
    /// The group as a whole. For a worker that is its own group, this is the worker.
    #[serde(flatten)]
    pub total: ScopeStatus,
    /// Jobs kept for an operator. The `total` has the same number, and gives it to the JSON.
    #[serde(skip)]
    pub set_aside: u64,
    /// The age of the oldest ready job.
    #[serde(serialize_with = "optional_seconds")]
    pub urgency: Option<Duration>,
    /// How many keys have jobs or controls. A worker's jobs without a key count as one.
    pub keys: u64,
    /// The names of the further keys that its rules have.
    pub further_keys: Vec<String>,
    /// How many keys wait for a hold to end: that of a back-off, a breaker or an ordered job's failure. This and the
    /// next two count among the 100 keys with the largest backlogs.
    pub held_keys: u64,
    /// How many keys have a breaker that has tripped.
    pub tripped_keys: u64,
    /// How many ordered keys are [stopped](ScopeStatus::is_stopped).
    pub stopped_keys: u64,
    /// How many leases have ever been reaped.
    pub lost_leases: u64,
    /// The depth of the job queue at which the backlog does not drain.
    pub max_queue_depth: Option<u64>,
    /// Its workers, by name.
    pub workers: Vec<ScopeStatus>,
    /// Whether a lease has run out and has not been reaped.
    #[serde(skip)]
    pub(crate) has_dead_lease: bool,
    /// Whether so many jobs are ready that no more become so.
    #[serde(skip)]
    pub(crate) window_is_full: bool,
    /// The runner whose queue its jobs go to.
    #[serde(skip)]
    pub(crate) runner: Option<String>,
}

/// A group, a worker or a key: one limit and the jobs that need it.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct ScopeStatus {
    /// Which of the three it is.
    pub level: Level,
    /// The name of the group or worker, or the key.
    pub name: String,
    /// For a further key, its name.
    pub per: Option<String>,
    /// The limit in force.
    pub limit: Limit,
    /// What set that limit.
    pub source: LimitSource,
    /// An operator's override, whether or not a flag or signal holds the limit lower.
    pub override_limit: Option<Limit>,
    /// When the override ends by itself.
    #[serde(serialize_with = "optional_seconds")]
    pub override_ends_in: Option<Duration>,
    /// What holds it, if anything does: a back-off, a breaker, or the failure of an ordered job.
    pub held_by: Option<LimitSource>,
    /// How many of its jobs in a row have failed, if it has a breaker.
    pub failures: u32,
    /// Whether its breaker has tripped. It is then held, or lets one job try at a time until one succeeds.
    pub breaker_tripped: bool,
    /// When its hold ends, unless it lasts until an operator acts.
    #[serde(serialize_with = "optional_seconds")]
    pub back_off_ends_in: Option<Duration>,
    /// The first of its [rates](Self::rates).
    pub rate: Option<Rate>,
    /// Whether an operator set that rate, rather than the rule.
    pub rate_is_override: bool,
    /// Every rate in force, and what is left of each.
    pub rates: Vec<RateStatus>,
    /// A key's weight, if an operator or its function gave it one. A worker's, if its rule has one.
    pub weight: Option<u32>,
    /// Whether a worker's rule makes its jobs [unique](crate::Rule::unique).
    pub unique: bool,
    /// For how long a worker's rule makes a unique job wait for a later duplicate.
    #[serde(serialize_with = "optional_seconds")]
    pub debounce: Option<Duration>,
    /// Whether a key's jobs run one at a time and in order, also through failures. For a worker, whether its keys' do.
    pub ordered: bool,
    /// How many of those running are [permits](crate::Gate::permit). Only about the first 2,000 leases
    /// of a group are looked at.
    pub held_permits: u64,
    /// Jobs waiting in lanes.
    pub parked: u64,
    /// Jobs that hold their slots and have not started.
    pub ready: u64,
    /// Jobs under a lease.
    pub running: u64,
    /// Jobs kept for an operator.
    pub set_aside: u64,
    /// For how long a worker's rule lets a job be parked, before it is set aside.
    #[serde(serialize_with = "optional_seconds")]
    pub max_wait: Option<Duration>,
    /// The slots that its ready and running jobs hold.
    pub slots_in_use: u64,
    /// How many workers can usefully run: per key, its jobs up to its limit, capped by the wider limits.
    pub width: u64,
    /// How long the oldest parked job has waited. Known for groups and keys.
    #[serde(serialize_with = "optional_seconds")]
    pub oldest_wait: Option<Duration>,
    /// How many jobs have ever been dropped. Known for groups and workers.
    pub dropped: u64,
    /// Every control that is set on it, with who set it and why.
    pub controls: Vec<Control>,
    /// For [`Scope::if_unchanged`](crate::Scope::if_unchanged): a short text that changes when one of its controls is
    /// set or ends, and when it [stops](Self::is_stopped) or goes on. It is empty if it has none and is not stopped.
    #[serde(skip)]
    pub controls_version: String,
    /// A worker's flags, by source.
    pub flags: Vec<FlagStatus>,
    /// A key's lanes.
    pub lanes: Vec<LaneStatus>,
    #[serde(skip)]
    pub(crate) inner: Inner,
}

/// What the gate needs to know of a limit to explain it, beyond what it reports.
#[derive(Clone, Debug, Default)]
pub(crate) struct Inner {
    /// Whether Redis has a record of this key.
    pub known: bool,
    /// Whether this worker's rule is known to have no key function, or it has jobs and no rule.
    pub keyless: bool,
    /// Every limit that it has, whether in force or covered by a lower one. A pause is not among them.
    pub bounds: Vec<Bound>,
    /// How many more jobs fitted in this worker's job queue when it was last measured, if that was just now.
    pub queue_room: Option<i64>,
}

/// One of the sizes that a limit has.
#[derive(Clone, Debug, Deserialize)]
pub(crate) struct Bound {
    pub limit: Limit,
    pub source: LimitSource,
    /// For a defer flag, its source.
    pub flag: Option<String>,
}

impl ScopeStatus {
    /// Whether it has no job, and its limit function has not been asked for want of one.
    pub fn is_idle(&self) -> bool {
        self.source == LimitSource::Unanswered && !self.has_jobs()
    }

    /// Whether the gate has a record of it. It keeps none of a key that has no jobs and no controls, and
    /// cannot tell such a key from a mistyped one.
    pub fn is_known(&self) -> bool {
        self.inner.known
    }

    /// Whether it is an ordered key whose first job is set aside, so that it waits for an operator.
    pub fn is_stopped(&self) -> bool {
        self.held_by.is_some() && self.back_off_ends_in.is_none()
    }

    /// Whether it has a parked, a ready or a running job.
    pub fn has_jobs(&self) -> bool {
        self.parked + self.ready + self.running > 0
    }
}

/// One rate of a group, a worker or a key.
#[derive(Clone, Copy, Debug, Serialize)]
#[non_exhaustive]
pub struct RateStatus {
    /// The rate.
    #[serde(flatten)]
    pub rate: Rate,
    /// Whether an operator set it. It then replaces the rule's rates of its own kind: those that
    /// [count jobs](Rate::counts_jobs), or the others.
    pub is_override: bool,
    /// How much could be taken from it at once.
    pub left: u32,
    /// How much more than that was taken by jobs with a [cost](crate::Rule::cost). No job starts until the rate has
    /// earned it back.
    pub debt: u64,
    /// When it next allows a start, if it does not now.
    #[serde(serialize_with = "optional_seconds")]
    pub next_start_in: Option<Duration>,
    /// What was spent in its last period.
    pub spent: u64,
    /// What the ready jobs will spend.
    #[serde(skip)]
    pub(crate) reserved: u64,
}

/// Such as `20/s`, or `900/min (debt of 400, next start in 27s)`.
impl fmt::Display for RateStatus {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.next_start_in.filter(|_| self.debt > 0) {
            Some(wait) => write!(f, "{} (debt of {}, next start in {})", self.rate, Grouped(self.debt), Rough(wait)),
            None => write!(f, "{}", self.rate),
        }
    }
}

/// Whose limit it is.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Level {
    /// A group's.
    Group,
    /// A worker's.
    Worker,
    /// A key's.
    Key,
    /// In a list of keys, the jobs of the named worker that have no key.
    NoKey,
}

/// What set a limit.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum LimitSource {
    /// Nothing: there is no limit.
    None,
    /// A constant in the rule.
    Constant,
    /// The rule's function.
    Function,
    /// The rule's function has not answered yet, so the limit is 0.
    Unanswered,
    /// [`Scope::refresh`](crate::Scope::refresh).
    Refresh,
    /// An override or a pause.
    Override,
    /// A defer flag.
    Flag,
    /// A health signal.
    Health,
    /// A job that has [backed off](crate::Lease::back_off).
    BackOff,
    /// The key's jobs are ordered, so they run one at a time, or wait for one that has failed.
    Ordered,
    /// A breaker, which stops jobs after failures and then lets one try.
    Breaker,
}

impl fmt::Display for LimitSource {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::None => "none",
            Self::Constant => "constant",
            Self::Function => "function",
            Self::Unanswered => "unanswered function",
            Self::Refresh => "refresh",
            Self::Override => "override",
            Self::Flag => "defer flag",
            Self::Health => "health signal",
            Self::BackOff => "back-off",
            Self::Ordered => "order",
            Self::Breaker => "breaker",
        })
    }
}

/// What one source says of a worker.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct FlagStatus {
    /// `operator`, or a [`FlagSource`](crate::FlagSource)'s name.
    pub source: String,
    /// The defer flag; during a ramp, its present step.
    #[serde(rename = "allow_percent")]
    pub defer: Defer,
    /// When a ramp turns the flag off.
    #[serde(serialize_with = "optional_seconds")]
    pub ramp_ends_in: Option<Duration>,
    /// Whether new jobs are discarded.
    pub drop: bool,
}

impl FlagStatus {
    /// The [source](Self::source) of the flags that are set through the library, the `jobgate` program or the dashboard.
    pub const OPERATOR: &str = "operator";
}

impl fmt::Display for FlagStatus {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let defer = (self.defer != Defer::OFF).then(|| self.defer.to_string());
        let ramp = self.ramp_ends_in.map(|left| format!("ramp ends in {}", Rough(left)));
        let drop = self.drop.then(|| "dropping new jobs".to_owned());
        let parts: Vec<_> = [drop, defer, ramp].into_iter().flatten().collect();
        write!(f, "{} ({})", parts.join(", "), self.source)
    }
}

/// The jobs of one worker and key.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct LaneStatus {
    /// The worker.
    pub worker: String,
    /// The key.
    pub key: Option<String>,
    /// The further keys, by their names.
    pub per: BTreeMap<String, String>,
    /// Jobs waiting in the lane, and those who wait there for a permit.
    pub parked: u64,
    /// How many of them have high [priority](crate::Rule::priority).
    pub parked_high: u64,
    /// How many of them have low priority.
    pub parked_low: u64,
    /// How many of them wait for a [permit](crate::Gate::permit). A process's waiters count as one.
    pub waiting_permits: u64,
    /// Its [weight](crate::Rule::weight) in force.
    pub weight: u32,
    /// How long the first of them has waited.
    #[serde(serialize_with = "optional_seconds")]
    pub oldest_wait: Option<Duration>,
    /// When the first of them is due, if all are debounced or scheduled for later.
    #[serde(serialize_with = "optional_seconds")]
    pub next_due_in: Option<Duration>,
    /// How many slots the next of them needs.
    pub next_slots: u32,
    /// What the next of them costs.
    pub next_cost: u32,
    #[serde(skip)]
    pub(crate) id: String,
    /// What keeps them waiting.
    pub blocked_by: Option<Blocker>,
    /// Why its next jobs cannot be had, if its backlog is spread and a chunk is out of reach, missing or damaged.
    pub stalled: Option<String>,
}

/// The limit that a lane waits for.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Blocker {
    /// Whose it is.
    pub level: Level,
    /// For a further key, its name.
    pub per: Option<String>,
    /// What it has run out of.
    pub cause: Cause,
    /// Its limit.
    pub limit: Limit,
    /// What set that limit.
    pub source: LimitSource,
    /// Whether it has room, but keeps that for a job of another lane that came first.
    pub is_kept: bool,
}

impl fmt::Display for Blocker {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let whose = match self.level {
            Level::Group => Word("group"),
            Level::Worker => Word("worker"),
            Level::Key | Level::NoKey => Word(self.per.as_deref().unwrap_or("key")),
        };
        match self.cause {
            Cause::Limit => write!(f, "{whose} limit {} ({})", Grouped(self.limit), self.source),
            Cause::Rate => write!(f, "{whose} rate"),
            Cause::Window => f.write_str("window of ready jobs"),
            Cause::QueueDepth => f.write_str("depth of the job queue"),
        }
    }
}

/// Why a limit takes no further job.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Cause {
    /// Its slots are all held.
    Limit,
    /// Its rate allows no start yet.
    Rate,
    /// The group has a full window of ready jobs, which wait for consumers.
    Window,
    /// The job queue is too deep.
    QueueDepth,
}

/// A job that the gate knows of.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct JobStatus {
    /// The job's id. Empty if its entry cannot be decoded.
    pub id: String,
    /// Its worker.
    pub worker: String,
    /// Its key.
    pub key: Option<String>,
    /// Its further keys, by their names.
    pub per: BTreeMap<String, String>,
    /// How long it has been in this state.
    #[serde(serialize_with = "seconds")]
    pub age: Duration,
    /// For a parked job that is debounced or scheduled for later, when it is due.
    #[serde(serialize_with = "optional_seconds")]
    pub due_in: Option<Duration>,
    /// For a running job, the host of the process that holds its lease.
    pub host: Option<String>,
    /// For a running job, that process's id.
    pub process: Option<u32>,
    /// For a job set aside, why, in words for a person.
    pub reason: Option<String>,
    /// The runner's queue that it belongs on.
    pub queue: Option<String>,
    /// Its [priority](crate::Rule::priority), unless that is normal.
    pub priority: Option<Priority>,
    /// Its [cost](crate::Rule::cost), unless that is 1.
    pub cost: Option<u32>,
    /// How many slots it takes, unless that is 1.
    pub slots: Option<u32>,
    /// The [name](crate::Rule::unique) by which its duplicates are known.
    pub unique_name: Option<String>,
    /// How often it has [backed off](crate::Lease::back_off).
    pub back_offs: u32,
    /// Whether this is no job, but a [permit](crate::Gate::permit) that is held.
    pub is_permit: bool,
    /// Unless it is running, the job itself. It is never serialized.
    #[serde(skip)]
    pub job: Option<Job>,
}

/// The states in which the gate holds a job.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum JobState {
    /// Waiting in a lane.
    Parked,
    /// Holding its slots, and in the job queue or on its way there.
    Ready,
    /// Holding its slots under a lease.
    Running,
    /// Kept for an operator.
    SetAside,
}

/// One entry in the record of changes.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Change {
    /// How long ago it was made.
    #[serde(serialize_with = "seconds")]
    pub age: Duration,
    /// When it was made: Unix time in milliseconds, on Redis's clock.
    pub at: u64,
    /// The group, or the worker, that it was made to.
    pub name: String,
    /// The key, if it was made to one.
    pub key: Option<String>,
    /// If that is a further key, its name.
    pub per: Option<String>,
    /// What was done.
    pub what: String,
    /// Who did it.
    pub who: String,
    /// The reason that they gave, if any.
    pub why: String,
}

/// Why jobs wait, in words.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Explanation {
    /// A sentence with the cause that decides, and then one for each other thing that is in the way.
    pub sentence: String,
    /// The command line that would change it, if one would. Several commands are joined by `&&`.
    pub command: Option<String>,
}

/// What [`Gate::audit`](crate::Gate::audit) found.
#[derive(Clone, Debug, Default, Serialize)]
#[non_exhaustive]
pub struct Audit {
    /// What is wrong with the stored state, a sentence each.
    pub faults: Vec<String>,
    /// What is risky about Redis's settings, a sentence each.
    pub warnings: Vec<String>,
    /// Groups that changed during each try, so that their keys and totals were checked one by
    /// one but not against each other.
    pub busy_groups: Vec<String>,
}
