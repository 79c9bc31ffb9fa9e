//! A sentence of the gate's, whose commands and settings are shown as code.

use askama::Template;

use crate::text::{Plain, shortened};

/// The settings that the gate's sentences name. Any other backtick that begins no command is a user's own.
const SETTINGS: [&str; 3] = ["recover`", "max_back_offs`", "max_wait`"];

#[derive(Template)]
#[template(
    ext = "html",
    source = "{% for (words, code) in parts %}{{ words }}{% if !code.is_empty() %}<code>{{ code }}</code>{% endif %}{% endfor %}"
)]
pub(super) struct Sentence {
    /// Some words, and the code that follows them.
    parts: Vec<(String, String)>,
}

/// Where the code ends that `text` starts with, if it does. A key in it is quoted for a shell, and may have backticks.
fn end_of_code(text: &str) -> Option<usize> {
    if !text.starts_with("jobgate ") && !SETTINGS.iter().any(|setting| text.starts_with(setting)) {
        return None;
    }
    let (mut characters, mut is_quoted, mut has_escapes) = (text.char_indices(), false, true);
    loop {
        match characters.next()? {
            (_, '\\') if has_escapes => drop(characters.next()),
            (at, '\'') => (is_quoted, has_escapes) = (!is_quoted, is_quoted || text[..at].ends_with('$')),
            (at, '`') if !is_quoted => return Some(at),
            _ => {}
        }
    }
}

impl Sentence {
    /// Very long words are shortened.
    pub fn new(mut text: &str) -> Self {
        let shown = |text: &str| Plain(&Vec::from_iter(text.split(' ').map(shortened)).join(" ")).to_string();
        let code_in =
            |text: &str| text.match_indices('`').find_map(|(at, _)| Some((at, end_of_code(&text[at + 1..])?)));
        let mut parts = Vec::new();
        while let Some((at, length)) = code_in(text) {
            parts.push((shown(&text[..at]), shown(&text[at + 1..][..length])));
            text = &text[at + length + 2..];
        }
        parts.push((shown(text), String::new()));
        Self { parts }
    }
}
