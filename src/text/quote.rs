//! Users' text, made safe to show.

use std::fmt;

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
