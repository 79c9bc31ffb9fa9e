//! The `jobgate` program, run against a fleet.

#[path = "../support/mod.rs"]
mod support;

mod bad_days;
mod commands;
mod fleet;
mod rules_file;
mod runbook;
mod upgrade;
