//! The operations that wait for a call, and which of them go into the next.

use std::collections::VecDeque;

use tokio::sync::mpsc::UnboundedReceiver;

use super::pending::{Pending, Request, is_note};
use crate::protocol::{call::op::Op, ids::LaneId};

/// The most jobs, and bytes of them, in one call; see `Inbox::weight`. A larger job goes alone.
pub(super) const BATCH: usize = 48;
const BATCH_BYTES: usize = 512 << 10;

/// The most notes kept through an outage. One that is dropped costs a void copy or a job set aside.
const NOTES_KEPT: usize = 20_000;

pub(super) struct Inbox {
    channel: UnboundedReceiver<Pending>,
    /// These go first: they make room for the rest.
    releases: VecDeque<Pending>,
    notes: VecDeque<Pending>,
    ordered: VecDeque<Pending>,
    /// The lane in which the last submit parked its jobs.
    pub parking: Option<LaneId>,
}

/// How soon a call is needed.
#[derive(PartialEq)]
pub(super) enum Urgency {
    None,
    /// There are only notes.
    Notes,
    /// There are releases, and nobody waits for them.
    Releases,
    Now,
}

impl Inbox {
    pub fn new(channel: UnboundedReceiver<Pending>) -> Self {
        Self { channel, releases: VecDeque::new(), notes: VecDeque::new(), ordered: VecDeque::new(), parking: None }
    }

    fn add(&mut self, pending: Pending) {
        match &pending {
            Pending::Request(Request { op: Op::Release(_), .. }) => self.releases.push_back(pending),
            Pending::Request(Request { op, .. }) if is_note(op) => {
                self.notes.extend((self.notes.len() < NOTES_KEPT).then_some(pending))
            }
            _ => self.ordered.push_back(pending),
        }
    }

    /// Takes in what has been sent.
    pub fn receive(&mut self) {
        while let Ok(pending) = self.channel.try_recv() {
            self.add(pending);
        }
    }

    /// Waits for one more operation. Dropping the future loses none.
    pub async fn arrival(&mut self) {
        match self.channel.recv().await {
            Some(pending) => self.add(pending),
            None => std::future::pending().await,
        }
    }

    /// Puts operations back at the front, in their order.
    pub fn repeat(&mut self, again: Vec<Pending>) {
        again.into_iter().rev().for_each(|pending| self.ordered.push_front(pending));
    }

    pub fn urgency(&self) -> Urgency {
        let awaited = |release: &Pending| matches!(release, Pending::Request(Request { waiter: Some(_), .. }));
        if !self.ordered.is_empty()
            || self.releases.len().max(self.notes.len()) >= BATCH
            || self.releases.iter().any(awaited)
        {
            Urgency::Now
        } else if !self.releases.is_empty() {
            Urgency::Releases
        } else if self.notes.is_empty() {
            Urgency::None
        } else {
            Urgency::Notes
        }
    }

    pub fn retain(&mut self, mut keep: impl FnMut(&mut Pending) -> bool) {
        self.receive();
        self.releases.retain_mut(&mut keep);
        self.ordered.retain_mut(&mut keep);
    }

    /// An operation's share of a call, in plain claims, which keeps a call to a few milliseconds of Redis's time.
    fn weight(&self, pending: &Pending) -> usize {
        match pending {
            Pending::Claim(_) => 2,
            Pending::Request(Request { op, .. }) => match op {
                Op::Discard { .. } | Op::EndRecords { .. } => BATCH / 4,
                #[cfg(feature = "sidekiq")]
                Op::HandedBack { .. } => BATCH / 4,
                Op::Permit { .. } => 4,
                // Jobs that join a backlog are one command, however many they are.
                Op::Submit { admission: to, entries, .. } if self.parking.as_ref() == Some(&to.lane) => {
                    2 + entries.len() / 8
                }
                Op::Submit { entries, .. } => 2 + entries.len(),
                _ => 1,
            },
        }
    }

    pub fn take_batch(&mut self) -> Vec<Pending> {
        let (mut batch, mut jobs, mut bytes, mut noted) = (Vec::new(), 0, 0, 0);
        while let Some(release) = self.releases.pop_front_if(|_| jobs < BATCH && bytes < BATCH_BYTES) {
            (jobs, bytes) = (jobs + self.weight(&release), bytes + release.bytes());
            batch.push(release);
        }
        while let Some(note) = self.notes.pop_front_if(|_| noted < BATCH) {
            noted += self.weight(&note);
            batch.push(note);
        }
        let first = batch.len();
        while let Some(next) = self.ordered.pop_front() {
            if next.is_called_off() {
                continue;
            }
            // A flush must come after everything that was sent before it.
            let is_flush = matches!(next, Pending::Request(Request { op: Op::Continue, .. }));
            let early = is_flush && !(self.notes.is_empty() && self.releases.is_empty());
            (jobs, bytes) = (jobs + self.weight(&next), bytes + next.bytes());
            if early || batch.len() > first && (jobs > BATCH || bytes > BATCH_BYTES) {
                self.ordered.push_front(next);
                break;
            }
            batch.push(next);
        }
        batch
    }
}
