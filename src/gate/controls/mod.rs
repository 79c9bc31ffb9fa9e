//! Controls: what an operator or an application changes while the fleet runs.

mod purge;
pub(crate) mod scope;
mod set;
