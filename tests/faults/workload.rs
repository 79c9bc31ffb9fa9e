//! The workers that the child processes run: their rules, and what those promise.

use std::{
    io::Write,
    path::{Path, PathBuf},
    time::Duration,
};

use jobgate::{Health, Job, Priority, Rate, Rule, Sidekiq};
use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Worker {
    /// With `Refund`, in a group whose keys get their limit from a function.
    Charge,
    Refund,
    /// One job of a key at a time, so that a lane's order shows.
    Ordered,
    /// No key and no recovery. It has a health signal, and some of its jobs bypass the client layer.
    Plain,
    /// Its backlog is capped, and purged.
    Shed,
    /// One job at a time, and no recovery.
    Solo,
    /// With `Export` and `Tidy`, in a group so small that its limit, theirs and their keys' all bind.
    Import,
    /// It shares its keys with `Import`.
    Export,
    /// No key and no recovery.
    Tidy,
    /// Its rates bind: one of its own, and one that a function gives each key. Jobs have costs, and keys weights.
    Prompt,
    /// Each job has a tenant and a host, and some take several slots.
    Webhook,
    /// `ordered`, and some of its jobs fail once.
    Ledger,
    /// Each key has a breaker, and some jobs fail.
    Call,
    /// Unique for each key, with a debounce.
    Reindex,
    /// Unique for each key, and scheduled.
    Remind,
}

pub const ACCOUNTS: &str = "accounts";
const ACCOUNTS_LIMIT: u32 = 80;
pub const ACCOUNT_KEY_LIMIT: u32 = 4;
const SHOP: &str = "shop";
const SHOP_LIMIT: u32 = 10;

/// Some of a storm's jobs are too large to travel in a call's reply, or in one batch with others.
const LARGE_ONE_IN: u64 = 2000;
const LARGE_BYTES: usize = 600 << 10;

/// From this key on, jobs are so large that 100 of them are a long backlog.
pub const LONG_LANES: u32 = 1 << 20;
const LONG_LANE_BYTES: usize = 16 << 10;

/// A job that backs off does so once, for this long.
pub const HOLD: Duration = Duration::from_millis(5);

/// How long a job of `Reindex` or `Remind` is put off, and the longest that further requests put one of `Reindex` off.
pub const DELAY: Duration = Duration::from_millis(150);
pub const MAX_DELAY: Duration = Duration::from_millis(400);

/// A key of `Webhook` is a tenant, plus this many times a host.
pub const TENANTS: u32 = 4;
pub const HOSTS: u32 = 6;

/// A job of this length runs until [`finish`] is called for it.
pub const UNTIL_FINISHED: u64 = u64::MAX;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Lane(pub Worker, pub u32);

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Semaphore {
    Accounts,
    Worker(Worker),
    Account(u32),
    Key(Lane),
    Shop,
    Customer(u32),
    Tenant(u32),
    Host(u32),
}

/// A rate: at most `count` in any span of `millis`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Quota {
    pub count: u32,
    pub millis: u64,
    /// Whether it counts jobs, whatever they cost.
    pub of_jobs: bool,
}

const CHARGE_QUOTAS: [Quota; 2] = [Quota::of_costs(5000, 1000), Quota::of_costs(40_000, 10_000)];
const PROMPT_QUOTAS: [Quota; 2] = [Quota::of_costs(60, 500), Quota { count: 40, millis: 700, of_jobs: true }];

impl Quota {
    pub const fn of_costs(count: u32, millis: u64) -> Self {
        Self { count, millis, of_jobs: false }
    }

    fn of_tenant(tenant: u32) -> Self {
        Self::of_costs(20 + 10 * tenant, 1000)
    }

    /// All of it may be used at once, so that only the count holds jobs back.
    pub fn rate(self) -> Rate {
        let rate = Rate::new(self.count, Duration::from_millis(self.millis)).unwrap().with_burst(self.count).unwrap();
        if self.of_jobs { rate.of_jobs() } else { rate }
    }
}

impl Worker {
    pub const IN_STORM: [Self; 14] = {
        use Worker::*;
        [Charge, Refund, Ordered, Plain, Shed, Import, Export, Tidy, Prompt, Webhook, Ledger, Call, Reindex, Remind]
    };

    pub fn of(job: &Job) -> Self {
        serde_json::from_value(job.worker().into()).unwrap()
    }

    pub fn name(self) -> String {
        format!("{self:?}")
    }

    pub fn group(self) -> String {
        match self {
            Self::Charge | Self::Refund => ACCOUNTS.into(),
            Self::Import | Self::Export | Self::Tidy => SHOP.into(),
            _ => self.name(),
        }
    }

    pub fn limit(self) -> u32 {
        match self {
            Self::Charge => 64,
            Self::Refund => 32,
            Self::Ordered => 12,
            Self::Plain => 96,
            Self::Shed => 8,
            Self::Solo => 1,
            Self::Import => 5,
            Self::Export => 7,
            Self::Tidy => 3,
            Self::Prompt => 48,
            Self::Ledger | Self::Call => 6,
            Self::Webhook => 8,
            Self::Reindex | Self::Remind => 2,
        }
    }

