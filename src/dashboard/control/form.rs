//! Every form that changes something. One that sets a control has one button and only the fields that its control
//! reads, so Enter does what the form says, and nothing typed is ignored.

use askama::Template;

use super::{
    button::Button,
    order::{Field, Order, Refusal, job_value},
    seen::Seen,
};
use crate::{
    Level, ScopeStatus,
    dashboard::{place::Place, text},
};

#[derive(Clone, Default, Template)]
#[template(path = "form.html", config = "src/dashboard/askama.toml")]
pub(in crate::dashboard) struct Form {
    id: Option<String>,
    /// The link of the page that it is sent to.
    action: String,
    /// The words under which it is folded, if it is, and whether it is unfolded at first.
    fold: Option<(&'static str, bool)>,
    /// What it does, in a sentence. A form without one is a single row.
    does: Option<&'static str>,
    inputs: Vec<Input>,
    hidden: Vec<(Field, String)>,
    /// What the operator must tick before it is sent.
    confirmation: Option<&'static str>,
    buttons: Vec<(Button, String)>,
}

#[derive(Clone)]
struct Input {
    field: Field,
    hint: &'static str,
    value: String,
    mistake: Option<String>,
}

impl Input {
    fn new(field: Field, hint: &'static str) -> Self {
        Self { field, hint, value: String::new(), mistake: None }
    }
}

/// For a button that sets a control: what that does, and its fields with their hints.
fn setting(button: Button) -> Option<(&'static str, Vec<(Field, &'static str)>)> {
    let lasts = (Field::For, "e.g. 30m (optional)");
    Some(match button {
        Button::Defer | Button::Allow => {
            ("Parks the worker's jobs, or all but a share of them.", vec![(Field::Allow, "e.g. 5% (optional)"), lasts])
        }
        Button::Ramp => ("Lets a deferred worker back in, step by step.", vec![(Field::Over, "e.g. 10m")]),
        Button::Pause => ("Starts no more jobs. Those that are running finish.", vec![lasts]),
        Button::Limit => (
            "Overrides how many jobs may run at once. A pause stays until Unpause.",
            vec![(Field::To, "e.g. 8, or unlimited"), lasts],
        ),
        Button::Rate => (
            "Overrides how often jobs may start. 10 jobs/s replaces only the rates that count jobs, and 10/s only those \
             that count costs.",
            vec![(Field::To, "e.g. 100/min, burst 10"), lasts],
        ),
        Button::Weight => (
            "While other keys wait too, a key of weight 4 gets four times the share of one of weight 1.",
            vec![(Field::To, "1 to 100")],
        ),
        _ => return None,
    })
}

impl Form {
    fn with_buttons(buttons: &[Button]) -> Self {
        Self { buttons: buttons.iter().map(|&button| (button, button.words().into())).collect(), ..Self::default() }
    }

    /// A row of a reason and some buttons, which stands beside what they end.
    pub fn ending(buttons: &[Button]) -> Self {
        Self { inputs: vec![Input::new(Field::Why, "why")], ..Self::with_buttons(buttons) }
    }

    fn of(button: Button) -> Self {
        let id = Some(format!("{}-form", button.value()));
        let Some((does, fields)) = setting(button) else { return Self { id, ..Self::ending(&[button]) } };
        let fields = fields.into_iter().chain([(Field::Why, "for the record of changes")]);
        let inputs = fields.map(|(field, hint)| Input::new(field, hint)).collect();
        Self { id, does: Some(does), inputs, ..Self::with_buttons(&[button]) }
    }

    /// Defers a worker by name, whether or not it has a rule.
    pub fn defer_by_name(name: &str) -> Self {
        let mut form = Self::of(Button::Defer);
        form.inputs.insert(0, Input { value: name.into(), ..Input::new(Field::Worker, "its exact class name") });
        let does = "Parks a worker's jobs, or all but a share. It needs no rule, and need not be listed here.";
        Self { does: Some(does), fold: Some((Button::Defer.words(), true)), ..form }
    }

    /// The forms that set the controls of a group, a worker or a key. The first is unfolded.
    pub fn all_for(here: &ScopeStatus) -> Vec<Self> {
        let buttons: &[_] = match here.level {
            Level::Worker => &[Button::Defer, Button::Ramp, Button::Pause, Button::Limit, Button::Rate],
            Level::Key if here.per.is_none() => &[Button::Pause, Button::Limit, Button::Rate, Button::Weight],
            _ => &[Button::Pause, Button::Limit, Button::Rate],
        };
        let folded = |&button: &Button| Self { fold: Some((button.words(), button == buttons[0])), ..Self::of(button) };
        buttons.iter().map(folded).collect()
    }

    /// For the jobs that are ticked in a list of those set aside, or for all of them. The question that follows
    /// takes the reason.
    pub fn for_list() -> Self {
        let mut form = Self::with_buttons(&[Button::Replay, Button::Discard, Button::ReplayAll, Button::DiscardAll]);
        form.buttons[..2].iter_mut().for_each(|(_, words)| *words += " ticked");
        Self { id: Some("set-aside-form".into()), ..form }
    }

    /// For one job that is set aside.
    pub fn for_job(id: &str) -> Self {
        Self::with_buttons(&[Button::Replay, Button::Discard]).hiding(Field::Job, job_value(id))
    }

    /// The form that sent an order, with what was typed and the jobs that were chosen.
    pub fn refill(order: &Order) -> Self {
        let mut form = if order.is_by_name() { Self::defer_by_name("") } else { Self::of(order.control) };
        form.inputs.iter_mut().for_each(|input| input.value = order.text(input.field).into());
        form.hidden.extend(order.all(Field::Job).map(|job| (Field::Job, job.into())));
        Self { fold: None, ..form }
    }

    /// The same, to be sent just as it was.
    pub fn again(order: &Order, to: &Place) -> Self {
        let mut form = Self { action: to.link(), ..Self::refill(order) };
        for field in [Field::Seen, Field::Confirm, Field::Anyway, Field::Cutoff] {
            form.hidden.extend(order.all(field).map(|value| (field, value.into())));
        }
        form
    }

    /// Says beside a field what was wrong with it.
    pub fn with_refusal(mut self, refusal: Refusal) -> Self {
        let (field, message) = match refusal {
            Refusal::Mistake(field, message) => (field, message),
            Refusal::Doubt(message) => {
                self.confirmation = Some("Defer a worker of exactly this name");
                (Field::Worker, message)
            }
            Refusal::Other(_) => return self,
        };
        self.inputs
            .iter_mut()
            .filter(|input| input.field == field)
            .for_each(|input| input.mistake = Some(message.clone()));
        self
    }

    /// Has the browser send it only once this is ticked.
    pub fn confirmed_by(self, confirmation: &'static str) -> Self {
        Self { confirmation: Some(confirmation), ..self }
    }

    /// The form with which to answer a doubt about its control.
    pub fn anyway(self) -> Self {
        let words = format!("{} anyway", self.buttons[0].1);
        self.hiding(Field::Anyway, "yes".into()).saying(words)
    }

    pub fn hiding(mut self, field: Field, value: String) -> Self {
        self.hidden.push((field, value));
        self
    }

    /// Gives its button other words.
    pub fn saying(mut self, words: String) -> Self {
        self.buttons[0].1 = words;
        self
    }

    pub fn sent_to(self, place: &Place, seen: &Seen) -> Self {
        Self { action: place.link(), ..self }.hiding(Field::Seen, seen.to_string())
    }

    pub fn is_same_as(&self, other: &Self) -> bool {
        self.id == other.id
    }
}
