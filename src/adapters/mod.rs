//! What knows a particular runner, or a particular flag store.

#[cfg(feature = "apalis")]
pub(crate) mod apalis;
#[cfg(any(feature = "sidekiq", feature = "apalis"))]
mod connection;
#[cfg(any(feature = "sidekiq", feature = "apalis"))]
mod delivery;
pub(crate) mod flipper;
#[cfg(feature = "sidekiq")]
pub(crate) mod sidekiq;
#[cfg(feature = "tower")]
pub(crate) mod tower;
