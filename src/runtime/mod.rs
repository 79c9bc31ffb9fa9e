//! What runs on the gate's own thread: the batching of calls, pushes, renewals, and this process's place in the fleet.

pub(crate) mod chores;
pub(crate) mod core;
pub(crate) mod deploy;
pub(crate) mod moving;
pub(crate) mod pace;
pub(crate) mod packing;
pub(crate) mod queue_mark;
pub(crate) mod session;
pub(crate) mod thread;
pub(crate) mod view;
pub(crate) mod waiting;
