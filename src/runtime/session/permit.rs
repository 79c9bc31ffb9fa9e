//! One request for a permit, from its first question to its grant or its withdrawal.

use std::{
    collections::HashMap,
    sync::{Arc, Mutex, Weak},
    time::Duration,
};

use tokio::{sync::OwnedMutexGuard, time::Instant};

use super::{Holding, Session};
use crate::{
    Error,
    protocol::{
        backlog::entry::Asks,
        call::{
            op::{Admission, Ending, Op, Release},
            outcome::Outcome,
        },
        ids::{LaneId, LeaseId, RecordId},
    },
};

type Line = tokio::sync::Mutex<()>;

#[derive(Default)]
pub(super) struct Permits {
    /// The lanes for which this process has waiters.
    lines: Mutex<HashMap<LaneId, Weak<Line>>>,
}

pub(crate) struct PermitRequest {
    session: Arc<Session>,
    /// What gives it up, whether it is waiting or granted.
    release: Release,
    asks: Asks,
    /// Whether Redis may have it as waiting or granted, while no `Holding` has it.
    may_be_known: bool,
    has_lined_up: bool,
}

pub(crate) struct Asked {
    pub holding: Option<Holding>,
    pub retry_after: Option<Duration>,
    /// Whether its worker is in another group now.
    pub moved: bool,
    /// Whether one of its answers came from before a refresh.
    pub stale: bool,
}

impl PermitRequest {
    pub fn new(session: &Arc<Session>, lane: &LaneId, asks: Asks) -> Self {
        let holder = session.new_holder();
        let lease = LeaseId { job: RecordId::of_permit(&holder), holder };
        let release = Release { paid: asks.cost.unwrap_or(1), ..Release::new(lease, lane.clone(), Ending::Finished) };
        Self { session: session.clone(), release, asks, may_be_known: false, has_lined_up: false }
    }

    /// Asks once. With `waits`, a refusal leaves it waiting in its lane.
    pub async fn ask(&mut self, admission: Admission, waits: bool) -> Result<Asked, Error> {
        let LeaseId { job, holder } = self.release.lease();
        let op = Op::Permit { admission, job, holder, asks: self.asks.clone(), waits };
        loop {
            let began = Instant::now();
            self.may_be_known = true;
            let answered = self.session.send(op.clone()).await?;
            let mut asked = Asked { holding: None, retry_after: None, moved: false, stale: answered.stale };
            match answered.outcome {
                // A lease granted this long ago may have been reaped.
                Outcome::Granted(_) if began.elapsed() > self.session.caller.lease / 3 => continue,
                Outcome::Granted(_) => {
                    asked.holding = Some(Holding::of_permit(self.session.clone(), self.release.clone(), began))
                }
                Outcome::NoRoom(after) => asked.retry_after = (after > 0).then(|| Duration::from_millis(after)),
                Outcome::Moved => asked.moved = true,
                other => return Err(other.into_error()),
            }
            self.may_be_known = (waits || asked.moved) && asked.holding.is_none();
            return Ok(asked);
        }
    }

    /// Waits until it is the first of this process's waiters for its lane, which it is until the guard is dropped.
    pub async fn line_up(&mut self) -> OwnedMutexGuard<()> {
        self.has_lined_up = true;
        let line = {
            let mut lines = self.session.permits.lines.lock().expect("no panic holds this lock");
            let line = lines.get(&self.release.lane).and_then(Weak::upgrade).unwrap_or_default();
            lines.insert(self.release.lane.clone(), Arc::downgrade(&line));
            line
        };
        line.lock_owned().await
    }
}

impl Drop for PermitRequest {
    fn drop(&mut self) {
        if self.may_be_known {
            self.session.tell(Op::Release(self.release.clone()));
        }
        if self.has_lined_up {
            let mut lines = self.session.permits.lines.lock().expect("no panic holds this lock");
            if lines.get(&self.release.lane).is_some_and(|line| line.strong_count() == 0) {
                lines.remove(&self.release.lane);
            }
        }
    }
}
