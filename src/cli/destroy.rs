//! The commands that cannot be undone. Each says what it will touch, and asks.

use std::io::BufRead;

use indicatif::{ProgressBar, ProgressStyle};

use super::{
    Stop,
    args::{Consent, Filter, Place},
    control::{report, warn_if_new},
    say, scope,
    show::filtered,
};
use crate::{Gate, JobState, Jobs, types::name::Word};

pub(super) fn confirm(question: &str, yes: bool) -> Result<(), Stop> {
    if yes {
        return Ok(());
    }
    eprint!("{question} [y/N] ");
    let answer = std::io::stdin().lock().lines().next().transpose()?;
    match answer.map(|answer| answer.trim().to_lowercase()).as_deref() {
        Some("y" | "yes") => Ok(()),
        Some(_) => Err(Stop::Failed("nothing was changed".into())),
        None => {
            eprintln!();
            Err(Stop::Failed("no answer, so nothing was changed; --yes goes ahead without asking".into()))
        }
    }
}

/// Counts the jobs and asks. Returns them, with a progress bar, if there is anything to do.
async fn agreed(
    jobs: Jobs,
    verb: &str,
    kind: &str,
    place: &Place,
    consent: &Consent,
) -> Result<Option<(Jobs, ProgressBar)>, Stop> {
    let count = jobs.count().await?;
    let key = place.key.as_ref().map(|key| format!(" {}", Word(key))).unwrap_or_default();
    let what = format!("{verb} {count} {kind} job{} of {}{key}", if count == 1 { "" } else { "s" }, Word(&place.group));
    if consent.dry_run || count == 0 {
        return say(format_args!("This would {what}. Nothing was changed.")).map(|()| None);
    }
    confirm(&format!("This will {what}. Go on?"), consent.yes)?;
    let style =
        ProgressStyle::with_template("{wide_bar} {human_pos}/{human_len} {eta}").expect("the template is valid");
    let bar = ProgressBar::new(count).with_style(style);
    let shown = bar.clone();
    Ok(Some((jobs.on_progress(move |done| shown.set_position(done)), bar)))
}

pub(super) async fn purge(
    gate: &Gate,
    place: &Place,
    set_aside: bool,
    filter: &Filter,
    consent: &Consent,
) -> Result<(), Stop> {
    let (state, kind) = if set_aside { (JobState::SetAside, "set-aside") } else { (JobState::Parked, "parked") };
    let jobs = filtered(&scope(gate, place), state, filter);
    let Some((jobs, bar)) = agreed(jobs, "discard", kind, place, consent).await? else { return Ok(()) };
    let done = jobs.purge().await?;
    bar.finish_and_clear();
    say(format_args!("Discarded {done}."))
}

pub(super) async fn replay(gate: &Gate, place: &Place, filter: &Filter, consent: &Consent) -> Result<(), Stop> {
    let jobs = filtered(&scope(gate, place), JobState::SetAside, filter);
    let Some((jobs, bar)) = agreed(jobs, "replay", "set-aside", place, consent).await? else { return Ok(()) };
    let done = jobs.replay().await?;
    bar.finish_and_clear();
    say(format_args!("Replayed {done}."))?;
    Ok(gate.shutdown().await?)
}

pub(super) async fn drop_new_jobs(gate: &Gate, worker: &str, yes: bool) -> Result<(), Stop> {
    warn_if_new(gate, worker).await?;
    let kept = gate.scope(worker).status().await.map_or(0, |status| status.parked + status.ready);
    let question = format!(
        "This will discard every new job of {}, retries too, until `jobgate undrop`. Its {kept} parked and ready jobs stay. Go on?",
        Word(worker)
    );
    confirm(&question, yes)?;
    gate.drop_new_jobs(worker, true).await?;
    report(gate, &gate.scope(worker)).await
}

pub(super) async fn forget(gate: &Gate, worker: &str, yes: bool) -> Result<(), Stop> {
    let (parked, name) = (gate.scope(worker).status().await?.parked, Word(worker));
    confirm(
        &format!("This will remove the stored rule of {name}, and lift its limits for {parked} parked jobs. Go on?"),
        yes,
    )?;
    match gate.forget(worker).await? {
        0 => say(format_args!("{name} is forgotten.")),
        jobs => say(format_args!(
            "The rule of {name} is gone. To move it, run this again once {jobs} jobs and void copies have left the queue."
        )),
    }
}
