//! From Ruby's settings and rules, as JSON, to a gate's builder.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use jobgate::{Error, Flipper, GateBuilder, Rule, Rules, Sidekiq};
use magnus::Ruby;
use serde::Deserialize;

use crate::{
    errand::Errand,
    error,
    function::{Function, PerFunction},
    host::Shared,
};

/// Times are in milliseconds.
#[derive(Deserialize)]
pub struct Setup {
    url: String,
    queue_url: Option<String>,
    /// Where Sidekiq's own connections lead.
    address: String,
    namespace: Option<String>,
    flipper_url: Option<String>,
    flipper_key_prefix: Option<String>,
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
    /// Those of each further key.
    per: BTreeMap<String, Vec<PerFunction>>,
    /// If so, and the file has a rule of this name, the functions are for that rule.
    only_functions: bool,
    /// It is a group, and none of its classes has been loaded.
    unused: bool,
}

/// Raises what is wrong with rules on their own, without Redis.
pub fn check_rules(ruby: &Ruby, document: String) -> Result<(), magnus::Error> {
    serde_json::from_str::<Rules>(&document).map(drop).map_err(|cause| error::of_json(ruby, &cause))
}

impl RubyRule {
    fn add_functions(&self, mut rule: Rule, host: &Arc<Shared>) -> Rule {
        for function in &self.functions {
            rule = function.add_to(rule, &self.name, host);
        }
        for (per, functions) in &self.per {
            for function in functions {
                rule = rule.per(per, |further| function.add_to(further, &self.name, per, host));
            }
        }
        rule
    }
}

impl Setup {
    pub fn builder(self, host: &Arc<Shared>) -> Result<GateBuilder, Error> {
        let errands = host.errands.clone();
        let queue = match &self.queue_url {
            Some(url) => Sidekiq::new(url)?,
            None => Sidekiq::relayed(&self.address, move |commands| Errand::run(errands.clone(), commands)),
        };
        let queue = queue.namespace(self.namespace.as_deref().unwrap_or_default());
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
            builder = builder.flag_source(Flipper::new(&url)?.key_prefix(self.flipper_key_prefix.unwrap_or_default()));
        }
        if let Some(replicas) = self.wait_for_replicas {
            builder = builder.wait_for_replicas(replicas);
        }
        Ok(builder)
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
