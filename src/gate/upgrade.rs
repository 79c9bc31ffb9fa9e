//! Moving a fleet to storage format 2, and refusing what needs that format until then.

use super::{Gate, core::Core, pace::paced, rules::plan::Plan};
use crate::{Error, store::op::Op};

impl Core {
    /// Whether the fleet is at format 2, as last heard. An upgrade is noticed within a second.
    pub fn is_at_format_2(&self) -> bool {
        self.store.format() == 2
    }

    /// Fails, and names the command to run, if the fleet is still at format 1. `setting` says what
    /// needs format 2. It asks Redis only while the fleet is not known to be upgraded.
    pub async fn require_format_2(&self, setting: impl Into<String>) -> Result<(), Error> {
        if !self.is_at_format_2() {
            self.read_view().await?;
        }
        if self.store.format() != 1 {
            return Ok(());
        }
        let problem = "it needs storage format 2, and this fleet is at format 1. Once no process runs the first \
            release of jobgate, run `jobgate upgrade`";
        Err(Error::setting(setting, problem))
    }

    pub(super) async fn check_rules_against_format(&self, plan: &Plan) -> Result<(), Error> {
        match plan.groups.iter().filter(|(_, rules)| rules.needs_format_2()).map(|(group, _)| group).min() {
            Some(group) => self.require_format_2(format!("rule for {group:?}")).await,
            None => Ok(()),
        }
    }
}

impl Gate {
    /// Moves the fleet to storage format 2, for good. A fleet that this release started is there already.
    ///
    /// It converts nothing, and running processes of this release carry on. Processes of the first
    /// release are shut out, so stop them first. If one is left, its slots come back within a lease.
    ///
    /// It is safe to repeat. If it fails or the future is dropped, either nothing has changed, or
    /// each remaining group follows at its next call from this release.
    pub async fn upgrade(&self) -> Result<(), Error> {
        let core = &self.core;
        // From here on the first release can enter no group, so the view has all that it could use.
        core.store.upgrade().await?;
        let view = core.read_view().await?;
        let calls = view.groups.iter().map(|group| async move { core.session(group).run(Op::Continue).await });
        paced(Vec::from_iter(calls)).await.into_iter().collect()
    }
}
