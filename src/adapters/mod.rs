//! What knows a particular runner, or a particular flag store.

pub(crate) mod flipper;
#[cfg(feature = "sidekiq")]
pub(crate) mod sidekiq;
#[cfg(feature = "tower")]
pub(crate) mod tower;
