//! Text that is filled in from a job's arguments, such as `tenant/{0.tenant}`.

use std::{collections::HashMap, fmt, str::FromStr};

use serde_json::value::RawValue;

use crate::{Job, types::name::check_short};

const EXAMPLE: &str = "such as {0} for argument 0, or {0.tenant} for its field tenant";

pub(crate) struct Template(Vec<Part>);

enum Part {
    Text(char),
    /// An argument's number, and then the fields or positions that lead to a value inside it.
    Path(Vec<String>),
}

fn parse_path(inside: &str) -> Result<Part, String> {
    let steps: Vec<_> = inside.split('.').map(|step| step.trim().to_owned()).collect();
    if steps[0].parse::<usize>().is_err() || steps.iter().any(|step| step.is_empty() || step.contains('{')) {
        return Err(format!("{{{inside}}} is not an argument's number and then its fields, {EXAMPLE}"));
    }
    Ok(Part::Path(steps))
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
        if !parts.iter().any(|part| matches!(part, Part::Path(_))) {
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
            Part::Path(steps) => write!(f, "{{{}}}", steps.join(".")),
        })
    }
}

impl Template {
    /// The error names what is wrong and where, and never quotes an argument.
    pub fn fill(&self, job: &Job) -> Result<String, String> {
        let args: &RawValue = serde_json::from_slice(job.raw_args()).map_err(|_| "the job's arguments are not JSON")?;
        let mut filled = String::new();
        for part in &self.0 {
            match part {
                Part::Text(character) => filled.push(*character),
                Part::Path(steps) => {
                    let value = find(args, steps).ok_or_else(|| format!("the job has no {{{}}}", steps.join(".")))?;
                    filled += &as_text(value)
                        .ok_or_else(|| format!("the job's {{{}}} is not a string or a number", steps.join(".")))?;
                }
            }
        }
        Ok(filled)
    }
}

fn find<'a>(args: &'a RawValue, steps: &[String]) -> Option<&'a RawValue> {
    // Arguments that are no list, as an apalis task's are, count as argument 0.
    let steps = if args.get().starts_with('[') { steps } else { steps.strip_prefix(&["0".to_owned()])? };
    steps.iter().try_fold(args, |value, step| match value.get().starts_with('[') {
        true => serde_json::from_str::<Vec<&RawValue>>(value.get()).ok()?.get(step.parse::<usize>().ok()?).copied(),
        false => serde_json::from_str::<HashMap<String, &RawValue>>(value.get()).ok()?.remove(step),
    })
}

/// A whole number keeps all its digits. Any other number has one spelling, because a runner may
/// write it again in its own way between the producer and the consumer.
fn as_text(value: &RawValue) -> Option<String> {
    let json = value.get();
    if json.trim_start_matches('-').bytes().all(|byte| byte.is_ascii_digit()) {
        return Some(json.to_owned());
    }
    serde_json::from_str::<String>(json).or_else(|_| serde_json::from_str::<f64>(json).map(|n| n.to_string())).ok()
}
