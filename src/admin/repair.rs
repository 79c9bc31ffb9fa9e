//! Finding damage to the stored state, and mending it.

use std::collections::{BTreeMap, BTreeSet};

use indexmap::IndexSet;
use serde::Serialize;

use crate::{
    Audit, Error, GateBuilder, Level,
    gate::Gate,
    protocol::{
        Store,
        call::op::Op,
        fleet::registry::{Flagged, Registry},
        ids::{LaneId, LimitId},
        reports::repair::{Case, Damage, Mending},
    },
    redis::Failure,
    text::{Key, Plain, Word},
};

/// What one pass of a repair rebuilds may have keys that its survey did not find, so it goes on for up to this many.
const PASSES: usize = 3;

/// How many places a line names for its kind of fault.
const CASES_NAMED: usize = 5;

/// What [`Gate::repair`] did.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Repair {
    /// The faults that it mended, a line for each kind in each group.
    pub mended: Vec<String>,
    /// What it could not bring back, likewise.
    pub lost: Vec<String>,
}

/// Such as `key acme has 3, but should have 2`.
fn in_words(case: &Case) -> String {
    let of_limit = |limit: &LimitId| match limit.level() {
        Level::Group => "the group".into(),
        Level::Key => format!("key {}", Key { per: limit.per(), key: &limit.name() }),
        _ => format!("worker {}", Word(&limit.name())),
    };
    let of_lane = |lane: &LaneId| {
        let keys = lane.key().map(LimitId::key).into_iter().chain(lane.further_limits());
        keys.fold(format!("worker {}", Word(lane.worker())), |words, key| format!("{words} {}", of_limit(&key)))
    };
    let place = case.lane.as_ref().map(of_lane).or(case.limit.as_ref().map(of_limit)).unwrap_or_default();
    match case.stored.zip(case.found).filter(|(stored, found)| stored != found) {
        Some((stored, found)) => format!("{place} has {stored}, but should have {found}"),
        None => place,
    }
}

/// A line for each kind of fault or loss, with the first places at which it was found.
fn lines(group: &str, counts: BTreeMap<String, u64>, cases: &[Case]) -> impl Iterator<Item = String> {
    counts.into_iter().map(move |(text, count)| {
        let times = if count == 1 { String::new() } else { format!(" ({count} times)") };
        let places = IndexSet::<_>::from_iter(cases.iter().filter(|case| case.fault == text).map(in_words));
        let more = if places.len() > CASES_NAMED { "; and more" } else { "" };
        let named = Vec::from_iter(places.into_iter().take(CASES_NAMED)).join("; ");
        format!("{}: {text}{times}{}{named}{more}", Word(group), if named.is_empty() { "" } else { ": " })
    })
}

/// The group's workers that the registry lacks, and those that it should have flagged.
fn unlisted<'a>(view: &Registry, damage: &'a mut Damage) -> [Vec<&'a str>; 2] {
    let is_flagged = |worker| matches!(view.flagged.get(worker), Some(Flagged::Since(_)));
    let (mut missing, mut unflagged) = (Vec::new(), Vec::new());
    for (worker, needs_flag) in &damage.workers {
        missing.extend((!view.workers.contains_key(worker)).then_some(&**worker));
        unflagged.extend((*needs_flag && !is_flagged(worker)).then_some(&**worker));
    }
    for (fault, workers) in
        [("a worker missing from the registry", &missing), ("a flag missing from the registry", &unflagged)]
    {
        damage.faults.extend((!workers.is_empty()).then(|| (fault.into(), workers.len() as u64)));
    }
    [missing, unflagged]
}

/// Whether Redis answered, and the state was not what the script or its caller could read.
fn is_damage(failure: &Failure) -> bool {
    failure.is("WRONGTYPE") || failure.is("ERR") || failure.message.contains("reply cannot be read")
}

impl Repair {
    async fn clear_registry(store: &Store) -> Result<Self, Error> {
        let mut repair = Self::default();
        if store.clear_foreign_registry().await? {
            repair.mended.push("a registry of the wrong type, which is kept with `damaged` in its name".into());
        }
        Ok(repair)
    }
}

