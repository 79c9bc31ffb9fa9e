//! Holders in processes of their own: killed, frozen, or with a wrong clock.

use std::time::Duration;

use jobgate::{
    Enqueued, Gate, JobState,
    testing::{TestRedis, eventually},
};

use crate::{
    history::{Event, now},
    rig::{
        fleet::{Fleet, Process},
        freeze, thaw,
    },
    roles::Role,
    support::{assert_sound, counts, counts_become, redis, resume_loop},
    workload::{Lane, UNTIL_FINISHED, Worker, finish},
};

const SOLO: Lane = Lane(Worker::Solo, 0);
const SIX: [u64; 6] = [1, 2, 3, 4, 5, 6];

struct Scene {
    fleet: Fleet,
    gate: Gate,
    queue: TestRedis,
    _state: TestRedis,
}

impl Scene {
    /// Jobs 1 to `jobs` are enqueued on one lane with a limit of 1.
    async fn with(lane: Lane, jobs: u64) -> Self {
        Self::of((1..=jobs).map(|id| (lane, id))).await
    }

    /// Six jobs that can all run at once.
    async fn six_of(worker: Worker) -> Self {
        Self::of(SIX.map(|id| (Lane(worker, id as u32), id))).await
    }

    async fn of(jobs: impl IntoIterator<Item = (Lane, u64)>) -> Self {
        let (state, queue) = (TestRedis::start(), TestRedis::start());
        let mut fleet = Fleet::new(state.url(), queue.url());
        (fleet.setup.lease, fleet.setup.timeout) = (Duration::from_millis(1500), Duration::from_secs(10));
        let gate = fleet.setup.builder().connect().await.unwrap();
        for (lane, id) in jobs {
            gate.enqueue(lane.job(id, UNTIL_FINISHED)).await.unwrap();
        }
        Self { fleet, gate, queue, _state: state }
    }

    fn consumer_of_six(&self) -> Process<'_> {
        let consumer = self.fleet.start(Role::Consumer);
        SIX.into_iter().for_each(|id| _ = self.starts(consumer.number, id));
        consumer
    }

    /// In the order of their ids, with their reasons.
    async fn set_aside(&self, worker: Worker) -> Vec<(u64, String)> {
        let jobs = self.gate.scope(worker.name()).jobs(JobState::SetAside).list(0, 99).await.unwrap();
        let mut jobs = Vec::from_iter(jobs.into_iter().map(|job| (job.id.parse().unwrap(), job.reason.unwrap())));
        jobs.sort();
        jobs
    }

    async fn six_are_set_aside(&self) {
        eventually("all six are set aside", async || self.set_aside(Worker::Plain).await.len() == 6).await;
        assert_eq!(self.set_aside(Worker::Plain).await, SIX.map(|id| (id, "its process died".to_owned())));
        assert_eq!(counts(&self.gate).await, (0, 0, 0));
    }

    /// Lets the six finish, and checks that each has started so often, and that the gate has nothing left.
    async fn six_end_after(&self, starts: usize, consumer: Process<'_>) {
        SIX.into_iter().for_each(|id| self.finish(id));
        consumer.stop();
        counts_become(&self.gate, (0, 0, 0)).await;
        assert_eq!(self.gate.status().await.unwrap().set_aside, 0);
        assert_eq!(redis::<u64>(&self.queue, &["LLEN", "queue:default"]), 0);
        assert_eq!(self.started(), SIX.map(|id| vec![id; starts]).concat());
        assert_sound(&self.gate).await;
    }

    /// Waits for a process to start a job. Returns the time on its clock.
    fn starts(&self, process: u32, id: u64) -> u64 {
        self.fleet.wait_for(&format!("job {id} starts"), |entry| {
            (entry.by == process && matches!(entry.event, Event::Started { job, .. } if job == id)).then_some(entry.at)
        })
    }

    fn started(&self) -> Vec<u64> {
        let history = self.fleet.history();
        let mut jobs = Vec::from_iter(history.entries.iter().filter_map(|entry| match entry.event {
            Event::Started { job, .. } => Some(job),
            _ => None,
        }));
        jobs.sort();
        jobs
    }

    fn finish(&self, id: u64) {
        finish(&self.fleet.setup.folder, id);
    }
}

