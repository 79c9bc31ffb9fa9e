//! The library as an application uses it, on real Redis servers.

#[path = "../support/mod.rs"]
mod support;

mod back_off;
mod bad_input;
mod costs;
mod duplicates;
mod permits;
mod priorities;
mod shares;
mod flags;
mod functions;
mod hand_over;
mod inspection;
mod layers;
mod leases;
mod limits;
mod overflow;
mod purge;
mod rates;
mod repair;
mod rules_file;
mod upgrade;
