//! The two layers: the client layer around an enqueue, and the server layer around a job.

mod claim;
mod enqueue;
mod parent;
mod perform;
pub(crate) mod permit;
pub(super) mod route;
mod wait;
