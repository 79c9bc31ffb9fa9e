//! Finds out which copies have left a queue, at a bounded cost however large its jobs are.
//!
//! A *sweep* reads the entries at the queue's fetch end, inside Redis, and downloads only their ids
//! and times. Ordinary jobs take one step. Large ones take many, which are paced, and meanwhile the
//! last finished sweep gives the answers.

use std::{
    collections::HashSet,
    time::{Duration, Instant},
};

use super::wire;
use crate::{BoxError, PushedCopy, adapters::connection::Connection};

/// How many entries a sweep reads. For a queue no longer, it is exact.
const SWEPT: u64 = 256;

/// In a longer queue, a copy is gone once all of those entries are this many milliseconds newer
/// than it, which allows for the producers' clocks.
const CLOCK_MARGIN: u64 = 5000;

/// A step ends with the entry that takes it past this many bytes.
const STEP_BYTES: u64 = 1 << 20;

/// How much one process has Redis read from one queue, which takes about 1% of Redis's time.
const BYTES_A_SECOND: f64 = (4 << 20) as f64;

/// What reading an entry costs beyond its size, in bytes.
const ENTRY_COST: u64 = 1024;

/// How far ahead of that pace the steps may get.
const BURST: Duration = Duration::from_secs(1);

/// As `locate.lua` returns it.
type Step = (u64, u64, u64, u64, Vec<(String, Vec<String>)>);

#[derive(Debug, Default)]
struct Sweep {
    /// In milliseconds on Redis's clock, rounded down to a second.
    began: u64,
    /// Whether it misses no entry that stays in the queue from its beginning to its end.
    whole: bool,
    /// The stamps and ids that it has read. An empty id stands for any.
    seen: HashSet<(u64, String)>,
    oldest: Option<u64>,
    read: u64,
    unread: u64,
    /// The queue's length at its last step.
    length: u64,
}

impl Sweep {
    fn has_seen(&self, copy: &PushedCopy) -> bool {
        [copy.id.clone(), String::new()].into_iter().any(|id| self.seen.contains(&(copy.stamp, id)))
    }

    /// A copy that was last pushed before this time, and that the sweep has not seen, has left the queue.
    fn reached(&self) -> Option<u64> {
        // A time ahead of Redis's own is from a wrong clock, and says nothing.
        let oldest = self.oldest.filter(|oldest| *oldest < self.began + 1000);
        Some(if self.whole { self.began } else { oldest? }.saturating_sub(CLOCK_MARGIN))
    }
}

/// What the sweeps say of a copy.
pub(super) enum Finding {
    /// It is in the queue, or may be.
    Present,
    /// The whole queue has just been read without it.
    Gone,
    /// It is gone, unless it has been put back at this time or later.
    GoneUnlessReturnedSince(u64),
    /// The queue's entries have no times to go by.
    Unknown,
}

/// What one process knows of one queue.
#[derive(Debug, Default)]
pub(super) struct Watch {
    under_way: Sweep,
    finished: Option<Sweep>,
    /// When the steps so far would end, if they kept the pace.
    paced_until: Option<Instant>,
}

impl Watch {
    /// Sweeps as far as the pace allows, and says what is known of each copy. `keys` are those of `locate.lua`.
    pub async fn look(
        &mut self,
        link: &Connection,
        keys: &[String; 2],
        copies: &[&PushedCopy],
    ) -> Result<Vec<Finding>, BoxError> {
        let (mut steps, mut exact) = (0, false);
        while self.paced_until.is_none_or(|until| until <= Instant::now() + BURST) {
            exact = self.step(link, keys).await?;
            steps += 1;
            if self.under_way.unread == 0 {
                self.finished = Some(std::mem::take(&mut self.under_way));
                break;
            }
        }
        if steps == 0 {
            // The gate takes an answer to mean that the queue can be reached.
            link.command::<u64>(redis::cmd("LLEN").arg(&keys[0])).await?;
        }
        Ok(copies.iter().map(|copy| self.finding(copy, exact)).collect())
    }

    fn finding(&self, copy: &PushedCopy, exact: bool) -> Finding {
        let unseen = |finished: &&Sweep| !finished.has_seen(copy) && !self.under_way.has_seen(copy);
        let Some(finished) = self.finished.as_ref().filter(unseen) else { return Finding::Present };
        match finished.reached() {
            _ if exact => Finding::Gone,
            Some(reached) if copy.pushed_by < reached => Finding::GoneUnlessReturnedSince(reached),
            Some(_) => Finding::Present,
            None => Finding::Unknown,
        }
    }

    /// Returns whether this one step read the whole queue.
    async fn step(&mut self, link: &Connection, keys: &[String; 2]) -> Result<bool, BoxError> {
        let (sweep, mut script) = (&mut self.under_way, redis::cmd("EVAL"));
        let begins = sweep.unread == 0;
        script.arg(include_str!("locate.lua")).arg(keys.len()).arg(keys).arg((SWEPT, STEP_BYTES));
        script.arg(if begins { SWEPT } else { sweep.unread }).arg(sweep.whole.then_some(sweep.length));
        let (seconds, length, unread, bytes, entries): Step = link.command(&script).await?;
        let read = entries.len() as u64;

        let cost = Duration::from_secs_f64((bytes + ENTRY_COST * read) as f64 / BYTES_A_SECOND);
        self.paced_until = self.paced_until.max(Some(Instant::now())).map(|from| from + cost);
        if begins {
            (sweep.began, sweep.whole) = (seconds * 1000, true);
        }
        (sweep.read, sweep.unread, sweep.length) = (sweep.read + read, unread, length);
        // Stepping back whenever the queue grows could last for ever.
        sweep.whole &= length <= SWEPT && sweep.read <= 2 * SWEPT;
        for (id, times) in entries {
            for time in times.iter().filter_map(|time| time.parse().ok()) {
                sweep.seen.extend(wire::stamp_in(time).map(|stamp| (stamp, id.clone())));
                sweep.oldest = sweep.oldest.into_iter().chain([wire::millis(time)]).min();
            }
        }
        Ok(read == length)
    }
}
