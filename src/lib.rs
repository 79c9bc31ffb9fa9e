#![doc = include_str!("../README.md")]

mod adapters;
#[cfg(feature = "cli")]
mod cli;
#[cfg(feature = "dashboard")]
mod dashboard;
mod gate;
mod link;
mod store;
#[cfg(any(test, feature = "testing"))]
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

#[cfg(feature = "apalis")]
pub use crate::adapters::apalis::{
    Apalis,
    extract::OriginalId,
    layer::{ApalisLayer, ApalisService},
};
#[cfg(feature = "sidekiq")]
pub use crate::adapters::sidekiq::Sidekiq;
#[cfg(feature = "tower")]
pub use crate::adapters::tower::{ClientLayer, ClientService, ServerLayer, ServerService};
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

/// The pages on runners, whose Rust blocks are doctests.
#[cfg(doctest)]
mod runner_pages {
    #[cfg(feature = "sidekiq")]
    #[doc = include_str!("../docs/sidekiq.md")]
    struct Sidekiq;

    #[cfg(feature = "apalis")]
    #[doc = include_str!("../docs/apalis.md")]
    struct Apalis;

    #[cfg(all(feature = "testing", feature = "tower"))]
    #[doc = include_str!("../docs/adapters.md")]
    struct Adapters;

    #[cfg(feature = "testing")]
    #[doc = include_str!("../docs/testing.md")]
    struct Testing;
}
