//! Text that is filled in from a job's arguments, such as `tenant/{0.tenant}`.

use std::{fmt, str::FromStr};

use super::argument::Argument;
use crate::{Job, types::name::check_short};

const EXAMPLE: &str = "such as {0} for argument 0, or {0.tenant} for its field tenant";

pub(crate) struct Template(Vec<Part>);

enum Part {
    Text(char),
    Path {
        /// An argument's number, and then the fields or positions that lead to a value inside it.
        steps: Vec<String>,
        /// What stands for a value that is missing or null.
        default: Option<String>,
    },
}

/// Why a template has no text for a job. It says where, and never quotes an argument.
#[derive(Debug, thiserror::Error)]
pub(crate) enum Unfilled {
    #[error("the job has no {{{0}}}")]
    Missing(String),
    #[error("the job's {{{0}}} is not a string or a number")]
    Null(String),
    #[error("{0}")]
    Unfit(String),
}

fn parse_path(inside: &str) -> Result<Part, String> {
    let (path, default) = inside.split_once('|').map_or((inside, None), |(path, default)| (path, Some(default.trim())));
    if default.is_some_and(|default| default.contains(['{', '|'])) {
        return Err(format!("the default in {{{inside}}} must be plain text, such as {{0.priority|normal}}"));
    }
    let steps: Vec<_> = path.split('.').map(|step| step.trim().to_owned()).collect();
    if steps[0].parse::<usize>().is_err() || steps.iter().any(|step| step.is_empty() || step.contains('{')) {
        return Err(format!("{{{inside}}} is not an argument's number and then its fields, {EXAMPLE}"));
    }
    Ok(Part::Path { steps, default: default.map(Into::into) })
}

impl FromStr for Template {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        check_short("template", text).map_err(|error| error.to_string())?;
        let (mut parts, mut rest) = (Vec::new(), text.chars());
        while let Some(next) = rest.next() {
            let unpaired = || format!("{text:?} has an unpaired {next}; write {next}{next} for the character itself");
            parts.push(match next {
                '{' | '}' if rest.as_str().starts_with(next) => {
                    rest.next();
                    Part::Text(next)
                }
                '{' => {
                    let (inside, after) = rest.as_str().split_once('}').ok_or_else(unpaired)?;
                    rest = after.chars();
                    parse_path(inside)?
                }
                '}' => return Err(unpaired()),
                _ => Part::Text(next),
            });
        }
        // `key = "tenant"` is meant to be a field, and would put every tenant under one key.
        if !parts.iter().any(|part| matches!(part, Part::Path { .. })) {
            return Err(format!("{text:?} would be the same for every job: name an argument in braces, {EXAMPLE}"));
        }
        Ok(Self(parts))
    }
}

/// Its text in one spelling, whatever spaces it was written with.
impl fmt::Display for Template {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.iter().try_for_each(|part| match part {
            Part::Text(brace @ ('{' | '}')) => write!(f, "{brace}{brace}"),
            Part::Text(character) => write!(f, "{character}"),
            Part::Path { steps, default: None } => write!(f, "{{{}}}", steps.join(".")),
            Part::Path { steps, default: Some(default) } => write!(f, "{{{}|{default}}}", steps.join(".")),
        })
    }
}

impl Template {
    pub fn fill(&self, job: &Job) -> Result<String, Unfilled> {
        self.fill_with(job, Argument::text, "is not a string or a number")
    }

    /// As `fill`, for a unique name, which may be made of lists and hashes too.
    pub fn name(&self, job: &Job) -> Result<String, Unfilled> {
        self.fill_with(job, Argument::identity, "is nested too deeply, or is not valid text")
    }

    /// What it gives a job that has none of its values, if each has a default.
    pub fn default_text(&self) -> Option<String> {
        self.fill(&Job::new("", "", "", "[]")).ok()
    }

    fn fill_with<'a>(
        &self,
        job: &'a Job,
        text_of: fn(Argument<'a>) -> Option<String>,
        otherwise: &str,
    ) -> Result<String, Unfilled> {
        let args = Argument::all(job).map_err(|problem| Unfilled::Unfit(problem.into()))?;
        let mut filled = String::new();
        for part in &self.0 {
            match part {
                Part::Text(character) => filled.push(*character),
                Part::Path { steps, default } => {
                    let unfit = || Unfilled::Unfit(format!("the job's {{{}}} {otherwise}", steps.join(".")));
                    filled += &match args.find(steps) {
                        Some(value) if value.is_null() => {
                            default.clone().ok_or_else(|| Unfilled::Null(steps.join(".")))?
                        }
                        Some(value) => text_of(value).ok_or_else(unfit)?,
                        None => default.clone().ok_or_else(|| Unfilled::Missing(steps.join(".")))?,
                    };
                }
            }
        }
        Ok(filled)
    }
}
