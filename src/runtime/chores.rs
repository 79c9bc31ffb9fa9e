//! The chores that are due in a group: packing long backlogs, deleting spent chunks, and ending void marks.

use std::{sync::Arc, time::Duration};

use futures_util::{StreamExt, future::try_join_all, stream};
use tokio_util::task::AbortOnDropHandle;

use super::{packing::pack, session::Session};
use crate::{
    Error, PushedCopy,
    protocol::{
        call::{
            op::Op,
            outcome::{Chores, Outcome},
        },
        ids::CopyId,
    },
};

/// A lane is due this long after it grew. A round takes those too that are not due yet.
const AHEAD: Duration = Duration::from_secs(1);
const LANES_AT_ONCE: usize = 4;

/// Runs one round at a time in the background, so that a long one holds up no other chore.
#[derive(Default)]
pub(crate) struct Rounds(Option<AbortOnDropHandle<bool>>);

impl Rounds {
    pub async fn start(&mut self, session: &Arc<Session>) {
        let was_failing = match self.0.take_if(|round| round.is_finished()) {
            Some(round) => round.await.unwrap_or_default(),
            None if self.0.is_some() => return,
            None => false,
        };
        let session = session.clone();
        self.0 = Some(AbortOnDropHandle::new(tokio::spawn(async move {
            let result = round(&session).await;
            if let (Err(error), false) = (&result, was_failing) {
                let group = &session.group;
                log!(warn, group, %error, "the resume loop cannot pack a backlog or end a void mark, and will keep trying");
            }
            result.is_err()
        })));
    }
}

/// Does all that is due. A failure stops only its own part, and the first is returned.
pub(crate) async fn round(session: &Session) -> Result<(), Error> {
    let by = session.store.clock.now() + AHEAD.as_millis() as u64;
    let (mut deleted, mut result) = (Vec::new(), Ok(()));
    loop {
        let Chores { lanes, spent, voids, more } = match session.call(Op::Chores { by, deleted }).await? {
            Outcome::Chores(chores) => chores,
            other => return Err(other.into_error()),
        };
        result = result.and(locate_voids(session, voids).await);
        let packing = stream::iter(lanes).map(|lane| async move { pack(session, &lane, false).await.map(drop) });
        let packed: Vec<_> = packing.buffer_unordered(LANES_AT_ONCE).collect().await;
        let deleting = session.store.delete_chunks(spent).await;
        result = result
            .and(packed.into_iter().collect::<Result<(), _>>())
            .and(deleting.clone().map(drop).map_err(Error::from));
        deleted = deleting.unwrap_or_default();
        if !more && deleted.is_empty() {
            return result;
        }
    }
}

async fn locate_voids(session: &Session, voids: Vec<(CopyId, String, u64)>) -> Result<(), Error> {
    let Some(job_queue) = session.job_queue.as_ref().filter(|_| !voids.is_empty()) else { return Ok(()) };
    let pushed = |(copy, queue, since): &(CopyId, String, u64)| PushedCopy {
        id: copy.job_id().into(),
        queue: queue.clone(),
        stamp: copy.stamp(),
        pushed_by: *since,
    };
    let presences = job_queue.locate(&Vec::from_iter(voids.iter().map(pushed))).await?;
    let verdicts = voids.into_iter().zip(presences).map(|((copy, ..), presence)| Op::VoidLocated { copy, presence });
    try_join_all(verdicts.map(|op| session.run(op))).await.map(drop)
}
