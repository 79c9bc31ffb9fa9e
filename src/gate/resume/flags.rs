//! Following flag sources, and letting workers out of the gate once nothing holds them there.

use std::collections::{BTreeSet, HashMap};

use tokio::{sync::Mutex, time::Instant};

use super::{PASS, every};
use crate::{
    Error, FlagSource, Flags, Gate, GroupStatus, ScopeStatus,
    gate::{core::Core, guard::guarded},
    link::with_timeout,
    store::registry::{Flagged, Registry},
};

/// A worker stays flagged at least this many milliseconds, for its control to be written.
const LEAST_FLAGGED: u64 = 2000;

type ByWorker = HashMap<String, Flags>;

fn flagged(view: &Registry) -> impl Iterator<Item = (&String, u64)> {
    view.flagged.iter().filter_map(|(worker, flagged)| match flagged {
        Flagged::Since(since) => Some((worker, *since)),
        Flagged::Until(_) => None,
    })
}

/// The groups that have a flagged worker.
async fn flagged_groups(core: &Core, view: &Registry) -> Vec<Result<GroupStatus, Error>> {
    let groups: BTreeSet<_> = flagged(view).filter_map(|(worker, _)| view.workers.get(worker)).collect();
    let statuses: Vec<_> = groups.into_iter().map(|group| core.group_status(view, group)).collect();
    futures_util::future::join_all(statuses).await
}

/// A flagged worker stays gated until it has no control, and its lanes are empty.
pub(super) async fn unflag_idle(core: &Core) -> Result<(), Error> {
    let controlled = |of: &ScopeStatus| of.override_limit.is_some() || of.rate_is_override || !of.flags.is_empty();
    let (view, mut result) = (core.view.load_full(), Ok(()));
    for group in flagged_groups(core, &view).await {
        let Ok(group) = group.map_err(|error| result = Err(error)) else { continue };
        for worker in &group.workers {
            if let Some(&Flagged::Since(since)) = view.flagged.get(&worker.name)
                && !(controlled(worker) || controlled(&group.total))
                && worker.parked + worker.ready == 0
                && since + LEAST_FLAGGED < core.store.now()
            {
                core.store.unflag(&worker.name, since).await?;
            }
        }
    }
    result
}

pub(super) async fn follow(gate: &Gate, source: &dyn FlagSource) {
    let applied = Mutex::new(None::<(Instant, ByWorker)>);
    let chore = format!("apply the flags from {}, so the last ones stay in force", source.name());
    every(PASS, &chore, || async {
        // Redis is compared with the source when that changes, and every ten seconds besides.
        let mut applied = applied.lock().await;
        let known = applied.take().filter(|(at, _)| at.elapsed() < PASS * 10);
        let flags = apply(gate, source, known.as_ref().map(|(_, flags)| flags)).await?;
        *applied = known.filter(|(_, known)| *known == flags).or(Some((Instant::now(), flags)));
        Ok(())
    })
    .await;
}

/// Reads a source and, unless it says what is `known` to be stored, writes what differs.
pub(super) async fn apply(gate: &Gate, source: &dyn FlagSource, known: Option<&ByWorker>) -> Result<ByWorker, Error> {
    let (core, name) = (&gate.core, source.name());
    let read =
        guarded(core.settings.timeout * 3, with_timeout(core.settings.timeout, async { source.flags().await })).await;
    let wanted = read.map_err(|error| Error::Unavailable(format!("the flag source {name} failed: {error}")))?;
    if known == Some(&wanted) {
        return Ok(wanted);
    }

    let (view, mut stored, mut result) = (core.read_view().await?, ByWorker::new(), Ok(()));
    for group in flagged_groups(core, &view).await {
        let Ok(group) = group.map_err(|error| result = Err(error)) else { continue };
        for worker in group.workers {
            let flag = worker.flags.iter().find(|flag| flag.source == name);
            stored.extend(flag.map(|flag| (worker.name.clone(), Flags { defer: flag.defer, drop: flag.drop })));
        }
    }
    let gate = gate.acting_as(&name, "");
    for worker in wanted.keys().chain(stored.keys()).collect::<BTreeSet<_>>() {
        let [want, have] = [&wanted, &stored].map(|flags| flags.get(worker).copied().unwrap_or_default());
        let write = async {
            // A drop is set first and cleared last, so that no job slips through in between.
            if want.drop && !have.drop {
                gate.set_drop(worker, &name, true).await?;
            }
            if want.defer != have.defer {
                gate.set_defer(worker, &name, want.defer).await?;
            }
            if have.drop && !want.drop {
                gate.set_drop(worker, &name, false).await?;
            }
            Ok(())
        };
        match write.await {
            Err(error @ (Error::Setting { .. } | Error::TooLarge { .. })) => {
                tracing::warn!(source = name, %error, "a flag is ignored")
            }
            written => result = result.and(written),
        }
    }
    result.map(|()| wanted)
}
