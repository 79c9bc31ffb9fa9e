//! The dashboard, `jobgate serve` and the metrics, over real HTTP and in a real browser.

mod browser;
mod controls;
mod deployments;
mod effects;
mod guards;
mod holds;
mod http;
mod jobs;
mod lists;
mod metrics;
mod pages;
mod serve;
#[path = "../support/mod.rs"]
mod support;
mod text;
