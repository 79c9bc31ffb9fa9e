//! The rules in force, and who declares them.

use std::collections::BTreeMap;

use serde::Serialize;

use crate::{Error, Gate, Level, protocol::fleet::roster::StoredVersion, runtime::pace::paced};

/// The rule of one group or worker. From [`Gate::rules`].
#[derive(Clone, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct RuleStatus {
    /// The group's or the worker's name.
    pub name: String,
    /// Which of the two it is. A worker that is its own group has its key limits under the group.
    pub level: Level,
    /// The version that applies.
    pub in_force: RuleVersion,
    /// The other versions that live processes declare, in the order in which they would take over.
    pub disagreeing: Vec<RuleVersion>,
}

/// One version of a rule.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct RuleVersion {
    /// Its settings by name, as text for people to read.
    pub settings: BTreeMap<String, String>,
    /// The live processes that declare it, each as `HOST/PID`.
    pub declared_by: Vec<String>,
}

impl Gate {
    /// The rules in force, by group, and the live processes that declare them or disagree. It costs
    /// one call per group. Dropping the future has no effect.
    pub async fn rules(&self) -> Result<Vec<RuleStatus>, Error> {
        let (view, roster) = (&self.core.read_view().await?, self.core.store.roster().await?);
        let version = |stored: StoredVersion| {
            let mut declared_by =
                Vec::from_iter(stored.sets.iter().filter_map(|set| roster.get(set)).flatten().cloned());
            declared_by.sort();
            RuleVersion { settings: stored.settings.into_iter().collect(), declared_by }
        };
        let groups = Vec::from_iter(view.groups.iter().filter(|group| view.is_in_use(group)));
        let stored = Vec::from_iter(groups.iter().map(|group| async move {
            self.core.session(group).store.rules(&Vec::from_iter(view.workers_of(group))).await
        }));
        let mut rules = Vec::new();
        for (group, stored) in groups.iter().copied().zip(paced(stored).await) {
            for (id, mut others) in stored? {
                let Some(in_force) = others.extract_if(.., |version| version.in_force).next() else { continue };
                let (level, in_force) = (id.level(), version(in_force));
                let name = if level == Level::Group { group.clone() } else { id.name().into() };
                let disagreeing = Vec::from_iter(others.into_iter().map(version).filter(|v| !v.declared_by.is_empty()));
                // Every worker is in a group, but most groups say nothing.
                if level != Level::Group || !in_force.settings.is_empty() || !disagreeing.is_empty() {
                    rules.push(RuleStatus { name, level, in_force, disagreeing });
                }
            }
        }
        Ok(rules)
    }
}
