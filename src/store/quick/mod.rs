//! The short path, `lua/quick.lua`: which calls are offered to it, and when it is not worth offering.

mod row;
#[cfg(test)]
mod tests;

use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

use redis::Value;

pub(super) use self::row::row;

/// After this many refusals in a row, a group's calls begin to be sent straight to the general code.
const PATIENCE: u32 = 4;

/// A group that is never plain is still offered one call in this many, in case it has become so.
const LONGEST_REST: u32 = 32;

/// How one group's offers have gone lately. A refusal costs Redis a little, and changes nothing.
#[derive(Default)]
pub(super) struct Offers {
    refusals: AtomicU32,
    /// How many calls are still to go without an offer.
    rest: AtomicU32,
}

impl Offers {
    /// Asked once for each call that could be offered.
    pub fn take_turn(&self) -> bool {
        self.rest.fetch_update(Relaxed, Relaxed, |rest| rest.checked_sub(1)).is_err()
    }

    /// Notes who answered a call that was offered, and returns the reply as the general code gives it.
    pub fn answered(&self, mut parts: Vec<Value>) -> Vec<Value> {
        let refusals = if let Some(Value::Int(1)) = parts.first() {
            parts.remove(0);
            0
        } else {
            (self.refusals.load(Relaxed) + 1).min(PATIENCE + LONGEST_REST)
        };
        self.refusals.store(refusals, Relaxed);
        self.rest.store(refusals.saturating_sub(PATIENCE), Relaxed);
        parts
    }
}
