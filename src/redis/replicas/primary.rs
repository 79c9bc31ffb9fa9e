//! How many replicas one primary's writes wait for, as its replicas come, go and fall behind.

use std::time::{Duration, Instant};

use redis::Value;

/// For how long writes wait for a replica that has left or stopped confirming them. It may have been promoted,
/// or be about to be. This is within the default patience, so no enqueue fails for a replica's death.
pub(super) const GRACE: Duration = Duration::from_secs(3);

/// A replica reports to its primary every second. One whose last report is more seconds old than this is silent.
const LONGEST_LAG: u32 = 2;

/// A replica that reports, and is too far behind to confirm a write within the grace, is left out for this long.
const LEFT_OUT_FOR: Duration = Duration::from_secs(30);

/// What a server says in `INFO replication`.
#[derive(Default)]
pub(super) struct Report {
    pub id: String,
    pub is_primary: bool,
    /// Redis keeps a replication backlog from its first replica until an hour after its last.
    pub has_had_replicas: bool,
    pub online: u32,
    /// Those of the replicas online that are not silent.
    responsive: u32,
}

impl Report {
    pub fn read(reply: Value) -> Self {
        let (text, mut report) = (redis::from_redis_value::<String>(reply).unwrap_or_default(), Self::default());
        for field in text.lines().filter_map(|line| line.split_once(':')) {
            match field {
                ("master_replid", id) => report.id = id.into(),
                ("role", role) => report.is_primary = role == "master",
                ("repl_backlog_active" | "connected_slaves", count) => report.has_had_replicas |= count != "0",
                (name, replica) if name.starts_with("slave") && replica.contains("state=online") => {
                    let lag = replica.split(',').find_map(|part| part.strip_prefix("lag=")?.parse::<u32>().ok());
                    report.online += 1;
                    report.responsive += u32::from(lag.is_none_or(|lag| lag <= LONGEST_LAG));
                }
                _ => {}
            }
        }
        report
    }
}

pub(super) struct Primary {
    /// How many replicas must have a write.
    pub expected: u32,
    pub heard_at: Instant,
    /// When too few replicas were first and last seen.
    shortage: Option<(Instant, Instant)>,
    /// How many replicas kept up when others were left out, and when that was.
    keeping_up: Option<(u32, Instant)>,
}

impl Primary {
    pub fn new() -> Self {
        Self { expected: 0, heard_at: Instant::now(), shortage: None, keeping_up: None }
    }

    /// Takes a report, and returns how many replicas keep up.
    pub fn observe(&mut self, report: &Report) -> u32 {
        let most = self.keeping_up.filter(|(_, since)| since.elapsed() < LEFT_OUT_FOR).map(|(count, _)| count);
        let able = report.responsive.min(most.unwrap_or(u32::MAX));
        (self.expected, self.heard_at) = (self.expected.max(able), Instant::now());
        if able < self.expected {
            self.fall_short(able, report, Duration::ZERO);
        }
        able
    }

    /// Whether a write counts, which `confirmed` replicas have after it waited up to `waited` for `asked` of them.
    pub fn accepts(&mut self, report: &Report, asked: u32, confirmed: u32, waited: Duration) -> bool {
        self.observe(report);
        if confirmed < self.expected.min(asked) {
            self.fall_short(confirmed, report, waited);
        } else if confirmed >= self.expected {
            self.shortage = None;
        }
        confirmed >= self.expected
    }

    fn fall_short(&mut self, remaining: u32, report: &Report, waited: Duration) {
        // A time in which nothing was heard does not count: the primary may have been frozen, and replaced.
        let unbroken = self.shortage.filter(|(_, last)| last.elapsed() < GRACE + waited);
        let since = unbroken.map_or_else(Instant::now, |(since, _)| since);
        self.shortage = Some((since, Instant::now()));
        if since.elapsed() >= GRACE {
            log!(warn, remaining, "a replica of the state Redis is gone or behind, and writes no longer wait for it");
            (self.expected, self.shortage) = (remaining, None);
            if report.responsive > remaining {
                self.keeping_up = Some((remaining, Instant::now()));
            }
        }
    }
}
