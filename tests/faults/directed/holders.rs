//! Holders in processes of their own: killed, frozen, or with a wrong clock.

use std::time::Duration;

use jobgate::{Gate, testing::TestRedis};

use crate::{
    history::{Event, now},
    rig::{fleet::Fleet, freeze, thaw},
    roles::Role,
    support::{assert_sound, counts, counts_become, resume_loop},
    workload::{Lane, UNTIL_FINISHED, Worker, finish},
};

const SOLO: Lane = Lane(Worker::Solo, 0);

struct Scene {
    fleet: Fleet,
    gate: Gate,
    _servers: [TestRedis; 2],
}

impl Scene {
    /// Jobs 1 to `jobs` are enqueued on one lane with a limit of 1.
    async fn with(lane: Lane, jobs: u64) -> Self {
        let servers = [TestRedis::start(), TestRedis::start()];
        let mut fleet = Fleet::new(servers[0].url(), servers[1].url());
        (fleet.setup.lease, fleet.setup.timeout) = (Duration::from_millis(1500), Duration::from_secs(10));
        let gate = fleet.setup.builder().connect().await.unwrap();
        for id in 1..=jobs {
            gate.enqueue(lane.job(id, UNTIL_FINISHED)).await.unwrap();
        }
        Self { fleet, gate, _servers: servers }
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
