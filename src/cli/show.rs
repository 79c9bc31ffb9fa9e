//! The commands that only look. Users' text reaches the terminal only through `Word` or `plain`.

use std::{io::IsTerminal, time::Duration};

use comfy_table::{CellAlignment, Table, presets};
use serde::Serialize;

use super::{
    Stop,
    args::{Filter, Page, State},
    say,
};
use crate::{
    Error, Gate, GroupStatus, JobState, JobStatus, Jobs, Level, LimitSource, Scope, ScopeStatus, Status,
    types::{name::Word, report::Rough},
};

pub(super) const NO_RESUME_LOOP: &str =
    "No resume loop is alive, so dead leases are not reaped and timed controls end late: start one.";

/// Free text, with its control characters spelled out.
fn plain(text: &str) -> String {
    text.chars().map(|c| if "'\"\\".contains(c) { c.to_string() } else { c.escape_debug().to_string() }).collect()
}

fn time(time: Option<Duration>) -> String {
    time.map_or("-".into(), |time| Rough(time).to_string())
}

pub(super) fn json(value: &impl Serialize) -> String {
    serde_json::to_string(value).expect("reports are plain values")
}

/// Columns whose heading starts with a space are numbers.
fn table(headings: &[&str], rows: impl IntoIterator<Item = Vec<String>>) -> String {
    let mut table = Table::new();
    table.load_style(presets::NOTHING).set_header(headings.iter().map(|heading| heading.trim())).add_rows(rows);
    for (column, heading) in table.column_iter_mut().zip(headings) {
        column.set_padding((0, 2));
        column.set_cell_alignment(if heading.starts_with(' ') { CellAlignment::Right } else { CellAlignment::Left });
    }
    table.trim_fmt()
}

fn source(of: &ScopeStatus) -> String {
    if of.source == LimitSource::None { "-".into() } else { of.source.to_string() }
}

fn controls(of: &ScopeStatus) -> Vec<String> {
    let hidden =
        of.override_limit.filter(|_| of.source != LimitSource::Override).map(|limit| format!("override {limit}"));
    let ends = of.override_ends_in.map(|left| format!("override ends in {}", Rough(left)));
    let rate = of.rate.map(|rate| format!("rate {rate}"));
    let dropped = (of.dropped > 0).then(|| format!("{} dropped", of.dropped));
    of.flags
        .iter()
        .map(|flag| plain(&flag.to_string()))
        .chain([hidden, ends, rate, dropped].into_iter().flatten())
        .collect()
}

/// One line, for after a control.
pub(super) fn describe(of: &ScopeStatus) -> String {
    let set_by = if of.source == LimitSource::None { String::new() } else { format!(" ({})", of.source) };
    let controls: String = controls(of).iter().map(|control| format!("; {control}")).collect();
    let (name, ScopeStatus { limit, running, ready, parked, .. }) = (Word(&of.name), of);
    format!("{name}: limit {limit}{set_by}{controls}; {running} running, {ready} ready, {parked} parked")
}

fn counts(name: String, of: &ScopeStatus) -> Vec<String> {
    let numbers = [of.running, of.ready, of.parked, of.width].map(|number| number.to_string());
    [name, of.limit.to_string(), source(of)].into_iter().chain(numbers).chain([time(of.oldest_wait)]).collect()
}

fn groups_table(groups: &[GroupStatus]) -> String {
    let mut rows = Vec::new();
    for group in groups {
        let mut notes = controls(&group.total);
        notes.extend(group.max_queue_depth.map(|depth| format!("queue depth {depth}")));
        notes.extend((group.set_aside > 0).then(|| format!("{} set aside", group.set_aside)));
        rows.push(
            [counts(Word(&group.total.name).to_string(), &group.total), vec![time(group.urgency), notes.join("; ")]]
                .concat(),
        );
        for worker in group.workers.iter().filter(|worker| worker.name != group.total.name) {
            rows.push(
                [counts(format!("  {}", Word(&worker.name)), worker), vec!["-".into(), controls(worker).join("; ")]]
                    .concat(),
            );
        }
    }
    table(
        &["GROUP", " LIMIT", "SET BY", " RUNNING", " READY", " PARKED", " WIDTH", " OLDEST", " URGENCY", "NOTES"],
        rows,
    )
}

fn whole(status: &Status) -> String {
    if status.groups.is_empty() && status.unreachable.is_empty() {
        return "No group yet: one appears when a process starts with a rule, or a worker is flagged.".into();
    }
    let Status { running, ready, parked, set_aside, width, .. } = status;
    let mut lines = vec![
        groups_table(&status.groups),
        format!(
            "\n{running} running, {ready} ready, {parked} parked, {set_aside} set aside. {width} workers can usefully run."
        ),
    ];
    lines.extend(
        status.unreachable.iter().map(|group| format!("The Redis of {} does not answer: it is left out.", Word(group))),
    );
    lines.extend(status.redis_is_full.then(|| "The state Redis is full, so no new job can park.".into()));
    lines.extend((!status.resume_loop_is_alive()).then(|| NO_RESUME_LOOP.into()));
    lines.join("\n")
}

fn key_row(key: &ScopeStatus) -> Vec<String> {
    let name = if key.level == Level::NoKey { "(no key)".into() } else { Word(&key.name).to_string() };
    let mut blockers: Vec<_> =
        key.lanes.iter().filter_map(|lane| Some(lane.blocked_by.as_ref()?.to_string())).collect();
    blockers.dedup();
    [counts(name, key), vec![blockers.join("; "), controls(key).join("; ")]].concat()
}

