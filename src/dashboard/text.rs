//! How the templates put values into words. They escape whatever these return.

use std::{
    borrow::Borrow,
    time::{Duration, SystemTime, UNIX_EPOCH},
};

use icu_properties::{
    CodePointSetData,
    props::{DefaultIgnorableCodePoint, EmojiComponent, JoinControl, VariationSelector},
};

use super::sentence::Sentence;
use crate::{
    Change, Control, LimitSource, ScopeStatus, Status,
    text::{Grouped, Plain, Rough, Word, shortened},
};

/// Whether a character shows nothing, and does not shape its neighbours as a joiner or a part of an emoji does.
fn is_blank(c: char) -> bool {
    let shapes = CodePointSetData::new::<JoinControl>().contains(c)
        || CodePointSetData::new::<VariationSelector>().contains(c)
        || CodePointSetData::new::<EmojiComponent>().contains(c);
    c.is_whitespace() || CodePointSetData::new::<DefaultIgnorableCodePoint>().contains(c) && !shapes
}

/// A name or a key, quoted as the CLI takes it, and spelled so that no two look the same. A single
/// space between words stays, any other is `␣`, and other blank characters are escaped.
pub(super) fn whole_name(name: &str) -> String {
    let word = Word(name).to_string();
    let is_gap = |neighbour: Option<char>| neighbour.is_none_or(|c| c.is_whitespace() || c == '\'');
    let spell = |(at, c): (usize, char)| match c {
        ' ' if is_gap(word[..at].chars().next_back()) || is_gap(word[at + 1..].chars().next()) => "␣".into(),
        ' ' => " ".into(),
        c if c == '␣' || is_blank(c) => c.escape_unicode().to_string(),
        c => c.to_string(),
    };
    word.char_indices().map(spell).collect()
}

pub(super) fn name(name: &str) -> String {
    shortened(&whole_name(name))
}

/// A key, after its name if it is a further key: `host=example.com`.
pub(super) fn key(per: Option<&String>, key: &str) -> String {
    per.map_or_else(|| name(key), |per| format!("{}={}", name(per), name(key)))
}

/// The name of a group or a worker, or a key.
pub(super) fn label(of: &ScopeStatus) -> String {
    key(of.per.as_ref(), &of.name)
}

pub(super) fn sentence(sentence: &str) -> Sentence {
    Sentence::new(sentence)
}

/// Free text, with its control and direction characters spelled out.
pub(super) fn plain(text: &str) -> String {
    Plain(text).to_string()
}

/// What a control or a change is, in the gate's words.
pub(super) fn what(what: &str) -> String {
    Grouped(Plain(what)).to_string()
}

pub(super) fn number(number: impl Borrow<u64>) -> String {
    Grouped(number.borrow()).to_string()
}

pub(super) fn jobs_are(count: impl Borrow<u64>) -> String {
    if *count.borrow() == 1 { "1 job is".into() } else { format!("{} jobs are", number(count)) }
}

pub(super) fn time(time: impl Borrow<Duration>) -> String {
    if time.borrow().as_secs() == 0 { "<1s".into() } else { Rough(*time.borrow()).to_string() }
}

pub(super) fn wait(wait: impl Borrow<Option<Duration>>) -> String {
    wait.borrow().map_or("–".into(), time)
}

/// How long ago the state was found lost. It is news for a day, so that the morning's operator sees it.
pub(super) fn recent_loss(fleet: &Status) -> Option<String> {
    fleet.since_state_loss.filter(|since| *since < Duration::from_secs(24 * 3600)).map(time)
}

pub(super) fn now() -> String {
    format!("{} UTC", &humantime::format_rfc3339_seconds(SystemTime::now()).to_string()[11..19])
}

pub(super) fn when(change: &Change) -> String {
    humantime::format_rfc3339_seconds(UNIX_EPOCH + Duration::from_millis(change.at)).to_string()
}

/// Who set a control and when, as far as that is known.
pub(super) fn author(control: &Control) -> String {
    let who = control.who.as_ref().or(control.source.as_ref()).map(|who| plain(who));
    let ago = control.age.map(|age| format!("{} ago", time(age)));
    Vec::from_iter(who.into_iter().chain(ago)).join(", ")
}

pub(super) fn limit(of: &ScopeStatus) -> String {
    if of.is_idle() { "–".into() } else { u64::try_from(i64::from(of.limit)).map_or("none".into(), number) }
}

pub(super) fn trend(growth: impl Borrow<Option<i64>>) -> String {
    match *growth.borrow() {
        None => String::new(),
        Some(0) => "steady".into(),
        Some(jobs @ 1..) => format!("growing by {} a minute", number(jobs.unsigned_abs())),
        Some(jobs) => format!("draining by {} a minute", number(jobs.unsigned_abs())),
    }
}

pub(super) fn source(of: &ScopeStatus) -> String {
    match of.source {
        _ if of.is_idle() => "asked at its next job".into(),
        LimitSource::None => "nothing sets one".into(),
        source => format!("set by {source}"),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn keys_that_differ_in_blanks_look_different() {
        let shown = ["a b", "a  b", " a b", "a b ", "a\u{a0}b", "a\u{200b}b", "a␣␣b", " "].map(name);
        let spelled = [r"'a\u{a0}b'", r"'a\u{200b}b'", r"'a\u{2423}\u{2423}b'"];
        assert_eq!(shown[..], [&["'a b'", "'a␣␣b'", "'␣a b'", "'a b␣'"][..], &spelled, &["'␣'"]].concat());
    }

    #[test]
    fn a_long_key_keeps_its_ends() {
        let shown = name(&format!("start{}end", "é".repeat(2000)));
        assert!(shown.starts_with("start") && shown.ends_with("end") && shown.chars().count() <= 72, "{shown}");
    }
}
