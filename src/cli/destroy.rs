//! The commands that cannot be undone. Each says what it will touch, and asks.

use std::io::BufRead;

use indicatif::{ProgressBar, ProgressStyle};

use super::{
    Stop,
    args::{Consent, Filter, Place},
    control::give,
    jobs::filtered,
    say,
};
use crate::{
    Action, Gate, JobState, Jobs, Scope,
    text::{Word, may_come_back},
};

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

fn counted(count: u64, kind: &str) -> String {
    format!("{count} {kind} job{}", if count == 1 { "" } else { "s" })
}

/// Says what would be done to so many jobs, and asks. Returns a progress bar, if there is anything to do.
fn agreed(what: &str, count: u64, consent: &Consent) -> Result<Option<ProgressBar>, Stop> {
    if consent.dry_run || count == 0 {
        return say(format_args!("This would {what}. Nothing was changed.")).map(|()| None);
    }
    confirm(&format!("This will {what}. Go on?"), consent.yes)?;
    let style =
        ProgressStyle::with_template("{wide_bar} {human_pos}/{human_len} {eta}").expect("the template is valid");
    Ok(Some(ProgressBar::new(count).with_style(style)))
}

fn shown_on(jobs: Jobs, bar: &ProgressBar) -> Jobs {
    let bar = bar.clone();
    jobs.on_progress(move |done| bar.set_position(done))
}

/// Says which of the chosen jobs a purge of the backlog does not reach.
async fn say_what_remains(scope: &Scope, place: &Place, filter: &Filter) -> Result<(), Stop> {
    if !filter.id.is_empty() {
        for job in scope.jobs(JobState::Running).with_ids(filter.ids()).list(0, usize::MAX).await? {
            say(format_args!("{} has started, and cannot be purged.", Word(&job.id)))?;
        }
        return Ok(());
    }
    let ready = filtered(scope, JobState::Ready, filter).count().await?;
    if ready == 0 {
        return Ok(());
    }
    say(format_args!(
        "{} {} in the queue, and will run. Purge such jobs by --id, or first park them again with `{}`.",
        counted(ready, "ready"),
        if ready == 1 { "remains" } else { "remain" },
        place.named().command("pause", "")
    ))
}

pub(super) async fn purge(
    gate: &Gate,
    place: &Place,
    set_aside: bool,
    filter: &Filter,
    consent: &Consent,
) -> Result<(), Stop> {
    let (state, kind) = if set_aside { (JobState::SetAside, "set-aside") } else { (JobState::Parked, "parked") };
    let scope = place.checked(gate).await?;
    let (jobs, takes_ready) = (filtered(&scope, state, filter), !set_aside && !filter.id.is_empty());
    // These are chosen anew each time, since a job may become ready while the question is open.
    let ready = || filtered(&scope, JobState::Ready, filter);
    let (count, ready_count) = (jobs.count().await?, if takes_ready { ready().count().await? } else { 0 });
    let and_ready = if ready_count > 0 { format!(" and {}", counted(ready_count, "ready")) } else { String::new() };
    let what = format!("discard {}{and_ready} of {place}", counted(count, kind));
    if let Some(bar) = agreed(&what, count + ready_count, consent)? {
        let mut done = shown_on(jobs, &bar).purge().await?;
        if takes_ready && ready().count().await? > 0 {
            done += ready().purge().await?;
        }
        bar.finish_and_clear();
        say(format_args!("Discarded {done}."))?;
    }
    if !set_aside {
        say_what_remains(&scope, place, filter).await?;
    }
    Ok(gate.shutdown().await?)
}

pub(super) async fn replay(gate: &Gate, place: &Place, filter: &Filter, consent: &Consent) -> Result<(), Stop> {
    let scope = place.checked(gate).await?;
    let jobs = filtered(&scope, JobState::SetAside, filter);
    let (count, group) = (jobs.count().await?, scope.group_status().await?);
    let is_named = |worker: &str| [worker, &group.total.name].contains(&place.name());
    for worker in group.workers.iter().filter(|worker| count > 0 && worker.set_aside > 0 && is_named(&worker.name)) {
        worker.max_wait.inspect(|wait| eprintln!("jobgate: warning: {}", may_come_back(&worker.name, *wait)));
    }
    let what = format!("replay {} of {place}", counted(count, "set-aside"));
    let Some(bar) = agreed(&what, count, consent)? else { return Ok(()) };
    let done = shown_on(jobs, &bar).replay().await?;
    bar.finish_and_clear();
    say(format_args!("Replayed {done}."))?;
    Ok(gate.shutdown().await?)
}

pub(super) async fn drop_new_jobs(gate: &Gate, worker: &str, yes: bool) -> Result<(), Stop> {
    let place = Place::new(worker, None);
    place.check_or_new(gate).await?;
    let kept = place.scope(gate).status().await.map_or(0, |status| status.parked + status.ready);
    let question = format!(
        "This will discard every new job of {place}, retries too, until `jobgate undrop`. Its {kept} parked and ready jobs stay. Go on?"
    );
    confirm(&question, yes)?;
    give(gate, &place, &Action::Drop(true)).await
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
            "The rule of {name} is gone. To forget the worker too, run this again once its {jobs} jobs and void copies are gone. Replay or purge any that are set aside."
        )),
    }
}
