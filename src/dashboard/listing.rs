//! A list of which a page shows the first few, and which has pages of its own for the rest.

use super::place::{List, Pager, Place};
use crate::Change;

/// How many items a list has on a page of its own.
const MANY: u32 = 50;

/// The part of a list that a page shows.
#[derive(Clone)]
pub(super) struct Window {
    /// The list's own page.
    own: Place,
    is_alone: bool,
    pub skip: usize,
    count: u32,
}

pub(super) struct Listing<T> {
    pub items: Vec<T>,
    pub pager: Pager,
}

impl Window {
    /// Of a list whose own first page is `first`, on the page `here`, which shows `few` if it is about something else.
    pub fn new(here: &Place, first: Place, few: u32) -> Self {
        let is_alone = (here.state, here.list) == (first.state, first.list);
        let (skip, count) = if is_alone { (here.skip, MANY) } else { (0, few) };
        Self { own: Place { skip, ..first }, is_alone, skip: skip as usize, count }
    }

    pub fn of_changes(here: &Place) -> Self {
        Self::new(here, here.listing(List::Changes), 12)
    }

    pub fn is_alone(&self) -> bool {
        self.is_alone
    }

    /// How many items to read: one more than are shown, to see whether the list goes on.
    pub fn wanted(&self) -> usize {
        self.count as usize + 1
    }

    /// `items` is what was read, after those that are skipped.
    pub fn fill<T>(&self, mut items: Vec<T>) -> Listing<T> {
        let pager = match items.len() >= self.wanted() {
            true if !self.is_alone => Pager { previous: None, next: Some(self.own.link()) },
            more => Pager::new(&self.own, self.count, more),
        };
        items.truncate(self.count as usize);
        Listing { items, pager }
    }

    /// The record of changes cannot be skipped into, so `all` is from its start.
    pub fn cut(&self, all: &[Change]) -> Listing<Change> {
        self.fill(all.iter().skip(self.skip).take(self.wanted()).cloned().collect())
    }
}
