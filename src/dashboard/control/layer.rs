//! A control that is set, as a page lists it.

use super::{button::Button, form::Form};
use crate::{Control, ControlKind, FlagStatus, ScopeStatus};

pub(in crate::dashboard) struct Layer<'a> {
    pub control: &'a Control,
    /// The group or the worker that it is set on, if the page is about something else.
    pub on: Option<&'a str>,
    /// How it meets the other controls and the rule.
    pub note: Option<&'static str>,
    /// The form that ends it.
    pub ending: Option<Form>,
}

fn note(control: &Control, of: &ScopeStatus) -> Option<&'static str> {
    let is_paused = of.controls.iter().any(|control| control.kind == ControlKind::Pause);
    let counts_jobs = of.rates.iter().any(|of| of.rate.counts_jobs());
    match (control.kind, control.rate) {
        (ControlKind::Limit | ControlKind::Refresh, _) if is_paused => {
            Some("It lies beneath the pause, which only Unpause ends.")
        }
        (_, Some(rate)) if rate.counts_jobs() => Some("It replaces only the rates that count jobs."),
        (_, Some(_)) if counts_jobs => Some("It replaces only the rates that count costs."),
        _ => None,
    }
}

fn ending(control: &Control, of: &ScopeStatus) -> Option<Button> {
    let is_alone = of.controls.iter().all(|other| !matches!(other.kind, ControlKind::Pause | ControlKind::Limit));
    Some(match control.kind {
        // Another source's flag has to be changed at that source.
        _ if control.source.as_deref().is_some_and(|source| source != FlagStatus::OPERATOR) => return None,
        ControlKind::Pause => Button::Unpause,
        ControlKind::Rate => Button::ClearRate,
        ControlKind::Limit => Button::Clear,
        // The refresh of a constant is an override. That of a function ends when the function next answers.
        ControlKind::Refresh if is_alone && of.override_limit.is_some() => Button::Clear,
        ControlKind::Weight => Button::ClearWeight,
        ControlKind::QueueDepth => Button::ClearDepth,
        ControlKind::Defer | ControlKind::Ramp => Button::Undefer,
        ControlKind::Drop => Button::Undrop,
        _ => return None,
    })
}

impl<'a> Layer<'a> {
    pub fn own(of: &'a ScopeStatus) -> impl Iterator<Item = Self> {
        of.controls.iter().map(move |control| Self {
            control,
            on: None,
            ending: ending(control, of).map(|button| Form::ending(&[button])),
            note: note(control, of),
        })
    }

    pub fn elsewhere(of: &'a ScopeStatus) -> impl Iterator<Item = Self> {
        of.controls.iter().map(|control| Self { control, on: Some(&of.name), ending: None, note: note(control, of) })
    }

    /// What tells it from the page's other controls, from one update to the next.
    pub fn identity(&self) -> String {
        format!("{:?}", (self.control.kind, &self.control.source, self.control.at, self.on))
    }
}
