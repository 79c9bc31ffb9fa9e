//! `jobgate hand-back`.

use std::time::Duration;

use super::{Stop, args::Global, builder, destroy::confirm, log_to_stderr, queue, say};
use crate::Error;

/// A resume loop that has made a pass this lately is taken to be alive.
const LIVE_WITHIN: Duration = Duration::from_secs(5);

pub(super) async fn run(global: &Global, who: String, yes: bool) -> Result<(), Stop> {
    let Some(sidekiq) = queue::named(global)? else {
        return Err(Error::setting("queue URL", "the jobs go to Sidekiq: set REDIS_URL, or pass --queue-url").into());
    };
    let gate = builder(global)?.connect().await?.acting_as(who, &global.reason);
    let before = gate.status().await?;
    if before.since_resume_pass.is_some_and(|since| since < LIVE_WITHIN) {
        eprintln!("jobgate: warning: a process with the gate is running, and will park again the jobs that it fetches");
    }
    let question = format!(
        "This will put all {} parked jobs on their queues, whatever their limits and pauses. Go on?",
        before.parked
    );
    confirm(&question, yes)?;
    log_to_stderr();
    say(format_args!("Handed back {}.", sidekiq.hand_back(&gate).await?))?;

    let after = gate.status().await?;
    if after.set_aside > 0 {
        let advice = "To hand them back too, `jobgate replay` them and run this again";
        say(format_args!("Still set aside: {}. {advice}.", after.set_aside))?;
    }
    if after.parked > 0 {
        let advice = "Run this again once no process has the gate";
        return Err(Stop::Failed(format!("still parked, or parked meanwhile: {}. {advice}", after.parked)));
    }
    Ok(())
}
