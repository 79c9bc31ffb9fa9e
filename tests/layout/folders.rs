//! The folders of `src` depend one way only.

use std::{
    collections::HashMap,
    fs,
    iter::Peekable,
    path::{Path, PathBuf},
};

/// Each may use those that come after it. A file at the top of `src` counts as a folder.
const FOLDERS: [&str; 18] = [
    "cli",
    "dashboard",
    "testing",
    "adapters",
    "resume",
    "admin",
    "gate",
    "runtime",
    "convert",
    "rules",
    "telemetry",
    "protocol",
    "settings",
    "redis",
    "guard",
    "types",
    "text",
    "log",
];

/// The words and the signs of some Rust, without its comments and its unit tests, which may use `testing`.
fn tokens(source: &str) -> Vec<&str> {
    let code = source.split("#[cfg(test)]\nmod tests {").next().unwrap();
    let mut tokens = Vec::new();
    for mut rest in code.lines().filter(|line| !line.trim_start().starts_with("//")) {
        while let Some(first) = rest.chars().next() {
            let word = rest.find(|c: char| !c.is_alphanumeric() && c != '_').unwrap_or(rest.len());
            let (token, after) = rest.split_at(if rest.starts_with("::") { 2 } else { word.max(first.len_utf8()) });
            tokens.extend((!first.is_whitespace()).then_some(token));
            rest = after;
        }
    }
    tokens
}

/// Reads a path, or a tree of them as `use` has it, and adds each to `found`.
fn read_tree<'a>(
    tokens: &mut Peekable<impl Iterator<Item = &'a str>>,
    mut path: Vec<&'a str>,
    found: &mut Vec<Vec<&'a str>>,
) {
    match tokens.next() {
        Some("{") => {
            while tokens.next_if_eq(&"}").is_none() {
                read_tree(tokens, path.clone(), found);
                while tokens.next_if(|token| ![",", "}"].contains(token)).is_some() {}
                tokens.next_if_eq(&",");
            }
        }
        name => {
            path.push(name.expect("the path ends"));
            if tokens.next_if_eq(&"::").is_some() { read_tree(tokens, path, found) } else { found.push(path) }
        }
    }
}

/// The paths in the source of a module, from the root, that start with `crate` or `super`.
fn paths<'a>(module: &[&'a str], source: &'a str) -> Vec<Vec<&'a str>> {
    let (mut tokens, mut found) = (tokens(source).into_iter().peekable(), Vec::new());
    while let Some(token) = tokens.next() {
        if ["crate", "super"].contains(&token) && tokens.next_if_eq(&"::").is_some() {
            let start = if token == "crate" { &[] } else { &module[..module.len() - 1] };
            read_tree(&mut tokens, start.to_vec(), &mut found);
        }
    }
    for path in &mut found {
        while let Some(at) = path.iter().position(|name| *name == "super") {
            path.drain(at - 1..=at);
        }
    }
    found
}

/// The paths in a module that lead to an earlier folder. A name that the `root` exports counts as its folder's.
fn faults(root: &str, module: &[&str], source: &str) -> Vec<String> {
    let exports = HashMap::<_, _>::from_iter(paths(&[], root).iter().map(|path| (path[path.len() - 1], path[0])));
    let rank = |name: &str| FOLDERS.iter().position(|folder| folder == exports.get(name).unwrap_or(&name));
    let own = rank(module[0]).unwrap_or_else(|| panic!("`{}` needs a place in FOLDERS", module[0]));
    let goes_up = |path: &Vec<&str>| path[0] == "*" || rank(path[0]).is_some_and(|other| other < own);
    let upward = paths(module, source).into_iter().filter(goes_up);
    upward.map(|path| format!("{} uses {}", module.join("::"), path.join("::"))).collect()
}

/// Whether a module, or one that it is in, is compiled only for the unit tests.
fn is_for_tests(src: &Path, module: &[&str]) -> bool {
    (1..module.len()).any(|depth| {
        let parent = fs::read_to_string(src.join(module[..depth].join("/")).join("mod.rs")).unwrap_or_default();
        let declaration = format!("mod {};", module[depth]);
        parent.lines().zip(parent.lines().skip(1)).any(|(a, b)| a == "#[cfg(test)]" && b.ends_with(&declaration))
    })
}

fn files_under(path: PathBuf) -> Vec<PathBuf> {
    match fs::read_dir(&path) {
        Ok(entries) => entries.flat_map(|entry| files_under(entry.unwrap().path())).collect(),
        Err(_) => vec![path],
    }
}

#[test]
fn each_folder_uses_only_those_below_it() {
    let src = Path::new(env!("CARGO_MANIFEST_DIR")).join("src");
    let (root, mut found, mut checked) = (fs::read_to_string(src.join("lib.rs")).unwrap(), Vec::new(), 0);
    for file in files_under(src.clone()).iter().filter(|file| file.extension().is_some_and(|end| end == "rs")) {
        let name = file.strip_prefix(&src).unwrap().with_extension("");
        let module = Vec::from_iter(name.iter().map(|part| part.to_str().unwrap()).filter(|part| *part != "mod"));
        if !matches!(module[..], ["lib" | "main"]) && !is_for_tests(&src, &module) {
            found.extend(faults(&root, &module, &fs::read_to_string(file).unwrap()));
            checked += 1;
        }
    }
    assert!(checked > 100 && found.is_empty(), "in {checked} files: {found:#?}");
}

#[test]
fn a_use_of_an_earlier_folder_is_found_however_it_is_written() {
    let root = "pub use crate::{gate::{Gate, builder::GateBuilder}, types::job::Job};";
    for (source, is_fault) in [
        ("use crate::gate::Gate;", true),
        ("use crate::{Job, GateBuilder as Builder};", true),
        ("use crate::{\n    types::{a, b::c},\n    admin::{d},\n};", true),
        ("fn f() { crate::runtime::start::<u8>() }", true),
        ("use super::super::gate::Gate;", true),
        ("use crate::*;", true),
        ("use crate::{Job, redis::Link};\nuse super::gate;\npub(crate) fn f() {}", false),
        ("/// See [`Gate`](crate::Gate).", false),
    ] {
        assert_eq!(faults(root, &["rules", "plan"], source).len(), usize::from(is_fault), "{source}");
    }
}
