//! Which page a place is, and what depends on who asks for it.

use axum::{
    http::StatusCode,
    response::{IntoResponse, Response},
};

use super::{
    Site,
    form::Form,
    missing::Missing,
    overview::Overview,
    place::Place,
    problem::{Problem, html},
    scope::ScopePage,
    search::Search,
};
use crate::{Error, text::Plain};

pub(super) struct Visit {
    pub has_controls: bool,
    /// Whether an open page is asking for itself again, and so needs nothing that it does not update.
    pub is_update: bool,
    /// The form that was just sent, if it was refused.
    pub refused: Option<Form>,
}

impl Visit {
    /// The forms of a page that is about no group or worker. `name` is the worker that may be meant.
    pub fn forms_by_name(&self, name: &str) -> Vec<Form> {
        let name = if Plain(name).to_string() == name { name } else { "" };
        Vec::from_iter(self.has_controls.then(|| self.refused.clone().unwrap_or_else(|| Form::defer_by_name(name))))
    }
}

pub(super) async fn render(site: &Site, place: Place, visit: Visit) -> Result<Response, Problem> {
    if let Some(text) = place.find.as_ref().filter(|text| !text.trim().is_empty()) {
        return Ok(html(&Search::read(site, text, &visit).await?).into_response());
    }
    let Some(scope) = place.scope(&site.gate) else {
        return Ok(html(&Overview::read(site, &visit).await?).into_response());
    };
    match ScopePage::read(site, &scope, place, &visit).await {
        Err(Error::UnknownName { name, similar, .. }) => {
            Ok((StatusCode::NOT_FOUND, html(&Missing::read(site, name, similar, &visit).await?)).into_response())
        }
        page => Ok(html(&page?).into_response()),
    }
}
