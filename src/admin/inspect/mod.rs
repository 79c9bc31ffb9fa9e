//! Looking at the gate, without changing it.

mod changes;
pub(crate) mod jobs;
mod ready;
mod reasons;
pub(crate) mod rules;
pub(crate) mod search;
mod status;
pub(crate) mod why;
