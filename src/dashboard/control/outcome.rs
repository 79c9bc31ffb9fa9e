//! What the top of a page says of the form that was just sent.

use axum::http::StatusCode;

use super::form::Form;
use crate::{Action, Change, Effect, text::Grouped};

#[derive(Clone, Copy, PartialEq)]
enum Kind {
    Done,
    Unchanged,
    /// It waits for the operator to say that they mean it.
    Question,
    Mistake,
}

#[derive(Clone)]
pub(in crate::dashboard) struct Outcome {
    kind: Kind,
    pub title: String,
    pub lines: Vec<String>,
    /// The changes that the operator had not seen.
    pub changes: Vec<Change>,
    /// The form with which to go on.
    pub form: Option<Form>,
}

impl Outcome {
    fn new(kind: Kind, title: impl Into<String>, lines: Vec<String>, form: Option<Form>) -> Self {
        Self { kind, title: title.into(), lines, changes: Vec::new(), form }
    }

    pub fn done(title: String, lines: Vec<String>) -> Self {
        Self::new(Kind::Done, title, lines, None)
    }

    pub fn of_action(action: &Action, lines: Vec<String>) -> Self {
        Self::done(format!("Done: {}", Grouped(action)), lines)
    }

    pub fn of_effect(action: &Action, Effect { changed, limit_before, status, mut lines, .. }: Effect) -> Self {
        if !changed {
            return Self::new(Kind::Unchanged, lines.remove(0), lines, None);
        }
        if let Some(before) = limit_before.filter(|before| *before != status.limit && !status.is_idle()) {
            lines.insert(0, format!("The limit has gone from {} to {}.", Grouped(before), Grouped(status.limit)));
        }
        Self::of_action(action, lines)
    }

    pub fn unchanged(why: &str) -> Self {
        Self::new(Kind::Unchanged, format!("Nothing changed: {why}."), Vec::new(), None)
    }

    pub fn question(lines: Vec<String>, form: Form) -> Self {
        Self::new(Kind::Question, "Nothing has changed yet. Go on?", lines, Some(form))
    }

    /// For an order that was given before these `changes`.
    pub fn outdated(changes: Vec<Change>, form: Form) -> Self {
        let line = match changes.is_empty() {
            true => "A control has run out, or a key has stopped or gone on. This page shows what is set now.",
            false => "This page shows what is set now. These changes came after the page that you saw:",
        };
        let title = "Not done: the controls have changed since you saw them.";
        Self { changes, ..Self::new(Kind::Question, title, vec![line.into()], Some(form)) }
    }

    pub fn mistaken(form: Form) -> Self {
        Self::new(Kind::Mistake, "Nothing changed: a field is wrong.", Vec::new(), Some(form))
    }

    pub fn status(&self) -> StatusCode {
        match self.kind {
            Kind::Done | Kind::Unchanged => StatusCode::OK,
            Kind::Question => StatusCode::CONFLICT,
            Kind::Mistake => StatusCode::BAD_REQUEST,
        }
    }

    pub fn style(&self) -> &'static str {
        match self.kind {
            Kind::Done => "done",
            Kind::Unchanged | Kind::Question => "slow",
            Kind::Mistake => "stop",
        }
    }
}
