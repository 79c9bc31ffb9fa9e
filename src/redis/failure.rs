//! Why a call failed, and whether it may have run.

use std::time::Duration;

use redis::RedisError;

use super::address::Address;

/// What the text of an `ERR` has if its cause lasts: a command that is missing or denied, a script that
/// cannot run, or damaged state. Hosted services also answer `ERR` for troubles that pass.
const LASTING_CAUSES: [&str; 10] = [
    "unknown command",
    "command called from script",
    "the user executing the script",
    "acl failure",
    "noperm",
    "wrongtype",
    "error compiling script",
    "undeclared key",
    "db index is out of range",
    // An error of Lua's own starts with its place. Any error in a script ends with `@user_script:`.
    " user_script:",
];

/// A call that failed.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{message}")]
pub(crate) struct Failure {
    pub message: String,
    /// The error's code, if Redis itself refused the call.
    pub code: Option<String>,
    /// Whether the call may have run all the same.
    pub in_doubt: bool,
}

impl Failure {
    pub fn is(&self, code: &str) -> bool {
        self.code.as_deref() == Some(code)
    }

    /// Whether waiting will not help.
    pub fn is_lasting(&self) -> bool {
        if self.is("ERR") {
            let message = self.message.to_lowercase();
            return LASTING_CAUSES.iter().any(|cause| message.contains(cause));
        }
        ["JOBGATE_FORMAT", "NOPERM", "NOAUTH", "WRONGPASS", "WRONGTYPE"].iter().any(|code| self.is(code))
    }

    /// After a failover the old primary still answers: as a replica, or as a primary that has none.
    pub(super) fn needs_new_connection(&self) -> bool {
        self.code.is_none() || ["READONLY", "MASTERDOWN", "NOREPLICAS"].iter().any(|code| self.is(code))
    }

    pub(super) fn silence(address: &Address, timeout: Duration) -> Self {
        let message = format!("Redis at {} did not answer within {timeout:?}", address.hosts);
        Self { message, code: None, in_doubt: true }
    }

    pub(super) fn of(address: &Address, error: RedisError) -> Self {
        let text = error.to_string().replace('\n', " ");
        let wrong_password = error.kind() == redis::ErrorKind::AuthenticationFailed;
        let refusals = error.into_server_errors().unwrap_or_default();
        let refusal = refusals.first().map(|(position, refusal)| (*position, refusal));
        let code = refusal.map(|(_, refusal)| refusal.code()).or(wrong_password.then_some("WRONGPASS"));
        Self {
            message: format!("Redis at {}: {text}", address.hosts),
            // A script that fails with ERR has run in part, as has a pipeline whose first command passed.
            in_doubt: refusal.is_none_or(|(position, refusal)| position > 0 || refusal.code() == "ERR"),
            code: code.map(str::to_owned),
        }
    }
}
