//! Answering a form: who may send it, and which page they see next.

mod act;
pub(super) mod button;
pub(super) mod form;
pub(super) mod layer;
pub(super) mod order;
pub(super) mod outcome;
pub(super) mod seen;
mod set_aside;

use std::sync::Arc;

use axum::{
    extract::{State, rejection::FormRejection},
    http::{StatusCode, request::Parts},
    response::{IntoResponse, Redirect, Response},
};

use self::{
    form::Form,
    order::{Order, Refusal},
    outcome::Outcome,
};
use super::{
    Site,
    access::is_cross_site,
    page::{self, Visit},
    place::Place,
    problem::Problem,
};
use crate::Gate;

/// Returns the page that shows what it did.
async fn carry_out(gate: Gate, place: Place, order: Order) -> Result<(Place, Outcome), Refusal> {
    match order.control.is_for_jobs() {
        true => set_aside::decide(&gate, &place, &order).await.map(|outcome| (place, outcome)),
        false => act::on_control(&gate, &place, &order).await,
    }
}

async fn answer(site: &Site, place: &Place, order: &Order) -> Result<Response, Problem> {
    let gate = site.gate.acting_as(&order.who, order.why());
    // A task of its own finishes the work even if the browser leaves.
    let work = tokio::spawn(carry_out(gate, place.clone(), order.clone()));
    let (place, outcome) = match work.await.unwrap_or_else(|error| std::panic::resume_unwind(error.into_panic())) {
        Ok(done) => done,
        Err(Refusal::Other(problem)) => return Err(problem),
        Err(refusal) => (place.clone(), Outcome::mistaken(Form::refill(order).with_refusal(refusal))),
    };
    let status = outcome.status();
    // A script has seen no page, and is sent to one. The outcome is kept nowhere, so a person gets it in the answer.
    if status.is_success() && order.seen.is_none() {
        return Ok(Redirect::to(&place.link()).into_response());
    }
    let title = outcome.title.clone();
    match page::render(site, Visit::new(&place, true).showing(outcome)).await {
        Ok(page) => Ok((status, page).into_response()),
        Err(problem) if status.is_success() => Err(problem.after(&title)),
        Err(problem) => Err(problem),
    }
}

fn unreadable(rejection: FormRejection) -> Problem {
    Problem::bad_request(match rejection.status() {
        StatusCode::PAYLOAD_TOO_LARGE => "The form has too much text. Nothing was changed.",
        _ => "This is not a form: send it as application/x-www-form-urlencoded. Nothing was changed.",
    })
}

/// Whatever goes wrong, what the operator has typed comes back in its form.
pub(super) async fn apply(
    State(site): State<Arc<Site>>,
    request: Parts,
    fields: Result<axum::Form<Vec<(String, String)>>, FormRejection>,
) -> Result<Response, Problem> {
    let place = Place::read(&request)?;
    let order = fields.map_err(unreadable).and_then(|axum::Form(fields)| Order::read(fields));
    // Another site must not get its own form shown here, one click from being sent.
    let again = order.as_ref().ok().filter(|_| !is_cross_site(&request)).map(|order| Form::again(order, &place));
    let answered = async {
        site.access.may_read(&request)?;
        let who = site.access.operator(&request)?;
        answer(&site, &place, &order?.by(who)).await
    };
    answered.await.map_err(|problem| problem.coming_from(place.link()).offering(again))
}
