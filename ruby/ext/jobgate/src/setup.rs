//! From Ruby's settings and rules, as JSON, to a gate's builder.

use std::{sync::Arc, time::Duration};

use jobgate::{BoxError, Error, Flipper, GateBuilder, Job, Limit, Rule, Rules, Sidekiq};
use magnus::Ruby;
use serde::Deserialize;

use crate::{error, host::Shared};

/// Times are in milliseconds.
#[derive(Deserialize)]
pub struct Setup {
    url: String,
    queue_url: String,
    namespace: Option<String>,
    flipper_url: Option<String>,
    prefix: Option<String>,
    lease: Option<u64>,
    timeout: Option<u64>,
    patience: Option<u64>,
    memo: Option<u64>,
    wait_for_replicas: Option<u32>,
    rules_file: Option<String>,
    rules: Vec<RubyRule>,
}

#[derive(Deserialize)]
struct RubyRule {
    name: String,
    /// The rule alone, in the form of a rules file.
    document: serde_json::Value,
    functions: Vec<Function>,
    /// If so, and the file has a rule of this name, the functions are for that rule.
    only_functions: bool,
    /// It is a group, and none of its classes has been loaded.
    unused: bool,
}

#[derive(Clone, Copy, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Function {
    Key,
    LimitWith,
    KeyLimitWith,
}

/// Raises what is wrong with rules on their own, without Redis.
pub fn check_rules(ruby: &Ruby, document: String) -> Result<(), magnus::Error> {
    serde_json::from_str::<Rules>(&document).map(drop).map_err(|cause| error::of_json(ruby, &cause))
}

async fn ask_limit(host: Arc<Shared>, rule: String, function: &'static str, job: Job) -> Result<Limit, BoxError> {
    // The parser's own message would quote the answer, which may be one of the job's arguments.
    Ok(host.ask(rule, function, job).await?.parse().map_err(|_| "its answer is not a count, -1 or :unlimited")?)
}

impl RubyRule {
    fn add_functions(&self, rule: Rule, host: &Arc<Shared>) -> Rule {
        self.functions.iter().fold(rule, |rule, function| {
            let (host, name) = (host.clone(), self.name.clone());
            match function {
                Function::Key => rule.key(host.facts.reader("key")),
                Function::LimitWith => rule.limit_with(move |job| ask_limit(host.clone(), name.clone(), "limit", job)),
                Function::KeyLimitWith => {
                    rule.key_limit_with(move |job| ask_limit(host.clone(), name.clone(), "key_limit", job))
                }
            }
        })
    }
}

impl Setup {
    pub fn builder(self, host: &Arc<Shared>) -> Result<GateBuilder, Error> {
        let queue = Sidekiq::new(&self.queue_url)?.namespace(self.namespace.as_deref().unwrap_or_default());
        let mut builder = jobgate::Gate::builder(&self.url).queue(queue).rules(self.all_rules(host)?);
        let times = [GateBuilder::lease, GateBuilder::timeout, GateBuilder::patience, GateBuilder::memo];
        for (set, millis) in times.into_iter().zip([self.lease, self.timeout, self.patience, self.memo]) {
            if let Some(millis) = millis {
                builder = set(builder, Duration::from_millis(millis));
            }
        }
        if let Some(prefix) = self.prefix {
            builder = builder.prefix(prefix);
        }
        if let Some(url) = self.flipper_url {
            builder = builder.flag_source(Flipper::new(&url)?);
        }
        Ok(builder.wait_for_replicas(self.wait_for_replicas.unwrap_or(0)))
    }

    fn all_rules(&self, host: &Arc<Shared>) -> Result<Vec<Rule>, Error> {
        let (mut file, mut rules) = (self.rules_file.as_ref().map(Rules::from_file).transpose()?, Vec::new());
        for rule in &self.rules {
            let complete = |rules: Rules| rules.with_functions(&rule.name, |plain| rule.add_functions(plain, host));
            match file.as_ref().filter(|_| rule.only_functions).cloned().map(complete) {
                Some(Ok(completed)) => file = Some(completed),
                _ if rule.unused => {}
                _ => rules.extend(complete(Rules::deserialize(&rule.document).expect("Ruby has checked it"))?),
            }
        }
        Ok(rules.into_iter().chain(file.into_iter().flatten()).collect())
    }
}
