//! Durations, as people write them.

use std::{fmt, time::Duration};

/// Shows a duration in its two largest units, such as `3m 20s`.
pub(crate) struct Rough(pub Duration);

impl fmt::Display for Rough {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        const DAY: u128 = 86_400_000;
        let ms = self.0.as_millis();
        let (unit, days) = match ms {
            0 => return f.pad("0s"),
            1..1000 => (1, 0),
            1000..3_600_000 => (1000, 0),
            3_600_000..DAY => (60_000, 0),
            _ => (3_600_000, ms / DAY),
        };
        // humantime's months and years are no whole number of days, so it is given only the rest.
        let rest = Duration::from_millis((ms % DAY / unit * unit) as u64);
        let small = humantime::format_duration(rest);
        let plural = if days == 1 { "" } else { "s" };
        f.pad(&match days {
            0 => small.to_string(),
            731.. => format!("{}years", (days * 4 + 730) / 1461),
            _ if rest.is_zero() => format!("{days}day{plural}"),
            _ => format!("{days}day{plural} {small}"),
        })
    }
}
