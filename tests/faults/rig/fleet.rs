//! Child processes: this test program, run again in a role.

use std::{
    io::Write,
    process::{Child, Command, Stdio},
    sync::{
        Mutex, MutexGuard,
        atomic::{AtomicU32, Ordering},
    },
};

use tempfile::TempDir;

use super::{wait_for, wait_until};
use crate::{
    history::{
        Entry, Event,
        journal::{Journal, Reader},
    },
    roles::{self, Role, Setup},
};

/// The processes of one test, which share their settings and a folder of journals.
pub struct Fleet {
    pub setup: Setup,
    /// For what the test itself does.
    pub journal: Journal,
    pub folder: TempDir,
    reader: Mutex<Reader>,
    started: AtomicU32,
}

impl Fleet {
    pub fn new(state: String, queue: String) -> Self {
        let folder = tempfile::tempdir().unwrap();
        Self {
            setup: Setup::new(state, queue, folder.path()),
            journal: Journal::create(folder.path(), 0),
            reader: Mutex::new(Reader::of(folder.path())),
            folder,
            started: AtomicU32::new(0),
        }
    }

    pub fn start(&self, role: Role) -> Process<'_> {
        self.start_under(&[], role)
    }

    /// Starts a process through a wrapper, such as `faketime`.
    pub fn start_under(&self, wrapper: &[&str], role: Role) -> Process<'_> {
        let number = self.started.fetch_add(1, Ordering::Relaxed) + 1;
        let program = std::env::current_exe().unwrap();
        let words =
            [wrapper, &[program.to_str().unwrap(), "--ignored", "--exact", "--nocapture", roles::ENTRY]].concat();
        let child = Command::new(words[0])
            .args(&words[1..])
            .env(roles::VARIABLE, serde_json::to_string(&(&self.setup, role, number)).unwrap())
            .stdin(Stdio::piped())
            .stdout(Stdio::null())
            .spawn()
            .unwrap_or_else(|error| panic!("cannot run {}: {error}", words[0]));
        Process { fleet: self, child, number, role }
    }

    /// Everything that has been written so far.
    pub fn history(&self) -> MutexGuard<'_, Reader> {
        let mut reader = self.reader.lock().unwrap_or_else(|poisoned| poisoned.into_inner());
        reader.catch_up();
        reader
    }

    pub fn wait_for<T>(&self, what: &str, find: impl Fn(&Entry) -> Option<T>) -> T {
        wait_for(what, || self.history().entries.iter().find_map(&find))
    }
}

/// Killed when it is dropped. It also ends by itself once its input closes.
pub struct Process<'a> {
    fleet: &'a Fleet,
    child: Child,
    pub number: u32,
    pub role: Role,
}

impl Process<'_> {
    pub fn id(&self) -> u32 {
        self.child.id()
    }

    pub fn wait_until_up(&self) {
        self.fleet
            .wait_for("a process is up", |entry| (entry.by == self.number && entry.event == Event::Up).then_some(()));
    }

    pub fn kill(mut self) {
        assert_eq!(self.child.try_wait().unwrap(), None, "a {:?} ended by itself", self.role);
        self.fleet.journal.write(Event::Died(self.number));
    }

    /// Asks it to shut down, and waits until it has.
    pub fn stop(mut self) {
        let _ = self.child.stdin.as_mut().unwrap().write_all(b"stop\n");
        wait_until(&format!("a {:?} has stopped", self.role), || self.child.try_wait().unwrap().is_some());
        assert!(self.child.wait().unwrap().success(), "a {:?} failed", self.role);
    }
}

impl Drop for Process<'_> {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}
