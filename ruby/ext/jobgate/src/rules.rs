//! Ruby's rules and those of a file, as the library's rules.

use std::collections::BTreeMap;

use jobgate::{Error, Rule, Rules, Sidekiq};
use magnus::Ruby;
use serde::Deserialize;

use crate::{
    error,
    facts::{Facts, Known},
    function::{Answers, Function, PerFunction},
};

#[derive(Deserialize)]
pub struct RuleSet {
    rules_file: Option<String>,
    rules: Vec<RubyRule>,
}

#[derive(Deserialize)]
struct RubyRule {
    name: String,
    /// The rule alone, in the form of a rules file.
    document: serde_json::Value,
    functions: Vec<Function>,
    /// Those of each further key.
    per: BTreeMap<String, Vec<PerFunction>>,
    /// The period of its health signal, in milliseconds.
    health_every: u64,
    /// If so, and the file has a rule of this name, the functions are for that rule.
    only_functions: bool,
    /// It is a group, and none of its classes has been loaded.
    unused: bool,
}

/// Raises what is wrong with rules on their own, without Redis.
pub fn check(ruby: &Ruby, document: String) -> Result<(), magnus::Error> {
    serde_json::from_str::<Rules>(&document).map(drop).map_err(|cause| error::of_json(ruby, &cause))
}

/// The names that have rules, without Redis.
pub fn names(ruby: &Ruby, rules: String) -> Result<Vec<String>, magnus::Error> {
    let rules = RuleSet::read(ruby, &rules, &Answers::Known)?;
    Ok(rules.iter().map(|rule| rule.name().to_owned()).collect())
}

/// What the rules make of a job, as JSON, without Redis. `facts` has the answer of each function that it needs.
pub fn preview(
    ruby: &Ruby,
    rules: String,
    job: String,
    facts: Facts,
    with_limits: bool,
) -> Result<String, magnus::Error> {
    let rules = RuleSet::read(ruby, &rules, &Answers::Known)?;
    let preview = Known::OfOne(facts).while_calling(|| Rule::preview(&rules, &Sidekiq::parse(job)?, with_limits));
    Ok(preview.map_err(|cause| error::of_gate(ruby, &cause))?.unwrap_or_default().to_string())
}

impl RubyRule {
    fn add_functions(&self, mut rule: Rule, answers: &Answers) -> Rule {
        for function in &self.functions {
            rule = function.add_to(rule, &self.name, self.health_every, answers);
        }
        for (per, functions) in &self.per {
            for function in functions {
                rule = rule.per(per, |further| function.add_to(further, &self.name, per, answers));
            }
        }
        rule
    }
}

impl RuleSet {
    pub fn read(ruby: &Ruby, json: &str, answers: &Answers) -> Result<Vec<Rule>, magnus::Error> {
        let set: Self = serde_json::from_str(json).map_err(|cause| error::of_json(ruby, &cause))?;
        set.all(answers).map_err(|cause| error::of_gate(ruby, &cause))
    }

    fn all(&self, answers: &Answers) -> Result<Vec<Rule>, Error> {
        let (mut file, mut rules) = (self.rules_file.as_ref().map(Rules::from_file).transpose()?, Vec::new());
        for rule in &self.rules {
            let complete = |rules: Rules| rules.with_functions(&rule.name, |plain| rule.add_functions(plain, answers));
            match file.as_ref().filter(|_| rule.only_functions).cloned().map(complete) {
                Some(Ok(completed)) => file = Some(completed),
                _ if rule.unused => {}
                _ => rules.extend(complete(Rules::deserialize(&rule.document).expect("Ruby has checked it"))?),
            }
        }
        Ok(rules.into_iter().chain(file.into_iter().flatten()).collect())
    }
}
