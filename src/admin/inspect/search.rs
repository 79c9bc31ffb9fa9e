//! Finding keys from what a person typed: part of one, in any case, or one that is mistyped.

use std::{
    cmp::Reverse,
    sync::atomic::{AtomicUsize, Ordering},
};

use futures_util::{StreamExt, stream};

use crate::{
    Error, Level,
    admin::controls::scope::{Scope, Target},
    gate::Gate,
    protocol::{ids::LimitId, reports::inspect::START},
    runtime::core::Core,
    types::name::{Likeness, Wanted, Word, check_key},
};

/// A search reads this many keys, and beyond that only the first page of each group.
const KEYS_SEARCHED: usize = 100_000;

const GROUPS_AT_ONCE: usize = 16;

/// A key that a search found.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct FoundKey {
    pub group: String,
    pub key: String,
    pub likeness: Likeness,
    pub parked: u64,
}

/// What a search found, among the keys that have jobs or controls.
#[derive(Debug, Default)]
#[cfg_attr(not(feature = "cli"), allow(dead_code))]
pub(crate) struct KeySearch {
    /// The most alike first, and then by largest backlog. A key that is exactly what was typed is never missed.
    pub found: Vec<FoundKey>,
    /// Whether there were more keys than a search reads.
    pub cut_short: bool,
    /// The groups whose Redis did not answer.
    pub unreachable: Vec<String>,
}

impl KeySearch {
    fn keep_best(&mut self, count: usize) {
        self.found.sort_by(|a, b| {
            (a.likeness, Reverse(a.parked), &a.group, &a.key).cmp(&(b.likeness, Reverse(b.parked), &b.group, &b.key))
        });
        let mut seen = std::collections::HashSet::new();
        self.found.retain(|found| seen.len() < count && seen.insert((found.group.clone(), found.key.clone())));
    }
}

impl Core {
    async fn search_group(
        &self,
        group: &str,
        text: &str,
        count: usize,
        read: &AtomicUsize,
    ) -> Result<KeySearch, Error> {
        let (session, wanted) = (self.session(group), Wanted::new(text));
        let (mut search, mut cursor) = (KeySearch::default(), START.to_owned());
        let found = |key: &str, parked| {
            Some(FoundKey { group: group.into(), key: key.into(), likeness: wanted.likeness(key)?, parked })
        };
        let exact = session.store.limit(LimitId::key(text)).await?;
        search.found.extend(exact.inner.known.then(|| found(text, exact.parked)).flatten());
        loop {
            let (next, page) = session.store.scan_keys(&cursor).await?;
            let so_far = read.fetch_add(page.len().max(1), Ordering::Relaxed);
            let keys = page.iter().filter(|key| key.id.level() == Level::Key);
            search.found.extend(keys.filter_map(|key| found(&key.id.name(), key.parked)));
            search.keep_best(count);
            if next == START || so_far >= KEYS_SEARCHED {
                return Ok(KeySearch { cut_short: next != START, ..search });
            }
            cursor = next;
        }
    }
}

impl Gate {
    /// Up to `count` keys of any group that are `text`, contain it or are close to it.
    #[cfg_attr(not(feature = "cli"), allow(dead_code))]
    pub(crate) async fn search_keys(&self, text: &str, count: usize) -> Result<KeySearch, Error> {
        check_key(text)?;
        let (view, read) = (self.core.read_view().await?, &AtomicUsize::new(0));
        let of_group = |group: String| async move { (self.core.search_group(&group, text, count, read).await, group) };
        let mut searches = stream::iter(view.groups.clone()).map(of_group).buffered(GROUPS_AT_ONCE);
        let mut all = KeySearch::default();
        while let Some(search) = searches.next().await {
            match search {
                (Ok(search), _) => {
                    all.found.extend(search.found);
                    all.cut_short |= search.cut_short;
                    all.keep_best(count);
                }
                (Err(Error::Unavailable(_)), group) => all.unreachable.push(group),
                (Err(error), _) => return Err(error),
            }
        }
        Ok(all)
    }
}

impl Scope {
    /// `None` if its group has jobs or controls for its key, or if it names no key. Otherwise up to three
    /// of the group's keys that may have been meant. A key that its workers cannot have is an error.
    pub(crate) async fn unknown_key(&self) -> Result<Option<Vec<String>>, Error> {
        let target = self.target().await?;
        let Some(key) = &self.key else { return Ok(None) };
        if target.session.store.limit(target.limit()).await?.inner.known {
            return Ok(None);
        }
        self.need_keys(&target).await?;
        let found = self.gate.core.search_group(&target.session.group, key, 3, &AtomicUsize::new(0)).await?.found;
        // Where something fits well, what fits less is only noise.
        let best = found.first().map(|best| best.likeness);
        Ok(Some(found.into_iter().filter(|found| Some(found.likeness) == best).map(|found| found.key).collect()))
    }

    /// A sentence for a person who may have mistyped its key: one that is not known, or that has only
    /// controls and is very like another.
    pub(crate) async fn doubt_about_key(&self) -> Result<Option<String>, Error> {
        let target = self.target().await?;
        let Some(key) = &self.key else { return Ok(None) };
        let status = target.session.store.limit(target.limit()).await?;
        if status.has_jobs() {
            return Ok(None);
        }
        let similar = match self.unknown_key().await? {
            Some(similar) => similar,
            None => {
                let search = self.gate.core.search_group(&target.session.group, key, 4, &AtomicUsize::new(0)).await?;
                let alike = |found: &FoundKey| matches!(found.likeness, Likeness::Same | Likeness::WholePart);
                search.found.into_iter().filter(alike).map(|found| found.key).collect()
            }
        };
        let idle = format!("the key {} is idle: {} has no job with that key", Word(key), Word(&self.name));
        let similar = Vec::from_iter(similar.iter().map(|key| Word(key).to_string())).join(" or ");
        Ok(match similar.is_empty() {
            true => (!status.inner.known).then(|| format!("{idle}.")),
            false => Some(format!("{idle}. Did you mean {similar}?")),
        })
    }

    /// Refuses a key where no job can have one. Jobs may remain from a rule that gave keys.
    pub(crate) async fn need_keys(&self, target: &Target) -> Result<(), Error> {
        if self.key.is_none() {
            return Ok(());
        }
        let (store, workers) = (&target.session.store, target.workers());
        let group = store.status(&target.session.group, &workers).await?;
        if workers.is_empty()
            || !group.workers.iter().all(|worker| worker.inner.keyless)
            || store.limit(target.limit()).await?.lanes.iter().any(|lane| workers.contains(&&*lane.worker))
        {
            return Ok(());
        }
        Err(Error::setting("key", format!("the jobs of {} have no keys, so leave the key out", Word(&self.name))))
    }
}
