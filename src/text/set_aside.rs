//! What to tell an operator about jobs that are set aside.

use super::Named;

/// For a job's reason, such as `key failed: no argument 0`: its first words, and what they mean.
pub(crate) fn set_aside_because(reason: &str) -> Option<(&str, &'static str)> {
    let words = reason.split(':').next()?;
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
    Some((words, meaning))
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
