//! The workers that the child processes run: their rules, and what those promise.
//!
//! `scripts/rolling` also compiles this file against the first release, so it uses only what that has.

use std::{
    io::Write,
    path::{Path, PathBuf},
};

use jobgate::{Health, Job, Rule, Sidekiq};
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
}

impl Worker {
    pub const IN_STORM: [Self; 8] =
        [Self::Charge, Self::Refund, Self::Ordered, Self::Plain, Self::Shed, Self::Import, Self::Export, Self::Tidy];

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
        }
    }

    pub fn recovers(self) -> bool {
        matches!(self, Self::Charge | Self::Refund | Self::Ordered | Self::Import | Self::Export)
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
            Worker::Ordered => vec![own, (Semaphore::Key(self), 1)],
            Worker::Import | Worker::Export => {
                vec![(Semaphore::Shop, SHOP_LIMIT), own, (Semaphore::Customer(self.1), 1)]
            }
            Worker::Tidy => vec![(Semaphore::Shop, SHOP_LIMIT), own],
            Worker::Plain | Worker::Shed | Worker::Solo => vec![own],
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
        Sidekiq::parse(format!(r#"{{"class":"{worker:?}","jid":"{id}","args":{args},{rest}}}"#)).unwrap()
    }
}

/// A producer's ids start at a multiple of this, and the directed tests' are below it.
pub const IDS_OF_A_PRODUCER: u64 = 100_000_000;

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
        tokio::time::sleep(std::time::Duration::from_millis(50)).await;
    }
}

/// While this file exists, the health signal fails.
pub fn unhealthy_file(folder: &Path) -> PathBuf {
    folder.join("unhealthy")
}

pub fn rules(folder: &Path) -> Vec<Rule> {
    rules_with(folder, |rule, _| rule)
}

/// `more` adds to each worker's rule.
pub fn rules_with(folder: &Path, more: fn(Rule, Worker) -> Rule) -> Vec<Rule> {
    let rule = |worker: Worker| {
        let rule = more(Rule::worker(worker.name()).limit(worker.limit()), worker);
        if worker.recovers() { rule.recover(1000) } else { rule }
    };
    let keyed = |worker| rule(worker).key(|job| Ok(job.arg::<u32>(0)?.to_string()));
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
        keyed(Worker::Charge).in_group(ACCOUNTS),
        keyed(Worker::Refund).in_group(ACCOUNTS),
        keyed(Worker::Ordered).key_limit(1),
        rule(Worker::Plain).health(std::time::Duration::from_millis(200), move || {
            std::future::ready(Ok(if unhealthy.exists() { Health::Failing } else { Health::Healthy }))
        }),
        keyed(Worker::Shed).max_lane_backlog(30).max_backlog(100),
        rule(Worker::Solo),
        Rule::group(SHOP).limit(SHOP_LIMIT).key_limit(1),
        keyed(Worker::Import).in_group(SHOP),
        keyed(Worker::Export).in_group(SHOP),
        rule(Worker::Tidy).in_group(SHOP),
    ]
}
