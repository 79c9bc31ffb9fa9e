//! Rules as data: from a TOML file, or through serde.

use std::{collections::HashMap, fs::File, io::Read, path::Path, str::FromStr, sync::Arc};

use serde::{Deserialize, Deserializer, de};
use toml::de::{DeTable, DeValue};

use super::{check, fields::Document, origin::place, rule::Rule};
use crate::{Error, text::Word, types::name::similar};

const MAX_TOML_BYTES: usize = 1 << 20;

/// Rules that were read from a TOML file, from TOML text, or through serde from any self-describing
/// format. Give them to [`GateBuilder::rules`](crate::GateBuilder::rules), alone or beside others.
///
/// An unknown field, a bad value or a rule that contradicts itself is an error at once. A rule that
/// contradicts another is an error from [`connect`](crate::GateBuilder::connect), which knows all
/// the rules. For TOML, either names the line. `docs/rules.md` lists the fields.
///
/// ```
/// use jobgate::{BoxError, Gate, Rules};
/// # async fn plan_of(tenant: u64) -> Result<u32, BoxError> { Ok(2) }
///
/// let rules: Rules = r#"
///     [workers.Report]
///     limit = 8
///
///     [workers.SyncTenant]
///     key = "tenant/{0}"
///     functions = ["key_limit_with"]
/// "#
/// .parse()?;
/// let rules = rules.with_functions("SyncTenant", |rule| {
///     rule.key_limit_with(|job| async move { plan_of(job.arg(0)?).await })
/// })?;
/// let builder = Gate::builder("redis://localhost:6380").rules(rules);
/// # Ok::<(), jobgate::Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct Rules(Vec<Rule>);

impl Rules {
    /// Reads a TOML file of up to 1 MiB, in UTF-8. It blocks while it reads.
    pub fn from_file(path: impl AsRef<Path>) -> Result<Self, Error> {
        Self::read(path.as_ref())
    }

    fn read(path: &Path) -> Result<Self, Error> {
        let name: Arc<str> = Word(&path.to_string_lossy()).to_string().into();
        let mut bytes = Vec::new();
        File::open(path)
            .and_then(|file| file.take(MAX_TOML_BYTES as u64 + 1).read_to_end(&mut bytes))
            .map_err(|error| invalid(Some(&name), None, &format!("the file cannot be read: {error}")))?;
        Self::from_toml(&bytes, Some(name))
    }

    /// Adds functions to the rule of one worker or group: a key, limit functions, a health signal or
    /// a defer mapping. The rule's `functions` field must list exactly those that it is given. A
    /// [further key](Rule::per) has a `functions` field of its own.
    pub fn with_functions(mut self, name: &str, add: impl FnOnce(Rule) -> Rule) -> Result<Self, Error> {
        let Some(rule) = self.0.iter_mut().find(|rule| rule.0.name == name) else {
            let similar = similar(name, self.0.iter().map(|rule| &*rule.0.name));
            return Err(Error::UnknownName { name: name.into(), similar });
        };
        *rule = add(std::mem::take(rule));
        Ok(self)
    }

    fn from_toml(bytes: &[u8], file: Option<Arc<str>>) -> Result<Self, Error> {
        if bytes.len() > MAX_TOML_BYTES {
            return Err(invalid(file.as_deref(), None, "they are longer than the limit of 1 MiB"));
        }
        let line_ends: Vec<_> = (0..bytes.len()).filter(|offset| bytes[*offset] == b'\n').collect();
        let line_at = |offset| 1 + line_ends.partition_point(|end| *end < offset);
        let refuse = |offset: Option<usize>, problem: &str| invalid(file.as_deref(), offset.map(line_at), problem);

        let text = str::from_utf8(bytes)
            .map_err(|error| refuse(Some(error.valid_up_to()), "this is not UTF-8 text: save the file as UTF-8"))?;
        let table = DeTable::parse(text).map_err(|error| {
            let offset = error.span().map(|span| span.start);
            let hint = offset.and_then(|offset| look_alike(text.lines().nth(line_at(offset) - 1)?));
            refuse(offset, &format!("{}{}", error.message(), hint.unwrap_or_default()))
        })?;
        let lines = lines_of_rules(table.get_ref(), line_at);
        let document = Document::deserialize(toml::de::Deserializer::from(table))
            .map_err(|error| refuse(error.span().map(|span| span.start), error.message()))?;
        let rules = document.into_rules().map(|mut rule| {
            if let (Some(origin), Some((line, fields))) =
                (&mut rule.origin, lines.get(&(rule.is_group, rule.name.clone())))
            {
                (origin.file, origin.line, origin.field_lines) = (file.clone(), Some(*line), fields.clone());
            }
            Rule(rule)
        });
        Self::checked(rules.collect())
    }

