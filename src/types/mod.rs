//! Plain values. Nothing here talks to Redis or knows a runner.

pub(crate) mod control;
pub(crate) mod defer;
pub(crate) mod error;
pub(crate) mod job;
pub(crate) mod limit;
pub(crate) mod name;
pub(crate) mod outcome;
pub(crate) mod priority;
pub(crate) mod protection;
pub(crate) mod queue;
pub(crate) mod rate;
pub(crate) mod report;
pub(crate) mod signal;
