//! What is stored for the whole fleet, outside any group.

pub(crate) mod chores;
pub(crate) mod continuity;
pub(crate) mod older;
pub(crate) mod queue;
pub(crate) mod registry;
pub(crate) mod roster;
