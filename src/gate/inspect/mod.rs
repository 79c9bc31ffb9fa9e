//! Looking at the gate, without changing it.

pub(crate) mod jobs;
mod status;
mod why;
