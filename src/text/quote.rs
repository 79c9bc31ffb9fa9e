//! Users' text, made safe to show.

use std::fmt;

use icu_properties::{
    CodePointMapData, CodePointSetData,
    props::{BidiControl, GeneralCategory},
};

/// The most characters of a name, a key or a value that are shown where it stands among other things.
const LONGEST: usize = 72;

/// Whether a character moves a terminal's cursor, breaks the line or turns the text around.
fn hidden(c: char) -> bool {
    use GeneralCategory::{Control, LineSeparator, ParagraphSeparator};
    matches!(CodePointMapData::<GeneralCategory>::new().get(c), Control | LineSeparator | ParagraphSeparator)
        || CodePointSetData::new::<BidiControl>().contains(c)
}

/// Leaves out the middle of a long text. Keys with a common start differ at the end.
pub(crate) fn shortened(text: &str) -> String {
    let length = text.chars().count();
    if length <= LONGEST {
        return text.into();
    }
    let (start, end) = (text.chars().take(LONGEST / 2), text.chars().skip(length - LONGEST / 3));
    start.chain(['…']).chain(end).collect()
}

/// Repeats in an error what a user typed: in double quotes, [plain](Plain) and [shortened].
pub(crate) struct Quoted<T>(pub T);

impl<T: fmt::Display> fmt::Display for Quoted<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "\"{}\"", Plain(&shortened(&self.0.to_string())))
    }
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
}
