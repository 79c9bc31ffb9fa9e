//! A control that is set, as a page lists it.

use crate::{Control, ControlKind, FlagStatus, ScopeStatus};

pub(super) struct Layer<'a> {
    pub control: &'a Control,
    /// The group or the worker that it is set on, if the page is about something else.
    pub on: Option<&'a str>,
    /// How it meets the other controls and the rule.
    pub note: Option<&'static str>,
    /// The value of `control` that ends it, and the words on that button.
    pub ending: Option<(&'static str, &'static str)>,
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

fn ending(control: &Control) -> Option<(&'static str, &'static str)> {
    match control.kind {
        ControlKind::Pause => Some(("unpause", "Unpause")),
        ControlKind::Rate => Some(("clear_rate", "Clear rates")),
        ControlKind::Limit => Some(("clear", "Clear")),
        ControlKind::Weight => Some(("clear_weight", "Clear")),
        // Another source's flag has to be changed at that source.
        ControlKind::Defer | ControlKind::Ramp if control.source.as_deref() == Some(FlagStatus::OPERATOR) => {
            Some(("undefer", "Undefer"))
        }
        _ => None,
    }
}

impl<'a> Layer<'a> {
    pub fn own(of: &'a ScopeStatus) -> impl Iterator<Item = Self> {
        of.controls.iter().map(move |control| Self {
            control,
            on: None,
            ending: ending(control),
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
