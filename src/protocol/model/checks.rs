//! What must hold after a call, going by where Redis then has each job.

use std::collections::{BTreeMap, BTreeSet};

use super::{
    Check, ensure,
    ledger::{Ledger, Owed},
    limits::limits_of,
    rig::{Found, Look, State},
};
use crate::{
    Level,
    protocol::{
        backlog::chunk::Part,
        ids::{LaneId, LimitId},
    },
};

/// Redis has each job that is owed once, and no other; and those run that the model says.
pub fn jobs_are_kept(ledger: &Ledger, look: &Look) -> Check {
    let mut seen = BTreeSet::new();
    for (id, found) in look.jobs.iter().filter_map(|job| Some((job.id?, job))) {
        let job = ledger.owed.get(&id).ok_or(format!("a job is doubled: {id} has ended, and is {:?}", found.state))?;
        ensure!(seen.insert(id), "a job is doubled: {id} is there twice");
        ensure!(job.lane == found.lane, "{id} is in {:?}, and belongs in {:?}", found.lane, job.lane);
        ensure!(job.is_aside == (found.state == State::Aside), "{id} is {:?}, against what was said", found.state);
        ensure!(job.joins <= ledger.now || found.state == State::Parked, "{id} is {:?} before its time", found.state);
    }
    let lost = Vec::from_iter(ledger.owed.keys().filter(|id| !seen.contains(*id)));
    ensure!(lost.is_empty(), "a job is lost: {lost:?}");
    let running = look.jobs.iter().filter(|job| job.state == State::Running).filter_map(|job| job.holder.as_ref());
    let (running, held) = (BTreeSet::from_iter(running), BTreeSet::from_iter(ledger.held.keys()));
    ensure!(running == held, "a slot is leaked or lost: {:?}", Vec::from_iter(running.symmetric_difference(&held)));
    Ok(())
}

fn goes_before(one: &Owed, other: &Owed) -> bool {
    let wins_tie = one.tie.zip(other.tie).is_some_and(|(one, other)| one.0 == other.0 && one.1 < other.1);
    let is_earlier = one.latest < other.joins || one.latest == other.joins && wins_tie;
    one.rank() > other.rank() || one.rank() == other.rank() && is_earlier
}

/// No job got its slots ahead of one in its lane that waited throughout the call and comes before it. `earlier` is the
/// jobs as they were owed before the call, since a merge may have come too late to count.
pub fn order_is_kept(ledger: &Ledger, earlier: &BTreeMap<usize, Owed>, before: &Look, after: &Look) -> Check {
    let has_slots = |job: &Found| matches!(job.state, State::Ready | State::Running);
    let had_slots =
        |job: &Found| before.jobs.iter().any(|was| has_slots(was) && (was.record == job.record || was.id == job.id));
    for id in after.jobs.iter().filter(|job| has_slots(job) && !had_slots(job)).filter_map(|job| job.id) {
        let job = &ledger.owed[&id];
        for (other, passed) in ledger.waiting(after).filter(|(_, other)| other.lane == job.lane) {
            let was =
                earlier.get(&other).filter(|was| before.state(other) == Some(State::Parked) && was.joins <= ledger.now);
            let is_passed = was.is_some_and(|was| goes_before(was, job)) && goes_before(passed, job);
            ensure!(!is_passed, "the order is broken: {id} has passed {other}\n{job:?}\n{passed:?}");
        }
    }
    let ready = |look: &Look| look.jobs.iter().filter(|job| job.state == State::Ready).count();
    let window = ledger.limits.rules.group.window.map_or(usize::MAX, |window| window as usize);
    ensure!(ready(after) <= window.max(ready(before)), "the window is exceeded: {} are ready", ready(after));
    Ok(())
}

/// The slots of each ready job, and then of each that is running, under a limit.
fn slots_in_use(ledger: &Ledger, look: &Look, limit: &LimitId) -> (Vec<u32>, Vec<u32>) {
    let ready = look.jobs.iter().filter(|job| job.state == State::Ready && job.lane.needs(limit));
    let ready = ready.filter_map(|job| ledger.owed.get(&job.id?)).map(|job| job.asks.slots.unwrap_or(1));
    let running = ledger.held.values().filter(|held| held.lane.needs(limit));
    (ready.collect(), running.map(|held| held.asks.slots.unwrap_or(1)).collect())
}

/// Once no work remains, no job is ready beyond a limit.
pub fn ready_jobs_fit(ledger: &Ledger, look: &Look) -> Check {
    let ready = look.jobs.iter().filter(|job| job.state == State::Ready);
    for limit in BTreeSet::from_iter(ready.flat_map(|job| limits_of(&job.lane))) {
        let ((ready, running), size) = (slots_in_use(ledger, look, &limit), ledger.limits.size(&limit, ledger.now));
        let fits = ready.iter().chain(&running).sum::<u32>() <= size || size > 0 && ready.len() + running.len() == 1;
        ensure!(fits, "a limit is exceeded: {limit:?} has {size} slots, {ready:?} ready and {running:?} running");
    }
    Ok(())
}

/// Once no work remains, every lane has a reason to wait: the window, a rate, a chunk, or a limit without room for
/// its job. A large job of another lane may be ahead of it, and a key may keep slots for another lane.
pub fn no_slot_is_idle(ledger: &Ledger, look: &Look, most_slots: u32) -> Check {
    let has_head = |lane: &LaneId, kind: &String| {
        let is_head = |(its_kind, part, ..): &(String, Part, u64, String)| its_kind == kind && *part == Part::Head;
        look.jobs.iter().any(|job| job.lane == *lane && job.listed.as_ref().is_some_and(is_head))
    };
    let slots = |job: &Found| job.id.map_or(most_slots, |id| ledger.owed[&id].asks.slots.unwrap_or(1));
    let parked = Vec::from_iter(look.jobs.iter().filter(|job| job.state == State::Parked));
    for lane in BTreeSet::from_iter(ledger.waiting(look).map(|(_, job)| &job.lane)) {
        let has_room = |limit: &LimitId| {
            let largest = |own| {
                let jobs = parked.iter().filter(|job| (job.lane == *lane) == own && job.lane.needs(limit));
                jobs.map(|job| slots(job)).max().unwrap_or(0)
            };
            let is_key = !matches!(limit.level(), Level::Worker | Level::Group);
            let (own, other) = (largest(true), largest(false));
            let ((ready, running), size) = (slots_in_use(ledger, look, limit), ledger.limits.size(limit, ledger.now));
            let used: u32 = ready.iter().chain(&running).sum();
            let is_free = used == 0 && size > 0 && !(is_key && other > 0);
            let fits = is_free || used + if is_key { own + other } else { own.max(other) } <= size;
            fits && ledger.limits.rates(limit, ledger.now).is_empty()
        };
        let awaits_chunk = look.chunks.iter().any(|(its_lane, kind, _)| its_lane == lane && !has_head(lane, kind));
        let may_wait = look.window_full || awaits_chunk || !limits_of(lane).iter().all(has_room);
        ensure!(may_wait, "a slot is idle: nothing stops {lane:?}");
    }
    Ok(())
}