impl GateBuilder {
    /// The first step of a [repair](Gate::repair), for a gate that cannot connect because another kind of value has
    /// replaced the registry of workers. That value is kept under another name. Otherwise it changes nothing.
    ///
    /// If the future is dropped, call it again.
    pub async fn repair_registry(&self) -> Result<Repair, Error> {
        Repair::clear_registry(&self.store()?).await
    }
}

impl Gate {
    /// Finds what a [`repair`](Self::repair) would mend, and changes nothing. It reads a page at a time, so it is safe
    /// on a running fleet. Dropping the future has no effect.
    pub async fn audit(&self) -> Result<Audit, Error> {
        let mut audit = Audit { warnings: self.core.store.check_server().await?, ..Audit::default() };
        let survey = match self.core.store.survey().await {
            Err(failure) if failure.is("NOPERM") || failure.is("ERR") => {
                audit.warnings.push(format!("hidden jobs and groups could not be looked for: {failure}"));
                None
            }
            survey => Some(survey?),
        };
        let view = self.core.read_view().await?;
        let (no_keys, mut found) = (BTreeSet::new(), Vec::new());
        for group in BTreeSet::from_iter(view.groups.iter().chain(survey.iter().flat_map(BTreeMap::keys))) {
            let keys = survey.as_ref().and_then(|survey| survey.get(group)).unwrap_or(&no_keys);
            match self.mend(&view, group, keys, true).await {
                Err(failure) if is_damage(&failure) => {
                    let cause = Plain(&failure.message);
                    audit.faults.push(format!("{}: its state cannot be read: {cause}", Word(group)));
                }
                damage => found.push((group, damage?)),
            }
        }
        // A control is set after its flag, so the registry has to be read after the groups.
        let registry = self.core.store.registry().await?;
        for (group, mut damage) in found {
            unlisted(&registry, &mut damage);
            audit.busy_groups.extend(damage.busy.then(|| group.clone()));
            audit.faults.extend(lines(group, damage.faults, &damage.cases));
        }
        Ok(audit)
    }

    async fn mend(&self, view: &Registry, group: &str, keys: &BTreeSet<String>, look: bool) -> Result<Damage, Failure> {
        let (session, lease) = (self.core.session(group), self.core.settings.lease.as_millis() as u64);
        let worker = view.workers_of(group).next().unwrap_or(group);
        Mending::new(&session.store, worker, lease, look).run(keys).await
    }

    /// Rebuilds counts, lines, indexes and the registry from the jobs themselves, after some of the
    /// gate's keys were deleted or overwritten. It discards no job, and changes nothing in a sound state.
    ///
    /// It is safe on a running fleet: each step mends a page, and reads at most a group's ready and
    /// running jobs besides, or the counts of its keys. If the future is dropped, or Redis goes away,
    /// what has been mended stays so, and another repair does the rest.
    pub async fn repair(&self) -> Result<Repair, Error> {
        let mut repair = Repair::clear_registry(&self.core.store).await?;
        for _ in 0..PASSES {
            let mended_before = repair.mended.len();
            self.repair_once(&mut repair).await?;
            if repair.mended.len() == mended_before {
                break;
            }
        }
        self.core.read_view().await?;
        Ok(repair)
    }

    async fn repair_once(&self, repair: &mut Repair) -> Result<(), Error> {
        let store = &self.core.store;
        for (group, keys) in &store.survey().await? {
            let mut damage = self.mend(&*self.core.read_view().await?, group, keys, false).await?;
            let [missing, unflagged] = unlisted(&*self.core.read_view().await?, &mut damage);
            for worker in missing {
                store.enter(&[(worker, group)]).await?;
            }
            if !unflagged.is_empty() {
                store.flag(&unflagged).await?;
            }
            if !damage.faults.is_empty() {
                log!(warn, group, faults = ?damage.faults, lost = ?damage.losses, "repaired the stored state");
                // A call hands on the slots that the repair has found free.
                self.core.session(group).call_and_settle(Op::Continue).await?;
            }
            repair.mended.extend(lines(group, damage.faults, &damage.cases));
            repair.lost.extend(lines(group, damage.losses, &[]));
        }
        Ok(())
    }
}
