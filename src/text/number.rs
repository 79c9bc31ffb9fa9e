//! Numbers, as people read them.

use std::fmt;

/// Shows a number, or some of the gate's own words, with a comma between thousands: `limit 2,500`. What is in brackets
/// at the end may be a user's text, and stays as it is.
pub(crate) struct Grouped<T>(pub T);

impl<T: fmt::Display> fmt::Display for Grouped<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let text = self.0.to_string();
        let (own, rest) = text.split_at(text.find('(').unwrap_or(text.len()));
        for word in own.split_inclusive(' ') {
            let digits = word.trim_end().len();
            let is_number = word.trim_end().bytes().all(|byte| byte.is_ascii_digit());
            for (at, c) in word.char_indices() {
                let starts_a_group = is_number && at > 0 && at < digits && (digits - at) % 3 == 0;
                write!(f, "{}{c}", if starts_a_group { "," } else { "" })?;
            }
        }
        f.write_str(rest)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_whole_numbers_outside_brackets_are_grouped() {
        assert_eq!([0, 999, 1000, 1_234_567].map(|n| Grouped(n).to_string()), ["0", "999", "1,000", "1,234,567"]);
        assert_eq!(
            Grouped("12000 done at 5000/s (job 12345 too)").to_string(),
            "12,000 done at 5000/s (job 12345 too)"
        );
    }
}
