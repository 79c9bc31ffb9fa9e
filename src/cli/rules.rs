//! The `rules` command, and the rules file of a resume loop.

use std::path::{Path, PathBuf};

use clap::Args;

use super::{Stop, args::Global, builder, say, show::json};
use crate::{Error, Level, RuleStatus, RuleVersion, Rules, text::Word};

/// Past this many processes, a line gives only their number.
const PROCESSES_NAMED: usize = 5;

#[derive(Args)]
pub(super) struct Options {
    /// Only the rules of this worker or group, and of those that share its group
    name: Option<String>,
    /// Validate this rules file instead, without Redis
    #[arg(long, value_name = "FILE", conflicts_with_all = ["name", "json"])]
    check: Option<PathBuf>,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

fn read(path: &Path) -> Result<Rules, Error> {
    let rules = Rules::from_file(path)?;
    rules.check_together()?;
    Ok(rules)
}

pub(super) async fn run(global: &Global, options: &Options) -> Result<(), Stop> {
    if let Some(file) = &options.check {
        return check(file);
    }
    let gate = builder(global)?.connect().await?;
    let mut rules = gate.rules().await?;
    if let Some(name) = &options.name {
        let group = gate.scope(name.trim()).group_status().await?;
        rules.retain(|rule| {
            rule.name == group.total.name || group.workers.iter().any(|worker| worker.name == rule.name)
        });
    }
    match &rules[..] {
        _ if options.json => say(json(&rules)),
        [] => say("No rules are in force."),
        rules => rules.iter().try_for_each(show),
    }
}

fn show(rule: &RuleStatus) -> Result<(), Stop> {
    let level = if rule.level == Level::Group { "group" } else { "worker" };
    say(format_args!("{level} {}: {}", Word(&rule.name), settings(&rule.in_force)))?;
    match &rule.in_force.declared_by[..] {
        [] => say("  no live process declares it, so it stays as it was last declared")?,
        _ => say(format_args!("  declared by {}", processes(&rule.in_force)))?,
    }
    for other in &rule.disagreeing {
        say(format_args!("  not in force: {}, declared by {}", settings(other), processes(other)))?;
    }
    Ok(())
}

fn settings(version: &RuleVersion) -> String {
    let each = Vec::from_iter(version.settings.iter().map(|(name, value)| format!("{name} {value}")));
    if each.is_empty() { "no limit of its own".into() } else { each.join(", ") }
}

fn processes(version: &RuleVersion) -> String {
    let named = Vec::from_iter(version.declared_by.iter().take(PROCESSES_NAMED).map(|name| Word(name).to_string()));
    match version.declared_by.len() - named.len() {
        0 => named.join(", "),
        more => format!("{} and {more} more", named.join(", ")),
    }
}

fn check(file: &Path) -> Result<(), Stop> {
    // Settings that have no effect are logged as warnings.
    super::log_to_stderr();
    let (workers, groups) = read(file)?.counts();
    let counted = |count, noun| format!("{count} {noun}{}", if count == 1 { "" } else { "s" });
    let file = file.to_string_lossy();
    say(format_args!("{} is valid: {} and {}.", Word(&file), counted(workers, "worker"), counted(groups, "group")))
}

/// The rules of a file that this program can declare. To declare a rule without its limit function
/// would lift that limit for the whole fleet.
pub(super) fn without_functions(path: &Path) -> Result<Rules, Error> {
    let mut rules = read(path)?;
    for group in rules.remove_groups_with_functions() {
        tracing::info!(group, "its rules have functions, so it is tended under the rules that the application stored");
    }
    Ok(rules)
}
