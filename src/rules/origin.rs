//! What a rule that was data remembers of where it came from.

use std::sync::Arc;

/// A setting that is a closure, and so cannot be data.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Function {
    Key,
    Limit,
    KeyLimit,
    KeyRate,
    KeyWeight,
    Priority,
    Cost,
    Slots,
    Unique,
    Health,
    DeferMapping,
}

impl Function {
    pub const ALL: [Self; 11] = [
        Self::Key,
        Self::Limit,
        Self::KeyLimit,
        Self::KeyRate,
        Self::KeyWeight,
        Self::Priority,
        Self::Cost,
        Self::Slots,
        Self::Unique,
        Self::Health,
        Self::DeferMapping,
    ];

    /// The method of [`Rule`](crate::Rule) that sets it.
    pub fn name(self) -> &'static str {
        match self {
            Self::Key => "key",
            Self::Limit => "limit_with",
            Self::KeyLimit => "key_limit_with",
            Self::KeyRate => "key_rate_with",
            Self::KeyWeight => "key_weight_with",
            Self::Priority => "priority",
            Self::Cost => "cost",
            Self::Slots => "slots",
            Self::Unique => "unique",
            Self::Health => "health",
            Self::DeferMapping => "defer_mapping",
        }
    }
}

#[derive(Clone, Default)]
pub(crate) struct Origin {
    /// The functions that the data says code adds. With these, a file can be checked without the
    /// code, and a process without the code knows not to declare the rule without them.
    pub functions: Vec<Function>,
    /// The functions that the data gives, as templates.
    pub templates: Vec<Function>,
    pub file: Option<Arc<str>>,
    /// The line of the rule's name. Only TOML has lines.
    pub line: Option<usize>,
    /// A field inside a table has the whole path, such as `per.host.limit`.
    pub field_lines: Vec<(String, usize)>,
}

impl Origin {
    /// The place of the field that holds a setting, or else of the rule.
    pub fn place_of(&self, setting: &str) -> String {
        let line_of = |field| self.field_lines.iter().find(|(name, _)| name == field).map(|(_, line)| *line);
        let is_listed = self.functions.iter().any(|function| function.name() == setting);
        let line = line_of(setting).or_else(|| line_of("functions").filter(|_| is_listed));
        let line = line.or_else(|| line_of(setting.rsplit_once('.')?.0));
        place(self.file.as_deref(), line.or(self.line))
    }
}

/// Such as ` (rules.toml, line 7)`, to follow a noun in a message.
pub(crate) fn place(file: Option<&str>, line: Option<usize>) -> String {
    match (file, line) {
        (Some(file), Some(line)) => format!(" ({file}, line {line})"),
        (Some(file), None) => format!(" ({file})"),
        (None, Some(line)) => format!(" (line {line})"),
        (None, None) => String::new(),
    }
}
