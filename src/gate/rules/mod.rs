//! Rules: what an application declares, and how one process lays that out for use.

pub(super) mod memo;
pub(super) mod plan;
pub(crate) mod rule;