    fn checked(rules: Vec<Rule>) -> Result<Self, Error> {
        rules.iter().try_for_each(|rule| check::alone(&rule.0))?;
        Ok(Self(rules))
    }
}

impl Rules {
    /// Checks the rules against each other, as if they were all that there are. It needs no Redis.
    pub fn check_together(&self) -> Result<(), Error> {
        check::together(&self.0)
    }

    /// How many workers there are, and how many groups.
    #[doc(hidden)] // It is for the `jobgate` program.
    pub fn counts(&self) -> (usize, usize) {
        let groups = self.0.iter().filter(|rule| rule.0.is_group).count();
        (self.0.len() - groups, groups)
    }

    /// Takes out each group in which a rule has functions, and returns those groups' names.
    #[doc(hidden)] // It is for the `jobgate` program, which has a file and none of the application's code.
    pub fn remove_groups_with_functions(&mut self) -> std::collections::BTreeSet<String> {
        let with_functions = self.0.iter().filter(|Rule(rule)| {
            !rule.listed_functions().is_empty() || rule.per.values().any(|further| !further.listed.is_empty())
        });
        let groups: std::collections::BTreeSet<_> = with_functions.map(|rule| rule.0.group_name().to_owned()).collect();
        self.0.retain(|rule| !groups.contains(rule.0.group_name()));
        groups
    }
}

/// The line of a rule's name, and of each of its fields.
type Lines = (usize, Vec<(String, usize)>);

/// By whether the rule is a group's, and by its name.
fn lines_of_rules(document: &DeTable<'_>, line_at: impl Fn(usize) -> usize) -> HashMap<(bool, String), Lines> {
    let mut lines = HashMap::new();
    for (section, rules) in document {
        for (name, fields) in rules.get_ref().as_table().into_iter().flatten() {
            let fields = lines_of_fields(fields.get_ref(), &line_at);
            let rule = (section.get_ref() == "groups", name.get_ref().trim().to_owned());
            lines.insert(rule, (line_at(name.span().start), fields));
        }
    }
    lines
}

fn lines_of_fields(table: &DeValue<'_>, line_at: &impl Fn(usize) -> usize) -> Vec<(String, usize)> {
    let mut lines = Vec::new();
    for (name, value) in table.as_table().into_iter().flatten() {
        lines.push((name.get_ref().to_string(), line_at(name.span().start)));
        let inside = lines_of_fields(value.get_ref(), line_at).into_iter();
        lines.extend(inside.map(|(field, line)| (format!("{}.{field}", name.get_ref()), line)));
    }
    lines
}

/// Text pasted from a web page or a chat brings these, and a syntax error alone does not give them away.
fn look_alike(line: &str) -> Option<String> {
    let found = line.chars().find(|c| !c.is_ascii() && (c.is_whitespace() || "“”‘’".contains(*c)))?;
    Some(format!("; the line has U+{:04X}, which only looks like a space or a quote", u32::from(found)))
}

/// The problem may quote the file, so it is kept short and harmless to a terminal.
fn invalid(file: Option<&str>, line: Option<usize>, problem: &str) -> Error {
    let shown = |c: char| if c.is_control() { c.escape_debug().to_string() } else { c.to_string() };
    Error::setting(format!("rules{}", place(file, line)), problem.chars().take(1000).map(shown).collect::<String>())
}

/// Reads TOML of up to 1 MiB.
impl FromStr for Rules {
    type Err = Error;

    fn from_str(toml: &str) -> Result<Self, Error> {
        Self::from_toml(toml.as_bytes(), None)
    }
}

impl<'de> Deserialize<'de> for Rules {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Self::checked(Document::deserialize(deserializer)?.into_rules().map(Rule).collect()).map_err(de::Error::custom)
    }
}

impl IntoIterator for Rules {
    type Item = Rule;
    type IntoIter = std::vec::IntoIter<Rule>;

    fn into_iter(self) -> Self::IntoIter {
        self.0.into_iter()
    }
}
