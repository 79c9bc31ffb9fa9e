//! Names and keys: what is allowed.

use crate::{Error, text::Quoted};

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
        let problem = format!("{} must not be blank or contain control characters", Quoted(name));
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_mistyped_name_finds_its_match() {
        let known = ["SyncTenant", "Report", "Mail"];
        assert_eq!(similar("synctenent", known), ["SyncTenant"]);
        assert_eq!(similar(" mail", known), ["Mail"]);
        assert!(similar("Invoice", known).is_empty());
    }
}
