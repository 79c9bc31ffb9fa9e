//! Reading a group, and checking it.

pub(crate) mod inspect;
pub(crate) mod jobs;
pub(crate) mod repair;
pub(crate) mod status;
pub(crate) mod survey;
