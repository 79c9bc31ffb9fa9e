//! The adapters, against the runners and libraries that they are for.

#[path = "../support/acl.rs"]
mod acl;
mod apalis;
mod autoscaling;
mod failures;
mod flipper;
mod kept;
mod locate;
mod pools;
mod queues;
mod ruby;
mod second_runs;
mod sidekiq;
mod sidekiq_jobs;
mod sidekiq_types;
#[path = "../support/mod.rs"]
mod support;
mod tower;