#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
async fn the_slot_of_a_killed_holder_goes_to_the_next_job() {
    let scene = Scene::with(SOLO, 2).await;
    let (_resume, first) = (resume_loop(&scene.gate), scene.fleet.start(Role::Consumer));
    scene.starts(first.number, 1);
    first.kill();

    let second = scene.fleet.start(Role::Consumer);
    scene.starts(second.number, 2);
    scene.finish(2);
    counts_become(&scene.gate, (0, 0, 0)).await;
    assert_eq!(scene.started(), [1, 2]);
    assert_sound(&scene.gate).await;
}

#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
async fn under_recover_a_killed_holders_job_runs_again_before_the_next() {
    let scene = Scene::with(Lane(Worker::Ordered, 0), 2).await;
    let (_resume, first) = (resume_loop(&scene.gate), scene.fleet.start(Role::Consumer));
    scene.starts(first.number, 1);
    first.kill();

    let second = scene.fleet.start(Role::Consumer);
    scene.starts(second.number, 1);
    assert_eq!(scene.started(), [1, 1]);
    scene.finish(1);
    scene.finish(2);
    counts_become(&scene.gate, (0, 0, 0)).await;
    assert_eq!(scene.started(), [1, 1, 2]);
}

#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
async fn the_six_jobs_of_a_killed_consumer_are_set_aside_and_can_be_replayed() {
    let scene = Scene::six_of(Worker::Plain).await;
    let _resume = resume_loop(&scene.gate);
    scene.consumer_of_six().kill();
    scene.six_are_set_aside().await;

    assert_eq!(scene.gate.scope("Plain").jobs(JobState::SetAside).replay().await, Ok(6));
    scene.six_end_after(2, scene.consumer_of_six()).await;
}

#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
async fn under_recover_the_six_jobs_of_a_killed_consumer_run_again() {
    let scene = Scene::six_of(Worker::Ordered).await;
    let _resume = resume_loop(&scene.gate);
    scene.consumer_of_six().kill();
    scene.six_end_after(2, scene.consumer_of_six()).await;
}

#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
async fn a_frozen_consumer_that_goes_on_to_finish_takes_its_jobs_out_of_those_set_aside() {
    let scene = Scene::six_of(Worker::Plain).await;
    let (_resume, consumer) = (resume_loop(&scene.gate), scene.consumer_of_six());
    freeze(consumer.id());
    scene.six_are_set_aside().await;

    thaw(consumer.id());
    scene.six_end_after(1, consumer).await;
}

#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
async fn under_recover_a_late_finish_spares_the_jobs_their_second_run() {
    let scene = Scene::six_of(Worker::Ordered).await;
    let (_resume, consumer) = (resume_loop(&scene.gate), scene.consumer_of_six());
    freeze(consumer.id());
    // Without the pause, the consumer would fetch the recovered jobs while it still runs them.
    scene.gate.scope("Ordered").pause(None).await.unwrap();
    counts_become(&scene.gate, (0, 0, 6)).await;

    thaw(consumer.id());
    scene.six_end_after(1, consumer).await;
}

/// As Sidekiq Pro's fetch does, the runner puts a killed consumer's jobs back as they were fetched.
async fn the_runner_brings_six_jobs_back(worker: Worker, once_they_are_set_aside: bool) {
    let scene = Scene::six_of(worker).await;
    let fetched: Vec<String> = redis(&scene.queue, &["LRANGE", "queue:default", "0", "-1"]);
    scene.consumer_of_six().kill();
    if once_they_are_set_aside {
        let _resume = resume_loop(&scene.gate);
        scene.six_are_set_aside().await;
    }

    fetched.iter().for_each(|job| redis::<()>(&scene.queue, &["LPUSH", "queue:default", job]));
    let consumer = scene.fleet.start(Role::Consumer);
    // Where the dead runs still hold the only slots, the jobs park.
    let claimed = async || matches!(counts(&scene.gate).await, (12, 0, 0) | (6, 0, 6)) || once_they_are_set_aside;
    eventually("the jobs have been claimed again", claimed).await;
    let _resume = resume_loop(&scene.gate);
    SIX.into_iter().for_each(|id| _ = scene.starts(consumer.number, id));
    counts_become(&scene.gate, (6, 0, 0)).await;
    assert_eq!(scene.set_aside(worker).await, []);
    scene.six_end_after(2, consumer).await;
}

#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
async fn a_job_that_its_runner_brings_back_is_no_longer_set_aside() {
    the_runner_brings_six_jobs_back(Worker::Plain, true).await;
}

