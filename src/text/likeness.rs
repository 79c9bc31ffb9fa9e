//! How well a name or a key fits what a person typed.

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

#[cfg(test)]
mod tests {
    use super::*;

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
}
