//! Samples, as SVG paths.

use std::time::{Duration, Instant};

use super::history::{SAMPLE_EVERY, Sample};
use crate::Change;

/// The size of the `viewBox` in `charts.html`.
const WIDTH: f64 = 600.0;
const HEIGHT: f64 = 100.0;

/// A chart covers at least this long, and grows with its history.
const SHORTEST: Duration = Duration::from_secs(30);

/// Samples further apart than this are not joined.
const GAP: Duration = SAMPLE_EVERY.saturating_mul(4);

/// How far back the backlog's trend looks, and how far it must be able to.
const TREND: std::ops::Range<Duration> = Duration::from_secs(10)..Duration::from_secs(60);

/// Two panels, as a backlog and a limit are seldom of a size.
pub(super) struct Chart {
    pub span: Duration,
    pub parked_top: u64,
    pub parked: Line,
    pub running_top: u64,
    pub running: Line,
    pub ceiling: Line,
    pub ceiling_name: &'static str,
    /// An upright line at each change.
    pub marks: String,
    /// By how many jobs a minute the backlog has lately grown.
    pub growth: Option<i64>,
}

#[derive(Default)]
pub(super) struct Line {
    pub stroke: String,
    pub area: String,
}

/// The top of a scale: a round, even number with some room above `most`.
fn top(most: u64) -> u64 {
    let step = (10u64.pow(most.max(1).ilog10()) / 5).max(2);
    (most / step + 1) * step
}

fn x(ago: Duration, span: Duration) -> f64 {
    WIDTH * (1.0 - ago.div_duration_f64(span))
}

/// Whether two samples are from the same side of a loss of state, so that one led to the other.
fn is_unbroken(earlier: &Sample, later: &Sample, loss: Option<Instant>) -> bool {
    loss.is_none_or(|loss| !(earlier.at..later.at).contains(&loss))
}

fn line(
    samples: &[Sample],
    loss: Option<Instant>,
    span: Duration,
    top: u64,
    value: impl Fn(&Sample) -> Option<u64>,
) -> Line {
    let mut line = Line::default();
    let Some(now) = samples.last() else { return line };
    let x = |sample: &Sample| x(now.at - sample.at, span);
    let joined = |a: &Sample, b: &Sample| {
        b.at - a.at <= GAP && is_unbroken(a, b, loss) && value(a).is_some() == value(b).is_some()
    };
    for run in samples.chunk_by(joined) {
        let point =
            |sample| Some(format!("{:.1},{:.1}", x(sample), HEIGHT * (1.0 - value(sample)? as f64 / top as f64)));
        let Some(points) = run.iter().map(point).collect::<Option<Vec<_>>>() else { continue };
        let (first, points) = (&points[0], points.join(" "));
        // The first point comes twice, so that a lone sample is a dot.
        line.stroke += &format!("M{first} {points}");
        line.area += &format!("M{:.1},{HEIGHT} {points} V{HEIGHT}Z", x(&run[0]));
    }
    line
}

fn growth(samples: &[Sample], loss: Option<Instant>) -> Option<i64> {
    let now = samples.last()?;
    let then = samples.iter().find(|sample| TREND.contains(&(now.at - sample.at)) && is_unbroken(sample, now, loss))?;
    Some(((now.parked as f64 - then.parked as f64) * 60.0 / (now.at - then.at).as_secs_f64()).round() as i64)
}

impl Chart {
    pub fn new(
        samples: &[Sample],
        changes: &[Change],
        since_loss: Option<Duration>,
        ceiling_name: &'static str,
    ) -> Self {
        let loss = samples.last().zip(since_loss).and_then(|(now, since)| now.at.checked_sub(since));
        let span = samples.first().zip(samples.last()).map_or(SHORTEST, |(first, now)| SHORTEST.max(now.at - first.at));
        let top_of = |value: fn(&Sample) -> u64| top(samples.iter().map(value).max().unwrap_or_default());
        let parked_top = top_of(|sample| sample.parked);
        let running_top = top_of(|sample| sample.running.max(sample.ceiling.unwrap_or_default()));
        let mark = |change: &Change| format!("M{:.1},0V{HEIGHT}", x(change.age, span));
        Self {
            span,
            parked_top,
            parked: line(samples, loss, span, parked_top, |sample| Some(sample.parked)),
            running_top,
            running: line(samples, loss, span, running_top, |sample| Some(sample.running)),
            ceiling: line(samples, loss, span, running_top, |sample| sample.ceiling),
            ceiling_name,
            marks: changes.iter().filter(|change| change.age <= span).map(mark).collect(),
            growth: growth(samples, loss),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn lines_break_at_an_outage_and_where_there_is_no_limit() {
        let began = Instant::now();
        let sample =
            |(second, parked, ceiling)| Sample { at: began + Duration::from_secs(second), parked, running: 1, ceiling };
        let chart = Chart::new(
            &[(0, 0, Some(3)), (10, 5, None), (50, 5, None), (60, 9, Some(2))].map(sample),
            &[],
            None,
            "limit",
        );
        assert_eq!((chart.parked_top, chart.running_top, chart.growth), (10, 4, Some(5)));
        assert_eq!(chart.parked.stroke, "M0.0,100.0 0.0,100.0 100.0,50.0M500.0,50.0 500.0,50.0 600.0,10.0");
        assert_eq!(chart.ceiling.stroke, "M0.0,25.0 0.0,25.0M600.0,50.0 600.0,50.0");
    }

    #[test]
    fn a_backlog_that_was_lost_did_not_drain() {
        let began = Instant::now();
        let sample =
            |(second, parked)| Sample { at: began + Duration::from_secs(second), parked, running: 0, ceiling: None };
        let samples = [(0, 9), (15, 9), (20, 0), (30, 5)].map(sample);
        let chart = |samples, lost_ago| Chart::new(samples, &[], Some(Duration::from_secs(lost_ago)), "limit");
        assert_eq!(chart(&samples[..3], 2).growth, None);
        let later = chart(&samples, 12);
        assert_eq!((later.growth, later.parked.stroke.matches('M').count()), (Some(30), 2));
    }
}
