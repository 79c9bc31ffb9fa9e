//! Rules: what an application declares, and how one process lays that out for use.

mod argument;
pub(crate) mod asks;
mod check;
pub(crate) mod data;
mod fields;
pub(crate) mod memo;
mod origin;
pub(crate) mod per;
pub(crate) mod plan;
mod preview;
pub(crate) mod rule;
mod template;
mod written;
