//! `cargo bench --all-features [-- NAME...]`: jobgate beside its peers, on Redis servers of its own.
//!
//! Each pair is measured in turn, five times over, and reported as the median ratio with its range.
//! `JOBGATE_ROUNDS` sets another number of times.

mod alone;
mod backlog;
mod busy;
mod distance;
mod fleet;
mod latency;
mod peers;
mod profile;
mod proxy;
mod runner;
mod scheduler;
mod spread;
mod stage;
mod table;
mod workloads;

#[tokio::main]
async fn main() {
    if let Ok(settings) = std::env::var(fleet::MEMBER) {
        return fleet::member(&settings).await;
    }
    let names: Vec<_> = std::env::args().skip(1).filter(|arg| !arg.starts_with('-')).collect();
    table::heading();
    macro_rules! benches {
        ($($module:ident::$name:ident),*) => {$(
            if names.is_empty() || names.iter().any(|name| name == stringify!($name)) {
                $module::$name().await;
            }
        )*};
    }
    benches!(
        fleet::fleet_cost,
        busy::busy_queue,
        scheduler::nested_limits,
        scheduler::longest_call,
        distance::network_latency,
        alone::many_tasks,
        alone::one_task,
        workloads::no_ops,
        workloads::no_op_profile,
        workloads::at_limit,
        workloads::quiet_tenant,
        backlog::million,
        backlog::bulk,
        backlog::keys,
        backlog::job_memory,
        backlog::key_memory,
        backlog::inspection,
        spread::spread_memory,
        spread::spread_drain,
        spread::spread_bulk,
        alone::cluster,
        latency::next_start,
        latency::rate
    );
    if names.iter().any(|name| name == "ten_million") {
        spread::ten_million().await;
    }
}
