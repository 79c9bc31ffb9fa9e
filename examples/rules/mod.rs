//! The gate that the `worker` and `producer` examples share. A fleet's processes all declare the
//! same rules.

use std::io::IsTerminal;

use jobgate::{BoxError, Gate, GateBuilder, Limit, Rule, Rules, Sidekiq};
use tracing_subscriber::EnvFilter;

/// A variable that must be set.
pub fn env(name: &str) -> Result<String, BoxError> {
    std::env::var(name).map_err(|_| format!("set {name} to a Redis URL").into())
}

/// A gate on `JOBGATE_URL` for the Sidekiq queues on `REDIS_URL`. `Mail`, `Import` and `Export` have
/// no rule, unless the file that `JOBGATE_RULES` names gives them one.
pub fn gate() -> Result<GateBuilder, BoxError> {
    let file = std::env::var_os("JOBGATE_RULES").filter(|path| !path.is_empty());
    let from_file = file.map(Rules::from_file).transpose()?;
    Ok(Gate::builder(env("JOBGATE_URL")?)
        .queue(Sidekiq::new(&env("REDIS_URL")?)?)
        .rule(Rule::worker("Report").limit(8))
        .rule(
            Rule::worker("SyncTenant")
                .key(|job| Ok(format!("tenant/{}", job.arg::<String>(0)?)))
                // A real application would look the tenant's plan up here.
                .key_limit_with(|job| async move { Ok(job.arg::<Limit>(1)?) }),
        )
        .rules(from_file.into_iter().flatten()))
}

/// Logs warnings to standard error, or what `RUST_LOG` asks for.
pub fn log_to_stderr() {
    let filter = EnvFilter::try_from_default_env().unwrap_or_else(|_| "warn".into());
    let colour = std::io::stderr().is_terminal();
    tracing_subscriber::fmt().with_env_filter(filter).with_ansi(colour).with_writer(std::io::stderr).init();
}
