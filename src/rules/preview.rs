//! What rules make of one job, worked out without Redis. It is for the Ruby gem's help with tests.

use futures_util::FutureExt;
use serde_json::{Map, Value, json};

use super::{
    asks::compute,
    rule::{Asking, Bound, Declared, KeyFunction, Rule},
};
use crate::{Error, Job, Limit, Priority, Rate, protocol::call::op::Says, types::name::check_key};

fn key_of(function: Option<&KeyFunction>, job: &Job) -> Result<Option<String>, Error> {
    let key = function.map(|function| compute(function, job)).transpose().map_err(Error::KeyFailed)?;
    key.as_deref().map_or(Ok(()), check_key).map(|()| key)
}

/// The answer of a function that does not wait.
fn ask(setting: &str, function: Option<&Asking>, job: &Job) -> Result<Option<Says>, Error> {
    let answer = function.map(|function| function(job.clone()).now_or_never().unwrap_or(Err("it waits".into())));
    answer.transpose().map_err(|problem| Error::setting(format!("{setting} function"), problem.to_string()))
}

/// A bound's limit and rates, in fields whose names start with `prefix`.
fn limits(prefix: &str, bound: &Bound, job: &Job) -> Result<[(String, Value); 2], Error> {
    let (limit_field, rate_field) = (format!("{prefix}limit"), format!("{prefix}rate"));
    let (mut limit, mut rates) = (bound.constant, bound.rates.clone());
    if let Some(Says::Limit(answer)) = ask(&limit_field, bound.function.as_ref(), job)? {
        limit = Some(answer);
    }
    if let Some(Says::Rate(answer)) = ask(&rate_field, bound.rate_function.as_ref(), job)? {
        rates.push(answer.into());
    }
    let limit = limit.filter(|limit| *limit != Limit::Unlimited).map(i64::from);
    Ok([(limit_field, json!(limit)), (rate_field + "s", Value::from_iter(rates.iter().map(Rate::to_string)))])
}

fn find<'a>(rules: &'a [Rule], name: &str, is_group: bool) -> Option<&'a Declared> {
    rules.iter().map(|rule| &rule.0).find(|rule| rule.name == name && rule.is_group == is_group)
}

impl Rule {
    /// The worker's or the group's name.
    #[doc(hidden)] // It is for the Ruby gem.
    pub fn name(&self) -> &str {
        &self.0.name
    }

    /// The job's keys and what it asks for, and `with_limits` what limits it too; or `None` if it has no rule. It
    /// fails as an enqueue would.
    #[doc(hidden)] // It is for the Ruby gem.
    pub fn preview(rules: &[Self], job: &Job, with_limits: bool) -> Result<Option<Value>, Error> {
        let Some(worker) = find(rules, job.worker(), false) else { return Ok(None) };
        let missing = |name| Error::setting(format!("rule for {}", worker.name), format!("no group is named {name:?}"));
        let group =
            worker.group.as_ref().map_or(Ok(worker), |name| find(rules, name, true).ok_or_else(|| missing(name)))?;
        let (key, asks, mut further) = (key_of(worker.key.as_ref(), job)?, worker.asks.of(job)?, Map::new());
        for (name, its) in &worker.per {
            let mut fields = Map::from_iter([("key".into(), json!(key_of(its.key.as_ref(), job)?))]);
            if with_limits {
                fields.extend(limits("", &group.per.get(name).cloned().unwrap_or_default().bound, job)?);
            }
            further.insert(name.clone(), fields.into());
        }
        let mut preview = json!({
            "key": key, "per": further, "group": worker.group, "unique": asks.name, "cost": asks.cost.unwrap_or(1),
            "slots": asks.slots.unwrap_or(1), "priority": asks.priority.unwrap_or(Priority::Normal).to_string(),
        });
        if with_limits {
            let of_group = if group.is_group { &group.own } else { &Bound::default() };
            for (prefix, bound) in [("", &worker.own), ("key_", &group.keys), ("group_", of_group)] {
                limits(prefix, bound, job)?.into_iter().for_each(|(field, value)| preview[field] = value);
            }
            preview["weight"] = match ask("key_weight", group.key_weight.as_ref(), job)? {
                Some(Says::Weight(weight)) => weight,
                _ => worker.weight.unwrap_or(1),
            }
            .into();
        }
        Ok(Some(preview))
    }
}
