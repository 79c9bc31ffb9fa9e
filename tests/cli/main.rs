//! The `jobgate` program, run against a fleet.

#[path = "../support/mod.rs"]
mod support;

mod advice;
mod asks;
mod bad_days;
mod commands;
mod fleet;
mod hand_back;
mod holds;
mod incident;
mod layers;
mod limits;
mod lost;
mod rules_file;
mod runbook;
mod upgrade;
mod why;
