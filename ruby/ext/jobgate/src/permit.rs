//! A running job's slots.

use std::cell::RefCell;

use jobgate::Lease;
use tokio::runtime::Handle;

use crate::{call::Call, facts::Entered, local::Local};

#[magnus::wrap(class = "Jobgate::Native::Permit", free_immediately)]
pub struct Permit(RefCell<Local<Held>>);

struct Held {
    permit: jobgate::Permit,
    runtime: Handle,
    /// A gate that a newer one has replaced must go on renewing this lease.
    _gate: jobgate::Gate,
    _facts: Option<Entered>,
}

impl Permit {
    pub fn new(permit: jobgate::Permit, gate: jobgate::Gate, runtime: Handle, facts: Option<Entered>) -> Self {
        Self(Local::new(Held { permit, runtime, _gate: gate, _facts: facts }).into())
    }

    /// `None` once the job has ended, and in a process that the job has forked.
    fn lease(&self) -> Option<Lease> {
        self.0.borrow().get().map(|held| held.permit.lease())
    }

    pub fn is_lost(&self) -> bool {
        self.lease().is_some_and(|lease| lease.is_lost())
    }

    /// One poll of the call is enough for the slots to come back.
    pub fn finish(&self) -> Option<Call> {
        let held = self.0.borrow_mut().take()?;
        Some(Call::new(&held.runtime.clone(), async move {
            let held = held;
            held.permit.finish_before_fetching().await;
            Ok(())
        }))
    }
}