#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
async fn a_job_that_its_runner_brings_back_within_its_lease_is_neither_set_aside_nor_recovered() {
    the_runner_brings_six_jobs_back(Worker::Plain, false).await;
    the_runner_brings_six_jobs_back(Worker::Ordered, false).await;
}

#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
async fn an_ordered_job_that_its_runner_brings_back_is_still_first() {
    let scene = Scene::with(Lane(Worker::Ledger, 0), 2).await;
    let fetched: String = redis(&scene.queue, &["LINDEX", "queue:default", "0"]);
    let first = scene.fleet.start(Role::Consumer);
    scene.starts(first.number, 1);
    first.kill();

    redis::<()>(&scene.queue, &["LPUSH", "queue:default", &fetched]);
    let _second = scene.fleet.start(Role::Consumer);
    counts_become(&scene.gate, (1, 0, 2)).await;
    let _resume = resume_loop(&scene.gate);
    eventually("another job starts", async || scene.started().len() == 2).await;
    assert_eq!(scene.started(), [1, 1]);
}

#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
async fn a_late_finish_does_not_discard_a_request_that_was_merged_into_the_recovered_job() {
    let lane = Lane(Worker::Remind, 0);
    let scene = Scene::with(lane, 1).await;
    let (_resume, first) = (resume_loop(&scene.gate), scene.fleet.start(Role::Consumer));
    scene.starts(first.number, 1);
    freeze(first.id());
    scene.gate.scope("Remind").pause(None).await.unwrap();
    counts_become(&scene.gate, (0, 0, 1)).await;
    assert!(matches!(scene.gate.enqueue(lane.job(2, 0)).await, Ok(Enqueued::Duplicate(_))));

    thaw(first.id());
    scene.finish(1);
    first.stop();
    assert_eq!(counts(&scene.gate).await, (0, 0, 1));
}

#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
async fn a_holder_frozen_past_its_lease_is_told_and_frees_nobody_elses_slot() {
    let scene = Scene::with(SOLO, 3).await;
    let (_resume, first) = (resume_loop(&scene.gate), scene.fleet.start(Role::Consumer));
    scene.starts(first.number, 1);
    freeze(first.id());
    let second = scene.fleet.start(Role::Consumer);
    scene.starts(second.number, 2);

    thaw(first.id());
    let told = scene
        .fleet
        .wait_for("a holder is told", |entry| matches!(entry.event, Event::LostLease(_)).then_some(entry.by));
    assert_eq!(told, first.number);
    scene.finish(1);
    first.stop();
    assert_eq!(counts(&scene.gate).await, (1, 0, 1));
    assert_eq!(scene.started(), [1, 2]);
    assert_sound(&scene.gate).await;
}

#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
async fn clocks_an_hour_fast_and_an_hour_slow_take_nobodys_slot() {
    let scene = Scene::with(SOLO, 3).await;
    let shifted = |by, role| scene.fleet.start_under(&["faketime", "-m", "--exclude-monotonic", "-f", by], role);
    let hours_off = |at: u64| ((at as f64 - now() as f64) / 3.6e9).round();
    let resume_loops = [shifted("+1h", Role::ResumeLoop), shifted("-1h", Role::ResumeLoop)];
    resume_loops.iter().for_each(|process| process.wait_until_up());

    let mut next = shifted("-1h", Role::Consumer);
    for (id, hours) in [(1, -1.0), (2, 1.0)] {
        let holder = next;
        assert_eq!(hours_off(scene.starts(holder.number, id)), hours);
        // The fault's duration: a lease judged by the wrong clock would be reaped in it.
        tokio::time::sleep(scene.fleet.setup.lease * 3 / 2).await;
        assert_eq!(counts(&scene.gate).await, (1, 0, 3 - id));
        assert_eq!(scene.gate.scope("Solo").group_status().await.unwrap().lost_leases, 0);
        scene.gate.scope("Solo").pause(None).await.unwrap();
        scene.finish(id);
        holder.stop();
        scene.gate.scope("Solo").unpause().await.unwrap();
        next = shifted("+1h", Role::Consumer);
    }
    scene.finish(3);
    counts_become(&scene.gate, (0, 0, 0)).await;
    assert_eq!(scene.started(), [1, 2, 3]);
    // Killing `faketime` would not reach the process under it.
    resume_loops.into_iter().chain([next]).for_each(|process| process.stop());
}
