//! How parked jobs are stored: as entries, and in compressed chunks.

pub(crate) mod chunk;
pub(crate) mod chunk_check;
pub(crate) mod chunk_store;
pub(crate) mod entry;
