//! A running job's slots.

use std::{cell::RefCell, task::Waker, time::Duration};

use jobgate::Lease;
use magnus::{Error, Ruby};
use tokio::runtime::Handle;

use crate::{call::Call, error, local::Local};

#[magnus::wrap(class = "Jobgate::Native::Permit", free_immediately)]
pub struct Permit(RefCell<Local<Held>>);

struct Held {
    permit: jobgate::Permit,
    key: Option<String>,
    runtime: Handle,
    /// A gate that a newer one has replaced must go on renewing this lease.
    _gate: jobgate::Gate,
}

impl Permit {
    pub fn new(permit: jobgate::Permit, key: Option<String>, gate: jobgate::Gate, runtime: Handle) -> Self {
        Self(Local::new(Held { permit, key, runtime, _gate: gate }).into())
    }

    /// Once the job has ended, and in a process that the job has forked, it is a lease on nothing.
    fn lease(&self) -> Lease {
        self.0.borrow().get().map_or_else(Lease::current, |held| held.permit.lease())
    }

    pub fn key(&self) -> Option<String> {
        self.0.borrow().get()?.key.clone()
    }

    pub fn is_lost(&self) -> bool {
        self.lease().is_lost()
    }

    pub fn parked_for(&self) -> f64 {
        self.lease().parked_for().as_secs_f64()
    }

    pub fn back_offs(&self) -> u32 {
        self.lease().back_offs()
    }

    pub fn report_cost(&self, cost: u32) {
        self.lease().report_cost(cost);
    }

    pub fn report_failure(&self) {
        self.lease().report_failure();
    }

    pub fn is_ordered(&self) -> bool {
        self.lease().is_ordered()
    }

    pub fn check_further_key(ruby: &Ruby, this: &Self, name: String) -> Result<(), Error> {
        this.lease().check_further_key(&name).map_err(|cause| error::of_gate(ruby, &cause))
    }

    pub fn back_off(
        ruby: &Ruby,
        this: &Self,
        millis: u64,
        whole_worker: bool,
        per: Option<String>,
    ) -> Result<(), Error> {
        let (lease, hold) = (this.lease(), Duration::from_millis(millis));
        let asked = match per {
            Some(name) => lease.back_off_per(&name, hold),
            None if whole_worker => lease.back_off_worker(hold),
            None => lease.back_off(hold),
        };
        asked.map_err(|cause| error::of_gate(ruby, &cause))
    }

    /// Gives the slots back. If there is a reason to wait for that, it returns the call to wait for.
    pub fn finish(&self) -> Option<Call> {
        let held = self.0.borrow_mut().take()?;
        let call = Call::new(&held.runtime.clone(), async move {
            let held = held;
            held.permit.finish_before_fetching().await;
            Ok(())
        });
        (!call.advance(Waker::noop())).then_some(call)
    }
}
