//! The two layers: the client layer around an enqueue, and the server layer around a job.

mod enqueue;
mod perform;
pub(super) mod route;
