//! The forms that set controls. Each has one button and only the fields that its control reads, so
//! Enter does what the form says, and nothing typed is ignored.

use askama::Template;

use super::{
    order::{Action, Field, Order, Refusal},
    text,
};
use crate::{Level, ScopeStatus};

#[derive(Clone, Template)]
#[template(path = "form.html", config = "src/dashboard/askama.toml")]
pub(super) struct Form {
    /// The value of `control` that it sends.
    control: &'static str,
    title: &'static str,
    /// What it does, in a sentence.
    does: &'static str,
    inputs: Vec<Input>,
    /// What the operator must tick before it is sent.
    confirmation: Option<&'static str>,
    is_open: bool,
}

#[derive(Clone)]
struct Input {
    field: Field,
    name: &'static str,
    hint: &'static str,
    value: String,
    mistake: Option<String>,
}

impl Input {
    fn new(field: Field, hint: &'static str) -> Self {
        let name = match field {
            Field::Worker => "worker",
            Field::Allow => "allow",
            Field::Over => "over",
            Field::To => "to",
            Field::For => "for",
            Field::Why => "why",
        };
        Self { field, name, hint, value: String::new(), mistake: None }
    }
}

impl Form {
    /// `None` for an action that ends a control: its button stands beside that control.
    fn of(action: Action) -> Option<Self> {
        let lasts = (Field::For, "e.g. 30m (optional)");
        let (control, title, does, fields) = match action {
            Action::Defer | Action::Allow => (
                "defer",
                "Defer",
                "Parks the worker's jobs, or all but a share of them.",
                vec![(Field::Allow, "e.g. 5% (optional)"), lasts],
            ),
            Action::Ramp => {
                ("ramp", "Ramp up", "Lets a deferred worker back in, step by step.", vec![(Field::Over, "e.g. 10m")])
            }
            Action::Pause => ("pause", "Pause", "Starts no more jobs. Those that are running finish.", vec![lasts]),
            Action::Limit => (
                "limit",
                "Set limit",
                "Overrides how many jobs may run at once. A pause stays until Unpause.",
                vec![(Field::To, "e.g. 8, or unlimited"), lasts],
            ),
            Action::Rate => (
                "rate",
                "Set rate",
                "Overrides how often jobs may start. 10 jobs/s replaces only the rates that count jobs, and 10/s only \
                 those that count costs.",
                vec![(Field::To, "e.g. 100/min, burst 10"), lasts],
            ),
            Action::Weight => (
                "weight",
                "Set weight",
                "While other keys wait too, a key of weight 4 gets four times the share of one of weight 1.",
                vec![(Field::To, "1 to 100")],
            ),
            _ => return None,
        };
        let fields = fields.into_iter().chain([(Field::Why, "for the record of changes")]);
        let inputs = fields.map(|(field, hint)| Input::new(field, hint)).collect();
        Some(Self { control, title, does, inputs, confirmation: None, is_open: false })
    }

    /// Defers a worker by name, whether or not it has a rule.
    pub fn defer_by_name(name: &str) -> Self {
        let mut form = Self::of(Action::Defer).expect("deferring has a form");
        form.inputs.insert(0, Input { value: name.into(), ..Input::new(Field::Worker, "its exact class name") });
        let does = "Parks a worker's jobs, or all but a share. It needs no rule, and need not be listed here.";
        Self { does, is_open: true, ..form }
    }

    /// The form that sent an order, with what was typed and what was wrong with it.
    pub fn refill(order: &Order, refusal: Option<&Refusal>) -> Option<Self> {
        let is_by_name = order.control == Action::Defer && order.worker.is_some();
        let mut form = if is_by_name { Self::defer_by_name("") } else { Self::of(order.control)? };
        let mistake = match refusal {
            Some(Refusal::Mistake(field, message)) => Some((*field, message)),
            Some(Refusal::Doubt(message)) => {
                form.confirmation = Some("Defer a worker of exactly this name");
                Some((Field::Worker, message))
            }
            _ => None,
        };
        for input in &mut form.inputs {
            input.value = order.text(input.field).into();
            input.mistake = mistake.filter(|(field, _)| *field == input.field).map(|(_, message)| message.clone());
        }
        Some(Self { is_open: true, ..form })
    }

    /// The forms of a group, a worker or a key. The first is open, unless `refused` replaces another.
    pub fn all_for(here: &ScopeStatus, refused: Option<Self>) -> Vec<Self> {
        let actions: &[_] = match here.level {
            Level::Worker => &[Action::Defer, Action::Ramp, Action::Pause, Action::Limit, Action::Rate],
            Level::Key if here.per.is_none() => &[Action::Pause, Action::Limit, Action::Rate, Action::Weight],
            _ => &[Action::Pause, Action::Limit, Action::Rate],
        };
        let mut forms = Vec::from_iter(actions.iter().copied().filter_map(Self::of));
        match refused {
            Some(refused) => match forms.iter_mut().find(|form| form.control == refused.control) {
                Some(form) => *form = refused,
                None => forms.insert(0, refused),
            },
            None => forms[0].is_open = true,
        }
        forms
    }

    /// Has the browser send it only once this is ticked.
    pub fn confirmed_by(self, confirmation: &'static str) -> Self {
        Self { confirmation: Some(confirmation), ..self }
    }
}
