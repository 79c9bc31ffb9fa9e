//! A further key: one that a job has beside its first, with limits of its own.

use std::{fmt, sync::Arc, time::Duration};

use super::rule::{Bound, KeyFunction, Rule, breaker, limit_function, rate_function};
use crate::{BoxError, Error, Job, Limit, Rate, protocol::call::declaration::Breaker, text::Quoted};

const LONGEST_NAME: usize = 64;

/// A further key's name is part of its limits' ids, and of its fields' names.
pub(crate) fn check_key_name(name: &str) -> Result<(), Error> {
    if (1..=LONGEST_NAME).contains(&name.len()) && name.chars().all(|c| c.is_ascii_alphanumeric() || "_-".contains(c)) {
        return Ok(());
    }
    Err(Error::setting(
        "further key",
        format!("its name must be 1 to {LONGEST_NAME} letters, digits, _ and -, not {}", Quoted(name)),
    ))
}

/// The settings of a further key. From [`Rule::per`].
///
/// Each method is to this key what the method of [`Rule`] that it links to is to the first key. For a worker
/// [in a group](Rule::in_group), `key` belongs on the worker's rule and the others on the group's.
#[derive(Clone, Default)]
#[must_use]
pub struct Per(pub(crate) FurtherKey);

#[derive(Clone, Default)]
pub(crate) struct FurtherKey {
    pub key: Option<KeyFunction>,
    /// How the key is made, if that is by a template.
    pub key_template: Option<String>,
    pub bound: Bound,
    pub breaker: Option<Breaker>,
    /// The functions that its data says code adds.
    pub listed: Vec<PerFunction>,
}

/// A setting of a further key that is a closure, and so cannot be data.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum PerFunction {
    Key,
    Limit,
    Rate,
}

impl PerFunction {
    pub const ALL: [Self; 3] = [Self::Key, Self::Limit, Self::Rate];

    /// The method of [`Per`] that sets it.
    pub fn name(self) -> &'static str {
        match self {
            Self::Key => "key",
            Self::Limit => "limit_with",
            Self::Rate => "rate_with",
        }
    }
}

impl FurtherKey {
    pub fn has(&self, function: PerFunction) -> bool {
        match function {
            PerFunction::Key => self.key.is_some(),
            PerFunction::Limit => self.bound.function.is_some(),
            PerFunction::Rate => self.bound.rate_function.is_some(),
        }
    }

    /// Whether it has the function, or will once code has added it.
    pub fn expects(&self, function: PerFunction) -> bool {
        self.has(function) || self.listed.contains(&function)
    }
}

impl Rule {
    /// Gives the jobs a further key, beside their [first](Self::key) or without one. A job starts when all its keys have
    /// room, and holds nothing while it waits. A rule may have four. Calling this again with the same name adds settings.
    ///
    /// The name is up to 64 letters, digits, `_` and `-`. [`Scope::per`](crate::Scope::per) and
    /// [`Lease::back_off_per`](crate::Lease::back_off_per) know the key by it.
    ///
    /// ```
    /// // Three at once for each tenant, and two for each host.
    /// let rule = jobgate::Rule::worker("Webhook")
    ///     .key(|job| Ok(job.arg(0)?))
    ///     .key_limit(3)
    ///     .per("host", |host| host.key(|job| Ok(job.arg(1)?)).limit(2));
    /// ```
    pub fn per(mut self, name: impl Into<String>, settings: impl FnOnce(Per) -> Per) -> Self {
        let further = self.0.per.entry(name.into()).or_default();
        *further = settings(Per(std::mem::take(further))).0;
        self
    }
}

impl Per {
    /// Which jobs share its limits, as for [`Rule::key`].
    pub fn key(mut self, function: impl Fn(&Job) -> Result<String, BoxError> + Send + Sync + 'static) -> Self {
        self.0.key = Some(Arc::new(function));
        self.0.key_template = None;
        self
    }

    /// How many jobs of one key may run at once, as for [`Rule::key_limit`].
    pub fn limit(mut self, limit: impl Into<Limit>) -> Self {
        self.0.bound.constant = Some(limit.into());
        self
    }

    /// Asks a function for each key's limit, as for [`Rule::key_limit_with`].
    pub fn limit_with<F, L>(mut self, function: impl FnOnce(Job) -> F + Clone + Send + Sync + 'static) -> Self
    where
        F: Future<Output = Result<L, BoxError>> + Send + 'static,
        L: Into<Limit>,
    {
        self.0.bound.function = limit_function(function);
        self
    }

    /// The limit until that function has answered, as for [`Rule::key_limit_until_answered`].
    pub fn limit_until_answered(mut self, limit: impl Into<Limit>) -> Self {
        self.0.bound.until_answered = Some(limit.into());
        self
    }

    /// How often the jobs of one key may start, as for [`Rule::key_rate`].
    pub fn rate(self, rate: Rate) -> Self {
        self.rates([rate])
    }

    /// Up to eight rates, as for [`Rule::key_rates`].
    pub fn rates(mut self, rates: impl IntoIterator<Item = Rate>) -> Self {
        self.0.bound.rates = rates.into_iter().collect();
        self
    }

    /// Asks a function for each key's rate, as for [`Rule::key_rate_with`].
    pub fn rate_with<F>(mut self, function: impl FnOnce(Job) -> F + Clone + Send + Sync + 'static) -> Self
    where
        F: Future<Output = Result<Rate, BoxError>> + Send + 'static,
    {
        self.0.bound.rate_function = rate_function(function);
        self
    }

    /// Holds a key whose jobs keep failing, as for [`Rule::breaker`].
    pub fn breaker(mut self, failures: u32, hold: Duration) -> Self {
        self.0.breaker = Some(breaker(failures, hold));
        self
    }
}

impl fmt::Debug for Per {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Per").finish_non_exhaustive()
    }
}
