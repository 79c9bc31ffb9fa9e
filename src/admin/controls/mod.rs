//! Controls: what an operator or an application changes while the fleet runs.

pub(crate) mod action;
pub(crate) mod effect;
mod purge;
pub(crate) mod scope;
mod set;
