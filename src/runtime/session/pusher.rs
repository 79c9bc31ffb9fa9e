//! Pushes a group's copies to the job queue, in order, and confirms them.

use std::{
    sync::{
        Arc, Mutex,
        atomic::{AtomicUsize, Ordering},
    },
    time::Duration,
};

use tokio::{
    sync::{Notify, futures::Notified, mpsc::UnboundedReceiver},
    time::Instant,
};

use super::{Answered, Session, job_queue::JobQueue, pending::Waiter, survive};
use crate::{
    Job, PushError,
    protocol::{
        call::{op::Op, reply::Push},
        ids::CopyId,
    },
    telemetry,
};

/// The replies whose copies go out together, and the bytes after which a push takes no further job.
const REPLIES_PER_PUSH: usize = 8;
const BYTES_PER_PUSH: usize = 1 << 20;

/// With this many bytes of jobs still to push, a session takes no more from the backlog.
const CONGESTED_BYTES: usize = 4 << 20;

/// A copy older than this many leases is not pushed: it has been sent again since, and must not
/// arrive after its void mark has gone.
const STALE_LEASES: u32 = 4;

/// How a session's pushes are going.
#[derive(Default)]
pub(crate) struct Pushes {
    waiting_bytes: AtomicUsize,
    /// The last that failed, and when.
    failed: Mutex<Option<(Instant, String)>>,
    landed: Notify,
}

impl Pushes {
    pub(super) fn is_congested(&self) -> bool {
        self.waiting_bytes.load(Ordering::Relaxed) >= CONGESTED_BYTES
    }

    pub(super) fn failed_within(&self, time: Duration) -> Option<String> {
        let failed = self.failed.lock().expect("no panic holds this lock");
        failed.clone().filter(|(at, _)| at.elapsed() < time).map(|(_, error)| error)
    }

    /// Completes when a push next reaches the queue.
    pub fn next(&self) -> Notified<'_> {
        self.landed.notified()
    }
}

/// What one reply leaves to do.
pub(super) struct Work {
    pushes: Vec<Push>,
    depth_wanted: Vec<(String, String)>,
    /// Results to deliver once the push has been tried.
    pub then: Vec<(Waiter, Answered)>,
    at: Instant,
    _counted: Counted,
}

/// Bytes that count towards congestion until this is dropped.
struct Counted(Arc<Session>, usize);

impl Drop for Counted {
    fn drop(&mut self) {
        let Self(session, bytes) = self;
        let before = session.pushes.waiting_bytes.fetch_sub(*bytes, Ordering::Relaxed);
        if before >= CONGESTED_BYTES && before - *bytes < CONGESTED_BYTES {
            session.tell(Op::Continue);
        }
    }
}

impl Work {
    pub fn new(session: &Arc<Session>, pushes: Vec<Push>, depth_wanted: Vec<(String, String)>) -> Self {
        let bytes = pushes.iter().map(|push| push.entry.bytes()).sum();
        session.pushes.waiting_bytes.fetch_add(bytes, Ordering::Relaxed);
        Self { pushes, depth_wanted, then: Vec::new(), at: Instant::now(), _counted: Counted(session.clone(), bytes) }
    }

    pub fn is_empty(&self) -> bool {
        self.pushes.is_empty() && self.depth_wanted.is_empty() && self.then.is_empty()
    }
}

pub(super) async fn run(session: Arc<Session>, job_queue: Option<JobQueue>, mut inbox: UnboundedReceiver<Work>) {
    let mut works = Vec::new();
    while inbox.recv_many(&mut works, REPLIES_PER_PUSH).await > 0 {
        if let Some(job_queue) = &job_queue {
            survive(&session.group, deliver(&session, job_queue, &works)).await;
        }
        for (waiter, answered) in works.drain(..).flat_map(|work| work.then) {
            let _ = waiter.send(Ok(answered));
        }
    }
}

