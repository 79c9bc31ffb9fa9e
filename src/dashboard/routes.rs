//! Which handler answers a request, and what every answer carries.

use std::sync::Arc;

use axum::{
    Router,
    extract::{DefaultBodyLimit, Request, State},
    http::{HeaderName, HeaderValue, Method, StatusCode, header, request::Parts},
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

/// Room for a page of the longest job ids.
const MAX_FORM_BYTES: usize = 288 << 10;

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
    // A form's handler checks this itself, so that it can give the text back.
    let allowed = if parts.method == Method::POST { Ok(()) } else { site.access.may_read(&parts) };
    let mut response = match allowed {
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

async fn show(State(site): State<Arc<Site>>, request: Parts) -> Result<Response, Problem> {
    let place = Place::read(&request)?;
    if let Some(name) = &place.asset {
        return asset(name);
    }
    let visit = Visit::new(&place, site.access.shows_controls(&request));
    page::render(&site, Visit { is_update: request.headers.contains_key(UPDATE), ..visit }).await
}
