//! The dashboard, `jobgate serve` and the metrics, over real HTTP and in a real browser.

mod browser;
mod controls;
mod deployments;
mod guards;
mod holds;
mod http;
mod metrics;
mod pages;
mod serve;
#[path = "../support/mod.rs"]
mod support;
