//! Joins modules of Lua into one script.
//!
//! Redis defines a script's functions anew on every call, so most of what a call costs would be the loading of code
//! that it does not use. Here a module runs only when something of it is first used, and builds no table. All that the
//! modules export has its place in one list: `local lanes = require("backlog.lane")` is left out, and each `lanes.open`
//! becomes `exports[57]`. Constants are written out where they are used.

use std::collections::HashMap;

/// A module's name for `require`, and its text.
pub(super) type Module<'a> = (&'a str, &'a str);

/// The list has room for these modules from the start. Few calls use any other.
const OFTEN_USED: [&str; 5] = ["redis.", "limits.", "backlog.", "scheduler.", "handover."];

/// `exported` looks at these first.
const OFTEN_NAMED: [&str; 4] =
    ["handover.claim.claim", "handover.release.release", "handover.submit.submit", "handover.copy.confirm"];

pub(super) struct Linker {
    /// The Lua expression for each export, by a name such as `backlog.lane.open`.
    places: HashMap<String, String>,
    /// The Lua that defines the modules.
    modules: String,
}

impl Linker {
    pub fn new(modules: &[Module]) -> Self {
        let (mut names, mut texts) = (Vec::new(), Vec::new());
        for (module, text) in modules {
            let (body, returned) = text.rsplit_once("\nreturn ").expect("a module ends by returning what it exports");
            let (first, mut text) = (names.len() + 1, format!("{body}\n"));
            for (name, value) in exports_of(module, returned.trim_end()) {
                names.push(name);
                text += &format!("exports[{}] = {value}\n", names.len());
            }
            texts.push((first, text));
        }
        let places = HashMap::from_iter(names.iter().zip(1..).map(|(name, n)| (name.clone(), format!("exports[{n}]"))));
        let texts = Vec::from_iter(texts.iter().map(|(first, text)| (*first, resolve(text, &places))));
        let room = names.iter().filter(|name| OFTEN_USED.iter().any(|folder| name.starts_with(folder))).count();
        names.sort_by_key(|name| !OFTEN_NAMED.contains(&name.as_str()));
        let by_name = names.iter().map(|name| format!("if name == {name:?} then return {} end\n", places[name]));
        let modules = format!(
            "local exports = {{ {} }}\n\
             setmetatable(exports, {{ __index = function(_, place)\n{}return exports[place]\nend }})\n\
             local function exported(name)\n{}error('nothing exports ' .. name)\nend\n",
            "nil, ".repeat(room),
            branches(&texts),
            String::from_iter(by_name),
        );
        Self { places, modules }
    }

    /// `main` may also get a function by a name that it is told, with `exported(name)`.
    pub fn link(&self, main: &str) -> String {
        [&*self.modules, &resolve(main, &self.places)].concat()
    }
}

/// Each field of the table that a module returns is an export, and may not be nil. Any other value is one export.
fn exports_of<'a>(module: &str, returned: &'a str) -> Vec<(String, &'a str)> {
    let Some(fields) = returned.strip_prefix('{').and_then(|rest| rest.strip_suffix('}')) else {
        return vec![(module.into(), returned)];
    };
    let fields = fields.split(',').map(str::trim).filter(|field| !field.is_empty());
    let fields = fields.map(|field| field.split_once(" = ").expect("an export is a name and a value without a comma"));
    fields.map(|(name, value)| (format!("{module}.{name}"), value)).collect()
}

/// Code that runs the text which exports a `place`, found by halving. Each text comes with its first place.
fn branches(texts: &[(usize, String)]) -> String {
    match texts.split_at(texts.len() / 2) {
        ([], [(_, text)]) => text.clone(),
        (low, high) => format!("if place < {} then\n{}else\n{}end\n", high[0].0, branches(low), branches(high)),
    }
}

