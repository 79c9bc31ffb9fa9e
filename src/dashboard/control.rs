//! Carrying out a form's order. None discards a job.

use std::sync::Arc;

use axum::{
    extract::{
        Query, State,
        rejection::{FormRejection, QueryRejection},
    },
    http::{StatusCode, request::Parts},
    response::{IntoResponse, Redirect, Response},
};

use super::{
    Site,
    form::Form,
    order::{Action, Field, Order, Refusal},
    page::{self, Visit},
    place::Place,
    problem::Problem,
};
use crate::{Defer, Error, Gate, JobState, Level, Limit, Rate};

/// The worker that an order names. One never seen is taken, unless it looks like a mistyping.
async fn named_worker(gate: &Gate, order: &Order) -> Result<Place, Refusal> {
    let name = order.text(Field::Worker).trim();
    match gate.scope(name).status().await {
        Ok(found) if found.level == Level::Group => {
            return Err(Refusal::Mistake(Field::Worker, format!("{name:?} is a group: name one of its workers")));
        }
        Err(Error::UnknownName { similar, .. }) if similar.is_empty() || order.confirm.is_some() => {}
        Err(unknown @ Error::UnknownName { .. }) => return Err(Refusal::Doubt(unknown.to_string())),
        found => drop(found?),
    }
    Ok(Place::of(name, None))
}

async fn defer(gate: &Gate, worker: &str, order: &Order) -> Result<(), Refusal> {
    let has_share = order.control == Action::Allow || order.has(Field::Allow);
    let defer = if has_share { order.parse(Field::Allow)? } else { Defer::FULLY };
    let done = match order.lasts()? {
        Some(lasts) => gate.defer_for(worker, defer, lasts).await,
        None => gate.defer(worker, defer).await,
    };
    done.map_err(|error| match &error {
        Error::Setting { setting, .. } if setting == "duration" => Field::For.blame(error),
        _ => Field::Worker.blame(error),
    })
}

/// Returns the page that shows what it did.
async fn carry_out(gate: &Gate, place: &Place, order: &Order) -> Result<Place, Refusal> {
    if order.control == Action::Defer && order.worker.is_some() {
        let place = named_worker(gate, order).await?;
        return defer(gate, order.text(Field::Worker).trim(), order).await.map(|()| place);
    }
    let (Some(name), Some(scope)) = (&place.group, place.scope(gate)) else {
        return Err(Refusal::misplaced("it names no group or worker"));
    };
    // A control on a name never seen would enter it as a new worker.
    let here = scope.status().await?;
    let level = here.level;
    match order.control {
        Action::Pause => scope.pause(order.lasts()?).await.map_err(|error| Field::For.blame(error))?,
        Action::Unpause => scope.unpause().await?,
        Action::Limit => {
            let limit: Limit = order.parse(Field::To)?;
            scope.override_limit(limit, order.lasts()?).await.map_err(|error| Field::For.blame(error))?;
        }
        Action::Clear => scope.clear_override().await?,
        Action::Rate => {
            let rate: Rate = order.parse(Field::To)?;
            match order.lasts()? {
                Some(lasts) => scope.override_rate_for(rate, lasts).await.map_err(|error| Field::For.blame(error))?,
                None => scope.override_rate(Some(rate)).await?,
            }
        }
        Action::ClearRate => scope.override_rate(None).await?,
        // The page that sent this may be from before the key stopped.
        Action::EndHold if here.is_stopped() => {
            return Err(Refusal::misplaced("the key has stopped meanwhile, and its jobs would pass the one set aside"));
        }
        Action::EndHold | Action::Pass => scope.end_hold().await.map(drop)?,
        Action::Restart if !here.is_stopped() => return Err(Refusal::misplaced("it is not a key that is stopped")),
        // The job that has stopped the key may be another worker's.
        Action::Restart => {
            let whole = Place { group: Some(scope.group_status().await?.total.name), ..place.clone() };
            whole.scope(gate).unwrap_or(scope).jobs(JobState::SetAside).replay().await?;
        }
        Action::Weight | Action::ClearWeight if level != Level::Key => {
            return Err(Refusal::misplaced("a weight is set for a key"));
        }
        Action::Weight => {
            // What is no whole number gets the gate's own message, which gives the range.
            let weight = order.text(Field::To).trim().parse().unwrap_or(0);
            scope.override_weight(Some(weight)).await.map_err(|error| Field::To.blame(error))?;
        }
        Action::ClearWeight => scope.override_weight(None).await?,
        _ if level != Level::Worker => {
            return Err(Refusal::misplaced("a defer flag is set for a worker, not a key or a group"));
        }
        Action::Defer | Action::Allow => defer(gate, name, order).await?,
        Action::Undefer => gate.defer(name, Defer::OFF).await?,
        Action::Ramp => {
            gate.ramp(name, order.duration(Field::Over)?).await.map_err(|error| Field::Over.blame(error))?
        }
    }
    Ok(place.clone())
}

/// Whatever goes wrong, what the operator has typed comes back in its form.
async fn answer(site: &Site, place: &Place, who: String, order: &Order) -> Result<Response, Problem> {
    let gate = site.gate.acting_as(who, order.text(Field::Why).trim());
    let problem = match carry_out(&gate, place, order).await {
        Ok(place) => return Ok(Redirect::to(&place.link()).into_response()),
        Err(Refusal::Other(problem)) => problem,
        Err(refusal) => {
            let visit = Visit { has_controls: true, is_update: false, refused: Form::refill(order, Some(&refusal)) };
            match page::render(site, place.clone(), visit).await {
                Ok(page) => return Ok((StatusCode::BAD_REQUEST, page).into_response()),
                Err(problem) => problem,
            }
        }
    };
    Err(problem.offering(Form::refill(order, None)))
}

pub(super) async fn apply(
    State(site): State<Arc<Site>>,
    place: Result<Query<Place>, QueryRejection>,
    request: Parts,
    order: Result<axum::Form<Order>, FormRejection>,
) -> Result<Response, Problem> {
    let Query(place) = place.map_err(Problem::bad_request)?;
    let answered = async {
        let who = site.access.operator(&request)?;
        let axum::Form(order) = order.map_err(Problem::bad_request)?;
        answer(&site, &place, who, &order).await
    };
    answered.await.map_err(|problem| problem.coming_from(place.link()))
}
