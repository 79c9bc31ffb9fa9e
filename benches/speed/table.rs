//! The table, in Markdown.

use std::num::NonZeroUsize;

pub fn rounds() -> usize {
    std::env::var("JOBGATE_ROUNDS")
        .map_or(5, |rounds| rounds.trim().parse::<NonZeroUsize>().expect("JOBGATE_ROUNDS is a number from 1 up").get())
}

pub fn heading() {
    println!("| workload | result | target | met | medians |\n|---|---|---|---|---|");
}

/// The value that this share of the values do not exceed.
pub fn quantile(values: &[f64], share: f64) -> f64 {
    let mut sorted = values.to_vec();
    sorted.sort_by(f64::total_cmp);
    sorted[((sorted.len() - 1) as f64 * share).round() as usize]
}

pub fn median(values: &[f64]) -> f64 {
    quantile(values, 0.5)
}

#[derive(Clone, Copy)]
pub enum Target {
    AtLeast(f64),
    AtMost(f64),
    None,
}

pub fn row(workload: &str, values: &[f64], unit: &str, target: Target, medians: &str) {
    let [low, middle, high] = [0.0, 0.5, 1.0].map(|share| quantile(values, share));
    let (target, met) = match target {
        Target::AtLeast(least) => (format!("≥ {least}"), if middle >= least { "yes" } else { "**no**" }),
        Target::AtMost(most) => (format!("≤ {most}"), if middle <= most { "yes" } else { "**no**" }),
        Target::None => (String::new(), ""),
    };
    let digits = if high < 10.0 { 2 } else { 0 };
    let range = if values.len() > 1 { format!(" ({low:.digits$}–{high:.digits$})") } else { String::new() };
    println!("| {workload} | {middle:.digits$}{unit}{range} | {target} | {met} | {medians} |");
}

/// A row of the longest of these script calls, which are in milliseconds of Redis's processor time.
pub fn longest_call_row(during: &str, calls: &[f64], more: &str) {
    const MOST: f64 = 5.0;
    let over = calls.iter().filter(|millis| **millis > MOST).count();
    let medians = format!("{over} of {} over {MOST} ms{more}", calls.len());
    row(&format!("the longest script call, {during}"), &[quantile(calls, 1.0)], " ms", Target::AtMost(MOST), &medians);
}

/// A row of ours over theirs, round by round.
pub fn ratio(workload: &str, ours: &[f64], theirs: &[f64], unit: &str, target: Target) {
    let ratios: Vec<_> = ours.iter().zip(theirs).map(|(ours, theirs)| ours / theirs).collect();
    let digits = if median(ours) < 10.0 { 2 } else { 0 };
    row(
        workload,
        &ratios,
        "×",
        target,
        &format!("{:.digits$} against {:.digits$} {unit}", median(ours), median(theirs)),
    );
}
