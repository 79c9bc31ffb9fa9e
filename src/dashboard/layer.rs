//! A control that is set, as a page lists it.

use crate::{Control, ControlKind, ScopeStatus, settings::OPERATOR};

pub(super) struct Layer<'a> {
    pub control: &'a Control,
    /// The group or the worker that it is set on, if the page is about something else.
    pub on: Option<&'a str>,
    /// The value of `control` that ends it, and the words on that button.
    pub ending: Option<(&'static str, &'static str)>,
}

fn ending(control: &Control, of: &ScopeStatus) -> Option<(&'static str, &'static str)> {
    let is_paused = of.controls.iter().any(|control| control.kind == ControlKind::Pause);
    match control.kind {
        ControlKind::Pause => Some(("unpause", "Unpause")),
        ControlKind::Limit if is_paused => Some(("clear", "Clear and unpause")),
        ControlKind::Limit => Some(("clear", "Clear")),
        ControlKind::Weight => Some(("clear_weight", "Clear")),
        // Another source's flag has to be changed at that source.
        ControlKind::Defer | ControlKind::Ramp if control.source.as_deref() == Some(OPERATOR) => {
            Some(("undefer", "Undefer"))
        }
        _ => None,
    }
}

impl<'a> Layer<'a> {
    pub fn own(of: &'a ScopeStatus) -> impl Iterator<Item = Self> {
        of.controls.iter().map(move |control| Self { control, on: None, ending: ending(control, of) })
    }

    pub fn elsewhere(of: &'a ScopeStatus) -> impl Iterator<Item = Self> {
        of.controls.iter().map(|control| Self { control, on: Some(&of.name), ending: None })
    }

    /// What tells it from the page's other controls, from one update to the next.
    pub fn identity(&self) -> String {
        format!("{:?}", (self.control.kind, &self.control.source, self.on))
    }
}
