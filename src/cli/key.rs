//! One key, such as a tenant, in every group.

use futures_util::future::try_join_all;
use serde::Serialize;

use super::{
    Stop,
    args::Place,
    say,
    show::{KEY_HEADINGS, controls_set, json, key_row, label, table},
};
use crate::{
    FoundKey, Gate, ScopeStatus,
    text::{Likeness, Wanted, Word, how_to_deal_with_set_aside},
};

/// How many keys are read at once.
const AT_ONCE: usize = 50;

#[derive(Serialize)]
struct InGroup {
    group: String,
    #[serde(flatten)]
    key: ScopeStatus,
}

pub(super) async fn show(gate: &Gate, text: &str, count: usize, as_json: bool) -> Result<(), Stop> {
    let mut search = gate.search_keys(text, count.saturating_add(1)).await?;
    // `acme` may be `acme` in one group and `tenant/acme` in another, and is then not `acme-labs`.
    let likeness = |found: &FoundKey| Wanted::new(text).likeness(&found.key);
    let best = search.found.first().and_then(likeness).map(|best| best.max(Likeness::WholePart));
    search.found.retain(|found| likeness(found) <= best);
    let more = search.found.len() > count;
    search.found.truncate(count);
    let mut rows = Vec::new();
    for some in search.found.chunks(AT_ONCE) {
        let read = some.iter().map(async |found| {
            let key = Place::of(found).scope(gate).status().await?;
            Ok::<_, Stop>(InGroup { group: found.group.clone(), key })
        });
        rows.extend(try_join_all(read).await?);
    }
    for group in &search.unreachable {
        eprintln!("jobgate: warning: the Redis of {} does not answer, so it is left out", Word(group));
    }
    if search.cut_short {
        eprintln!(
            "jobgate: warning: there are too many keys to read them all; only a key given exactly is sure to be found"
        );
    }
    if as_json {
        return say(json(&rows));
    }
    if matches!(best, None | Some(Likeness::Close)) {
        say(format_args!("{} is idle: no group has a job or a control for such a key.", Word(text)))?;
        if rows.is_empty() {
            return Ok(());
        }
        say("These keys are close to it:\n")?;
    }
    let row = |of: &InGroup| [vec![Word(&of.group).to_string()], key_row(&of.key)].concat();
    say(table(&[&["GROUP"], &KEY_HEADINGS[..]].concat(), rows.iter().map(row)))?;
    let named = rows.iter().map(|of| (format!("{} {}", Word(&of.group), label(&of.key)), &of.key));
    let set_aside = search.found.iter().filter(|found| found.set_aside > 0).map(|found| {
        let place = Place::of(found);
        format!("{place} has {} set aside: {}.", found.set_aside, how_to_deal_with_set_aside(place.named()))
    });
    let notes =
        controls_set(named).into_iter().chain(set_aside).chain(more.then(|| "More keys match; -n shows more.".into()));
    notes.into_iter().try_for_each(|note| say(format_args!("\n{note}")))
}