async fn deliver(session: &Session, job_queue: &JobQueue, works: &[Work]) {
    let pushes = Vec::from_iter(works.iter().flat_map(|work| work.pushes.iter().map(|push| (push, work.at))));
    let mut resumed = telemetry::Resumed::new(&session.group);
    let (mut copies, mut jobs, mut bytes) = (Vec::new(), Vec::new(), 0);
    for (position, &(push, at)) in pushes.iter().enumerate() {
        if at.elapsed() < session.caller.lease * STALE_LEASES
            && let Some(job) = open(session, push).await
        {
            push.waited.inspect(|waited| resumed.add(&push.lane, &job, Duration::from_millis(*waited)));
            jobs.push(job.with_stamp(Some(push.copy.stamp())));
            copies.push(push.copy.clone());
            bytes += push.entry.bytes();
        }
        let next_goes_along =
            pushes.get(position + 1).is_some_and(|(next, _)| next.ahead.is_some() == push.ahead.is_some());
        if !next_goes_along || bytes >= BYTES_PER_PUSH {
            bytes = 0;
            let at_front =
                if let Some(ahead) = push.ahead { has_other_work(job_queue, &jobs, ahead).await } else { false };
            // After a failure the rest would only wait out the same time-out.
            if !send(session, job_queue, std::mem::take(&mut copies), std::mem::take(&mut jobs), at_front).await {
                break;
            }
        }
    }
    for (worker, queue) in works.iter().flat_map(|work| &work.depth_wanted) {
        match job_queue.depth(queue).await {
            Ok(depth) => session.tell(Op::Depth { worker: worker.clone(), depth: depth.unwrap_or_default() }),
            Err(error) => log!(warn, group = session.group, queue, %error, "cannot measure the job queue"),
        }
    }
}

/// Whether the queue of these jobs holds more than their group's earlier ready jobs. If not, going to its
/// front would gain nothing, and would put a lane out of order. `ready_before` is that of the last.
async fn has_other_work(job_queue: &JobQueue, jobs: &[Job], ready_before: u64) -> bool {
    let earlier = (ready_before + 1).saturating_sub(jobs.len() as u64);
    let Some(job) = jobs.first().filter(|_| earlier > 0) else { return true };
    job_queue.depth(job.queue()).await.is_ok_and(|depth| depth.is_none_or(|depth| depth > earlier))
}

/// The job. If it cannot be fetched, or is no longer this copy's, the resume loop sends it again.
async fn open(session: &Session, push: &Push) -> Option<Job> {
    let entry = session.store.fetch(push).await.inspect_err(|failure| failed(session, 1, failure)).ok()??;
    let opened = entry.open(push.lane.worker()).map(|(job, _)| job);
    if opened.is_none() {
        session.tell(Op::Reject { copy: push.copy.clone(), reason: "undecodable", detail: String::new() });
    }
    // A newer duplicate may have replaced the entry before it was fetched. With this copy's stamp, it would pass for
    // a job that the gate does not know.
    opened.filter(|job| job.id() == push.copy.job_id())
}

/// A push that fails is not tried again here, as it may have arrived: the resume loop sends a new copy.
async fn send(
    session: &Session,
    job_queue: &JobQueue,
    mut copies: Vec<CopyId>,
    mut jobs: Vec<Job>,
    at_front: bool,
) -> bool {
    while !jobs.is_empty() {
        match job_queue.push(&jobs, at_front).await {
            Ok(()) => {
                copies.into_iter().for_each(|copy| session.tell(Op::Confirm { copy }));
                session.pushes.landed.notify_waiters();
                break;
            }
            Err(PushError::Undeliverable(index, detail)) if index < jobs.len() => {
                jobs.remove(index);
                session.tell(Op::Reject { copy: copies.remove(index), reason: "undeliverable", detail });
            }
            Err(error) => {
                failed(session, jobs.len(), &error);
                return false;
            }
        }
    }
    true
}

fn failed(session: &Session, jobs: usize, error: &dyn std::error::Error) {
    *session.pushes.failed.lock().expect("no panic holds this lock") = Some((Instant::now(), error.to_string()));
    log!(warn, group = session.group, jobs, %error, "a push failed; the resume loop will send it again");
}
