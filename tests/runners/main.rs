//! The adapters, against the runners and libraries that they are for.

mod apalis;
mod flipper;
mod queues;
mod ruby;
mod sidekiq;
#[path = "../support/mod.rs"]
mod support;
mod tower;
