//! Rules: what an application declares, and how one process lays that out for use.

pub(super) mod asks;
mod check;
pub(crate) mod data;
pub(super) mod deploy;
mod fields;
pub(super) mod memo;
mod origin;
pub(super) mod plan;
pub(crate) mod rule;
mod template;
