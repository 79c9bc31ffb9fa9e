//! The commands that only look. Users' text reaches the terminal only through `Word` or `plain`.

use std::{io::IsTerminal, time::Duration};

use comfy_table::{CellAlignment, Table, presets};
use serde::Serialize;

use super::{
    Stop,
    args::{Page, Place},
    say,
};
use crate::{
    Error, Gate, GroupStatus, LaneStatus, Level, LimitSource, Scope, ScopeStatus, Status,
    text::{Key, Named, Plain, Rough, Word, how_to_deal_with_set_aside},
};

pub(super) const NO_RESUME_LOOP: &str =
    "No resume loop is alive, so dead leases are not reaped and timed controls end late: start one.";

const REDIS_IS_FULL: &str = "The state Redis is full, so no new job can park.";

/// Free text, with its control characters spelled out.
pub(super) fn plain(text: &str) -> String {
    Plain(text).to_string()
}

pub(super) fn time(time: Option<Duration>) -> String {
    time.map_or("-".into(), |time| Rough(time).to_string())
}

pub(super) fn json(value: &impl Serialize) -> String {
    serde_json::to_string(value).expect("reports are plain values")
}

/// Columns whose heading starts with a space are numbers.
pub(super) fn table(headings: &[&str], rows: impl IntoIterator<Item = Vec<String>>) -> String {
    let mut table = Table::new();
    table.load_style(presets::NOTHING).set_header(headings.iter().map(|heading| heading.trim())).add_rows(rows);
    for (column, heading) in table.column_iter_mut().zip(headings) {
        column.set_padding((0, 2));
        column.set_cell_alignment(if heading.starts_with(' ') { CellAlignment::Right } else { CellAlignment::Left });
    }
    table.trim_fmt()
}

/// The limit and what set it. A function that no job has asked sets none.
fn limit(of: &ScopeStatus) -> [String; 2] {
    match of.source {
        _ if of.is_idle() => ["-".into(), "idle".into()],
        LimitSource::None => [of.limit.to_string(), "-".into()],
        source => [of.limit.to_string(), source.to_string()],
    }
}

/// Its name or its key, as a table shows it.
pub(super) fn label(of: &ScopeStatus) -> String {
    Key { per: of.per.as_deref(), key: &of.name }.to_string()
}

fn hold(of: &ScopeStatus) -> Option<String> {
    Some(match (of.held_by, of.back_off_ends_in.map(Rough)) {
        (Some(_), None) => "stopped until an operator acts".into(),
        (Some(LimitSource::Breaker), Some(left)) => format!("the breaker lets one job try in {left}"),
        (Some(LimitSource::Ordered), Some(left)) => format!("its first job is tried again in {left}"),
        (Some(_), Some(left)) => format!("back-off ends in {left}"),
        (None, _) if of.breaker_tripped => "the breaker lets one job try".into(),
        (None, _) => return None,
    })
}

fn counted(count: u64, what: &str) -> Option<String> {
    (count > 0).then(|| format!("{count} {what}"))
}

fn notes(of: &ScopeStatus) -> Vec<String> {
    let in_lanes = |count: fn(&LaneStatus) -> u64| of.lanes.iter().map(count).sum::<u64>();
    let due_in = of.lanes.iter().filter_map(|lane| lane.next_due_in).min();
    let rates = Vec::from_iter(of.rates.iter().map(ToString::to_string));
    let others = [
        of.override_limit.filter(|_| of.source != LimitSource::Override).map(|limit| format!("override {limit}")),
        of.override_ends_in.map(|left| format!("override ends in {}", Rough(left))),
        hold(of),
        counted(of.failures.into(), "failed in a row"),
        (of.slots_in_use > of.running + of.ready).then(|| format!("{} slots in use", of.slots_in_use)),
        (!rates.is_empty()).then(|| format!("rate {}", rates.join(" and "))),
        of.weight.map(|weight| format!("weight {weight}")),
        of.unique.then(|| "unique jobs".into()),
        of.debounce.map(|quiet| format!("debounced for {}", Rough(quiet))),
        due_in.map(|wait| format!("next due in {}", Rough(wait))),
        of.ordered.then(|| "ordered".into()),
        counted(in_lanes(|lane| lane.parked_high), "of high priority"),
        counted(in_lanes(|lane| lane.parked_low), "of low priority"),
        counted(of.held_permits, "running under a permit"),
        counted(in_lanes(|lane| lane.waiting_permits), "waiting for a permit"),
        counted(of.dropped, "dropped"),
        counted(of.set_aside, "set aside"),
    ];
    of.flags.iter().map(|flag| plain(&flag.to_string())).chain(others.into_iter().flatten()).collect()
}

