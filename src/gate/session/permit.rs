//! One request for a permit, from its first question to its grant or its withdrawal.

use std::{
    collections::HashMap,
    sync::{
        Arc, Mutex, Weak,
        atomic::{AtomicU64, Ordering},
    },
    time::Duration,
};

use tokio::{sync::OwnedMutexGuard, time::Instant};

use super::{Holding, Session};
use crate::{
    Error,
    store::{
        ids::{LaneId, Place},
        op::{Admission, Op},
        outcome::Permitted,
    },
};

type Line = tokio::sync::Mutex<()>;

#[derive(Default)]
pub(super) struct Permits {
    asked: AtomicU64,
    /// The lanes for which this process has waiters.
    lines: Mutex<HashMap<LaneId, Weak<Line>>>,
}

pub(in crate::gate) struct PermitRequest {
    session: Arc<Session>,
    lane: LaneId,
    place: Place,
    cost: Option<u32>,
    /// Whether Redis may have it as waiting or granted, while no `Holding` has it.
    may_be_known: bool,
    has_lined_up: bool,
}

pub(in crate::gate) struct Asked {
    pub holding: Option<Holding>,
    pub retry_after: Option<Duration>,
    /// Whether one of its answers came from before a refresh.
    pub stale: bool,
}

impl PermitRequest {
    pub fn new(session: &Arc<Session>, lane: &LaneId, cost: Option<u32>) -> Self {
        let place = Place::of_permit(&session.caller.session, session.permits.asked.fetch_add(1, Ordering::Relaxed));
        Self { session: session.clone(), lane: lane.clone(), place, cost, may_be_known: false, has_lined_up: false }
    }

    /// Asks once. With `waits`, a refusal leaves it waiting in its lane.
    pub async fn ask(&mut self, admission: Admission, waits: bool) -> Result<Asked, Error> {
        let op = Op::Permit { admission, holder: self.place.holder.clone(), cost: self.cost, waits };
        loop {
            let began = Instant::now();
            self.may_be_known = true;
            let answered = self.session.send(op.clone()).await?;
            let (holding, retry_after) = match answered.outcome.try_into()? {
                // A lease granted this long ago may have been reaped.
                Permitted::Granted if began.elapsed() > self.session.caller.lease / 3 => continue,
                Permitted::Undeclared => continue,
                Permitted::Granted => {
                    let (session, lane, place) = (self.session.clone(), self.lane.clone(), self.place.clone());
                    (Some(Holding::of_permit(session, lane, self.cost, place, began)), None)
                }
                Permitted::Refused(after) => (None, (after > 0).then(|| Duration::from_millis(after))),
            };
            self.may_be_known = waits && holding.is_none();
            return Ok(Asked { holding, retry_after, stale: answered.stale });
        }
    }

    /// Waits until it is the first of this process's waiters for its lane, which it is until the guard is dropped.
    pub async fn line_up(&mut self) -> OwnedMutexGuard<()> {
        self.has_lined_up = true;
        let line = {
            let mut lines = self.session.permits.lines.lock().expect("no panic holds this lock");
            let line = lines.get(&self.lane).and_then(Weak::upgrade).unwrap_or_default();
            lines.insert(self.lane.clone(), Arc::downgrade(&line));
            line
        };
        line.lock_owned().await
    }
}

impl Drop for PermitRequest {
    fn drop(&mut self) {
        if self.may_be_known {
            self.session.tell(Op::Withdraw(self.lane.clone(), self.place.holder.clone()));
        }
        if self.has_lined_up {
            let mut lines = self.session.permits.lines.lock().expect("no panic holds this lock");
            if lines.get(&self.lane).is_some_and(|line| line.strong_count() == 0) {
                lines.remove(&self.lane);
            }
        }
    }
}
