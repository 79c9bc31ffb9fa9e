//! The dashboard. All its pages are at one path and differ in their query, so every link is
//! relative, and holds wherever the router is mounted.

mod access;
mod badges;
mod chart;
mod control;
mod history;
mod job_list;
mod job_search;
mod listing;
mod missing;
mod overview;
mod page;
mod place;
mod problem;
mod routes;
mod scope;
mod scrape;
mod search;
mod sentence;
mod text;

use std::{fmt, sync::Arc};

use axum::{Router, http::request::Parts};
use tokio_util::task::AbortOnDropHandle;

use self::{
    access::{Access, Operators},
    history::History,
};
use crate::{Error, Gate};

/// Builds an axum [`Router`] that shows a gate at `/`, and the fleet's gauges at `/metrics`.
///
/// By default anyone who can reach it may read it, it has no controls, and it hides job arguments.
///
/// ```no_run
/// # fn example(gate: jobgate::Gate, token: String) -> Result<(), jobgate::Error> {
/// let dashboard = jobgate::Dashboard::new(gate).token(token).router()?;
/// let app: axum::Router = axum::Router::new().nest_service("/admin/jobs", dashboard);
/// # Ok(()) }
/// ```
#[must_use]
pub struct Dashboard {
    gate: Gate,
    access: Access,
    show_args: bool,
}

/// What the handlers share.
struct Site {
    gate: Gate,
    access: Access,
    show_args: bool,
    history: Arc<History>,
    _sampler: AbortOnDropHandle<()>,
}

impl Dashboard {
    /// A read-only dashboard of this gate.
    pub fn new(gate: Gate) -> Self {
        Self { gate, access: Access::default(), show_args: false }
    }

    /// Requires this token of every request, and turns the controls on.
    ///
    /// It is sent as a bearer token, or as the password that a browser asks for. The user name
    /// given with it is not checked, and goes into the record of changes.
    pub fn token(mut self, token: impl Into<String>) -> Self {
        self.access.token = Some(token.into());
        self
    }

    /// Lets a request read without the [token](Self::token) if, and only if, its `Host` is
    /// `localhost` or a loopback address. That shuts out a web page whose own name has been
    /// pointed at this machine.
    ///
    /// Use it only with a listener on loopback: a client that is not a browser can send any `Host`.
    pub fn on_loopback(mut self) -> Self {
        self.access.on_loopback = true;
        self
    }

    /// Turns the controls on for the people whom the application has authenticated. `operator`
    /// returns a name for the record of changes, or `None` for someone who may only read.
    ///
    /// Who may read stays the application's to check, in a layer around the router.
    pub fn operators(mut self, operator: impl Fn(&Parts) -> Option<String> + Send + Sync + 'static) -> Self {
        self.access.operators = Some(Box::new(operator) as Operators);
        self
    }

    /// Whether everyone who may read sees the arguments of jobs that are not running, and the names by which
    /// their duplicates are known. Off by default.
    pub fn show_args(mut self, show: bool) -> Self {
        self.show_args = show;
        self
    }

    /// The router. Until it and its clones are dropped, a task samples the gate every five
    /// seconds for the charts. It fails if the token is empty or could not be sent in a header.
    ///
    /// Mounted with [`Router::nest_service`], it answers both with and without a trailing slash;
    /// with [`Router::nest`], at the path as given.
    ///
    /// # Panics
    /// Outside a Tokio runtime.
    pub fn router(self) -> Result<Router, Error> {
        let Self { gate, access, show_args } = self;
        access.check()?;
        let history = Arc::<History>::default();
        let sampler = AbortOnDropHandle::new(tokio::spawn(history.clone().follow(gate.clone())));
        Ok(routes::router(Arc::new(Site { gate, access, show_args, history, _sampler: sampler })))
    }
}

impl fmt::Debug for Dashboard {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Dashboard").field("show_args", &self.show_args).finish_non_exhaustive()
    }
}
