//! Calls that carry many bytes: the time that they are allowed, and the connections that they use.

use std::{
    sync::Mutex,
    time::{Duration, Instant},
};

use redis::{Arg, Cmd};

use super::dial::Connection;

/// A call of more bytes than this gets a connection to itself, so that it holds up no other.
pub(crate) const LARGE: usize = 512 << 10;

/// The slowest link that is allowed for, 8 Mbit/s.
const BYTES_A_MILLISECOND: usize = 1000;

/// A connection that has been idle for longer may have been closed, which would leave a call in doubt.
const REUSED_WITHIN: Duration = Duration::from_millis(500);

/// How long this many bytes may take to cross, on top of any time-out.
pub(crate) fn transfer_time(bytes: usize) -> Duration {
    Duration::from_millis((bytes / BYTES_A_MILLISECOND) as u64)
}

pub(super) fn size_of_command(command: &Cmd) -> usize {
    command.args_iter().map(|arg| if let Arg::Simple(bytes) = arg { bytes.len() } else { 0 }).sum()
}

/// The connections that large calls have finished with, each with the time when.
#[derive(Default)]
pub(super) struct Spares(Mutex<Vec<(Connection, Instant)>>);

impl Spares {
    pub fn take(&self) -> Option<Connection> {
        let mut spares = self.0.lock().expect("no panic holds this lock");
        spares.retain(|(_, since)| since.elapsed() < REUSED_WITHIN);
        spares.pop().map(|(connection, _)| connection)
    }

    pub fn put_back(&self, connection: Connection) {
        self.0.lock().expect("no panic holds this lock").push((connection, Instant::now()));
    }
}
