//! Replacing the rules of a process while it runs.

use futures_util::future::BoxFuture;

use crate::{Error, Gate, Rule, rules::plan::Plan, runtime::deploy::check_queue};

impl Gate {
    /// Replaces all of this process's rules while it runs. To the fleet it is the same as if a
    /// process with the new rules had started, and then this one had stopped.
    ///
    /// Rules that [`connect`](crate::GateBuilder::connect) would refuse are refused here too, and
    /// the old ones stay. Limit functions are asked afresh. If the future is dropped, the reload goes on.
    ///
    /// ```no_run
    /// # async fn example(gate: jobgate::Gate) -> Result<(), jobgate::Error> {
    /// gate.reload(jobgate::Rules::from_file("rules.toml")?).await?;
    /// # Ok(()) }
    /// ```
    pub async fn reload(&self, rules: impl IntoIterator<Item = Rule>) -> Result<(), Error> {
        self.boxed_reload(Vec::from_iter(rules)).await
    }

    #[inline(never)]
    fn boxed_reload(&self, rules: Vec<Rule>) -> BoxFuture<'_, Result<(), Error>> {
        Box::pin(self.replace_rules(rules))
    }

    async fn replace_rules(&self, rules: Vec<Rule>) -> Result<(), Error> {
        let (core, plan) = (self.core.clone(), Plan::new(rules, &self.core.settings)?);
        check_queue(core.job_queue.is_some(), &plan)?;
        let reloading = self.core.runtime.spawn(async move { core.adopt(plan).await });
        reloading.await.map_err(|error| Error::OutcomeUnknown(error.to_string()))?
    }
}