async fn status_text(gate: &Gate, group: Option<&str>, as_json: bool, page: &Page) -> Result<String, Error> {
    let Some(scope) = group.map(|group| gate.scope(group.trim())) else {
        return gate.status().await.map(|status| if as_json { json(&status) } else { whole(&status) });
    };
    let (group, keys) = (scope.group_status().await?, scope.keys(page.skip, page.count).await?);
    if as_json {
        let mut value = serde_json::json!(group);
        value["largest_keys"] = serde_json::json!(keys);
        return Ok(value.to_string());
    }
    let mut parts = vec![groups_table(std::slice::from_ref(&group))];
    let headings =
        ["KEY", " LIMIT", "SET BY", " RUNNING", " READY", " PARKED", " WIDTH", " OLDEST", "BLOCKED BY", "NOTES"];
    parts.extend((!keys.is_empty()).then(|| table(&headings, keys.iter().map(key_row))));
    let shown = page.skip.saturating_add(keys.len());
    parts.extend(
        ((shown as u64) < group.keys).then(|| format!("{} keys in all; --skip {shown} shows the next.", group.keys)),
    );
    Ok(parts.join("\n\n"))
}

pub(super) async fn status(
    gate: &Gate,
    group: Option<&str>,
    watch: bool,
    as_json: bool,
    page: &Page,
) -> Result<(), Stop> {
    let clear = if !as_json && std::io::stdout().is_terminal() { "\x1b[H\x1b[2J" } else { "" };
    loop {
        match status_text(gate, group, as_json, page).await {
            Ok(text) if watch => say(format_args!("{clear}{text}"))?,
            Err(away @ Error::Unavailable(_)) if watch => eprintln!("{clear}jobgate: {away}"),
            text => return say(text?),
        }
        tokio::time::sleep(Duration::from_secs(1)).await;
    }
}

pub(super) async fn why(scope: &Scope, as_json: bool) -> Result<(), Stop> {
    let why = scope.why().await?;
    if as_json {
        return say(json(&why));
    }
    say(&why.sentence)?;
    why.command.map_or(Ok(()), |command| say(format_args!("To change that: {command}")))
}

impl Filter {
    fn is_set(&self) -> bool {
        self.matching.is_some() || !self.id.is_empty()
    }
}

pub(super) fn filtered(scope: &Scope, state: JobState, filter: &Filter) -> Jobs {
    if !filter.is_set() {
        return scope.jobs(state);
    }
    let (text, ids) = (filter.matching.clone(), filter.id.clone());
    scope.jobs(state).matching(move |job| {
        (ids.is_empty() || ids.iter().any(|id| id == job.id()))
            && text.as_ref().is_none_or(|text| String::from_utf8_lossy(job.raw_args()).contains(text))
    })
}

#[derive(Serialize)]
struct Listed {
    state: JobState,
    #[serde(flatten)]
    job: JobStatus,
    #[serde(skip_serializing_if = "Option::is_none")]
    args: Option<String>,
}

fn job_row(Listed { state, job, args }: &Listed) -> Vec<String> {
    let state = json(state).trim_matches('"').replace('_', " ");
    let holder = job.host.as_ref().zip(job.process).map(|(host, process)| format!("on {host}, process {process}"));
    let notes: Vec<_> = [&holder, &job.reason, args].into_iter().flatten().map(|note| plain(note)).collect();
    let key = job.key.as_ref().map_or("-".into(), |key| Word(key).to_string());
    vec![state, Word(&job.id).to_string(), Word(&job.worker).to_string(), key, time(Some(job.age)), notes.join("; ")]
}

pub(super) async fn jobs(
    scope: &Scope,
    state: Option<State>,
    filter: &Filter,
    page: &Page,
    args: bool,
    as_json: bool,
) -> Result<(), Stop> {
    let all = [JobState::Running, JobState::Ready, JobState::Parked, JobState::SetAside];
    let states = state.map_or(all[if filter.is_set() { 2.. } else { 0.. }].to_vec(), |state| vec![state.into()]);
    let (mut listed, mut more) = (Vec::new(), false);
    for state in states {
        let row = |mut job: JobStatus| {
            let args = job.job.take().filter(|_| args).map(|job| String::from_utf8_lossy(job.raw_args()).into_owned());
            Listed { state, job, args }
        };
        let jobs = filtered(scope, state, filter).list_as(page.skip, page.count.saturating_add(1), row).await?;
        more |= jobs.len() > page.count;
        listed.extend(jobs.into_iter().take(page.count));
    }
    match (as_json, listed.is_empty()) {
        (true, _) => return say(json(&listed)),
        (false, true) => return say("No such job."),
        (false, false) => say(table(&["STATE", "JOB", "WORKER", "KEY", " FOR", "NOTES"], listed.iter().map(job_row)))?,
    }
    if more {
        say(format_args!(
            "\nAt most {} of each state are shown; --skip {} shows the next.",
            page.count,
            page.skip + page.count
        ))?;
    }
    Ok(())
}

pub(super) async fn changes(gate: &Gate, count: usize, as_json: bool) -> Result<(), Stop> {
    let changes = gate.changes(count).await?;
    if as_json {
        return say(json(&changes));
    }
    let rows = changes.iter().map(|change| {
        let at = humantime::format_rfc3339_seconds(std::time::UNIX_EPOCH + Duration::from_millis(change.at));
        let key = change.key.as_ref().map(|key| format!(" {}", Word(key))).unwrap_or_default();
        vec![
            at.to_string(),
            plain(&change.who),
            format!("{}{key}", Word(&change.name)),
            plain(&change.what),
            plain(&change.why),
        ]
    });
    say(table(&["WHEN", "WHO", "WHERE", "WHAT", "WHY"], rows))
}
