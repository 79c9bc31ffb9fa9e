//! The converter from storage formats 1 and 2. Nothing outside this folder and `lua/convert` knows them.
//!
//! It goes a group at a time, in short steps. Each step is one script, and Redis keeps how far the work has come.
//! So it can be killed anywhere and run again, and converters that run at once share the work.

mod rule;

use std::{collections::BTreeSet, time::Duration};

use futures_util::{StreamExt, stream};

use self::rule::OldRule;
use crate::{
    protocol::{
        Store,
        fleet::older::{Answers, Stepped},
        group::GroupStore,
        ids::identity,
    },
    redis::Failure,
};

/// More would only make other callers of the same Redis wait longer.
const GROUPS_AT_ONCE: usize = 4;

/// Converts the registry's groups and these `others`, and opens the fleet. Its conversion must have begun.
pub(crate) async fn convert(store: &Store, others: BTreeSet<String>, lease: Duration) -> Result<(), Failure> {
    let groups = &store.registry().await?.groups | &others;
    let converting = groups.into_iter().map(|group| convert_group(store.group(&group), group, lease));
    // A group whose shard is away holds up no other.
    let results: Vec<_> = stream::iter(Vec::from_iter(converting)).buffer_unordered(GROUPS_AT_ONCE).collect().await;
    results.into_iter().collect::<Result<(), _>>()?;
    store.finish_conversion().await
}

async fn convert_group(store: GroupStore, group: String, lease: Duration) -> Result<(), Failure> {
    let mut answers = Answers::default();
    loop {
        let stepped: Stepped<OldRule> = store.convert_step(&answers, lease.as_millis() as u64).await?;
        if stepped.unreadable > 0 {
            let records = stepped.unreadable;
            log!(error, group, records, "damaged records could not be converted; run `jobgate doctor --repair`");
        }
        if stepped.done {
            return Ok(());
        }
        answers = answer(&store, &group, stepped, answers).await?;
    }
}

/// Works out what a step has asked for. It may ask in parts, so the `earlier` answers stay until it asks for nothing.
async fn answer(
    store: &GroupStore,
    group: &str,
    asked: Stepped<OldRule>,
    earlier: Answers,
) -> Result<Answers, Failure> {
    if asked.rules.is_empty() && asked.entries.is_empty() && asked.chunk.is_none() {
        return Ok(Answers::default());
    }
    let mut answers = earlier;
    for (id, rule, mapping) in asked.rules {
        answers.versions.insert(id.clone(), rule.version(&id, &mapping));
    }
    for (holder, worker, entry) in asked.entries {
        answers.identities.insert(holder, entry.open(&worker).map(|(job, _)| identity(&job)).unwrap_or_default());
    }
    if let Some(record) = asked.chunk {
        answers.entries = store.entries_to_convert(&record).await?.unwrap_or_else(|why| {
            log!(error, group, jobs = record.jobs(), "a chunk of parked jobs {why}, and is left out of the conversion");
            Vec::new()
        });
        answers.chunk = Some(record);
    }
    Ok(answers)
}
