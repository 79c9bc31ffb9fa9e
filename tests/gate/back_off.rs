//! A job that backs off, and what a job can ask about its past.

use std::time::{Duration, Instant};

use jobgate::{Gate, Job, JobState, Lease, Limit, LimitSource, Performed, Rule};

use crate::support::*;

const HOUR: Duration = Duration::from_secs(3600);

async fn back_off(gate: &Gate, job: Job, hold: Duration) {
    assert_eq!(gate.perform(job, async |lease| lease.back_off(hold)).await, Performed::Parked);
}

#[tokio::test]
async fn the_key_is_held_and_the_job_is_first_in_its_lane() {
    let bench = Bench::new();
    let gate = bench.gate([by_key().key_limit(2)]).await;
    enqueue(&gate, [keyed("a1", "a"), keyed("a2", "a"), keyed("a3", "a"), keyed("b1", "b")]).await;
    let (began, hold) = (Instant::now(), Duration::from_millis(1200));
    back_off(&gate, bench.pop().await, hold).await;
    assert_eq!(bench.run(&gate, 1).await, ["b1"]);

    let again = bench.pop().await;
    assert!(began.elapsed() >= hold && again.id() == "a1");
    let past = gate.perform(again, async |lease| (lease.back_offs(), lease.parked_for())).await.ran().unwrap();
    assert!(past.0 == 1 && past.1 > hold / 2 && past.1 < began.elapsed() + hold, "{past:?}");
    assert_eq!(bench.run(&gate, 2).await, ["a2", "a3"]);
    assert_sound(&gate).await;
}

#[tokio::test]
async fn a_hold_only_ever_grows_and_leaves_an_operators_controls_alone() {
    let bench = Bench::new();
    let gate = bench.gate([by_key()]).await;
    let key = gate.scope("W").key("a");
    key.override_limit(5, None).await.unwrap();
    let running = start_together(&gate, (0..3).map(|n| keyed(n, "a"))).await;
    for (running, hold) in running.into_iter().zip([Duration::MAX, Duration::from_millis(1), Duration::ZERO]) {
        running.lease.back_off(hold).unwrap();
        assert_eq!(running.end().await, Performed::Parked);
    }
    key.pause(None).await.unwrap();
    key.unpause().await.unwrap();
    let status = key.status().await.unwrap();
    assert_eq!((status.limit, status.source, status.parked), (Limit::from(0), LimitSource::BackOff, 3));
    assert_eq!(status.override_limit, Some(Limit::from(5)));
    assert_eq!(gate.perform(keyed("other", "b"), async |_| ()).await, Performed::Ran(()));
}

#[tokio::test]
async fn a_worker_is_held_by_a_job_without_a_key_or_one_that_asks() {
    let bench = Bench::new();
    let gate = bench.gate([by_key(), Rule::worker("Plain")]).await;
    assert_eq!(gate.perform(keyed(1, "a"), async |lease| lease.back_off_worker(HOUR)).await, Performed::Parked);
    assert_eq!(gate.perform(keyed(2, "b"), async |_| ()).await, Performed::Parked);
    back_off(&gate, job(3, "Plain", ().into()), HOUR).await;
    assert_eq!(gate.scope("Plain").status().await.unwrap().source, LimitSource::BackOff);
}

#[tokio::test]
async fn after_the_stated_number_the_job_is_set_aside_and_a_replay_starts_the_count_again() {
    for rule in [by_key(), by_key().recover(1)] {
        let bench = Bench::new();
        let gate = bench.gate([rule.max_back_offs(2)]).await;
        enqueue(&gate, [keyed(1, "a")]).await;
        for _ in 0..3 {
            back_off(&gate, bench.pop().await, Duration::ZERO).await;
        }
        let aside = gate.scope("W").jobs(JobState::SetAside);
        assert!(aside.list(0, 9).await.unwrap()[0].reason.as_ref().unwrap().contains("back"));
        assert_eq!(counts(&gate).await, (0, 0, 0));
        assert_eq!(aside.replay().await, Ok(1));
        assert_eq!(gate.perform(bench.pop().await, async |lease| lease.back_offs()).await, Performed::Ran(0));
        assert_sound(&gate).await;
    }
}

#[tokio::test]
async fn a_job_that_holds_no_slots_is_told_that_it_cannot_back_off() {
    let bench = Bench::new();
    let gate = bench.gate([by_key()]).await;
    let unruled = gate.perform(job(1, "Free", ().into()), async |lease| lease.back_off(HOUR)).await;
    assert!(unruled.ran().unwrap().unwrap_err().to_string().contains("under a rule"));
    let ended: Lease = gate.perform(keyed(2, "a"), async |lease| lease).await.ran().unwrap();
    assert!(ended.back_off(HOUR).is_err() && ended.parked_for().is_zero());
}

#[tokio::test]
async fn a_job_that_panics_after_backing_off_is_left_to_its_runner() {
    let bench = Bench::new();
    let gate = bench.gate([by_key()]).await;
    let consumer = gate.clone();
    let panics = async |lease: Lease| lease.back_off(HOUR).map(|()| panic!("the job's own failure"));
    assert!(tokio::spawn(async move { consumer.perform(keyed(1, "a"), panics).await }).await.is_err());
    counts_become(&gate, (0, 0, 0)).await;
}

#[tokio::test]
async fn a_job_that_backs_off_keeps_its_age_and_its_place_before_the_ready_jobs_of_its_lane() {
    let bench = Bench::new();
    let gate = bench.gate([by_key()]).await;
    enqueue(&gate, (0..301).map(|n| keyed(n, "a"))).await;
    let aged = async || gate.status().await.unwrap().urgency.unwrap() > Duration::from_millis(300);
    jobgate::testing::eventually("the first job has an age", aged).await;
    let first = start(&gate, bench.pop().await).await.unwrap();
    first.lease.back_off(Duration::from_secs(3600)).unwrap();
    let _ = first.end().await;
    counts_become(&gate, (0, 0, 301)).await;
    let key = gate.scope("W").key("a");
    assert!(key.status().await.unwrap().oldest_wait.unwrap() > Duration::from_millis(300));
    let parked = key.jobs(JobState::Parked).list(0, 400).await.unwrap();
    assert_eq!(Vec::from_iter(parked.iter().map(|job| job.id.parse::<u32>().unwrap())), Vec::from_iter(0..301));
}
