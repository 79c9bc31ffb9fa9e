//! Servers and processes to break, and the means to break them.

pub mod cluster;
pub mod fleet;
pub mod proxy;
pub mod sentinel;
pub mod server;

use std::{
    process::Command,
    time::{Duration, Instant},
};

/// The blocking form of `jobgate::testing::eventually`, for a value.
pub fn wait_for<T>(what: &str, mut look: impl FnMut() -> Option<T>) -> T {
    let began = Instant::now();
    loop {
        if let Some(found) = look() {
            return found;
        }
        assert!(began.elapsed() < Duration::from_secs(60), "gave up waiting until {what}");
        std::thread::sleep(Duration::from_millis(10));
    }
}

pub fn wait_until(what: &str, mut holds: impl FnMut() -> bool) {
    wait_for(what, || holds().then_some(()));
}

fn signal(name: &str, process: u32) {
    let sent = Command::new("sh").arg("-c").arg(format!("kill -{name} {process}")).status().unwrap();
    assert!(sent.success(), "cannot send {name} to process {process}");
}

pub fn freeze(process: u32) {
    signal("STOP", process);
}

pub fn thaw(process: u32) {
    signal("CONT", process);
}
