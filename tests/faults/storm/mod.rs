//! Seeded storms of faults and controls over a fleet of real processes.
//!
//! `JOBGATE_FAULTS_SEED` sets the seed, and `JOBGATE_FAULTS_SCALE` the size of the long run. On a machine that is
//! too busy to renew the storms' short leases, `JOBGATE_FAULTS_SLOWNESS` makes those and the faults so many times longer.

mod controls;
mod run;
mod topology;

use std::{str::FromStr, time::Instant};

use self::{
    controls::CONTROLS,
    run::{Outcome, Storm},
    topology::Topology,
};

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

/// `scripts/faults` runs these. Failovers take seconds each, so those topologies have fewer faults.
mod long {
    use super::*;

    fn storm(topology: Topology, jobs: u32, redis_faults: u32, process_faults: u32) {
        let (seed, scale) = (setting("JOBGATE_FAULTS_SEED", 1), setting("JOBGATE_FAULTS_SCALE", 1.0));
        let [jobs, redis_faults, process_faults] =
            [jobs, redis_faults, process_faults].map(|count| (f64::from(count) * scale).ceil() as usize);
        let (jobs, controls, started) = (jobs as u64, process_faults, Instant::now());
        let Outcome { tally, faults } = Storm { topology, seed, jobs, redis_faults, process_faults, controls }.run();
        let (took, count) = (started.elapsed(), faults.values().sum::<usize>());
        println!("{topology:?}, seed {seed}: {} jobs, {count} faults, no promise broken, {took:.0?}", tally.accepted);
        println!("  {tally:?}\n  {faults:?}");
        // A short storm on a busy machine may fill no rate, and set no job aside.
        assert!(tally.at_a_rate > 0 && tally.replayed > 0, "the storm checked too little");
    }

    #[test]
    #[ignore = "scripts/faults runs it"]
    fn on_one_server() {
        storm(Topology::Single, 1_100_000, 308, 288);
    }

    #[test]
    #[ignore = "scripts/faults runs it"]
    fn on_a_cluster_that_reshards() {
        storm(Topology::Cluster, 1_100_000, 250, 270);
    }

    #[test]
    #[ignore = "scripts/faults runs it"]
    fn on_a_cluster_that_fails_over() {
        storm(Topology::ClusterWithReplicas, 400_000, 80, 117);
    }

    #[test]
    #[ignore = "scripts/faults runs it"]
    fn under_sentinel() {
        storm(Topology::Sentinel, 400_000, 80, 117);
    }
}
