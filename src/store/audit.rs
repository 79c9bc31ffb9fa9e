//! The audit of a group's stored state. `lua/read/audit.lua` checks each record; here the
//! records are added up against each other.

use std::collections::BTreeMap;

use super::{
    group::GroupStore,
    ids::{LaneId, SemaphoreId},
    inspect::{Index, PAGE, Question, START},
};
use crate::{Level, link::Failure, types::name::Word};

type Faults = Vec<(SemaphoreId, String)>;
/// A damaged count may be negative.
type KeysPage = (Faults, u64, String, Vec<(LaneId, i64, i64, i64)>, Vec<(SemaphoreId, i64)>);

pub(crate) struct Findings {
    pub faults: Vec<String>,
    /// Whether no call changed the group meanwhile, so that the sums could be compared.
    pub whole: bool,
}

impl GroupStore {
    pub async fn audit(&self, workers: &[&str]) -> Result<Findings, Failure> {
        let ids: Vec<_> = workers.iter().map(|worker| SemaphoreId::worker(worker)).collect();
        let totals = || {
            self.ask::<(Faults, u64)>(Question {
                topic: "audit",
                question: "totals",
                semaphores: &ids,
                ..Question::default()
            })
        };
        let (mut faults, calls_before) = totals().await?.1;

        let (mut lanes, mut key_widths, mut cursor) = (BTreeMap::new(), BTreeMap::new(), START.to_owned());
        loop {
            let question =
                Question { topic: "audit", question: "keys", cursor: &cursor, count: PAGE / 2, ..Question::default() };
            let (found, _, next, counts, widths): KeysPage = self.ask(question).await?.1;
            faults.extend(found);
            lanes.extend(counts.into_iter().map(|(lane, parked, held, width)| (lane, [parked, held, width])));
            key_widths.extend(widths);
            cursor = next;
            if cursor == START {
                break;
            }
        }

        let mut holders: BTreeMap<LaneId, i64> = lanes.keys().map(|lane| (lane.clone(), 0)).collect();
        for (_, lane, ..) in self.holders().await? {
            *holders.entry(lane).or_default() += 1;
        }
        let mut from = 0;
        loop {
            let page = self.records(Index::Ready, from, None).await?;
            let Some(last) = page.last() else { break };
            from = last.score;
            for lane in page.into_iter().filter_map(|ticket| ticket.lane) {
                *holders.entry(lane).or_default() += 1;
            }
        }
        let stored: Vec<(SemaphoreId, i64, i64, i64)> =
            self.ask(Question { topic: "audit", question: "sums", semaphores: &ids, ..Question::default() }).await?.1;

        let whole = totals().await?.1.1 == calls_before;
        if whole {
            let mut expect = |id: &SemaphoreId, what: &str, stored: i64, found: i64| {
                if stored != found {
                    faults.push((id.clone(), format!("{what} is {stored}, but should be {found}")));
                }
            };
            for (lane, found) in &holders {
                let held = lanes.get(lane).map_or(0, |counts| counts[1]);
                expect(&lane.semaphore(Level::Key), "the count of ready and running jobs", held, *found);
            }
            for (id, parked, held, width) in &stored {
                let is_group = id.level() == Level::Group;
                let sum = |field: usize| {
                    lanes
                        .iter()
                        .filter(|(lane, _)| is_group || lane.worker() == id.name())
                        .map(|(_, counts)| counts[field])
                        .sum()
                };
                expect(id, "the parked count", *parked, sum(0));
                expect(id, "the count of ready and running jobs", *held, sum(1));
                expect(id, "the width", *width, if is_group { key_widths.values().sum() } else { sum(2) });
            }
        }
        faults.sort();
        faults.dedup();
        let sentence = |(id, fault): (SemaphoreId, String)| {
            let fault = fault.escape_debug().to_string().replace("\\'", "'");
            match id.level() {
                Level::Group => fault,
                Level::Key => format!("key {}: {fault}", Word(id.name())),
                Level::Worker | Level::NoKey => format!("worker {}: {fault}", Word(id.name())),
            }
        };
        Ok(Findings { faults: faults.into_iter().map(sentence).collect(), whole })
    }
}
