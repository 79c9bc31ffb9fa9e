//! Who may read, and who may use the controls.

use std::net::IpAddr;

use axum::http::{StatusCode, header, request::Parts, uri::Authority};
use headers::{
    Authorization, HeaderMapExt,
    authorization::{Basic, Bearer},
};
use subtle::ConstantTimeEq;

use super::problem::Problem;
use crate::Error;

pub(super) type Operators = Box<dyn Fn(&Parts) -> Option<String> + Send + Sync>;

#[derive(Default)]
pub(super) struct Access {
    pub token: Option<String>,
    pub on_loopback: bool,
    pub operators: Option<Operators>,
}

/// HTTP/2 carries the host in the URI.
fn host(request: &Parts) -> Option<Authority> {
    match request.headers.get(header::HOST) {
        Some(host) => host.as_bytes().try_into().ok(),
        None => request.uri.authority().cloned(),
    }
}

fn is_loopback(host: &Authority) -> bool {
    let name = host.host().trim_matches(['[', ']']);
    name.eq_ignore_ascii_case("localhost") || name.parse().is_ok_and(|address: IpAddr| address.is_loopback())
}

/// Browsers send `Sec-Fetch-Site` to HTTPS and loopback, and `Origin` with every POST. A request
/// with neither is not a browser's, and so carries no credentials but its sender's own.
pub(super) fn is_cross_site(request: &Parts) -> bool {
    match (request.headers.get("sec-fetch-site"), request.headers.get(header::ORIGIN)) {
        (Some(site), _) => site != "same-origin",
        (None, Some(origin)) => {
            let from = origin.to_str().ok().and_then(|origin| origin.split_once("://")?.1.parse::<Authority>().ok());
            from.is_none() || from != host(request)
        }
        (None, None) => false,
    }
}

/// A browser forgets a token that was refused, so the request that it shows last may have none.
fn needs_token(request: &Parts) -> Problem {
    let how = "Give your name as the user name and the token as the password, or send the token as a bearer token.";
    match request.headers.contains_key(header::AUTHORIZATION) {
        true => Problem::new(StatusCode::UNAUTHORIZED, "That token is wrong", how),
        false => {
            let detail = format!("If you have just typed one, that token is wrong. {how}");
            Problem::new(StatusCode::UNAUTHORIZED, "This needs the dashboard's token", detail)
        }
    }
}

impl Access {
    pub fn check(&self) -> Result<(), Error> {
        match &self.token {
            Some(token) if token.is_empty() || !token.bytes().all(|byte| byte.is_ascii_graphic()) => {
                Err(Error::setting("token", "it must be printable ASCII without spaces, and not empty"))
            }
            _ => Ok(()),
        }
    }

    /// The name that came with the right token.
    fn token_holder(&self, request: &Parts) -> Option<String> {
        let is_token = |given: &str| self.token.as_ref().is_some_and(|t| t.as_bytes().ct_eq(given.as_bytes()).into());
        let name = match request.headers.typed_get::<Authorization<Basic>>() {
            Some(basic) => is_token(basic.password()).then(|| basic.username().trim().to_owned())?,
            None => is_token(request.headers.typed_get::<Authorization<Bearer>>()?.token()).then(String::new)?,
        };
        Some(if name.is_empty() { "token holder".into() } else { name })
    }

    pub fn may_read(&self, request: &Parts) -> Result<(), Problem> {
        let open =
            if self.on_loopback { host(request).is_some_and(|host| is_loopback(&host)) } else { self.token.is_none() };
        if open || self.token_holder(request).is_some() {
            return Ok(());
        }
        Err(if self.token.is_some() {
            needs_token(request)
        } else {
            let how = "Open it as localhost or 127.0.0.1, or give the dashboard a token.";
            Problem::new(StatusCode::FORBIDDEN, "This dashboard answers only to a loopback name", how)
        })
    }

    fn authenticated(&self, request: &Parts) -> Option<String> {
        self.operators.as_ref().and_then(|operator| operator(request))
    }

    /// With a token they are shown to all, as a browser asks for it when one is used.
    pub fn shows_controls(&self, request: &Parts) -> bool {
        self.token.is_some() || self.authenticated(request).is_some()
    }

    /// Who is using a control.
    pub fn operator(&self, request: &Parts) -> Result<String, Problem> {
        let forbidden = |title, detail| Problem::new(StatusCode::FORBIDDEN, title, detail);
        if is_cross_site(request) {
            return Err(forbidden("This request came from another site", "Nothing was changed."));
        }
        self.authenticated(request).or_else(|| self.token_holder(request)).ok_or_else(|| match self.token {
            Some(_) => needs_token(request),
            None => forbidden("This dashboard is read-only", "Nothing was changed."),
        })
    }
}
