//! Following flag sources, and letting workers out of the gate once nothing holds them there.

use std::{
    collections::{BTreeSet, HashMap},
    sync::Arc,
    time::Duration,
};

use tokio::{sync::Mutex, time::Instant};

use super::{
    PASS, every,
    leader::Leader,
    summaries::{RECENT, Summaries},
};
use crate::{
    Error, FlagSource, Flags, Gate, GroupStatus, ScopeStatus,
    guard::guarded,
    protocol::fleet::registry::{Flagged, Registry},
    redis::with_timeout,
    runtime::core::Core,
};

/// A worker stays flagged at least this many milliseconds, for its control to be written. So a
/// glance that is `RECENT` was taken after it was flagged.
const LEAST_FLAGGED: u64 = RECENT.as_millis() as u64;

/// Redis is compared with a source this often, in case something else has changed its flags.
const COMPARE_EVERY: Duration = Duration::from_secs(10);

type ByWorker = HashMap<String, Flags>;

fn flagged(view: &Registry) -> impl Iterator<Item = (&String, u64)> {
    view.flagged.iter().filter_map(|(worker, flagged)| match flagged {
        Flagged::Since(since) => Some((worker, *since)),
        Flagged::Until(_) => None,
    })
}

/// The groups that have a flagged worker, as of `age` ago or later.
async fn flagged_groups(
    core: &Core,
    summaries: &Summaries,
    view: &Registry,
    age: Duration,
) -> Vec<Result<Arc<GroupStatus>, Error>> {
    let groups: BTreeSet<_> = flagged(view).filter_map(|(worker, _)| view.workers.get(worker)).collect();
    summaries.statuses(core, view, &Vec::from_iter(groups), age).await
}

/// A flagged worker stays gated until it has no control, and its lanes are empty.
pub(super) async fn unflag_idle(core: &Core, summaries: &Summaries, age: Duration) -> Result<(), Error> {
    let controlled = |of: &ScopeStatus| of.override_limit.is_some() || of.rate_is_override || !of.flags.is_empty();
    let (view, mut result) = (core.view.load_full(), Ok(()));
    let began = core.store.now();
    for group in flagged_groups(core, summaries, &view, age).await {
        let Ok(group) = group.map_err(|error| result = Err(error)) else { continue };
        for worker in &group.workers {
            if let Some(&Flagged::Since(since)) = view.flagged.get(&worker.name)
                && !(controlled(worker) || controlled(&group.total))
                && worker.parked + worker.ready == 0
                && since + LEAST_FLAGGED < began
            {
                core.store.unflag(&worker.name, since).await?;
            }
        }
    }
    result
}

/// Follows a source, whenever it is this loop's turn to. It never returns.
pub(super) async fn follow(gate: &Gate, summaries: &Summaries, source: &dyn FlagSource) {
    let leader = Leader::new(gate.core.clone(), format!("flags:{}", source.name()));
    let chore = format!("apply the flags from {}, so the last ones stay in force", source.name());
    let follow = || async {
        let applied = Mutex::new(None);
        let turn = || async {
            keep_up(gate, summaries, source, &mut *applied.lock().await).await.inspect_err(|_| leader.failed())
        };
        every(PASS, &chore, turn).await;
    };
    leader.share(follow).await;
}

/// Makes the stored flags those of a source.
pub(super) async fn apply(gate: &Gate, summaries: &Summaries, source: &dyn FlagSource) -> Result<(), Error> {
    keep_up(gate, summaries, source, &mut None).await
}

/// Reads a source, and writes what has changed. `applied` is when Redis was last compared with the
/// source, and the flags that it has had since.
async fn keep_up(
    gate: &Gate,
    summaries: &Summaries,
    source: &dyn FlagSource,
    applied: &mut Option<(Instant, ByWorker)>,
) -> Result<(), Error> {
    let (timeout, name) = (gate.core.settings.timeout, source.name());
    let read = guarded(timeout * 3, with_timeout(timeout, async { source.flags().await })).await;
    let wanted = read.map_err(|error| Error::Unavailable(format!("the flag source {name} failed: {error}")))?;
    let mut age = Duration::ZERO;
    if let Some((compared, known)) = applied.take() {
        write_difference(gate, &name, &known, &wanted).await?;
        if compared.elapsed() < COMPARE_EVERY {
            *applied = Some((compared, wanted));
            return Ok(());
        }
        age = RECENT;
    }

    let (view, mut stored, mut result) = (gate.core.read_view().await?, ByWorker::new(), Ok(()));
    for group in flagged_groups(&gate.core, summaries, &view, age).await {
        let Ok(group) = group.map_err(|error| result = Err(error)) else { continue };
        for worker in &group.workers {
            let flag = worker.flags.iter().find(|flag| flag.source == name);
            stored.extend(flag.map(|flag| (worker.name.clone(), Flags { defer: flag.defer, drop: flag.drop })));
        }
    }
    result.and(write_difference(gate, &name, &stored, &wanted).await)?;
    *applied = Some((Instant::now(), wanted));
    Ok(())
}

async fn write_difference(gate: &Gate, name: &str, stored: &ByWorker, wanted: &ByWorker) -> Result<(), Error> {
    let (gate, mut result) = (gate.acting_as(name, ""), Ok(()));
    for worker in wanted.keys().chain(stored.keys()).collect::<BTreeSet<_>>() {
        let [want, have] = [wanted, stored].map(|flags| flags.get(worker).copied().unwrap_or_default());
        let write = async {
            // A drop is set first and cleared last, so that no job slips through in between.
            if want.drop && !have.drop {
                gate.set_drop(worker, name, true).await?;
            }
            if want.defer != have.defer {
                gate.set_defer(worker, name, want.defer).await?;
            }
            if have.drop && !want.drop {
                gate.set_drop(worker, name, false).await?;
            }
            Ok(())
        };
        match write.await {
            Err(error @ (Error::Setting { .. } | Error::TooLarge { .. })) => {
                log!(warn, source = name, %error, "a flag is ignored")
            }
            written => result = result.and(written),
        }
    }
    result
}
