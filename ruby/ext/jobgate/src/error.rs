//! The gate's errors, as the classes of `lib/jobgate/errors.rb`.

use magnus::{Class, Error, ExceptionClass, Module, RModule, Ruby};

fn class(ruby: &Ruby, name: &str) -> Result<ExceptionClass, Error> {
    ruby.class_object().const_get::<_, RModule>("Jobgate")?.const_get(name)
}

fn of_class(ruby: &Ruby, name: &str, message: String) -> Error {
    class(ruby, name).map_or_else(|missing| missing, |class| Error::new(class, message))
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
    let jobgate::Error::NoPermit { retry_after, .. } = error else {
        return of_class(ruby, class_name(error), error.to_string());
    };
    let details = (error.to_string(), retry_after.map(|after| after.as_secs_f64()));
    class(ruby, "NoPermit").and_then(|class| class.new_instance(details)).map_or_else(|failed| failed, Error::from)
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