/// Every control of these, each under its name, with who set it and why.
pub(super) fn controls_set<'a>(named: impl Iterator<Item = (String, &'a ScopeStatus)>) -> Option<String> {
    let lines = named.flat_map(|(name, of)| of.controls.iter().map(move |control| format!("\n  {name}: {control}")));
    Some(String::from_iter(lines)).filter(|lines| !lines.is_empty()).map(|lines| format!("Controls:{lines}"))
}

/// The same for groups, their workers and some keys; and what to do with their jobs set aside.
fn below_the_table(groups: &[GroupStatus], keys: &[ScopeStatus]) -> Vec<String> {
    let of_groups = groups.iter().flat_map(|group| {
        [&group.total].into_iter().chain(group.workers.iter().filter(|worker| worker.name != group.total.name))
    });
    let controls = controls_set(of_groups.chain(keys).map(|of| (label(of), of)));
    let set_aside = groups.iter().filter(|group| group.set_aside > 0).map(|group| {
        let name = &group.total.name;
        format!("{} has {} set aside: {}.", Word(name), group.set_aside, how_to_deal_with_set_aside(Named::whole(name)))
    });
    controls.into_iter().chain(set_aside).collect()
}

/// One line, for after a control.
pub(super) fn describe(of: &ScopeStatus) -> String {
    let limit = match of.source {
        _ if of.is_idle() => "idle".into(),
        LimitSource::None => format!("limit {}", of.limit),
        source => format!("limit {} ({source})", of.limit),
    };
    let notes: String = notes(of).iter().map(|note| format!("; {note}")).collect();
    let (name, ScopeStatus { running, ready, parked, .. }) = (label(of), of);
    format!("{name}: {limit}{notes}; {running} running, {ready} ready, {parked} parked")
}

fn counts(name: String, of: &ScopeStatus) -> Vec<String> {
    let numbers = [of.running, of.ready, of.parked, of.width].map(|number| number.to_string());
    [name].into_iter().chain(limit(of)).chain(numbers).chain([time(of.oldest_wait)]).collect()
}

