//! Pushes a group's copies to the job queue, in order, and confirms them.

use std::sync::Arc;

use tokio::{sync::mpsc::UnboundedReceiver, time::Instant};

use super::{Done, Session, Waiter};
use crate::{
    Job, PushError,
    gate::{session::outlet::Outlet, telemetry},
    store::{group::Push, ids::CopyId, op::Op},
};

/// The replies whose copies go out as one push.
const REPLIES_PER_PUSH: usize = 8;

/// A copy older than this many leases is not pushed: it has been sent again since, and must not
/// arrive after its void mark has gone.
const STALE_LEASES: u32 = 4;

pub(super) struct Work {
    pub pushes: Vec<Push>,
    pub depth_wanted: Vec<(String, String)>,
    /// Results to deliver once the push has been tried.
    pub then: Vec<(Waiter, Done)>,
    pub at: Instant,
}

pub(super) async fn run(session: Arc<Session>, outlet: Option<Outlet>, mut inbox: UnboundedReceiver<Work>) {
    let mut works = Vec::new();
    while inbox.recv_many(&mut works, REPLIES_PER_PUSH).await > 0 {
        if let Some(outlet) = &outlet {
            let fresh = works.iter().filter(|work| work.at.elapsed() < session.caller.lease * STALE_LEASES);
            let (copies, jobs) = open(&session, fresh.flat_map(|work| &work.pushes));
            push(&session, outlet, copies, jobs).await;
            for (worker, queue) in works.iter().flat_map(|work| &work.depth_wanted) {
                match outlet.depth(queue).await {
                    Ok(depth) => session.tell(Op::Depth(worker.clone(), depth.unwrap_or_default())),
                    Err(error) => tracing::warn!(group = session.group, queue, %error, "cannot measure the job queue"),
                }
            }
        }
        for (waiter, done) in works.drain(..).flat_map(|work| work.then) {
            let _ = waiter.send(Ok(done));
        }
    }
}

fn open<'a>(session: &Session, pushes: impl Iterator<Item = &'a Push>) -> (Vec<CopyId>, Vec<Job>) {
    let (mut copies, mut jobs) = (Vec::new(), Vec::new());
    let mut resumed = telemetry::Resumed::new(&session.group, session.store.clock.now());
    for push in pushes {
        let Some((job, parked_at)) = push.entry.open(push.lane.worker()) else {
            session.tell(Op::Reject(push.copy.clone(), "undecodable", String::new()));
            continue;
        };
        if push.resumed {
            resumed.add(&push.lane, &job, parked_at);
        }
        jobs.push(job.with_stamp(Some(push.copy.stamp())));
        copies.push(push.copy.clone());
    }
    (copies, jobs)
}

/// A push that fails is not tried again here, as it may have arrived: the resume loop sends a new copy.
async fn push(session: &Session, outlet: &Outlet, mut copies: Vec<CopyId>, mut jobs: Vec<Job>) {
    while !jobs.is_empty() {
        match outlet.push(&jobs).await {
            Ok(()) => return copies.into_iter().for_each(|copy| session.tell(Op::Confirm(copy))),
            Err(PushError::Undeliverable(index, detail)) if index < jobs.len() => {
                jobs.remove(index);
                session.tell(Op::Reject(copies.remove(index), "undeliverable", detail));
            }
            Err(error) => {
                *session.failed_push.lock().expect("no panic holds this lock") =
                    Some((Instant::now(), error.to_string()));
                let (group, jobs) = (&session.group, jobs.len());
                return tracing::warn!(group, jobs, %error, "a push failed; the resume loop will send it again");
            }
        }
    }
}
