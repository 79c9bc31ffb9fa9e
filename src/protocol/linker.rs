//! Joins modules of Lua into one script.
//!
//! Redis defines a script's functions anew on every call, so most of what a call costs would be the loading of code
//! that it does not use. Here a module runs only when one of its fields is first used. To make that free until then,
//! `local lanes = require("backlog.lane")` is left out, and each `lanes` becomes `modules[12]`.

use std::collections::HashMap;

/// A module's name for `require`, and its text.
pub(super) type Module<'a> = (&'a str, &'a str);

pub(super) struct Linker {
    /// By its name, the Lua expression for each module.
    places: HashMap<String, String>,
    /// The Lua that defines the modules.
    modules: String,
}

impl Linker {
    pub fn new(modules: &[Module]) -> Self {
        let numbered = modules.iter().zip(1..);
        let places = HashMap::from_iter(numbered.map(|((name, _), n)| (name.to_string(), format!("modules[{n}]"))));
        let texts = Vec::from_iter(modules.iter().map(|(_, text)| resolve(text, &places)));
        // A job's own operations are named far more often than any other module.
        let mut names = Vec::from_iter(modules.iter().map(|(name, _)| *name));
        names.sort_by_key(|name| !name.starts_with("handover."));
        let by_name = names.iter().map(|name| format!("if name == {name:?} then return {} end\n", places[*name]));
        let modules = format!(
            "local modules = {{ {} }}\n\
             local function run_module(number)\n{}end\n\
             setmetatable(modules, {{ __index = function(_, n) modules[n] = run_module(n) return rawget(modules, n) end }})\n\
             local function require(name)\n{}error('no module ' .. name)\nend\n",
            "nil, ".repeat(modules.len()),
            branches(&texts, 1),
            String::from_iter(by_name),
        );
        Self { places, modules }
    }

    /// Only `main` may `require` a module by a name that it computes.
    pub fn link(&self, main: &str) -> String {
        [&*self.modules, &resolve(main, &self.places)].concat()
    }
}

/// Code that runs the text with the given `number`, found by halving. The first of these texts has the number `first`.
fn branches(texts: &[String], first: usize) -> String {
    let (low, high) = texts.split_at(texts.len() / 2);
    if low.is_empty() {
        return high.concat();
    }
    let middle = first + low.len();
    format!("if number < {middle} then\n{}else\n{}end\n", branches(low, first), branches(high, middle))
}

/// Replaces what a text requires with the places of those modules.
fn resolve(text: &str, places: &HashMap<String, String>) -> String {
    let (mut resolved, mut locals) = (String::new(), HashMap::new());
    for line in text.lines() {
        let required = line.strip_prefix("local ").and_then(|line| line.split_once(" = require(\""));
        match required.and_then(|(local, rest)| Some((local, rest.split_once("\")")?))) {
            Some((local, (module, ""))) => drop(locals.insert(local, &*places[module])),
            Some((local, (module, field))) => resolved += &format!("local {local} = {}{field}", places[module]),
            None => replace_variables(line, &locals, &mut resolved),
        }
        resolved.push('\n');
    }
    resolved
}

/// Leaves alone the names of fields, and what is in strings. Drops a comment.
fn replace_variables(mut line: &str, variables: &HashMap<&str, &str>, into: &mut String) {
    let is_in_word = |c: char| c.is_ascii_alphanumeric() || c == '_';
    while let Some(first) = line.chars().next().filter(|_| !line.starts_with("--")) {
        let length = match first {
            '"' | '\'' => length_of_string(line, first),
            _ if is_in_word(first) => line.find(|c| !is_in_word(c)),
            _ => Some(first.len_utf8()),
        };
        let (token, rest) = line.split_at(length.unwrap_or(line.len()));
        let is_field = into.ends_with(['.', ':']) || rest.starts_with(" = ");
        into.push_str(variables.get(token).filter(|_| !is_field).unwrap_or(&token));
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
    fn only_the_variables_that_are_modules_are_replaced() {
        let text = r#"local a = require("x.a")
local f = require("x.a").f
g(a.b, b.a, b:a(), { a = a }, "a \" a" .. a.c, a_a, a == b)-- a"#;
        let wanted = r#"
local f = M.f
g(M.b, b.a, b:a(), { a = M }, "a \" a" .. M.c, a_a, M == b)
"#;
        assert_eq!(resolve(text, &HashMap::from([("x.a".into(), "M".into())])), wanted);
    }
}
