//! Keeps from the queue what rusty-sidekiq cannot read: it loses such a job as it fetches it.

use super::wire::{self, Fields, raw};

/// A field's name, and the JSON text that it should have.
pub(super) type Mend = (&'static str, String);

/// Mends the forms that Ruby accepts, and fills in what Sidekiq's own client would.
pub(super) fn mends(fields: &Fields, id: impl FnOnce() -> String, queue: &str) -> Vec<Mend> {
    let (missing, quoted) = (|name| raw(fields, name).is_none(), |text| serde_json::Value::String(text).to_string());
    let mut mends = Vec::new();
    mends.extend(missing("jid").then(|| ("jid", quoted(id()))));
    mends.extend(missing("queue").then(|| ("queue", quoted(queue.into()))));
    mends.extend(missing("created_at").then(|| ("created_at", wire::seconds(wire::now()))));
    // To Ruby, a `retry` of null is the worker's own setting, as `true` is to rusty-sidekiq.
    mends.extend(missing("retry").then(|| ("retry", "true".into())));
    mends.extend(whole_float(fields, "retry_count").map(|count| ("retry_count", count.to_string())));
    for name in ["retry_count", "retry_queue"].into_iter().filter(|name| raw(fields, name) == Some("false")) {
        mends.push((name, "null".into()));
    }
    mends
}

/// rusty-sidekiq writes every time as a float, and Sidekiq 8 takes only an integer for milliseconds.
pub(super) fn integer_times<'a>(fields: &'a Fields) -> impl Iterator<Item = Mend> + 'a {
    ["created_at", "failed_at", "retried_at"].into_iter().filter_map(|name| {
        let time = whole_float(fields, name).filter(|time| *time as f64 >= wire::LEAST_MILLIS)?;
        Some((name, time.to_string()))
    })
}

fn whole_float(fields: &Fields, name: &'static str) -> Option<u64> {
    raw(fields, name)?.strip_suffix(".0")?.parse().ok()
}

/// The fields that rusty-sidekiq reads, and what each must be.
const KINDS: [(&str, &str); 13] = [
    ("args", "JSON"),
    ("class", "a string"),
    ("queue", "a string"),
    ("jid", "a string"),
    ("retry", "true, false or a count"),
    ("retry_count", "a count"),
    ("retry_queue", "a string"),
    ("error_class", "a string"),
    ("error_message", "a string"),
    ("created_at", "a number"),
    ("enqueued_at", "a number"),
    ("failed_at", "a number"),
    ("retried_at", "a number"),
];

/// Has rusty-sidekiq read the job. serde's own messages are not passed on, as they quote values.
pub(super) fn check(json: &[u8]) -> Result<(), String> {
    if serde_json::from_slice::<sidekiq::Job>(json).is_ok() {
        return Ok(());
    }
    let fields = wire::fields(json)?;
    let blame = |(name, kind): (&'static str, &str)| {
        // Alone, a field that is readable fails only for the lack of the others.
        let alone = format!(r#"{{"{name}":{}}}"#, raw(&fields, name)?);
        let cause = match serde_json::from_str::<sidekiq::Job>(&alone).err()?.to_string() {
            error if error.starts_with("missing field") => return None,
            error if error.starts_with("recursion limit") => "is nested too deeply".into(),
            error if error.starts_with("number out of range") => "has a number that is too large".into(),
            error if error.starts_with("lone leading") || error.starts_with("unexpected end of hex") => {
                "has half of a surrogate pair".into()
            }
            _ => format!("is not {kind}"),
        };
        Some(format!("rusty-sidekiq cannot read its {name:?}: it {cause}"))
    };
    Err(KINDS.into_iter().find_map(blame).unwrap_or_else(|| "it lacks a field that rusty-sidekiq needs".into()))
}
