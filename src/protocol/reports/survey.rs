//! Finding the groups' keys with no help from the registry or any index.

use std::collections::{BTreeMap, BTreeSet};

use percent_encoding::percent_decode_str;
use redis::{Value, cluster_routing::Slot};

use super::inspect::START;
use crate::{
    protocol::{Store, backlog::chunk_check::CHUNK, garbled},
    redis::Failure,
};

const SCAN: &str = include_str!("../../../lua/small/scan_node.lua");

impl Store {
    /// By group, the names of its keys, without the part that they share. Its chunks are among them.
    pub async fn survey(&self) -> Result<BTreeMap<String, BTreeSet<String>>, Failure> {
        let (start, mut groups) = (format!("{}:group:{{", self.prefix), BTreeMap::<_, BTreeSet<_>>::new());
        let pattern = String::from_iter(self.prefix.chars().flat_map(|c| ['\\', c])) + ":[gc]*";
        let chunk_start = format!("{}:chunk:{{", self.prefix);
        for on_node in self.a_key_on_each_primary().await? {
            let mut cursor = START.to_owned();
            loop {
                let mut scan = redis::cmd("EVAL");
                scan.arg((SCAN, 1, &on_node, &cursor, &pattern));
                let (next, keys): (String, Vec<Vec<u8>>) = self.link.command(&scan).await?;
                for key in keys.iter().filter_map(|key| str::from_utf8(key).ok()) {
                    let parts = |start: &str| key.strip_prefix(start).and_then(|rest| rest.split_once("}:"));
                    let chunk = || parts(&chunk_start).map(|(id, group)| (group, [CHUNK, id].concat()));
                    if let Some((group, name)) = parts(&start).map(|(group, name)| (group, name.into())).or_else(chunk)
                    {
                        let group = percent_decode_str(group).decode_utf8_lossy().into_owned();
                        groups.entry(group).or_default().insert(name);
                    }
                }
                cursor = next;
                if cursor == START {
                    break;
                }
            }
        }
        Ok(groups)
    }

    async fn a_key_on_each_primary(&self) -> Result<Vec<String>, Failure> {
        let mut keys = (0_u64..).map(|number| format!("{}:never-exists:{number}", self.prefix));
        if !self.link.is_cluster() {
            return Ok(keys.take(1).collect());
        }
        // Each range is its first and last slot, then its primary: a host, a port and an id.
        let ranges: Vec<Vec<Value>> = self.link.command(redis::cmd("CLUSTER").arg("SLOTS")).await?;
        let mut by_primary = BTreeMap::new();
        for range in ranges {
            let [Value::Int(first), _, Value::Array(primary), ..] = &range[..] else { continue };
            let slot = u16::try_from(*first).ok().and_then(Slot::new).ok_or_else(|| garbled("no such slot"))?;
            let in_slot = || keys.by_ref().take(1 << 20).find(|key| Slot::for_key(key) == slot);
            by_primary.entry(format!("{:?}", primary.get(..3))).or_insert_with(in_slot);
        }
        Ok(by_primary.into_values().flatten().collect())
    }
}
