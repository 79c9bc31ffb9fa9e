//! The controls. None of them discards a job.

use std::{sync::Arc, time::Duration};

use axum::{
    Form,
    extract::{
        Query, State,
        rejection::{FormRejection, QueryRejection},
    },
    http::request::Parts,
    response::Redirect,
};
use serde::Deserialize;

use super::{Site, place::Place, problem::Problem};
use crate::{Defer, Error, Gate, Limit};

#[derive(Clone, Copy, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Action {
    Defer,
    Allow,
    Undefer,
    Ramp,
    Pause,
    Unpause,
    Limit,
    Clear,
}

/// The page's one form. Each action reads only its own fields.
#[derive(Deserialize)]
pub(super) struct Order {
    control: Action,
    #[serde(default)]
    why: String,
    #[serde(default)]
    allow: String,
    #[serde(default)]
    over: String,
    #[serde(default)]
    to: String,
    #[serde(default, rename = "for")]
    lasts: String,
}

fn duration(text: &str) -> Result<Duration, Error> {
    humantime::parse_duration(&text.trim().to_lowercase())
        .map_err(|_| Error::setting("duration", "give a number and a unit, such as 90s, 10m or 1h30m"))
}

async fn carry_out(gate: &Gate, place: &Place, order: &Order) -> Result<(), Error> {
    let (Some(name), Some(scope)) = (&place.group, place.scope(gate)) else {
        return Err(Error::setting("control", "it names no group or worker"));
    };
    // A control on a name never seen would enter it as a new worker.
    scope.status().await?;
    let lasts = || (!order.lasts.trim().is_empty()).then(|| duration(&order.lasts)).transpose();
    match order.control {
        Action::Pause => scope.pause(lasts()?).await,
        Action::Unpause => scope.unpause().await,
        Action::Limit => scope.override_limit(order.to.parse::<Limit>()?, lasts()?).await,
        Action::Clear => scope.clear_override().await,
        _ if place.key.is_some() => Err(Error::setting("control", "a defer flag is set for a worker, not a key")),
        Action::Defer => gate.defer(name, Defer::FULLY).await,
        Action::Allow => gate.defer(name, order.allow.parse()?).await,
        Action::Undefer => gate.defer(name, Defer::OFF).await,
        Action::Ramp => gate.ramp(name, duration(&order.over)?).await,
    }
}

pub(super) async fn apply(
    State(site): State<Arc<Site>>,
    place: Result<Query<Place>, QueryRejection>,
    request: Parts,
    order: Result<Form<Order>, FormRejection>,
) -> Result<Redirect, Problem> {
    let Query(place) = place.map_err(Problem::bad_request)?;
    let done = async {
        let who = site.access.operator(&request)?;
        let Form(order) = order.map_err(Problem::bad_request)?;
        Ok(carry_out(&site.gate.acting_as(who, order.why.trim()), &place, &order).await?)
    };
    done.await.map_err(|problem: Problem| problem.coming_from(place.link()))?;
    Ok(Redirect::to(&place.link()))
}
