//! The page for a request that cannot be answered.

use askama::Template;
use axum::{
    http::{HeaderValue, StatusCode, header},
    response::{Html, IntoResponse, Response},
};

use super::{control::form::Form, text};
use crate::Error;

#[derive(Template)]
#[template(path = "problem.html", config = "src/dashboard/askama.toml")]
pub(super) struct Problem {
    status: StatusCode,
    title: &'static str,
    detail: String,
    /// The page that the request was sent from.
    back: Option<String>,
    /// The form that was sent, to send again.
    form: Option<Box<Form>>,
    /// What came of it, if the problem came only afterwards.
    done: Option<Box<str>>,
}

impl Problem {
    pub fn new(status: StatusCode, title: &'static str, detail: impl Into<String>) -> Self {
        Self { status, title, detail: detail.into(), back: None, form: None, done: None }
    }

    pub fn bad_request(detail: impl ToString) -> Self {
        Self::new(StatusCode::BAD_REQUEST, "That cannot be done", detail.to_string())
    }

    pub fn coming_from(self, link: String) -> Self {
        Self { back: Some(link), ..self }
    }

    /// Keeps what was typed, if sending it again may work.
    pub fn offering(self, form: Option<Form>) -> Self {
        let may_work = self.status.is_server_error() || self.status == StatusCode::UNAUTHORIZED;
        Self { form: form.filter(|_| may_work && self.done.is_none()).map(Box::new), ..self }
    }

    /// For a page that cannot be shown after a form has had this outcome.
    pub fn after(self, outcome: &str) -> Self {
        Self { done: Some(outcome.into()), ..self }
    }

    /// Whether the page should turn into the one asked for once Redis is back.
    fn is_live(&self) -> bool {
        self.status == StatusCode::SERVICE_UNAVAILABLE && self.back.is_none()
    }
}

impl From<Error> for Problem {
    fn from(error: Error) -> Self {
        let (status, title) = match error {
            Error::Setting { .. } | Error::TooLarge { .. } => return Self::bad_request(error),
            Error::UnknownName { .. } => (StatusCode::NOT_FOUND, "No such worker or group"),
            Error::Unavailable(_) | Error::OutcomeUnknown(_) => {
                (StatusCode::SERVICE_UNAVAILABLE, "The state Redis does not answer")
            }
            _ => (StatusCode::INTERNAL_SERVER_ERROR, "The gate refused"),
        };
        Self::new(status, title, error.to_string())
    }
}

pub(super) fn html(page: &impl Template) -> Html<String> {
    Html(page.render().expect("the pages show only values that always format"))
}

impl IntoResponse for Problem {
    fn into_response(self) -> Response {
        let mut response = (self.status, html(&self)).into_response();
        if self.status == StatusCode::UNAUTHORIZED {
            let challenge = HeaderValue::from_static(r#"Basic realm="jobgate", charset="UTF-8""#);
            response.headers_mut().insert(header::WWW_AUTHENTICATE, challenge);
        }
        response
    }
}
