//! Controls, as `lua/ops/set.lua` takes them.

use serde::{Serialize, Serializer};

use crate::{Limit, Rate, types::rate::StoredRate};

#[derive(Clone, Debug)]
pub(crate) enum Setting {
    Override(Option<Limit>, Option<u64>),
    Unpause,
    Refresh(Limit),
    Rate(Option<Rate>),
    MaxQueueDepth(Option<u64>),
    Defer(String, Option<f64>),
    Ramp(String, u64),
    Drop(String, bool),
}

impl Serialize for Setting {
    fn serialize<S: Serializer>(&self, s: S) -> Result<S::Ok, S::Error> {
        match self {
            Self::Override(limit, lasts) => ("override", limit, lasts).serialize(s),
            Self::Unpause => ("unpause",).serialize(s),
            Self::Refresh(limit) => ("refresh", limit).serialize(s),
            Self::Rate(rate) => ("rate", StoredRate::of(rate)).serialize(s),
            Self::MaxQueueDepth(depth) => ("max_queue_depth", depth).serialize(s),
            Self::Defer(source, allow) => ("defer", source, allow).serialize(s),
            Self::Ramp(source, over) => ("ramp", source, over).serialize(s),
            Self::Drop(source, drop) => ("drop", source, drop).serialize(s),
        }
    }
}

/// For the record of changes: what, who and why.
pub(crate) type Note = [String; 3];
