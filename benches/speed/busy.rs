//! Limited jobs in a queue that always holds about a second of other work.

use std::time::{Duration, Instant};

use jobgate::{Job, Rule, Sidekiq};

use crate::{
    runner::{OTHER_JOB, Runner},
    stage::{HIGH, Stage, enqueue, jobs, rule},
    table::{Target, median, rounds, row},
};

const WORKERS: u32 = 16;
const WARM_UP: Duration = Duration::from_secs(2);
const MEASURED: Duration = Duration::from_secs(6);

struct Seen {
    limited_starts: f64,
    /// The other jobs' median wait in the queue, in seconds.
    others_wait: f64,
}

async fn beside_other_work(rule: Rule, limited: Vec<Job>) -> Seen {
    let stage = Stage::new();
    let gate = stage.gate(rule).await;
    let mut runner = Runner::start(&stage, "default", WORKERS, Some(&gate)).await;
    enqueue(&gate, limited).await;

    let a_second_of_work = WORKERS as usize * 1000 / OTHER_JOB.as_millis() as usize;
    let from = Instant::now() + WARM_UP;
    let measured = from..from + MEASURED;
    let (mut pushed_at, mut started, mut waits) = (Vec::<Instant>::new(), 0, Vec::new());
    while Instant::now() < measured.end {
        while let Ok((number, at)) = runner.other_starts.try_recv() {
            started += 1;
            waits.extend(measured.contains(&at).then(|| (at - pushed_at[number]).as_secs_f64()));
        }
        let numbers = pushed_at.len()..started + a_second_of_work;
        pushed_at.resize(numbers.end, Instant::now());
        stage.push(&Vec::from_iter(numbers.map(|number| Sidekiq::job("Other", "default", [number]).unwrap()))).await;
        tokio::time::sleep(Duration::from_millis(50)).await;
    }
    let limited_starts = runner.stop().await.iter().filter(|job| measured.contains(&job.started)).count() as f64;
    Seen { limited_starts, others_wait: if waits.is_empty() { f64::INFINITY } else { median(&waits) } }
}

pub async fn busy_queue() {
    let (mut at_limit, mut at_rate, mut waits) = (Vec::new(), Vec::new(), Vec::new());
    for _ in 0..rounds() {
        // All three mostly sleep, so they run side by side, each on its own servers.
        let (limit, rate, tenants) = tokio::join!(
            beside_other_work(rule(HIGH, 2), jobs("default", 2000, 1, 10)),
            beside_other_work(Rule::worker("Task").limit(8).rate("10/s".parse().unwrap()), jobs("default", 200, 1, 1)),
            beside_other_work(rule(HIGH, 1), jobs("default", 6000, 100, 50)),
        );
        at_limit.push(limit.limited_starts);
        at_rate.push(rate.limited_starts);
        waits.push(tenants.others_wait);
    }
    let queue = "a queue with 1 s of other work";
    row(&format!("{queue}: starts in 6 s, 10 ms jobs at limit 2"), &at_limit, "", Target::AtLeast(350.0), "");
    row(&format!("{queue}: starts in 6 s at a rate of 10/s"), &at_rate, "", Target::AtLeast(50.0), "");
    row(&format!("{queue}: its wait beside 100 tenants' backlogs"), &waits, " s", Target::AtMost(3.0), "");
}
