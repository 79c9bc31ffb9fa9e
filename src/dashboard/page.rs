//! Which page a place is, and what depends on who asks for it.

use axum::{
    http::StatusCode,
    response::{IntoResponse, Response},
};

use super::{
    Site,
    control::{form::Form, outcome::Outcome, seen::Seen},
    missing::Missing,
    overview::Overview,
    place::Place,
    problem::{Problem, html},
    scope::ScopePage,
    search::Search,
};
use crate::{Error, text::Plain};

#[derive(Clone)]
pub(super) struct Visit {
    pub place: Place,
    pub has_controls: bool,
    /// Whether an open page is asking for itself again, and so needs nothing that it does not update.
    pub is_update: bool,
    /// What came of the form that was just sent.
    pub outcome: Option<Outcome>,
    pub seen: Seen,
}

impl Visit {
    pub fn new(place: &Place, has_controls: bool) -> Self {
        Self { place: place.clone(), has_controls, is_update: false, outcome: None, seen: Seen::now() }
    }

    pub fn showing(self, outcome: Outcome) -> Self {
        Self { outcome: Some(outcome), ..self }
    }

    /// A form as this page has it.
    pub fn form(&self, form: &Form) -> Form {
        form.clone().sent_to(&self.place, &self.seen)
    }

    /// Those of a page's forms that it shows in their usual place: not one that has come back at its top.
    pub fn offer(&self, forms: impl IntoIterator<Item = Form>) -> Vec<Form> {
        let at_the_top = self.outcome.as_ref().and_then(|outcome| outcome.form.as_ref());
        let is_offered = |form: &Form| self.has_controls && !at_the_top.is_some_and(|top| top.is_same_as(form));
        forms.into_iter().filter(is_offered).collect()
    }

    /// The forms of a page that is about no group or worker. `name` is the worker that may be meant.
    pub fn forms_by_name(&self, name: &str) -> Vec<Form> {
        self.offer([Form::defer_by_name(if Plain(name).to_string() == name { name } else { "" })])
    }
}

pub(super) async fn render(site: &Site, visit: Visit) -> Result<Response, Problem> {
    if let Some(text) = visit.place.find.clone().filter(|text| !text.trim().is_empty()) {
        return Ok(html(&Search::read(site, text, visit).await?).into_response());
    }
    let Some(scope) = visit.place.scope(&site.gate) else {
        return Ok(html(&Overview::read(site, visit).await?).into_response());
    };
    match ScopePage::read(site, &scope, visit.clone()).await {
        Err(Error::UnknownName { name, similar, .. }) => {
            Ok((StatusCode::NOT_FOUND, html(&Missing::read(site, name, similar, visit).await?)).into_response())
        }
        page => Ok(html(&page?).into_response()),
    }
}
