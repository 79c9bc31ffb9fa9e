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
    text::{Key, Likeness, Named, Wanted, Word},
    types::name::check_key,
};

/// A search reads this many keys, and beyond that only the first page of each group.
const KEYS_SEARCHED: usize = 100_000;

const GROUPS_AT_ONCE: usize = 16;

/// A key that a search found.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct FoundKey {
    /// The group that has it.
    pub group: String,
    /// The key.
    pub key: String,
    /// If it is a further key, its name.
    pub per: Option<String>,
    /// How many of its jobs are parked.
    pub parked: u64,
    /// How many of its jobs are set aside.
    pub set_aside: u64,
    likeness: Likeness,
}

/// What [`Gate::search_keys`] found, among the keys that have jobs or controls.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct KeySearch {
    /// The most alike first, and then by largest backlog. A key that is exactly what was typed is never missed.
    pub found: Vec<FoundKey>,
    /// Whether there were more keys than a search reads.
    pub cut_short: bool,
    /// The groups whose Redis did not answer.
    pub unreachable: Vec<String>,
}

/// Why a key may be mistyped. From [`Scope::doubt_about_key`].
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Doubt {
    /// That in words, with the similar keys. It starts in lower case.
    pub sentence: String,
    /// Up to three of the group's keys that may have been meant.
    pub similar: Vec<FoundKey>,
}

impl KeySearch {
    fn keep_best(&mut self, count: usize) {
        self.found.sort_by(|a, b| {
            let names = (&a.group, &a.key, &a.per).cmp(&(&b.group, &b.key, &b.per));
            (a.likeness, Reverse(a.parked)).cmp(&(b.likeness, Reverse(b.parked))).then(names)
        });
        let mut seen = std::collections::HashSet::new();
        self.found.retain(|of| seen.len() < count && seen.insert((of.group.clone(), of.key.clone(), of.per.clone())));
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
        let mut search = self.scan_group(group, text, count, read).await?;
        let ids = Vec::from_iter(search.found.iter().map(|found| LimitId::key_per(found.per.as_deref(), &found.key)));
        if !ids.is_empty() {
            let keys = self.session(group).store.limits(&ids).await?;
            search.found.iter_mut().zip(keys).for_each(|(found, key)| found.set_aside = key.set_aside);
        }
        Ok(search)
    }

    /// The best keys of a group, without their jobs set aside, which a scan does not give.
    async fn scan_group(&self, group: &str, text: &str, count: usize, read: &AtomicUsize) -> Result<KeySearch, Error> {
        let (session, wanted) = (self.session(group), Wanted::new(text));
        let (mut search, mut cursor) = (KeySearch::default(), START.to_owned());
        let found = |limit: &LimitId, parked| {
            let (key, per) = (limit.name(), limit.per().map(Into::into));
            let likeness = wanted.likeness(&key)?;
            Some(FoundKey { group: group.into(), likeness, key: key.into(), per, parked, set_aside: 0 })
        };
        loop {
            let (next, page) = session.store.scan_keys(&cursor).await?;
            let so_far = read.fetch_add(page.len().max(1), Ordering::Relaxed);
            let keys = page.iter().filter(|key| key.id.level() == Level::Key);
            search.found.extend(keys.filter_map(|key| found(&key.id, key.parked)));
            search.keep_best(count);
            if next == START {
                return Ok(search);
            }
            if so_far >= KEYS_SEARCHED {
                break;
            }
            cursor = next;
        }
        let further = self.group_status(&self.view.load_full(), group).await?.further_keys;
        for per in further.iter().map(|per| Some(per.as_str())).chain([None]) {
            let id = LimitId::key_per(per, text);
            let exact = session.store.limit(id.clone()).await?;
            search.found.extend(found(&id, exact.parked).filter(|_| exact.is_known()));
        }
        search.keep_best(count);
        Ok(KeySearch { cut_short: true, ..search })
    }
}

impl Gate {
    /// Up to `count` keys of any group that are `text`, contain it or are close to it, in any case. It reads
    /// the names of up to about 100,000 keys, a page at a time. Dropping the future has no effect.
    pub async fn search_keys(&self, text: &str, count: usize) -> Result<KeySearch, Error> {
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
    /// For a person who may have mistyped its key: one that is not [known](crate::ScopeStatus::is_known), or that has
    /// no jobs and is very like another. It searches the group's keys. A key that its workers cannot have is an error.
    ///
    /// Dropping the future has no effect.
    pub async fn doubt_about_key(&self) -> Result<Option<Doubt>, Error> {
        let target = self.target().await?;
        let Some(key) = &self.key else { return Ok(None) };
        let status = target.session.store.limit(target.limit()).await?;
        if status.has_jobs() || status.set_aside > 0 {
            return Ok(None);
        }
        if !status.is_known() {
            self.need_keys(&target).await?;
        }
        let mut similar = self.gate.core.search_group(&target.session.group, key, 4, &AtomicUsize::new(0)).await?.found;
        similar.retain(|found| (&found.key, &found.per) != (key, &self.per));
        // Where something fits well, what fits less is only noise.
        let least =
            if status.is_known() { Some(Likeness::WholePart) } else { similar.first().map(|best| best.likeness) };
        similar.retain(|found| Some(found.likeness) <= least);
        similar.truncate(3);
        let typed = Key { per: self.per.as_deref(), key };
        let idle = format!("the key {typed} is idle: {} has no job with that key", Word(&self.name));
        let as_typed = |found: &FoundKey| {
            let named = Named { name: &self.name, key: Some(&found.key), per: found.per.as_deref() };
            let without = if found.per.is_none() && self.per.is_some() { " without --per" } else { "" };
            format!("{}{}{without}", Word(&found.key), named.per_option())
        };
        let sentence = match &similar[..] {
            [] if status.is_known() => return Ok(None),
            [] => format!("{idle}."),
            _ => format!("{idle}. Did you mean {}?", Vec::from_iter(similar.iter().map(as_typed)).join(" or ")),
        };
        Ok(Some(Doubt { sentence, similar }))
    }

    /// Refuses a key where no job can have one. Jobs may remain from a rule that gave keys.
    pub(crate) async fn need_keys(&self, target: &Target) -> Result<(), Error> {
        if self.key.is_none() {
            return Ok(());
        }
        let (store, workers) = (&target.session.store, target.workers());
        let group = store.status(&target.session.group, &workers).await?;
        let is_declared = match &self.per {
            Some(per) => group.further_keys.contains(per),
            None => !group.workers.iter().all(|worker| worker.inner.keyless),
        };
        if workers.is_empty()
            || is_declared
            || store.limit(target.limit()).await?.lanes.iter().any(|lane| workers.contains(&&*lane.worker))
        {
            return Ok(());
        }
        let name = Word(&self.name);
        let further = Vec::from_iter(group.further_keys.iter().map(|per| Word(per).to_string())).join(" or ");
        let problem = match (&self.per, further.is_empty()) {
            (None, true) => format!("the jobs of {name} have no keys, so leave the key out"),
            (None, false) => format!("the jobs of {name} have only further keys, so say which it is: {further}"),
            (Some(_), true) => format!("the jobs of {name} have no further keys"),
            (Some(per), false) => format!("the jobs of {name} have no further key named {}, only {further}", Word(per)),
        };
        Err(Error::setting("key", problem))
    }
}
