//! Controls: what an operator or an application changes while the fleet runs.

pub(crate) mod order;
mod purge;
pub(crate) mod scope;
mod set;
