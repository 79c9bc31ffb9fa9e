//! Looking at the gate, without changing it.

pub(crate) mod jobs;
pub(crate) mod rules;
#[allow(dead_code)]
pub(crate) mod search;
mod status;
mod why;
