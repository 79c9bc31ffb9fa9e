//! Replaying or discarding jobs that are set aside. The operator is told how many there are, and asked, first.

use super::{
    button::Button,
    form::Form,
    order::{Field, Order, Refusal},
    outcome::Outcome,
};
use crate::{
    Error, Gate, JobState, Jobs, Scope,
    dashboard::{
        place::Place,
        text::{name, number},
    },
    text::may_come_back,
};

fn jobs(count: u64, kind: &str) -> String {
    format!("{} {kind}job{}", number(count), if count == 1 { "" } else { "s" })
}

pub(super) fn replayed(done: u64, of: u64) -> Outcome {
    let rest = (done < of).then(|| {
        format!("{} could not be: a damaged job can only be discarded, and others had gone.", jobs(of - done, ""))
    });
    Outcome::done(format!("Replayed {}", jobs(done, "")), Vec::from_iter(rest))
}

async fn ask(scope: &Scope, place: &Place, order: &Order, chosen: &Jobs, count: u64) -> Result<Outcome, Error> {
    let (group, here) = tokio::try_join!(scope.group_status(), scope.status())?;
    let (these, of) = (jobs(count, "set-aside "), place.named());
    let (verb, mut lines) = match order.control.discards() {
        true => ("Discard", vec![format!("This will discard {these} of {of}, for good.")]),
        false => ("Replay", vec![format!("This will replay {these} of {of}.")]),
    };
    let ids = Vec::from_iter(order.job_ids().iter().map(|id| name(id)));
    if matches!(order.control, Button::Replay | Button::Discard) {
        lines.push(format!("You chose: {}.", ids.join(", ")));
    }
    if order.control.discards() {
        lines.extend(
            here.is_stopped().then(|| "Without the job that has stopped the key, those behind it go on.".into()),
        );
    } else {
        let workers = group.workers.iter().filter(|worker| [&*worker.name, &group.total.name].contains(&of.name));
        let waits = workers.filter(|worker| worker.set_aside > 0).filter_map(|worker| Some((worker, worker.max_wait?)));
        lines.extend(waits.map(|(worker, wait)| may_come_back(&worker.name, wait)));
    }
    let form = Form::refill(order).hiding(Field::Cutoff, chosen.cutoff().await?.to_string());
    Ok(Outcome::question(lines, form.saying(format!("{verb} {}", jobs(count, "")))))
}

pub(super) async fn decide(gate: &Gate, place: &Place, order: &Order) -> Result<Outcome, Refusal> {
    let scope = place.scope(gate).ok_or_else(|| Refusal::misplaced("it names no group or worker"))?;
    let mut chosen = scope.jobs(JobState::SetAside);
    if matches!(order.control, Button::Replay | Button::Discard) {
        let ids = order.job_ids();
        if ids.is_empty() {
            return Ok(Outcome::unchanged("no job was chosen. Tick one or more first"));
        }
        chosen = chosen.with_ids(ids);
    }
    let cutoff = order.text(Field::Cutoff).parse().ok();
    let chosen = cutoff.into_iter().fold(chosen, Jobs::with_cutoff);
    Ok(match (chosen.count().await?, cutoff) {
        (0, _) => Outcome::unchanged("no such job is set aside any more"),
        (count, None) => ask(&scope, place, order, &chosen, count).await?,
        _ if order.control.discards() => {
            Outcome::done(format!("Discarded {}", jobs(chosen.purge().await?, "")), vec![])
        }
        (count, _) => replayed(chosen.replay().await?, count),
    })
}