    /// Whether a job that is cut short runs again without an operator.
    pub fn recovers(self) -> bool {
        use Worker::*;
        matches!(self, Charge | Refund | Ordered | Import | Export | Ledger | Reindex | Remind)
    }

    /// Whether all of a lane's jobs have one name, so that a run stands for every request before it.
    pub fn merges(self) -> bool {
        matches!(self, Self::Reindex | Self::Remind)
    }

    /// Three slots are more than a host has.
    pub fn slots(self, job: u64) -> u32 {
        match (self, job % 16) {
            (Self::Webhook, 1) => 3,
            (Self::Webhook, 2 | 9) => 2,
            _ => 1,
        }
    }

    /// Whether a job fails at its first try.
    pub fn fails(self, job: u64) -> bool {
        self == Self::Ledger && job % 50 == 13 || self == Self::Call && job % 16 < 3
    }

    /// After how many failures in a row a key is held, and for at least how long.
    pub fn held_after(self) -> Option<(u32, Duration)> {
        match self {
            Self::Ledger => Some((1, Duration::from_secs(1))),
            Self::Call => Some((2, Duration::from_millis(100))),
            _ => None,
        }
    }

    /// What a job is estimated to cost.
    pub fn cost(self, job: u64) -> u32 {
        match self {
            Self::Charge => 1 + (job % 3) as u32,
            Self::Prompt if job % 16 == 5 => 9,
            Self::Prompt => 1 + (job % 2) as u32,
            _ => 1,
        }
    }

    /// What a job says that it really cost, if it says anything. That is never above its estimate.
    pub fn reported_cost(self, job: u64) -> Option<u32> {
        (self.backs_off(job) || self == Self::Prompt && job % 48 == 5).then_some(1)
    }

    pub fn backs_off(self, job: u64) -> bool {
        matches!(self, Self::Charge | Self::Import) && job % 50 == 3
    }
}

impl Lane {
    /// The semaphores that its jobs need, each with the highest limit that it ever has.
    pub fn semaphores(self) -> Vec<(Semaphore, u32)> {
        let own = (Semaphore::Worker(self.0), self.0.limit());
        match self.0 {
            Worker::Charge | Worker::Refund => {
                vec![(Semaphore::Accounts, ACCOUNTS_LIMIT), own, (Semaphore::Account(self.1), ACCOUNT_KEY_LIMIT)]
            }
            Worker::Ordered | Worker::Ledger | Worker::Call => vec![own, (Semaphore::Key(self), 1)],
            Worker::Webhook => {
                vec![own, (Semaphore::Tenant(self.1 % TENANTS), 3), (Semaphore::Host(self.1 / TENANTS), 2)]
            }
            Worker::Import | Worker::Export => {
                vec![(Semaphore::Shop, SHOP_LIMIT), own, (Semaphore::Customer(self.1), 1)]
            }
            Worker::Tidy => vec![(Semaphore::Shop, SHOP_LIMIT), own],
            Worker::Plain | Worker::Shed | Worker::Solo | Worker::Prompt | Worker::Reindex | Worker::Remind => {
                vec![own]
            }
        }
    }

    /// The rates that its jobs are under.
    pub fn quotas(self) -> Vec<(Semaphore, Quota)> {
        let own = Semaphore::Worker(self.0);
        match self.0 {
            Worker::Charge => CHARGE_QUOTAS.map(|quota| (own, quota)).into(),
            Worker::Prompt => {
                let [costs, jobs] = PROMPT_QUOTAS;
                vec![(own, costs), (own, jobs), (Semaphore::Key(self), Quota::of_tenant(self.1))]
            }
            _ => Vec::new(),
        }
    }

