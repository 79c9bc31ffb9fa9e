//! An operation on its way to Redis, and what its caller gets back.

use std::borrow::Cow;

use tokio::{sync::oneshot, time::Instant};

use super::claim::Claiming;
use crate::{
    Error,
    protocol::call::{op::Op, outcome::Outcome},
    redis::Failure,
};

pub(super) enum Pending {
    Claim(Claiming),
    Request(Request),
}

/// Any operation but a claim.
pub(super) struct Request {
    pub op: Op,
    pub waiter: Option<Waiter>,
}

pub(super) type Waiter = oneshot::Sender<Result<Answered, Refused>>;

/// An operation's result.
pub(crate) struct Answered {
    pub outcome: Outcome,
    /// Whether one of its answers came from before a refresh.
    pub stale: bool,
    /// Whether its call left work, or copies to confirm, for another.
    pub unsettled: bool,
    /// Whether its call sent a job to the front of the queue.
    pub handed_on: bool,
}

impl Answered {
    pub fn into_result(self) -> Result<Outcome, Error> {
        match self.outcome {
            failed @ (Outcome::Failed(_) | Outcome::Foreign(_)) => Err(failed.into_error()),
            outcome => Ok(outcome),
        }
    }
}

/// An operation that got no answer.
#[derive(Clone, Debug)]
pub(crate) struct Refused {
    pub failure: Failure,
    /// If it was sent and may have run: the time after which it no longer can.
    pub in_doubt_until: Option<Instant>,
}

impl Refused {
    /// Waits until the operation has either run, or never will.
    pub async fn settled(&self) {
        tokio::time::sleep_until(self.in_doubt_until.unwrap_or_else(Instant::now)).await;
    }

    /// The gate's thread has stopped, or its task panicked.
    pub(super) fn unanswered() -> Self {
        let failure = Failure { message: "the gate has stopped".into(), code: None, in_doubt: true };
        Self { failure, in_doubt_until: Some(Instant::now()) }
    }
}

impl From<Refused> for Error {
    fn from(refused: Refused) -> Self {
        match refused.in_doubt_until {
            Some(_) => Self::OutcomeUnknown(refused.failure.message),
            None => refused.failure.into(),
        }
    }
}

/// What only tells Redis about a copy. It rides along with the next call.
pub(super) fn is_note(op: &Op) -> bool {
    matches!(op, Op::Confirm { .. } | Op::Seen { .. } | Op::Ran { .. })
}

/// What is sent however long an outage lasts, though its caller stops waiting at the first failure.
pub(super) fn outlasts_outage(op: &Op) -> bool {
    is_note(op) || matches!(op, Op::Release(_) | Op::Reject { .. } | Op::Declare { .. })
}

impl Pending {
    pub fn op(&self) -> Cow<'_, Op> {
        match self {
            Self::Claim(claiming) => Cow::Owned(claiming.op()),
            Self::Request(request) => Cow::Borrowed(&request.op),
        }
    }

    /// The bytes of jobs that Redis may have to handle for it.
    pub fn bytes(&self) -> usize {
        match self {
            Self::Claim(claiming) => claiming.bytes(),
            Self::Request(request) => request.op.bytes(),
        }
    }

    /// Whether its future was dropped, and it need not be sent.
    pub fn is_called_off(&self) -> bool {
        match self {
            Self::Claim(claiming) => claiming.is_called_off(),
            Self::Request(Request { op, waiter }) => {
                matches!(op, Op::Submit { .. } | Op::Permit { .. }) && waiter.as_ref().is_none_or(Waiter::is_closed)
            }
        }
    }
}
