#![doc = include_str!("../README.md")]

mod adapters;
#[cfg(feature = "cli")]
mod cli;
#[cfg(feature = "dashboard")]
mod dashboard;
mod gate;
mod link;
mod store;
#[cfg(feature = "testing")]
pub mod testing;
mod types;

#[cfg(all(doctest, feature = "dashboard"))]
#[doc = include_str!("../docs/dashboard.md")]
struct DashboardPage;

#[cfg(all(doctest, feature = "dashboard"))]
#[doc = include_str!("../docs/metrics.md")]
struct MetricsPage;

/// Shared with the `jobgate` program, and not part of the API.
#[cfg(feature = "cli")]
#[doc(hidden)]
pub use crate::cli::main as __cli_main;

/// For implementing [`Queue`] and [`FlagSource`].
pub use async_trait::async_trait;

#[cfg(feature = "sidekiq")]
pub use crate::adapters::sidekiq::Sidekiq;
#[cfg(feature = "dashboard")]
pub use crate::dashboard::Dashboard;
pub use crate::{
    adapters::flipper::Flipper,
    gate::{
        Gate,
        builder::GateBuilder,
        jobs::Jobs,
        lease::Lease,
        resume::ResumeLoop,
        rule::{OnOutage, Overflow, Rule},
        scope::Scope,
    },
    types::{
        defer::Defer,
        error::{BoxError, EnqueueError, Error},
        job::{Job, MAX_PAYLOAD_BYTES},
        limit::Limit,
        name::MAX_KEY_BYTES,
        outcome::{Enqueued, Performed},
        queue::{Presence, PushError, PushedCopy, Queue},
        rate::Rate,
        report::{
            Audit, Blocker, Cause, Change, Explanation, FlagStatus, GroupStatus, JobState, JobStatus, LaneStatus,
            Level, LimitSource, ScopeStatus, Status,
        },
        signal::{FlagSource, Flags, Health},
    },
};
