//! The adapters, against the runners and libraries that they are for.

mod apalis;
mod flipper;
mod locate;
mod queues;
mod ruby;
mod sidekiq;
mod sidekiq_jobs;
mod sidekiq_types;
#[path = "../support/mod.rs"]
mod support;
mod tower;
