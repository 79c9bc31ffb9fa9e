//! Names and keys: what is allowed, and how they are shown.

use std::fmt;

use crate::Error;

/// The longest key, in bytes. Any string up to this length is a key.
pub const MAX_KEY_BYTES: usize = 4096;

/// The longest name of a worker, a group or a flag source, and the longest job id or queue name.
const MAX_NAME_BYTES: usize = 1024;

pub(crate) fn check_length(what: &'static str, bytes: usize, limit: usize) -> Result<(), Error> {
    if bytes > limit {
        return Err(Error::TooLarge { what, bytes, limit });
    }
    Ok(())
}

pub(crate) fn check_short(what: &'static str, text: &str) -> Result<(), Error> {
    check_length(what, text.len(), MAX_NAME_BYTES)
}

pub(crate) fn check_key(key: &str) -> Result<(), Error> {
    check_length("key", key.len(), MAX_KEY_BYTES)
}

/// A tab separates a lane's worker from its key, so a name has no control characters.
pub(crate) fn check_name(what: &'static str, name: &str) -> Result<(), Error> {
    check_short(what, name)?;
    if name.trim().is_empty() || name.chars().any(char::is_control) {
        let problem = format!("{name:?} must not be blank or contain control characters");
        return Err(Error::setting(what, problem));
    }
    Ok(())
}

/// Up to three of `known` that `name` may be a mistyping of, closest first.
pub(crate) fn similar<'a>(name: &str, known: impl IntoIterator<Item = &'a str>) -> Vec<String> {
    let wanted = name.trim().to_lowercase();
    let mut close: Vec<_> = known
        .into_iter()
        .map(|known| (strsim::jaro_winkler(&wanted, &known.to_lowercase()), known))
        .filter(|(likeness, _)| *likeness > 0.8)
        .collect();
    close.sort_by(|a, b| b.0.total_cmp(&a.0).then(a.1.cmp(b.1)));
    close.dedup();
    close.into_iter().take(3).map(|(_, known)| known.to_owned()).collect()
}

/// How well a key fits what a person typed, best first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Likeness {
    Exact,
    /// But for case, and for spaces around it.
    Same,
    /// What was typed is a whole part of the key, as `acme` is of `tenant/acme`.
    WholePart,
    Contains,
    /// The key, or a part of it, is one slip of the fingers away; or what was typed ends in the key.
    Close,
}

/// What a person typed for a key.
pub(crate) struct Wanted<'a> {
    typed: &'a str,
    folded: String,
}

impl<'a> Wanted<'a> {
    /// Longer texts are not compared for slips, which takes the square of the length.
    const LONGEST_SLIP: usize = 64;

    pub fn new(typed: &'a str) -> Self {
        Self { typed, folded: typed.trim().to_lowercase() }
    }

    pub fn likeness(&self, key: &str) -> Option<Likeness> {
        const SEPARATORS: [char; 6] = ['/', ':', '|', '#', '=', ' '];
        let (wanted, folded) = (&*self.folded, key.trim().to_lowercase());
        let is_whole_at = |(at, _): (usize, &str)| {
            let (before, after) = (&folded[..at], &folded[at + wanted.len()..]);
            (before.is_empty() || before.ends_with(SEPARATORS)) && (after.is_empty() || after.starts_with(SEPARATORS))
        };
        let is_slip = |text: &str| {
            (3..=Self::LONGEST_SLIP).contains(&wanted.len())
                && text.len().abs_diff(wanted.len()) <= 4
                && strsim::osa_distance(text, wanted) <= 1
        };
        Some(match () {
            () if key == self.typed => Likeness::Exact,
            () if folded == wanted => Likeness::Same,
            () if wanted.is_empty() => return None,
            () if folded.match_indices(wanted).any(is_whole_at) => Likeness::WholePart,
            () if folded.contains(wanted) => Likeness::Contains,
            () if is_slip(&folded) || folded.rsplit(SEPARATORS).take(2).any(is_slip) => Likeness::Close,
            () if wanted.strip_suffix(&folded)?.ends_with(SEPARATORS) => Likeness::Close,
            () => return None,
        })
    }
}

/// Whether a character moves a terminal's cursor, breaks the line or turns the text around.
fn hidden(c: char) -> bool {
    c.is_control() || matches!(c, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

/// Shows a user's free text as it was typed, with only its control characters spelled out.
pub(crate) struct Plain<'a>(pub &'a str);

impl fmt::Display for Plain<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.chars().try_for_each(|c| if hidden(c) { write!(f, "{}", c.escape_default()) } else { write!(f, "{c}") })
    }
}

/// Shows a user's text as one shell word, which can neither move a terminal's cursor nor run.
pub(crate) struct Word<'a>(pub &'a str);

impl fmt::Display for Word<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let text = self.0;
        let plain = |c: char| c.is_alphanumeric() || "_-./:@+,".contains(c);
        if !text.is_empty() && text.chars().all(plain) {
            return f.write_str(text);
        }
        if !text.chars().any(hidden) {
            return write!(f, "'{}'", text.replace('\'', r"'\''"));
        }
        f.write_str("$'")?;
        for c in text.chars() {
            match c {
                '\'' | '\\' => write!(f, "\\{c}")?,
                c if hidden(c) => write!(f, "\\u{:04x}", u32::from(c))?,
                c => write!(f, "{c}")?,
            }
        }
        f.write_str("'")
    }
}

/// A `jobgate` command line. Names that look like options go last, after `--`.
pub(crate) fn command_line(verb: &str, names: &[&str], options: &str) -> String {
    let words: String = names.iter().map(|name| format!(" {}", Word(name))).collect();
    let options = if options.is_empty() { String::new() } else { format!(" {options}") };
    match names.iter().any(|name| name.starts_with('-')) {
        true => format!("jobgate {verb}{options} --{words}"),
        false => format!("jobgate {verb}{words}{options}"),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn text_is_one_harmless_shell_word() {
        let shown = |text| Word(text).to_string();
        assert_eq!(shown("tenant/1"), "tenant/1");
        assert_eq!(shown(""), "''");
        assert_eq!(shown("it's $(x)"), r"'it'\''s $(x)'");
        assert_eq!(shown("a\x1b[2J'"), r"$'a\u001b[2J\''");
    }

    #[test]
    fn a_key_is_found_from_what_people_type() {
        for (typed, likeness) in [
            ("tenant/Acme", Some(Likeness::Exact)),
            (" TENANT/acme\r", Some(Likeness::Same)),
            ("acme", Some(Likeness::WholePart)),
            ("ACM", Some(Likeness::Contains)),
            ("amce", Some(Likeness::Close)),
            ("tenat/acme", Some(Likeness::Close)),
            ("shop/tenant/acme", Some(Likeness::Close)),
            ("tenant/globex", None),
            ("", None),
        ] {
            assert_eq!(Wanted::new(typed).likeness("tenant/Acme"), likeness, "{typed}");
        }
    }

    #[test]
    fn a_mistyped_name_finds_its_match() {
        let known = ["SyncTenant", "Report", "Mail"];
        assert_eq!(similar("synctenent", known), ["SyncTenant"]);
        assert_eq!(similar(" mail", known), ["Mail"]);
        assert!(similar("Invoice", known).is_empty());
    }
}
