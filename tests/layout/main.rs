//! The layout of `src`.
//!
//! The `jobgate` program and the dashboard are compiled here a second time, outside the library. So this does not
//! build if they use anything but its public API and `text`, which knows nothing of the gate.
#![allow(dead_code, unused_imports, reason = "they are compiled here, and not run")]

#[path = "../../src/cli/mod.rs"]
mod cli;
#[path = "../../src/dashboard/mod.rs"]
mod dashboard;
mod folders;
#[path = "../../src/text/mod.rs"]
mod text;

use jobgate::*;
