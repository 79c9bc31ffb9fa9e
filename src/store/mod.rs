//! The state Redis. Only this layer knows key names, the stored format and the Lua.

pub(crate) mod audit;
mod batch;
pub(crate) mod chores;
pub(crate) mod chunk;
pub(crate) mod clock;
mod continuity;
pub(crate) mod declaration;
pub(crate) mod entry;
pub(crate) mod fleet;
mod format;
pub(crate) mod group;
pub(crate) mod ids;
pub(crate) mod inspect;
#[cfg(test)]
mod model;
pub(crate) mod op;
pub(crate) mod outcome;
mod quick;
pub(crate) mod registry;
pub(crate) mod repair;
pub(crate) mod reply;
pub(crate) mod roster;
mod script;
mod server;
pub(crate) mod setting;
mod shelf;
pub(crate) mod spread;
mod step;
mod stocktaking;
mod survey;

use std::sync::{Arc, atomic::AtomicU32};

use percent_encoding::{AsciiSet, CONTROLS, utf8_percent_encode};

use self::{clock::Clock, continuity::Continuity, group::GroupStore, script::Scripts, shelf::Shelf};
use crate::{
    Error,
    link::{Failure, Link, Replicas, Replication, Writer},
};

/// Braces in a name would change the hash tag that keeps a group in one Cluster slot.
const ESCAPED: &AsciiSet = &CONTROLS.add(b'{').add(b'}').add(b'%');

#[derive(Clone)]
pub(crate) struct Store {
    link: Arc<Link>,
    prefix: String,
    clock: Arc<Clock>,
    continuity: Arc<Continuity>,
    format: Arc<AtomicU32>,
    scripts: Arc<Scripts>,
    shelf: Arc<Shelf>,
    pub replication: Arc<Replication>,
    registry_writer: Arc<Writer>,
}

impl Store {
    #[cfg(any(test, feature = "cli"))]
    pub fn new(link: Link, prefix: &str) -> Self {
        Self::waiting_for(Replicas::Connected, link, prefix)
    }

    pub fn waiting_for(replicas: Replicas, link: Link, prefix: &str) -> Self {
        let replication = Replication::new(&link, replicas);
        Self {
            shelf: Arc::new(Shelf::new(&link, &replication)),
            registry_writer: Arc::new(Writer::new(&replication, link.for_one_slot())),
            replication,
            link: Arc::new(link),
            prefix: prefix.into(),
            clock: Arc::default(),
            continuity: Arc::default(),
            format: Arc::default(),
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
            return Self::NewerFormat(number.unwrap_or(u32::MAX));
        }
        Self::Unavailable(failure.message)
    }
}

/// A reply that this release cannot read.
fn garbled(error: impl std::fmt::Display) -> Failure {
    Failure { message: format!("the state Redis's reply cannot be read: {error}"), code: None, in_doubt: true }
}
