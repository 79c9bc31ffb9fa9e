//! `jobgate` command lines, which an operator can paste into a shell.

use std::fmt;

use super::Word;

/// A command line. Names that look like options go last, after `--`.
pub(crate) fn command_line(verb: &str, names: &[&str], options: &str) -> String {
    let words: String = names.iter().map(|name| format!(" {}", Word(name))).collect();
    let options = if options.is_empty() { String::new() } else { format!(" {options}") };
    match names.iter().any(|name| name.starts_with('-')) {
        true => format!("jobgate {verb}{options} --{words}"),
        false => format!("jobgate {verb}{words}{options}"),
    }
}

/// A key among others, such as `acme`, or `host=example.com` if it is a further key. A key that has
/// an `=` of its own is quoted, so the two cannot be confused.
pub(crate) struct Key<'a> {
    pub per: Option<&'a str>,
    pub key: &'a str,
}

impl fmt::Display for Key<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.per.iter().try_for_each(|per| write!(f, "{}=", Word(per)))?;
        Word(self.key).fmt(f)
    }
}

/// A group or a worker, or one of its keys, as a command names it.
#[derive(Clone, Copy)]
pub(crate) struct Named<'a> {
    pub name: &'a str,
    pub key: Option<&'a str>,
    /// If the key is a further key, its name.
    pub per: Option<&'a str>,
}

impl<'a> Named<'a> {
    pub fn whole(name: &'a str) -> Self {
        Self { name, key: None, per: None }
    }

    /// The option that names a further key, after a space; empty for anything else.
    pub fn per_option(self) -> String {
        let option = |per: &str| format!(" --per{}{}", if per.starts_with('-') { '=' } else { ' ' }, Word(per));
        self.per.map(option).unwrap_or_default()
    }

    pub fn command(self, verb: &str, options: &str) -> String {
        let names = Vec::from_iter([self.name].into_iter().chain(self.key));
        command_line(verb, &names, format!("{} {options}", self.per_option()).trim())
    }
}

/// Such as `Webhook example.com --per host`.
impl fmt::Display for Named<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        Word(self.name).fmt(f)?;
        self.key.iter().try_for_each(|key| write!(f, " {}{}", Word(key), self.per_option()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_further_key_is_named_by_an_option() {
        let host = |key| Named { name: "Hook", key: Some(key), per: Some("host") };
        assert_eq!(host("a.com").command("limit", "--to 2"), "jobgate limit Hook a.com --per host --to 2");
        assert_eq!(host("-a").command("pause", ""), "jobgate pause --per host -- Hook -a");
        assert_eq!(Key { per: Some("host"), key: "a" }.to_string(), "host=a");
        assert_eq!(Key { per: None, key: "host=a" }.to_string(), "'host=a'");
    }
}
