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
    overview::Overview,
    place::Place,
    problem::{Problem, html},
    scope::ScopePage,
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

const MAX_FORM_BYTES: usize = 16 << 10;

pub(super) fn router(site: Arc<Site>) -> Router {
    Router::new()
        .route("/", get(page).post(control::apply))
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

async fn page(
    State(site): State<Arc<Site>>,
    place: Result<Query<Place>, QueryRejection>,
    request: Parts,
) -> Result<Response, Problem> {
    let Query(place) = place.map_err(Problem::bad_request)?;
    if let Some(name) = &place.asset {
        return asset(name);
    }
    let page = match place.scope(&site.gate) {
        Some(scope) => html(&ScopePage::read(&site, &scope, place, site.access.shows_controls(&request)).await?),
        None => html(&Overview::read(&site).await?),
    };
    Ok(page.into_response())
}
