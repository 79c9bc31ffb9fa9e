//! Starts per period.

use std::{fmt, str::FromStr, time::Duration};

use serde::{Deserialize, Serialize};

use crate::{Error, text::Quoted};

const LONGEST_PERIOD: Duration = Duration::from_secs(366 * 24 * 3600);

/// How often jobs may start: at most `count` in any span of `period`. They are evenly spaced, but after a quiet time
/// a burst of them may start at once.
///
/// ```
/// use std::time::Duration;
/// use jobgate::Rate;
///
/// let rate = Rate::new(100, Duration::from_secs(60))?.with_burst(10)?;
/// assert_eq!("100/min".parse::<Rate>()?.with_burst(10)?, rate);
/// assert_eq!("5 per 10s".parse::<Rate>()?.period(), Duration::from_secs(10));
/// assert_eq!(rate.of_jobs().to_string(), "100 jobs/min, burst 10");
/// assert!("100".parse::<Rate>().is_err());
/// # Ok::<(), jobgate::Error>(())
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
pub struct Rate {
    count: u32,
    #[serde(rename = "period", serialize_with = "as_seconds")]
    period_ms: u64,
    burst: u32,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    jobs: bool,
}

fn as_seconds<S: serde::Serializer>(millis: &u64, serializer: S) -> Result<S::Ok, S::Error> {
    Duration::from_millis(*millis).as_secs_f64().serialize(serializer)
}

fn default_burst(count: u32, period_ms: u64) -> u32 {
    (u64::from(count) * 100).div_ceil(period_ms.max(1)).min(count.into()) as u32
}

impl Rate {
    /// `count` starts per `period`. The burst is what the rate earns in 100 ms, from 1 to `count`.
    pub fn new(count: u32, period: Duration) -> Result<Self, Error> {
        if count == 0 {
            return Err(Error::setting("rate", "the count must be at least 1; to stop jobs, pause"));
        }
        if !(Duration::from_millis(1)..=LONGEST_PERIOD).contains(&period) {
            return Err(Error::setting("rate", "the period must be from 1 ms to a year"));
        }
        let period_ms = period.as_millis() as u64;
        Ok(Self { count, period_ms, burst: default_burst(count, period_ms), jobs: false })
    }

    /// Sets how many may start at once: at least 1. A burst above the count is cut to it, with a warning.
    pub fn with_burst(self, burst: u32) -> Result<Self, Error> {
        if burst == 0 {
            return Err(Error::setting("burst", "it must be at least 1"));
        }
        if burst > self.count {
            log!(warn, rate = %self, burst, "a burst cannot be above its rate's count, and is cut to that");
        }
        Ok(Self { burst: burst.min(self.count), ..self })
    }

    /// The same rate, counting each job as 1 whatever its [cost](crate::Rule::cost). As text, it is `10 jobs/s`.
    #[must_use]
    pub fn of_jobs(self) -> Self {
        Self { jobs: true, ..self }
    }

    /// Whether it counts [jobs](Self::of_jobs) rather than their costs.
    pub fn counts_jobs(self) -> bool {
        self.jobs
    }

    /// Starts per period.
    pub fn count(self) -> u32 {
        self.count
    }

    /// The period.
    pub fn period(self) -> Duration {
        Duration::from_millis(self.period_ms)
    }

    /// How many may start at once.
    pub fn burst(self) -> u32 {
        self.burst
    }
}

/// A rate as Redis has it, with its period in milliseconds.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct StoredRate {
    count: u32,
    period: u64,
    burst: u32,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    jobs: bool,
}

impl From<Rate> for StoredRate {
    fn from(Rate { count, period_ms, burst, jobs }: Rate) -> Self {
        Self { count, period: period_ms, burst, jobs }
    }
}

impl From<StoredRate> for Rate {
    fn from(StoredRate { count, period, burst, jobs }: StoredRate) -> Self {
        Self { count, period_ms: period, burst, jobs }
    }
}

/// Reads `10/s`, `100/min`, `5/10s`, `5 per hour`, `500 jobs/min` or `60/min, burst 10`.
impl FromStr for Rate {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        let wrong = || {
            Error::setting(
                "rate",
                format!("{} is not a whole count per period, such as 10/s, 100/min or 1/5s", Quoted(text)),
            )
        };
        let lower = text.to_lowercase().replacen("per", "/", 1);
        if let Some((rate, burst)) = lower.split_once("burst") {
            let no_burst = |_| Error::setting("rate", format!("the burst in {} is not a whole number", Quoted(text)));
            let burst = burst.trim().parse().map_err(no_burst)?;
            return rate.trim_end_matches([' ', ',']).parse::<Self>()?.with_burst(burst);
        }
        let (count, period) = lower.split_once('/').ok_or_else(wrong)?;
        let period = period.trim();
        let one = if period.starts_with(char::is_alphabetic) { "1" } else { "" };
        let period = humantime::parse_duration(&format!("{one}{period}")).map_err(|_| wrong())?;
        let of_jobs = count.trim().strip_suffix("jobs").or(count.trim().strip_suffix("job"));
        let rate = Self::new(of_jobs.unwrap_or(count).trim().parse().map_err(|_| wrong())?, period)?;
        Ok(Self { jobs: of_jobs.is_some(), ..rate })
    }
}

/// Writes what `parse` reads, with the burst unless that is the default.
impl fmt::Display for Rate {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}{}/", self.count, if self.jobs { " jobs" } else { "" })?;
        match self.period_ms {
            1000 => f.write_str("s"),
            60_000 => f.write_str("min"),
            _ => write!(f, "{}", humantime::format_duration(self.period())),
        }?;
        if self.burst != default_burst(self.count, self.period_ms) {
            write!(f, ", burst {}", self.burst)?;
        }
        Ok(())
    }
}
