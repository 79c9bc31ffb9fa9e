//! A fetched job whose claim has been given up, or turned away.

use std::sync::Arc;

use tokio::sync::mpsc::UnboundedSender;

use super::{Refused, Session, claim::Claiming, job_queue::put_back, pending::Pending};
use crate::{Job, protocol::call::op::Claim};

/// Redis may have granted the claim unheard, and then this process alone has the job. So if this is
/// dropped, the claim goes on as that of any dropped future does, and the job returns to its lane.
pub(crate) struct Unanswered {
    inbox: UnboundedSender<Pending>,
    /// `None` once the job has been dealt with.
    claim: Option<Arc<Claim>>,
    refused: Refused,
}

impl Unanswered {
    pub(super) fn new(session: &Session, claim: Arc<Claim>, refused: Refused) -> Self {
        Self { inbox: session.inbox.clone(), claim: Some(claim), refused }
    }

    /// Redis has answered that it cannot take the job. If its consumer still `has_job` and then drops this, the job
    /// has nowhere else to go, so it comes once more as one that nothing turns away.
    pub(super) fn turned_away(session: &Session, claim: &Arc<Claim>, has_job: bool) -> Self {
        let mut claim = (has_job && !claim.accepted).then(|| claim.clone());
        claim.iter_mut().for_each(|claim| Arc::make_mut(claim).accepted = true);
        Self { inbox: session.inbox.clone(), claim, refused: Refused::unanswered() }
    }

    /// Says that the job has been dealt with.
    pub fn forget(mut self) {
        self.claim = None;
    }

    /// Returns whether the job is back on its queue. If not, the caller has to claim it again.
    pub async fn put_back(self, session: &Session, job: Job) -> bool {
        // If the claim did park the job, this copy is void. It must not get there first.
        self.refused.settled().await;
        let job_queue = session.job_queue.clone();
        let putting_back = session.runtime.spawn(session.returns.track_future(async move {
            if !put_back(job_queue.as_ref(), job).await {
                return Some(self);
            }
            self.forget();
            None
        }));
        putting_back.await.is_ok_and(|held| held.map(Self::forget).is_none())
    }
}

impl Drop for Unanswered {
    fn drop(&mut self) {
        if let Some(claim) = self.claim.take() {
            let _ = self.inbox.send(Pending::Claim(Claiming::unheard(claim)));
        }
    }
}
