//! The promises under faults, on real processes and real Redis servers.
//!
//! `storm` throws seeded faults at a fleet and has `history` check what it did; `directed` has one
//! test for each fault. `rig` starts and breaks things, and `roles` is what child processes run.

mod directed;
mod history;
mod rig;
mod roles;
mod storm;
#[path = "../support/mod.rs"]
mod support;
mod workload;
