//! After each call: does every lane that waits still get its turn?

use std::collections::BTreeMap;

use super::{Check, asking::MAX_WEIGHT, compare::Moves, ensure, plain::path, world::World};
use crate::store::{
    ids::{LaneId, SemaphoreId},
    op::Op,
    outcome::EventKind,
    reply::Reply,
};

/// A lane's wait for its next job to become ready.
#[derive(Default)]
pub struct Wait {
    /// The call in which it took its place in the line: at the earliest, and at the latest.
    began: (u64, u64),
    first_job: String,
    /// By semaphore, how often each other lane has had a turn there while nothing else stopped this one.
    passed_over: BTreeMap<SemaphoreId, BTreeMap<LaneId, usize>>,
    /// Which of its three semaphores have had a slot to give in this round.
    offered: [bool; 3],
    rounds: usize,
}

impl World {
    /// The highest that a lane may have.
    fn weight(&self) -> usize {
        self.asking.map_or(1, |_| MAX_WEIGHT as usize)
    }

    /// Follows each lane's wait through a call.
    pub fn update_waits(&mut self, ops: &[Op], moves: &Moves, reply: &Reply) {
        let new_rules = ops.iter().any(|op| matches!(op, Op::Forget(_)));
        for lane in &self.lanes {
            let (now, first_job) = (self.plain.now, self.plain.parked(lane).into_iter().next());
            if first_job.is_none() || moves.resumed.contains(lane) {
                self.waits.remove(lane);
            }
            let Some(first_job) = first_job else { continue };
            let wait = self.waits.entry(lane.clone()).or_insert_with(|| Wait { began: (now, now), ..Wait::default() });
            // It may have had a turn that sent no job, or have been empty for a moment.
            // One that waits for a chunk keeps its place until its turn comes.
            let is_stalled = self.stored.stalled.contains(lane);
            if new_rules
                || is_stalled
                || wait.first_job != first_job
                || reply.events.iter().any(|event| event.lane == *lane)
            {
                *wait = Wait { began: (wait.began.0, now), first_job, ..Wait::default() };
            }
        }
    }

    /// Whether this lane's key may be keeping its last slot for another lane. That one must be older,
    /// and must be waiting for its worker, which must not be paused.
    pub fn may_be_behind_a_reservation(&self, lane: &LaneId) -> bool {
        let (plain, [.., key]) = (&self.plain, path(lane));
        let is_last_slot = plain.held(&key) + 1 == plain.limit(&key) || plain.rate(&key).is_some();
        let reserves = |(other, wait): (&LaneId, &Wait)| {
            let [_, worker, other_key] = path(other);
            let is_older = wait.began.0 <= self.waits[lane].began.1;
            other != lane && other_key == key && is_older && !plain.has_room(&worker) && plain.limit(&worker) > 0
        };
        let permit_may = |(_, id): &(_, String)| plain.jobs[id].path.contains(&key);
        is_last_slot && (self.waits.iter().any(reserves) || self.asked_permit.iter().any(permit_may))
    }

    /// While a lane waits for one semaphore alone, no other lane under it has more than two turns for its
    /// weight. At format 2 that is so only while it holds no slot, and so has less than its share.
    pub fn check_turns(&mut self, moves: &Moves, reply: &Reply) -> Check {
        let (plain, most) = (&self.plain, 2 * self.weight());
        let returned = reply.events.iter().any(|event| event.kind == EventKind::Returned);
        for (lane, wait) in &mut self.waits {
            for shared in path(lane) {
                let never_stops = |id: &SemaphoreId| plain.has_room(id) && plain.rate(id).is_none();
                let alone = path(lane).iter().all(|id| *id == shared || never_stops(id))
                    && plain.rules.group.max_queue_depth.is_none();
                if !alone || returned || self.asking.is_some() && plain.held(&path(lane)[2]) > 0 {
                    wait.passed_over.remove(&shared);
                } else if let Some(turns) = wait.passed_over.get_mut(&shared) {
                    for other in moves.resumed.iter().filter(|other| path(other).contains(&shared)) {
                        let turns = turns.entry(other.clone()).or_default();
                        *turns += 1;
                        ensure!(*turns <= most, "{other:?} had {turns} turns at {shared:?} while {lane:?} had none");
                    }
                } else if self.settled {
                    wait.passed_over.insert(shared, BTreeMap::new());
                }
            }
        }
        Ok(())
    }

    /// Whatever stops a lane, it waits for few rounds. A round ends once its group, its worker and its
    /// key have each had a slot to give, at the same time or not, and another lane has had a turn.
    pub fn check_rounds(&mut self, moves: &Moves) -> Check {
        let (plain, most) = (&self.plain, 2 * self.weight() * self.lanes.len());
        for (lane, wait) in &mut self.waits {
            if self.asking.is_some() && plain.held(&path(lane)[2]) > 0 {
                wait.rounds = 0;
            }
            for (offered, id) in wait.offered.iter_mut().zip(path(lane)) {
                let depth_may_stop_it = id == path(lane)[1] && plain.rules.group.max_queue_depth.is_some();
                *offered |= plain.has_room(&id) && !depth_may_stop_it
                    || moves.resumed.iter().any(|other| path(other).contains(&id));
            }
            if wait.offered == [true; 3] && !moves.resumed.is_empty() {
                (wait.offered, wait.rounds) = ([false; 3], wait.rounds + 1);
                ensure!(wait.rounds <= most, "{lane:?} has watched more than {most} rounds of turns go by");
            }
        }
        Ok(())
    }
}
