//! What an operator or an application asks of the gate, apart from its jobs: controls, reports and repair.

pub(crate) mod controls;
#[cfg(feature = "sidekiq")]
pub(crate) mod hand_back;
pub(crate) mod inspect;
mod queue;
mod reload;
pub(crate) mod repair;
mod upgrade;
