//! What to tell an operator about jobs that are set aside.

use std::time::Duration;

use super::{Named, Rough};

/// For a job's reason, such as `key failed: no argument 0`: its first words, and what they mean. `max_wait` is
/// that of its worker's rule, if that is known.
pub(crate) fn set_aside_because(reason: &str, max_wait: Option<Duration>) -> Option<(&str, String)> {
    let words = reason.split(':').next()?;
    if let ("waited too long", Some(wait)) = (words, max_wait.map(Rough)) {
        let meaning = format!(
            "it was parked for longer than its rule's `max_wait` of {wait}, so a replay may come straight back"
        );
        return Some((words, meaning));
    }
    let meaning = match words {
        "its process died" => "the process that ran it was killed or froze, so it may have done part of its work",
        "panicked" => "it panicked as it ran, so it may have done part of its work",
        "cancelled" => "it was cut short, as by a time-out or a shutdown, so it may have done part of its work",
        "recoveries used" => "it was cut short more often than its rule's `recover` allows",
        "never claimed" => {
            "it left its queue and no consumer claimed it: the queue was cleared, or a consumer died as it fetched \
             it, or one without the gate has run it"
        }
        "key failed" => "a function of its rule failed on it",
        "back offs used" => "it backed off more often than its rule's `max_back_offs` allows",
        "failed too often" => "it is ordered, and failed more often than its rule's `max_back_offs` allows",
        "waited too long" => "it was parked for longer than its rule's `max_wait`",
        "record lost" => "a repair found it, but no record of whether it had run",
        "undeliverable" => "the runner's adapter cannot push it",
        "undecodable" => "its entry in Redis is damaged, so it can only be purged",
        _ => return None,
    };
    Some((words, meaning.into()))
}

/// What to know before a replay of the jobs of a worker whose rule has a `max_wait`.
#[cfg(feature = "dashboard")]
pub(crate) fn may_come_back(worker: &str, max_wait: Duration) -> String {
    format!(
        "{} has a `max_wait` of {}. A replayed job goes to the back of its lane, and is set aside again unless it \
         starts in that time, so it may come straight back.",
        super::Word(worker),
        Rough(max_wait)
    )
}

/// The commands for the jobs that are set aside in this group, worker or key.
pub(crate) fn how_to_deal_with_set_aside(place: Named<'_>) -> String {
    format!(
        "`{}` says why, `{}` tries again, and `{}` discards",
        place.command("jobs", "--state set-aside"),
        place.command("replay", ""),
        place.command("purge", "--set-aside")
    )
}
