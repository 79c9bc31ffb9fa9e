//! Each older storage format converts, whole.
//!
//! A snapshot was written by the `write_the_snapshot` beside its test, built against the release of that time, and is
//! never written again. A release that changes the format adds a snapshot of its own, and keeps these tests passing.

mod busy;
mod damage;
mod format_1;
mod format_2;
mod million;
mod snapshot;
#[path = "../support/mod.rs"]
mod support;
mod waiting;
mod ways;