/// Replaces a text's constants with their values, and what it uses of other modules with its places.
fn resolve(text: &str, places: &HashMap<String, String>) -> String {
    let (mut resolved, mut variables) = (String::new(), HashMap::new());
    for line in text.lines() {
        let (local, value) = line.strip_prefix("local ").and_then(|line| line.split_once(" = ")).unwrap_or_default();
        if let Some((module, field)) = value.strip_prefix("require(\"").and_then(|rest| rest.split_once("\")")) {
            if field.is_empty() {
                let own = places.iter().filter_map(|(name, place)| Some((name.strip_prefix(module)?, place)));
                let own = own.filter(|(rest, _)| rest.is_empty() || rest.starts_with('.'));
                variables.extend(own.map(|(rest, place)| ([local, rest].concat(), place.clone())));
            } else {
                let place = places.get(&[module, field].concat()).cloned();
                resolved += &format!("local {local} = {}", place.unwrap_or_else(|| [&places[module], field].concat()));
            }
        } else if let Some(constants) = constants(local, value) {
            variables.extend(constants);
        } else {
            replace_variables(line, &variables, &mut resolved);
        }
        resolved.push('\n');
    }
    resolved
}

/// The names and values of a line such as `local PAGE, PAGE_BYTES = 100, 256 * 1024`.
fn constants(names: &str, values: &str) -> Option<Vec<(String, String)>> {
    let is_number = |value: &str| value.starts_with(|c: char| c.is_ascii_digit());
    let is_plain = |value: &str| value.split(" * ").all(is_number) || value.starts_with('"') && value.ends_with('"');
    let are_constants = !names.contains(char::is_lowercase) && values.split(", ").all(is_plain);
    let pairs = names.split(", ").zip(values.split(", "));
    are_constants.then(|| pairs.map(|(name, value)| (name.into(), format!("({value})"))).collect())
}

/// Leaves alone the names of fields, and what is in strings. Drops a comment.
fn replace_variables(mut line: &str, variables: &HashMap<String, String>, into: &mut String) {
    let end_of_word = |text: &str| text.find(|c: char| !c.is_ascii_alphanumeric() && c != '_').unwrap_or(text.len());
    while let Some(first) = line.chars().next().filter(|_| !line.starts_with("--")) {
        let word = end_of_word(line);
        let with_field = line[word..].strip_prefix('.').map(|rest| word + 1 + end_of_word(rest));
        let length = match first {
            '"' | '\'' => length_of_string(line, first).unwrap_or(line.len()),
            _ => with_field.filter(|end| variables.contains_key(&line[..*end])).unwrap_or(word).max(first.len_utf8()),
        };
        let (token, rest) = line.split_at(length);
        let is_field = into.ends_with(['.', ':']) || rest.starts_with(" = ") && !token.contains('.');
        into.push_str(variables.get(token).filter(|_| !is_field).map_or(token, String::as_str));
        line = rest;
    }
}

fn length_of_string(line: &str, quote: char) -> Option<usize> {
    let mut characters = line.char_indices().skip(1);
    loop {
        match characters.next()? {
            (_, '\\') => drop(characters.next()),
            (at, character) if character == quote => return Some(at + 1),
            _ => {}
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_exports_and_constants_are_replaced() {
        let text = r#"local a = require("x.a")
local f = require("x.a").f
local w = require("x.w")
local SIZE, NAME = 2 * 1024, "n"
local LIST = { 1, 2 }
g(a.f, b.a.f, { a = a.f, SIZE = SIZE }, "a.f \" a.f" .. NAME, a_a.f, w.b, w == b, LIST, f)-- a.f"#;
        let wanted = r#"
local f = F


local LIST = { 1, 2 }
g(F, b.a.f, { a = F, SIZE = (2 * 1024) }, "a.f \" a.f" .. ("n"), a_a.f, W.b, W == b, LIST, f)
"#;
        let places = [("x.a.f", "F"), ("x.w", "W"), ("x.ab.f", "other")];
        assert_eq!(resolve(text, &places.map(|(name, place)| (name.into(), place.into())).into()), wanted);
    }
}