    pub fn job(self, id: u64, millis: u64) -> Job {
        let Self(worker, key) = self;
        let rest = r#""queue":"default","retry":true,"created_at":1700000000.5"#;
        let large = is_of_a_storm(id) && id % LARGE_ONE_IN == 7;
        let padding = if large {
            LARGE_BYTES
        } else if key >= LONG_LANES {
            LONG_LANE_BYTES
        } else {
            0
        };
        let more = if padding > 0 { format!(r#","{}""#, "x".repeat(padding)) } else { String::new() };
        let args = format!("[{key},{millis}{more}]");
        let job = Sidekiq::parse(format!(r#"{{"class":"{worker:?}","jid":"{id}","args":{args},{rest}}}"#)).unwrap();
        if worker == Worker::Remind { Sidekiq::delay(job, DELAY).unwrap() } else { job }
    }
}

/// A producer's ids start at a multiple of this, and the directed tests' are below it.
pub const IDS_OF_A_PRODUCER: u64 = 100_000_000;

/// Each process has this many ranges of ids: one for each worker, and the last for its permits.
const RANGES: u64 = 20;

/// The first id of a process's jobs for a worker, or with `None` of its permits.
pub fn first_id(process: u32, worker: Option<Worker>) -> u64 {
    (u64::from(process) * RANGES + worker.map_or(RANGES - 1, |worker| worker as u64)) * IDS_OF_A_PRODUCER
}

pub fn is_permit(job: u64) -> bool {
    job / IDS_OF_A_PRODUCER % RANGES == RANGES - 1
}

pub fn is_of_a_storm(job: u64) -> bool {
    job >= IDS_OF_A_PRODUCER
}

pub fn id_of(job: &Job) -> u64 {
    job.id().parse().unwrap()
}

pub fn finished_file(folder: &Path, job: u64) -> PathBuf {
    folder.join(format!("finished-{job}"))
}

pub fn finish(folder: &Path, job: u64) {
    std::fs::write(finished_file(folder, job), "").unwrap();
}

/// While this file exists, the limit function answers 1 for the account.
pub fn throttled_file(folder: &Path, account: u32) -> PathBuf {
    folder.join(format!("throttled-{account}"))
}

/// While this file exists, the limit function does not answer. It writes to the file to say so.
pub fn hanging_file(folder: &Path) -> PathBuf {
    folder.join("hanging")
}

async fn hang_while_told(file: &Path) {
    while let Ok(mut told) = std::fs::File::options().write(true).open(file) {
        told.write_all(b"hanging").unwrap();
        tokio::time::sleep(Duration::from_millis(50)).await;
    }
}

/// While this file exists, the health signal fails.
pub fn unhealthy_file(folder: &Path) -> PathBuf {
    folder.join("unhealthy")
}

pub fn rules(folder: &Path) -> Vec<Rule> {
    let rule = |worker: Worker| {
        let rule = Rule::worker(worker.name()).limit(worker.limit());
        if worker.recovers() && worker != Worker::Ledger { rule.recover(1000) } else { rule }
    };
    let key = |job: &Job| Ok(job.arg::<u32>(0)?.to_string());
    let keyed = |worker| rule(worker).key(key);
    let (failures, hold) = Worker::Call.held_after().unwrap();
    let (unhealthy, folder) = (unhealthy_file(folder), folder.to_owned());
    vec![
        Rule::group(ACCOUNTS).limit(ACCOUNTS_LIMIT).key_limit_with(move |job| {
            let throttled = throttled_file(&folder, job.arg(0).unwrap()).exists();
            let hanging = hanging_file(&folder);
            async move {
                hang_while_told(&hanging).await;
                Ok(if throttled { 1 } else { ACCOUNT_KEY_LIMIT })
            }
        }),
        keyed(Worker::Charge)
            .in_group(ACCOUNTS)
            .priority(|job| Ok([Priority::High, Priority::Low, Priority::Normal][(id_of(job) % 8).min(2) as usize]))
            .cost(|job| Ok(Worker::Charge.cost(id_of(job))))
            .rates(CHARGE_QUOTAS.map(Quota::rate)),
        // One job in eight has the name of the one before it.
        keyed(Worker::Refund)
            .in_group(ACCOUNTS)
            .unique(|job| Ok((id_of(job) - u64::from(id_of(job) % 8 == 7)).to_string()))
            .unique_while_running(true),
        keyed(Worker::Ordered).key_limit(1),
        rule(Worker::Plain).health(Duration::from_millis(200), move || {
            std::future::ready(Ok(if unhealthy.exists() { Health::Failing } else { Health::Healthy }))
        }),
        keyed(Worker::Shed).max_lane_backlog(30).max_backlog(100),
        rule(Worker::Solo),
        Rule::group(SHOP).limit(SHOP_LIMIT).key_limit(1),
        keyed(Worker::Import).in_group(SHOP).weight(3),
        keyed(Worker::Export).in_group(SHOP),
        rule(Worker::Tidy).in_group(SHOP),
        keyed(Worker::Prompt)
            .cost(|job| Ok(Worker::Prompt.cost(id_of(job))))
            .rates(PROMPT_QUOTAS.map(Quota::rate))
            .key_rate_with(|job| async move { Ok(Quota::of_tenant(job.arg(0)?).rate()) })
            .key_weight_with(|job| async move { Ok(1 + job.arg::<u32>(0)?) }),
        rule(Worker::Webhook)
            .key(|job| Ok((job.arg::<u32>(0)? % TENANTS).to_string()))
            .key_limit(3)
            .per("host", |host| host.key(|job| Ok((job.arg::<u32>(0)? / TENANTS).to_string())).limit(2))
            .slots(|job| Ok(Worker::Webhook.slots(id_of(job)))),
        keyed(Worker::Ledger).ordered(true),
        keyed(Worker::Call).key_limit(1).breaker(failures, hold),
        keyed(Worker::Reindex).unique(key).debounce(DELAY).max_delay(MAX_DELAY),
        keyed(Worker::Remind).unique(key),
    ]
}