fn groups_table(groups: &[GroupStatus]) -> String {
    let mut rows = Vec::new();
    for group in groups {
        let mut of_group = notes(&group.total);
        of_group.extend(group.max_queue_depth.map(|depth| format!("queue depth {depth}")));
        of_group.extend(group.further_keys.iter().map(|per| format!("limits per {}", Word(per))));
        let troubles = [
            ("keys held", group.held_keys),
            ("breakers tripped", group.tripped_keys),
            ("keys stopped", group.stopped_keys),
        ];
        of_group
            .extend(troubles.iter().filter(|(_, count)| *count > 0).map(|(what, count)| format!("{what}: {count}")));
        rows.push(
            [counts(Word(&group.total.name).to_string(), &group.total), vec![time(group.urgency), of_group.join("; ")]]
                .concat(),
        );
        for worker in group.workers.iter().filter(|worker| worker.name != group.total.name) {
            rows.push(
                [counts(format!("  {}", Word(&worker.name)), worker), vec!["-".into(), notes(worker).join("; ")]]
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
    lines.extend(below_the_table(&status.groups, &[]));
    lines.extend(
        status.unreachable.iter().map(|group| format!("The Redis of {} does not answer: it is left out.", Word(group))),
    );
    lines.extend(status.redis_is_full.then(|| REDIS_IS_FULL.into()));
    lines.extend((!status.resume_loop_is_alive()).then(|| NO_RESUME_LOOP.into()));
    lines.join("\n")
}

pub(super) const KEY_HEADINGS: [&str; 10] =
    ["KEY", " LIMIT", "SET BY", " RUNNING", " READY", " PARKED", " WIDTH", " OLDEST", "BLOCKED BY", "NOTES"];

pub(super) fn key_row(key: &ScopeStatus) -> Vec<String> {
    let name = if key.level == Level::NoKey { "(no key)".into() } else { label(key) };
    let mut blockers: Vec<_> =
        key.lanes.iter().filter_map(|lane| Some(lane.blocked_by.as_ref()?.to_string())).collect();
    blockers.sort();
    blockers.dedup();
    [counts(name, key), vec![blockers.join("; "), notes(key).join("; ")]].concat()
}

async fn status_text(gate: &Gate, group: Option<&str>, as_json: bool, page: &Page) -> Result<String, Error> {
    let Some(scope) = group.map(|group| gate.scope(group.trim())) else {
        return gate.status().await.map(|status| if as_json { json(&status) } else { whole(&status) });
    };
    let (group, keys) = (scope.group_status().await?, scope.keys(page.skip, page.count).await?);
    let (is_full, mut controlled) = (scope.redis_is_full().await?, scope.controlled_keys(0, usize::MAX).await?);
    controlled.sort_by(|a, b| (&a.per, &a.name).cmp(&(&b.per, &b.name)));
    if as_json {
        let mut value = serde_json::json!(group);
        value["redis_is_full"] = is_full.into();
        value["largest_keys"] = serde_json::json!(keys);
        value["controlled_keys"] = serde_json::json!(controlled);
        return Ok(value.to_string());
    }
    let mut parts = vec![groups_table(std::slice::from_ref(&group))];
    parts.extend((!keys.is_empty()).then(|| table(&KEY_HEADINGS, keys.iter().map(key_row))));
    let shown = page.skip.saturating_add(keys.len());
    parts.extend(
        ((shown as u64) < group.keys).then(|| format!("{} keys in all; --skip {shown} shows the next.", group.keys)),
    );
    let stopped = keys.iter().filter(|key| key.is_stopped()).map(|key| {
        let restart = Named { name: &group.total.name, key: Some(&key.name), per: None }.command("replay", "");
        format!("The key {} is stopped behind an ordered job that is set aside: `{restart}` restarts it.", label(key))
    });
    parts.extend(stopped.chain(below_the_table(std::slice::from_ref(&group), &controlled)));
    parts.extend(is_full.then(|| REDIS_IS_FULL.into()));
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

pub(super) async fn changes(gate: &Gate, place: Option<Place>, page: &Page, as_json: bool) -> Result<(), Stop> {
    let next = page.skip.saturating_add(page.count);
    let all = match place {
        Some(place) => place.scope(gate).history().await?,
        None => gate.changes(next.saturating_add(1)).await?,
    };
    let changes = &all[page.skip.min(all.len())..next.min(all.len())];
    if as_json {
        return say(json(&changes));
    }
    let rows = changes.iter().map(|change| {
        let at = humantime::format_rfc3339_seconds(std::time::UNIX_EPOCH + Duration::from_millis(change.at));
        let key = change.key.as_ref().map(|key| format!(" {}", Key { per: change.per.as_deref(), key }));
        let key = key.unwrap_or_default();
        vec![
            at.to_string(),
            plain(&change.who),
            format!("{}{key}", Word(&change.name)),
            plain(&change.what),
            plain(&change.why),
        ]
    });
    say(table(&["WHEN", "WHO", "WHERE", "WHAT", "WHY"], rows))?;
    if all.len() > next { say(format_args!("\n--skip {next} shows older ones.")) } else { Ok(()) }
}
