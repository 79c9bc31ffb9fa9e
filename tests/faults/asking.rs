//! What a storm's jobs ask for when its whole fleet is at format 2. It adds to the rules of `workload`.

use std::time::Duration;

use jobgate::{Job, Priority, Rate, Rule};

use crate::workload::{Worker, id_of};

/// A job that backs off does so once, for this long.
pub const HOLD: Duration = Duration::from_millis(5);

pub fn backs_off(job: &Job) -> bool {
    job.worker() == Worker::Charge.name() && id_of(job) % 50 == 3
}

/// The rates are seldom reached, and so cost the storm little of its speed.
pub fn added_to(rule: Rule, worker: Worker) -> Rule {
    let rate = |count, seconds| Rate::new(count, Duration::from_secs(seconds)).unwrap().with_burst(200).unwrap();
    match worker {
        Worker::Charge => rule
            .priority(|job| Ok([Priority::High, Priority::Low, Priority::Normal][(id_of(job) % 8).min(2) as usize]))
            .cost(|job| Ok(1 + id_of(job) as u32 % 3))
            .rates([rate(5000, 1), rate(40_000, 10)]),
        // One job in eight has the name of the one before it.
        Worker::Refund => {
            rule.unique(|job| Ok((id_of(job) - u64::from(id_of(job) % 8 == 7)).to_string())).unique_while_running(true)
        }
        Worker::Import => rule.weight(3),
        _ => rule,
    }
}
