//! Values that mean nothing after a `fork`.

use std::{
    mem, process,
    sync::atomic::{AtomicU32, Ordering},
};

/// This process's id. Asking the system for it would take a dozen calls for each job.
static PROCESS: AtomicU32 = AtomicU32::new(0);

/// To be called before any value is made, and in a child as soon as it has been forked.
pub fn note_process() {
    PROCESS.store(process::id(), Ordering::Relaxed);
}

/// A value that only the process that made it can use or drop. A forked child has none of the threads
/// behind it, and may have inherited their locks held, so the child leaks it.
pub struct Local<T> {
    process: u32,
    value: Option<T>,
}

impl<T> Local<T> {
    pub fn new(value: T) -> Self {
        Self { process: PROCESS.load(Ordering::Relaxed), value: Some(value) }
    }

    fn is_ours(&self) -> bool {
        self.value.is_some() && self.process == PROCESS.load(Ordering::Relaxed)
    }

    /// `None` in a child, or once it has been taken.
    pub fn get(&self) -> Option<&T> {
        self.value.as_ref().filter(|_| self.is_ours())
    }

    pub fn get_mut(&mut self) -> Option<&mut T> {
        if self.is_ours() { self.value.as_mut() } else { None }
    }

    pub fn take(&mut self) -> Option<T> {
        if self.is_ours() { self.value.take() } else { None }
    }
}

impl<T> Drop for Local<T> {
    fn drop(&mut self) {
        // A child's garbage collector may run before `note_process`.
        if self.value.is_some() && self.process != process::id() {
            mem::forget(self.value.take());
        }
    }
}
