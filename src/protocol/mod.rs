//! The state Redis. Only this layer knows key names, the stored format and the Lua.

pub(crate) mod backlog;
pub(crate) mod call;
pub(crate) mod clock;
pub(crate) mod fleet;
pub(crate) mod group;
pub(crate) mod ids;
mod linker;
#[cfg(test)]
mod model;
pub(crate) mod reports;
mod script;
mod server;

use std::sync::Arc;

use percent_encoding::{AsciiSet, CONTROLS, utf8_percent_encode};

use self::{
    backlog::chunk_store::ChunkStore, clock::Clock, fleet::continuity::Continuity, group::GroupStore, script::Scripts,
};
use crate::{
    Error,
    redis::{Failure, Link, Replicas, Replication, Writer},
};

/// The storage format that the Lua knows.
const FORMAT: u32 = 3;
/// Braces in a name would change the hash tag that keeps a group in one Cluster slot.
const ESCAPED: &AsciiSet = &CONTROLS.add(b'{').add(b'}').add(b'%');

#[derive(Clone)]
pub(crate) struct Store {
    link: Arc<Link>,
    prefix: String,
    clock: Arc<Clock>,
    continuity: Arc<Continuity>,
    scripts: Arc<Scripts>,
    chunk_store: Arc<ChunkStore>,
    pub replication: Arc<Replication>,
    registry_writer: Arc<Writer>,
}

impl Store {
    pub fn new(link: Link, prefix: &str) -> Self {
        Self::waiting_for(Replicas::Connected, link, prefix)
    }

    pub fn waiting_for(replicas: Replicas, link: Link, prefix: &str) -> Self {
        let replication = Replication::new(&link, replicas);
        Self {
            chunk_store: Arc::new(ChunkStore::new(&link, &replication)),
            registry_writer: Arc::new(Writer::new(&replication, link.for_one_slot())),
            replication,
            link: Arc::new(link),
            prefix: prefix.into(),
            clock: Arc::default(),
            continuity: Arc::default(),
            scripts: Scripts::compiled_in(),
        }
    }

    pub fn group(&self, name: &str) -> GroupStore {
        let base = format!("{}:group:{{{}}}:", self.prefix, utf8_percent_encode(name, ESCAPED));
        GroupStore::new(Self { link: Arc::new(self.link.for_one_slot()), ..self.clone() }, base)
    }
}

impl From<Failure> for Error {
    fn from(failure: Failure) -> Self {
        if failure.is("JOBGATE_FORMAT") {
            let format = failure.message.split("JOBGATE_FORMAT").nth(1).unwrap_or_default();
            let number = format.split(|c: char| !c.is_ascii_digit()).find_map(|digits| digits.parse().ok());
            return match number.unwrap_or(u32::MAX) {
                older @ ..FORMAT => Self::OlderFormat(older),
                newer => Self::NewerFormat(newer),
            };
        }
        Self::Unavailable(failure.message)
    }
}

/// A reply that this release cannot read.
fn garbled(error: impl std::fmt::Display) -> Failure {
    Failure { message: format!("the state Redis's reply cannot be read: {error}"), code: None, in_doubt: true }
}

/// The SHA-1 of some bytes, as the Lua's `redis.sha1hex` gives it.
fn digest(bytes: &[u8]) -> String {
    sha1_smol::Sha1::from(bytes).digest().to_string()
}
