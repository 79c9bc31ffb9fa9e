//! The library as an application uses it, on real Redis servers.

#[path = "../support/mod.rs"]
mod support;

mod back_off;
mod bad_input;
mod bounds;
mod cancellation;
mod claims;
mod costs;
mod debounce;
mod deploys;
mod duplicates;
mod failures;
mod flags;
mod functions;
mod further_keys;
mod hand_over;
mod inspection;
mod large_jobs;
mod layers;
mod leases;
mod limits;
mod moving;
mod overflow;
mod permits;
mod priorities;
mod purge;
mod quiet;
mod rates;
mod repair;
mod reports;
mod rules_file;
mod shares;
mod slots;
mod spread;
mod templates;
