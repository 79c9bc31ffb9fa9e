//! What inspection returns. In JSON, durations are seconds and limits are numbers.

use std::{fmt, time::Duration};

use serde::{Deserialize, Serialize, Serializer};

use crate::{Control, Defer, Job, Limit, Priority, Rate};

fn seconds<S: Serializer>(duration: &Duration, serializer: S) -> Result<S::Ok, S::Error> {
    duration.as_secs_f64().serialize(serializer)
}

pub(super) fn optional_seconds<S: Serializer>(duration: &Option<Duration>, serializer: S) -> Result<S::Ok, S::Error> {
    duration.map(|duration| duration.as_secs_f64()).serialize(serializer)
}

/// Shows a duration in its two largest units, such as `3m 20s`.
pub(crate) struct Rough(pub Duration);

impl fmt::Display for Rough {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        const DAY: u128 = 86_400_000;
        let ms = self.0.as_millis();
        let (unit, days) = match ms {
            0 => return f.pad("0s"),
            1..1000 => (1, 0),
            1000..3_600_000 => (1000, 0),
            3_600_000..DAY => (60_000, 0),
            _ => (3_600_000, ms / DAY),
        };
        // humantime's months and years are no whole number of days, so it is given only the rest.
        let rest = Duration::from_millis((ms % DAY / unit * unit) as u64);
        let small = humantime::format_duration(rest);
        let plural = if days == 1 { "" } else { "s" };
        f.pad(&match days {
            0 => small.to_string(),
            731.. => format!("{}years", (days * 4 + 730) / 1461),
            _ if rest.is_zero() => format!("{days}day{plural}"),
            _ => format!("{days}day{plural} {small}"),
        })
    }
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
    #[serde(skip)]
    pub(crate) protection: Option<super::protection::Protection>,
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
    /// Jobs kept for an operator.
    pub set_aside: u64,
    /// The age of the oldest ready job.
    #[serde(serialize_with = "optional_seconds")]
    pub urgency: Option<Duration>,
    /// How many keys have jobs or controls. A worker's jobs without a key count as one.
    pub keys: u64,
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
}

/// A group, a worker or a key: one semaphore and the jobs that need it.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct ScopeStatus {
    /// Which of the three it is.
    pub level: Level,
    /// The name of the group or worker, or the key.
    pub name: String,
    /// The limit in force.
    pub limit: Limit,
    /// What set that limit.
    pub source: LimitSource,
    /// An operator's override, whether or not a flag or signal holds the limit lower.
    pub override_limit: Option<Limit>,
    /// When the override ends by itself.
    #[serde(serialize_with = "optional_seconds")]
    pub override_ends_in: Option<Duration>,
    /// When the hold ends that a job asked for by [backing off](crate::Lease::back_off).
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
    /// How many of those running are [permits](crate::Gate::permit). Only about the first 2,000 leases
    /// of a group are looked at.
    pub held_permits: u64,
    /// Jobs waiting in lanes.
    pub parked: u64,
    /// Jobs that hold their slots and have not started.
    pub ready: u64,
    /// Jobs under a lease.
    pub running: u64,
    /// How many workers can usefully run: per key, its jobs up to its limit, capped by the wider limits.
    pub width: u64,
    /// How long the oldest parked job has waited. Known for groups and keys.
    #[serde(serialize_with = "optional_seconds")]
    pub oldest_wait: Option<Duration>,
    /// How many jobs have ever been dropped. Known for groups and workers.
    pub dropped: u64,
    /// Every control that is set on it, with who set it and why.
    pub controls: Vec<Control>,
    /// A worker's flags, by source.
    pub flags: Vec<FlagStatus>,
    /// A key's lanes.
    pub lanes: Vec<LaneStatus>,
    #[serde(skip)]
    pub(crate) inner: Inner,
}

/// What the gate needs to know of a semaphore to explain it, beyond what it reports.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub(crate) struct Inner {
    /// Whether Redis has a record of this key.
    pub known: bool,
    /// Whether this worker's rule is known to have no key function, or it has jobs and no rule.
    pub keyless: bool,
    /// Every limit that it has, whether in force or covered by a lower one. A pause is not among them.
    pub bounds: Vec<Bound>,
    /// What its ready jobs will take from each rate.
    pub put_by: u64,
    /// How many more jobs fitted in this worker's job queue when it was last measured, if that was just now.
    pub queue_room: Option<i64>,
}

/// One of a semaphore's limits.
#[derive(Clone, Debug, Deserialize)]
pub(crate) struct Bound {
    pub limit: Limit,
    pub source: LimitSource,
    /// For a defer flag, its source.
    pub flag: Option<String>,
}

impl ScopeStatus {
    /// Whether it has no job, and its limit function has not been asked for want of one.
    #[cfg(feature = "dashboard")]
    pub(crate) fn is_idle(&self) -> bool {
        self.source == LimitSource::Unanswered && !self.has_jobs()
    }

    pub(crate) fn has_jobs(&self) -> bool {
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
    /// How much of its burst is left.
    pub left: u32,
    /// How much more than the burst was taken by jobs with a [cost](crate::Rule::cost). No job starts
    /// until the rate has earned it back.
    pub debt: u64,
    /// When it next allows a start, if it does not now.
    #[serde(serialize_with = "optional_seconds")]
    pub next_start_in: Option<Duration>,
}

/// Such as `20/s`, or `900/min (debt of 400, next start in 27s)`.
impl fmt::Display for RateStatus {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.next_start_in.filter(|_| self.debt > 0) {
            Some(wait) => write!(f, "{} (debt of {}, next start in {})", self.rate, self.debt, Rough(wait)),
            None => write!(f, "{}", self.rate),
        }
    }
}

/// The kind of a semaphore.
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
    /// What keeps them waiting.
    pub blocked_by: Option<Blocker>,
    /// Why its next jobs cannot be had, if its backlog is spread and a chunk is out of reach, missing or damaged.
    pub stalled: Option<String>,
}

/// The semaphore that a lane waits for.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Blocker {
    /// Whose semaphore it is.
    pub level: Level,
    /// What it has run out of.
    pub cause: Cause,
    /// Its limit.
    pub limit: Limit,
    /// What set that limit.
    pub source: LimitSource,
}

impl fmt::Display for Blocker {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let whose = match self.level {
            Level::Group => "group",
            Level::Worker => "worker",
            Level::Key | Level::NoKey => "key",
        };
        match self.cause {
            Cause::Limit => write!(f, "{whose} limit {} ({})", self.limit, self.source),
            Cause::Rate => write!(f, "{whose} rate"),
            Cause::Window => f.write_str("window of ready jobs"),
            Cause::QueueDepth => f.write_str("depth of the job queue"),
        }
    }
}

/// Why a semaphore takes no further job.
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
    /// How long it has been in this state.
    #[serde(serialize_with = "seconds")]
    pub age: Duration,
    /// For a running job, the host of the process that holds its lease.
    pub host: Option<String>,
    /// For a running job, that process's id.
    pub process: Option<u32>,
    /// For a job set aside, why, in words for a person.
    pub reason: Option<String>,
    /// The runner's queue that it belongs on. This and the next four are not known of a running job.
    pub queue: Option<String>,
    /// Its [priority](crate::Rule::priority), unless that is normal.
    pub priority: Option<Priority>,
    /// Its [cost](crate::Rule::cost), unless that is 1.
    pub cost: Option<u32>,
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
