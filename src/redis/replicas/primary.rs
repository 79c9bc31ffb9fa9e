//! How many replicas one primary's writes wait for, as its replicas come, go and fall behind.

use std::time::{Duration, Instant};

use redis::Value;

/// For how long writes wait for a replica that has left or stopped confirming them. It may have been promoted,
/// or be about to be. This is within the default patience, so no enqueue fails for a replica's death.
pub(super) const GRACE: Duration = Duration::from_secs(3);

/// A replica reports to its primary every second. One whose last report is more seconds old than this is silent.
const LONGEST_LAG: u64 = 2;

/// A replica that reports, and is too far behind to confirm a write within the grace, is left out for up to this long.
const LEFT_OUT_FOR: Duration = Duration::from_secs(30);

/// What a server says in `INFO replication`.
#[derive(Default)]
pub(super) struct Report {
    pub id: String,
    pub is_primary: bool,
    /// Redis keeps a replication backlog from its first replica until an hour after its last.
    pub has_had_replicas: bool,
    pub online: u32,
    /// How many bytes it has sent for replication.
    offset: u64,
    /// How many of those each replica has, of the replicas online that are not silent.
    responsive: Vec<u64>,
}

impl Report {
    pub fn read(reply: Value) -> Self {
        let (text, mut report) = (redis::from_redis_value::<String>(reply).unwrap_or_default(), Self::default());
        for field in text.lines().filter_map(|line| line.split_once(':')) {
            match field {
                ("master_replid", id) => report.id = id.into(),
                ("master_repl_offset", offset) => report.offset = offset.parse().unwrap_or(0),
                ("role", role) => report.is_primary = role == "master",
                ("repl_backlog_active" | "connected_slaves", count) => report.has_had_replicas |= count != "0",
                (name, replica) if name.starts_with("slave") && replica.contains("state=online") => {
                    let number = |name| replica.split(',').find_map(|part| part.strip_prefix(name)?.parse().ok());
                    report.online += 1;
                    if number("lag=").is_none_or(|lag| lag <= LONGEST_LAG) {
                        report.responsive.push(number("offset=").unwrap_or(u64::MAX));
                    }
                }
                _ => {}
            }
        }
        report
    }
}

/// The last time that replicas were left out for being behind.
struct LeftOut {
    at: Instant,
    /// How many others kept up.
    keeping_up: u32,
    /// A replica that reaches this offset has caught up, and is waited for again. There is none if replicas were
    /// left out shortly before too, because one that is always slow would stall the writes each time.
    caught_up_at: Option<u64>,
}

impl LeftOut {
    fn count_able(&self, report: &Report) -> u32 {
        let has_caught_up = |offset: &&u64| self.caught_up_at.is_some_and(|least| **offset >= least);
        self.keeping_up.max(report.responsive.iter().filter(has_caught_up).count() as u32)
    }
}

pub(super) struct Primary {
    /// How many replicas must have a write.
    pub expected: u32,
    pub heard_at: Instant,
    /// When too few replicas were first and last seen.
    shortage: Option<(Instant, Instant)>,
    left_out: Option<LeftOut>,
}

impl Primary {
    pub fn new() -> Self {
        Self { expected: 0, heard_at: Instant::now(), shortage: None, left_out: None }
    }

    /// Takes a report, and returns how many replicas keep up.
    pub fn observe(&mut self, report: &Report) -> u32 {
        let left_out = self.left_out.as_ref().filter(|left_out| left_out.at.elapsed() < LEFT_OUT_FOR);
        let able =
            left_out.map_or(u32::MAX, |left_out| left_out.count_able(report)).min(report.responsive.len() as u32);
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
            if report.responsive.len() as u32 > remaining {
                let is_first = self.left_out.as_ref().is_none_or(|last| last.at.elapsed() > 2 * LEFT_OUT_FOR);
                let caught_up_at = is_first.then_some(report.offset);
                self.left_out = Some(LeftOut { at: Instant::now(), keeping_up: remaining, caught_up_at });
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn report(primary: u64, replica: u64) -> Report {
        let text = format!("role:master\r\nslave0:state=online,offset={replica},lag=0\r\nmaster_repl_offset:{primary}");
        Report::read(Value::SimpleString(text))
    }

    /// A write goes unconfirmed for the whole grace.
    fn give_up(primary: &mut Primary, report: &Report) {
        primary.shortage = Some((Instant::now() - GRACE, Instant::now()));
        assert!(primary.accepts(report, 1, 0, Duration::ZERO));
    }

    #[test]
    fn a_replica_that_fell_behind_is_waited_for_as_soon_as_it_has_caught_up_unless_it_keeps_falling_behind() {
        let mut primary = Primary::new();
        assert_eq!(primary.observe(&report(100, 100)), 1);
        give_up(&mut primary, &report(200, 100));
        assert_eq!((primary.observe(&report(300, 150)), primary.expected), (0, 0));
        // Between two of its reports, a replica that keeps up is always a little behind.
        assert_eq!((primary.observe(&report(400, 350)), primary.expected), (1, 1));

        give_up(&mut primary, &report(500, 400));
        assert_eq!(primary.observe(&report(500, 500)), 0);
        primary.left_out.as_mut().unwrap().at -= LEFT_OUT_FOR;
        assert_eq!(primary.observe(&report(600, 500)), 1);
    }
}
