//! Which handler answers a request, and what every answer carries.

use std::sync::Arc;

use axum::{
    Router,
    extract::{DefaultBodyLimit, Query, Request, State, rejection::QueryRejection},
    http::{HeaderName, HeaderValue, StatusCode, header, request::Parts},
    middleware::{self, Next},
    response::{IntoResponse, Response},
    routing::get,
};

use super::{
    Site, control,
    page::{self, Visit},
    place::Place,
    problem::Problem,
    scrape,
};

const POLICY: &str = "default-src 'none'; style-src 'self'; script-src 'self'; connect-src 'self'; img-src 'self'; \
                      form-action 'self'; base-uri 'none'; frame-ancestors 'none'";

const HEADERS: [(HeaderName, &str); 4] = [
    (header::CONTENT_SECURITY_POLICY, POLICY),
    (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
    // Under `no-referrer`, a browser would send the dashboard's own forms with `Origin: null`.
    (header::REFERRER_POLICY, "same-origin"),
    (header::CACHE_CONTROL, "no-store"),
];

/// The header with which `live.js` asks for a page again.
const UPDATE: &str = "x-jobgate-update";

const MAX_FORM_BYTES: usize = 16 << 10;

pub(super) fn router(site: Arc<Site>) -> Router {
    Router::new()
        .route("/", get(show).post(control::apply))
        .route("/metrics", get(scrape::gauges))
        .route_layer(DefaultBodyLimit::max(MAX_FORM_BYTES))
        .route_layer(middleware::from_fn_with_state(site.clone(), guard))
        .with_state(site)
}

async fn guard(State(site): State<Arc<Site>>, request: Request, next: Next) -> Response {
    let (parts, body) = request.into_parts();
    let mut response = match site.access.may_read(&parts) {
        Ok(()) => next.run(Request::from_parts(parts, body)).await,
        Err(problem) => problem.into_response(),
    };
    response.headers_mut().extend(HEADERS.map(|(name, value)| (name, HeaderValue::from_static(value))));
    response
}

fn asset(name: &str) -> Result<Response, Problem> {
    let (kind, content) = match name {
        "style.css" => ("text/css; charset=utf-8", include_str!("assets/style.css")),
        "live.js" => ("text/javascript; charset=utf-8", include_str!("assets/live.js")),
        "icon.svg" => ("image/svg+xml", include_str!("assets/icon.svg")),
        _ => return Err(Problem::new(StatusCode::NOT_FOUND, "No such file", "")),
    };
    Ok(([(header::CONTENT_TYPE, kind)], content).into_response())
}

async fn show(
    State(site): State<Arc<Site>>,
    place: Result<Query<Place>, QueryRejection>,
    request: Parts,
) -> Result<Response, Problem> {
    let Query(place) = place.map_err(Problem::bad_request)?;
    if let Some(name) = &place.asset {
        return asset(name);
    }
    let (has_controls, is_update) = (site.access.shows_controls(&request), request.headers.contains_key(UPDATE));
    page::render(&site, place, Visit { has_controls, is_update, refused: None }).await
}
