//! The dashboard in a browser. Starting one is slow, so each test takes it through several cases,
//! each with a Redis and a dashboard of its own.

mod chromium;
mod deployments;
mod forms;
mod incident;
mod looking;
mod updates;

use jobgate::{Dashboard, Gate};

use crate::http::Site;

/// A dashboard on which everyone is the operator `on-call`.
async fn site_of(gate: &Gate) -> Site {
    Site::of(Dashboard::new(gate.clone()).operators(|_| Some("on-call".into()))).await
}
