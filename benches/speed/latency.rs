//! How soon the next job starts, and how evenly under a rate.

use std::time::Instant;

use jobgate::{Defer, Rate, Rule};

use crate::{
    runner::Runner,
    stage::{HIGH, Stage, enqueue, job, jobs, rule},
    table::{Target, median, quantile, row},
};

const SAMPLES: usize = 500;

fn report(cause: &str, millis: &[f64]) {
    let tail = format!("99th percentile {:.2} ms", quantile(millis, 0.99));
    row(&format!("from {cause} to the next start"), &[median(millis)], " ms", Target::None, &tail);
}

pub async fn next_start() {
    let stage = Stage::new();
    let gate = stage.gate(rule(HIGH, 1)).await;
    let mut runner = Runner::start(&stage, "default", 32, Some(&gate)).await;
    let millis = |from: Instant, to: Instant| (to - from).as_secs_f64() * 1000.0;

    enqueue(&gate, jobs("default", SAMPLES + 1, 1, 2)).await;
    let (mut last, mut gaps) = (runner.next().await, Vec::new());
    for _ in 0..SAMPLES {
        let next = runner.next().await;
        gaps.push(millis(last.ended, next.started));
        last = next;
    }
    report("a job's end", &gaps);

    let operator = stage.gate(rule(HIGH, 1)).await;
    for cause in ["a refresh", "a lifted flag"] {
        let set = async |open: bool| match cause {
            "a refresh" => operator.scope("Task").key("one").refresh(u32::from(open)).await.unwrap(),
            _ => operator.defer("Task", if open { Defer::OFF } else { Defer::FULLY }).await.unwrap(),
        };
        let mut delays = Vec::new();
        for _ in 0..SAMPLES {
            set(false).await;
            enqueue(&gate, vec![job("default", "one", 0)]).await;
            let began = Instant::now();
            set(true).await;
            delays.push(millis(began, runner.next().await.started));
        }
        report(cause, &delays);
    }
    runner.stop().await;
}

pub async fn rate() {
    for (text, burst) in [("10/s", None), ("100/s", Some(1)), ("100/s", None), ("2000/s", None)] {
        let rate: Rate = text.parse().unwrap();
        let rate = burst.map_or(rate, |burst| rate.with_burst(burst).unwrap());
        let (stage, count) = (Stage::new(), rate.count() as usize * 4);
        let gate = stage.gate(Rule::worker("Task").rate(rate)).await;
        enqueue(&gate, jobs("default", count * 2, 1, 0)).await;
        let (mut runner, mut starts) = (Runner::start(&stage, "default", 32, Some(&gate)).await, Vec::new());
        while starts.len() <= count + rate.burst() as usize {
            starts.push(runner.next().await.started);
        }
        runner.stop().await;
        let achieved = count as f64 / (starts[starts.len() - 1] - starts[rate.burst() as usize]).as_secs_f64();
        let off = 100.0 * (achieved / f64::from(rate.count()) - 1.0).abs();
        row(
            &format!("distance from a rate of {rate}, burst {}", rate.burst()),
            &[off],
            "%",
            Target::AtMost(5.0),
            &format!("{achieved:.1}/s"),
        );
    }
}
