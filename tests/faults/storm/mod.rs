//! Seeded storms of faults and controls over a fleet of real processes.
//!
//! `JOBGATE_FAULTS_SEED` sets the seed, and `JOBGATE_FAULTS_SCALE` the size of the long run. On a machine that is
//! too busy to renew the storms' short leases, `JOBGATE_FAULTS_SLOWNESS` makes those and the faults so many times longer.

mod controls;
mod run;
mod topology;

use std::{str::FromStr, time::Instant};

use self::{controls::CONTROLS, run::Storm, topology::Topology};

fn setting<T: FromStr>(name: &str, default: T) -> T {
    std::env::var(name).map_or(default, |text| text.parse().unwrap_or_else(|_| panic!("{name} is not a number")))
}

/// Each of the topology's faults, each harm to each role, and each control, once.
fn quick(topology: Topology) {
    let (seed, redis_faults) = (setting("JOBGATE_FAULTS_SEED", 1), topology.faults().len());
    let tally =
        Storm { topology, seed, jobs: 3000, redis_faults, process_faults: 9, controls: CONTROLS.len() }.run().tally;
    println!("{tally:?}");
    assert!(
        tally.runs > tally.accepted / 2
            && tally.in_order > 0
            && tally.aborted + tally.cancelled > 0
            && tally.backed_off > 0
            && tally.after_a_hold > 0
            && tally.merged > 0
            && tally.permits > 0,
        "the storm checked too little: {tally:?}"
    );
}

#[test]
fn on_one_server() {
    quick(Topology::Single);
}

#[test]
fn on_a_cluster_that_reshards() {
    quick(Topology::Cluster);
}

#[test]
fn on_a_cluster_that_fails_over() {
    quick(Topology::ClusterWithReplicas);
}

#[test]
fn under_sentinel() {
    quick(Topology::Sentinel);
}

#[test]
#[ignore = "it takes minutes: scripts/faults runs it"]
fn long_run() {
    let (seed, scale) = (setting("JOBGATE_FAULTS_SEED", 1), setting("JOBGATE_FAULTS_SCALE", 1.0));
    let scaled = |count: u32| (f64::from(count) * scale).ceil() as usize;
    let storm = |(topology, jobs, redis_faults, process_faults)| {
        let [jobs, redis_faults, process_faults] = [jobs, redis_faults, process_faults].map(scaled);
        let (jobs, controls, started) = (jobs as u64, process_faults, Instant::now());
        let outcome = Storm { topology, seed, jobs, redis_faults, process_faults, controls }.run();
        println!("{topology:?}: {:.0?}\n  {:?}\n  {:?}", started.elapsed(), outcome.tally, outcome.faults);
        // A short storm on a busy machine may fill no rate, and set no job aside.
        assert!(outcome.tally.at_a_rate > 0 && outcome.tally.replayed > 0, "the storm checked too little");
        (outcome.tally.accepted, outcome.faults.values().sum::<usize>())
    };
    // Two storms run at a time, so that the cores work for one while the other sits out a fault.
    // Failovers take seconds each, so those topologies have fewer faults.
    let began = Instant::now();
    let outcomes = std::thread::scope(|threads| {
        let first = threads
            .spawn(|| [(Topology::Single, 1_100_000, 308, 288), (Topology::Sentinel, 400_000, 80, 117)].map(storm));
        let second =
            [(Topology::Cluster, 1_100_000, 250, 270), (Topology::ClusterWithReplicas, 400_000, 80, 117)].map(storm);
        [first.join().unwrap(), second].concat()
    });
    let (jobs, faults) = outcomes.iter().fold((0, 0), |sum, one| (sum.0 + one.0, sum.1 + one.1));
    println!("seed {seed}: {jobs} jobs, {faults} faults, no promise broken, {:.0?}", began.elapsed());
}
