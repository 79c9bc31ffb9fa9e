//! Each storage format opens, whole, in every release.
//!
//! A format's snapshot was written by the `write_the_snapshot` beside its test, and is never written
//! again: a release that changes the format adds a snapshot of its own, and keeps these tests passing.

mod format_1;
mod format_2;
mod snapshot;
#[path = "../support/mod.rs"]
mod support;
