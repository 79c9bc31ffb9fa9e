//! The `rules` command, and the rules file of a resume loop.

use std::path::{Path, PathBuf};

use clap::Args;

use super::{Stop, say};
use crate::{Error, Rules, types::name::Word};

#[derive(Args)]
pub(super) struct Options {
    /// Validate this rules file, without Redis
    #[arg(long, value_name = "FILE")]
    check: PathBuf,
}

fn read(path: &Path) -> Result<Rules, Error> {
    let rules = Rules::from_file(path)?;
    rules.check_together()?;
    Ok(rules)
}

pub(super) fn run(options: &Options) -> Result<(), Stop> {
    let (workers, groups) = read(&options.check)?.counts();
    let counted = |count, noun| format!("{count} {noun}{}", if count == 1 { "" } else { "s" });
    let file = options.check.to_string_lossy();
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
