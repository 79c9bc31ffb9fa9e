//! The gate's errors, as the classes of `lib/jobgate/errors.rb`.

use magnus::{Error, ExceptionClass, Module, RModule, Ruby};

fn of_class(ruby: &Ruby, name: &str, message: String) -> Error {
    let class = ruby.class_object().const_get::<_, RModule>("Jobgate").and_then(|jobgate| jobgate.const_get(name));
    class.map_or_else(|missing| missing, |class: ExceptionClass| Error::new(class, message))
}

pub fn class_name(error: &jobgate::Error) -> &'static str {
    use jobgate::Error::*;
    match error {
        Setting { .. } => "InvalidSetting",
        UnknownName { .. } => "UnknownName",
        InvalidJob(_) | TooLarge { .. } => "InvalidJob",
        KeyFailed(_) => "KeyFailed",
        BacklogFull => "BacklogFull",
        Unavailable(_) => "Unavailable",
        OutcomeUnknown(_) => "OutcomeUnknown",
        _ => "Error",
    }
}

pub fn of_gate(ruby: &Ruby, error: &jobgate::Error) -> Error {
    of_class(ruby, class_name(error), error.to_string())
}

/// serde's position would be one in text that the user has never seen.
pub fn of_json(ruby: &Ruby, error: &serde_json::Error) -> Error {
    let (message, position) = (error.to_string(), format!(" at line {} column {}", error.line(), error.column()));
    of_class(ruby, "InvalidSetting", message.strip_suffix(&position).unwrap_or(&message).into())
}

pub fn of_system(ruby: &Ruby, error: &std::io::Error) -> Error {
    of_class(ruby, "Unavailable", format!("the system has no thread or socket for the gate: {error}"))
}

pub fn of_fork(ruby: &Ruby) -> Error {
    of_class(ruby, "Error", "this belongs to the process that this one was forked from".into())
}
