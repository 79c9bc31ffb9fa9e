//! `cargo bench --all-features [-- NAME...]`: jobgate beside its peers, on Redis servers of its own.
//!
//! Each pair is measured in turn, five times over, and reported as the median ratio with its range.

mod alone;
mod backlog;
mod latency;
mod peers;
mod runner;
mod stage;
mod table;
mod workloads;

#[tokio::main]
async fn main() {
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
        alone::many_tasks,
        alone::one_task,
        workloads::no_ops,
        workloads::at_limit,
        workloads::quiet_tenant,
        backlog::million,
        backlog::bulk,
        backlog::keys,
        backlog::inspection,
        alone::cluster,
        latency::next_start,
        latency::rate
    );
}
