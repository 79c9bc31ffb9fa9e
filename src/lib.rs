//! Flow control for background jobs: fleet-wide limits, rates, pauses and defer flags, on Redis.
//!
//! jobgate is middleware for a job runner. A job over a limit is *parked* in its *lane*, with the
//! other waiting jobs of its worker and key, where it costs no thread, no retry and no polling.
//! When a slot comes free it is made *ready*, and pushed back to the runner's queue.
//!
//! ```no_run
//! use jobgate::{BoxError, Defer, Gate, Job, Queue, Rule};
//!
//! async fn example(queue: impl Queue, job: Job, fetched: Job) -> Result<(), BoxError> {
//!     let gate = Gate::builder("redis://localhost:6380")
//!         .queue(queue)
//!         .rule(Rule::worker("Report").limit(8))
//!         .rule(Rule::worker("SyncTenant").key(|job| Ok(job.arg(0)?)).key_limit(2))
//!         .connect()
//!         .await?;
//!     tokio::spawn(gate.resume_loop().run(std::future::pending::<()>()));
//!
//!     gate.enqueue(job).await?; // a producer
//!     let _ = gate.perform(fetched, async |_lease| "the job's work").await; // a consumer
//!     gate.defer("Report", Defer::allow_percent(25.0)?).await?; // an operator
//!     Ok(gate.shutdown().await?)
//! }
//! ```
//!
//! Start at [`Gate`] and [`Rule`]. The manual is in the package's `docs` folder.
//!
//! | feature | adds |
//! |---|---|
//! | `sidekiq` (default) | `Sidekiq`, and middleware for rusty-sidekiq |
//! | `apalis` | `Apalis`, and a layer for its workers |
//! | `tower` | the client and server layers as `tower::Layer`s |
//! | `tls` | `rediss://` URLs, with rustls |
//! | `dashboard` | `Dashboard`, an axum router |
//! | `cli` | the `jobgate` program |
//! | `testing` | throwaway Redis servers, and a conformance suite for adapters |

#[macro_use]
mod log;

mod adapters;
mod admin;
#[cfg(feature = "cli")]
mod cli;
mod convert;
#[cfg(feature = "dashboard")]
mod dashboard;
mod gate;
mod guard;
mod protocol;
mod redis;
mod resume;
mod rules;
mod runtime;
mod settings;
mod telemetry;
#[cfg(any(test, feature = "testing"))]
pub mod testing;
mod text;
mod types;

/// Shared with the `jobgate` program and the Ruby gem, and not part of the API.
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
    admin::{
        controls::{action::Action, effect::Effect, scope::Scope},
        inspect::{
            jobs::Jobs,
            rules::{RuleStatus, RuleVersion},
            search::{Doubt, FoundKey, KeySearch},
        },
        repair::Repair,
    },
    gate::{
        Gate,
        builder::GateBuilder,
        permit::{Claimed, Permit},
    },
    resume::ResumeLoop,
    rules::{
        data::Rules,
        per::Per,
        rule::{OnOutage, Overflow, Rule},
    },
    runtime::session::lease::Lease,
    types::{
        control::{Control, ControlKind},
        defer::Defer,
        error::{BoxError, EnqueueError, Error},
        job::{Job, MAX_PAYLOAD_BYTES},
        limit::Limit,
        name::MAX_KEY_BYTES,
        outcome::{Enqueued, Performed, Survivor},
        priority::Priority,
        protection::Protection,
        queue::{Presence, PushError, PushedCopy, Queue},
        rate::Rate,
        report::{
            Audit, Blocker, Cause, Change, Explanation, FlagStatus, GroupStatus, JobState, JobStatus, LaneStatus,
            Level, LimitSource, RateStatus, ScopeStatus, Status,
        },
        signal::{FlagSource, Flags, Health},
    },
};

/// The manual's Rust blocks are doctests.
#[cfg(doctest)]
mod manual {
    #[cfg(feature = "sidekiq")]
    #[doc = include_str!("../README.md")]
    struct Readme;

    #[cfg(all(feature = "sidekiq", feature = "testing"))]
    #[doc = include_str!("../docs/rust.md")]
    struct Rust;

    #[doc = include_str!("../docs/recipes.md")]
    struct Recipes;

    #[doc = include_str!("../docs/rules.md")]
    struct Rules;

    #[cfg(feature = "sidekiq")]
    #[doc = include_str!("../docs/sidekiq.md")]
    struct Sidekiq;

    #[cfg(feature = "apalis")]
    #[doc = include_str!("../docs/apalis.md")]
    struct Apalis;

    #[doc = include_str!("../docs/adapters.md")]
    struct Adapters;

    #[cfg(feature = "dashboard")]
    #[doc = include_str!("../docs/dashboard.md")]
    struct Dashboard;
}
