//! A job as it is stored in a lane. `lua/backlog/entry.lua` reads the same layout.

use bytes::Bytes;
use serde::{Deserialize, Serialize};
use serde_bytes::Bytes as Binary;

use crate::{Job, Priority};

/// The first field of every entry, so that later formats can put other things in a lane.
const KIND_JOB: u8 = 1;

/// The last byte of an entry that has [`Asks`]. MessagePack has no use for it.
const HAS_ASKS: u8 = 0xC1;

/// What a job asks for. Each is `None` where the job is like any other.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Asks {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub priority: Option<Priority>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub name: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cost: Option<u32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub slots: Option<u32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub back_offs: Option<u32>,
}

impl Asks {
    pub fn is_empty(&self) -> bool {
        *self == Self::default()
    }
}

type Layout<'a> = (u8, u64, u32, &'a str, &'a str, usize, usize, &'a Binary);

#[derive(Clone, PartialEq)]
pub(crate) struct Entry(pub Bytes);

impl Entry {
    pub fn new(job: &Job, parked_at: u64, asks: &Asks) -> Self {
        let args = job.args_range();
        let layout: Layout =
            (KIND_JOB, parked_at, 0, job.id(), job.queue(), args.start, args.len(), Binary::new(job.payload()));
        let mut bytes = Vec::with_capacity(job.payload().len() + job.id().len() + job.queue().len() + 36);
        rmp_serde::encode::write(&mut bytes, &layout).expect("plain values encode into a Vec");
        if !asks.is_empty() {
            rmp_serde::encode::write_named(&mut bytes, asks).expect("plain values encode into a Vec");
            bytes.push(HAS_ASKS);
        }
        Self(bytes.into())
    }

    /// The job, and when it was parked; `None` if the entry cannot be decoded.
    pub fn open(&self, worker: &str) -> Option<(Job, u64)> {
        let (kind, parked_at, _, id, queue, start, length, payload): Layout = rmp_serde::from_slice(&self.0).ok()?;
        let job = Job::sharing(id.into(), worker.into(), queue.into(), self.0.slice_ref(payload));
        (kind == KIND_JOB).then(|| (job.with_args_at(start..start.saturating_add(length)), parked_at))
    }

    /// What its job asks for.
    pub fn asks(&self) -> Asks {
        let read = || {
            let mut rest = self.0.strip_suffix(&[HAS_ASKS])?;
            rmp_serde::from_read::<_, serde::de::IgnoredAny>(&mut rest).ok()?;
            rmp_serde::from_slice(rest).ok()
        };
        read().unwrap_or_default()
    }

    /// What tells it from any other entry.
    pub fn digest(&self) -> String {
        crate::protocol::digest(&self.0)
    }

    pub fn parked_at(&self) -> Option<u64> {
        // These are the first values of the array.
        let header = [&[0x94], self.0.get(1..self.0.len().min(2048))?].concat();
        rmp_serde::from_slice::<(u8, u64, u32, &str)>(&header).ok().map(|header| header.1)
    }

    /// False only if it has no [`Asks`].
    pub fn may_have_asks(&self) -> bool {
        self.0.last() == Some(&HAS_ASKS)
    }
}

impl Serialize for Entry {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_bytes(&self.0)
    }
}

impl<'de> serde::Deserialize<'de> for Entry {
    fn deserialize<D: serde::Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Bytes::deserialize(deserializer).map(Self)
    }
}

impl std::fmt::Debug for Entry {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "Entry({} bytes)", self.0.len())
    }
}
