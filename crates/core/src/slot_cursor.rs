//! Follows a table of [slots], and finds each record once, when it has ended.
//!
//! Records end in any order, so a position is a set of their numbers. A writer uses the slots in turn, so
//! a cursor first looks only at the open records and after the newest one. If the numbers that it finds
//! there have a gap, it searches the whole table.

use crate::atomic::Ordering::Relaxed;
use crate::slots::{self, Words};

/// After this many slots in a row without a new record, a quick search stops.
const LOOKAHEAD: usize = 16;
/// How many slots, spread over the table, a quick search also checks.
const PROBES: usize = 64;

/// Which of a table's records a reader is done with.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct SlotPosition {
    /// The number after the highest that has been seen.
    pub next: u64,
    /// The lower numbers whose records were open, or had yet to be stored. They are in ascending ranges, each
    /// of which is its first number and the number after its last.
    pub pending: Vec<(u64, u64)>,
}

impl SlotPosition {
    /// Returns whether the record with this number is still to be read.
    pub fn awaits(&self, number: u64) -> bool {
        let range = || self.pending.get(self.pending.partition_point(|it| it.1 <= number));
        number >= self.next || range().is_some_and(|it| it.0 <= number)
    }

    /// Returns how many records were found ended, or were overwritten first.
    pub fn settled(&self) -> u64 {
        let lengths = self.pending.iter().map(|&(first, end)| end.saturating_sub(first));
        lengths.fold(self.next, u64::saturating_sub)
    }
}

/// The slots of a table, and how to tell its open records.
#[derive(Debug, Clone, Copy)]
pub struct SlotView<'a> {
    pub(crate) slots: &'a [Words],
    pub(crate) is_open: fn(&Words) -> bool,
}

impl<'a> SlotView<'a> {
    /// A table with no slots.
    pub const EMPTY: Self = Self { slots: &[], is_open: |_| false };

    /// Returns the number of slots.
    pub fn capacity(&self) -> usize {
        self.slots.len()
    }

    /// Returns each slot whose record is still to be read from `position`.
    pub fn awaited(self, position: &SlotPosition) -> impl Iterator<Item = &'a Words> {
        let is_awaited = |words: &&Words| number_in(words).is_some_and(|it| position.awaits(it));
        self.slots.iter().filter(is_awaited)
    }

    /// Returns the number and the index of each of these slots that has a record.
    fn numbered(&self, indexes: impl Iterator<Item = usize>) -> impl Iterator<Item = (u64, usize)> {
        indexes.filter_map(|index| Some((number_in(self.slots.get(index)?)?, index)))
    }
}

fn number_in([state, ..]: &Words) -> Option<u64> {
    // Relaxed: the number only chooses a slot. `slots::copy` then reads the record.
    let (number, status) = slots::split(state.load(Relaxed));
    (status != 0).then_some(number)
}

/// A reader's place in a table.
#[derive(Debug, Clone, Default)]
pub struct SlotCursor {
    position: SlotPosition,
    /// The index of the slot after the newest record's. It is `None` if the next search must be full.
    next_index: Option<usize>,
    open_indexes: Vec<usize>,
}

impl SlotCursor {
    /// Creates a cursor that goes on from `position`.
    pub fn new(position: SlotPosition) -> Self {
        Self { position, ..Self::default() }
    }

    /// Returns how far the cursor has read.
    pub fn position(&self) -> &SlotPosition {
        &self.position
    }

    /// Makes the next search cover the whole table. Threads that race for slots can hide a few records
    /// from a quick search.
    pub fn search_fully_next(&mut self) {
        self.next_index = None;
    }

    /// Returns the number and the slot of each record that has ended since the last call, in the order of
    /// the numbers. The writer may reuse a slot at any time, so the caller must check its copy's number.
    ///
    /// With `may_wait`, a recent number that no slot has is looked for again by the next call.
    pub fn advance<'a>(&mut self, table: SlotView<'a>, may_wait: bool) -> Vec<(u64, &'a Words)> {
        let found = self.search_quickly(table).unwrap_or_else(|| self.search_fully(table));
        let next = self.next_after(&found);
        let mut pending = Vec::new();
        if may_wait && !self.is_complete(&found) {
            // At most half of the slots are open, so a record is replaced only after that many others.
            let recent = next.saturating_sub(table.capacity() as u64 / 2)..next;
            let is_unseen = |number: &u64| found.binary_search_by_key(number, |it| it.0).is_err();
            pending.extend(recent.filter(|&it| self.position.awaits(it)).filter(is_unseen));
        }
        if let Some(&(_, index)) = found.last().filter(|_| next > self.position.next) {
            self.next_index = Some(index + 1);
        }
        let mut ended = Vec::new();
        self.open_indexes.clear();
        for (number, index) in found {
            if (table.is_open)(&table.slots[index]) {
                self.open_indexes.push(index);
                pending.push(number);
            } else {
                ended.push((number, &table.slots[index]));
            }
        }
        self.position = SlotPosition { next, pending: to_ranges(pending) };
        ended
    }

    /// Returns the number and the index of each awaited record, or `None` if some may be elsewhere.
    fn search_quickly(&self, table: SlotView) -> Option<Vec<(u64, usize)>> {
        let start = self.next_index?;
        let len = table.capacity();
        let awaited = |&(number, _): &(u64, usize)| self.position.awaits(number);
        let open = table.numbered(self.open_indexes.iter().copied());
        let mut found = Vec::from_iter(open.filter(awaited));
        let mut misses = 0;
        for index in (start..start + len).map(|index| index % len) {
            match number_in(&table.slots[index]).map(|number| (number, index)).filter(awaited) {
                Some(slot) => {
                    found.push(slot);
                    misses = 0;
                }
                None if misses == LOOKAHEAD => break,
                None => misses += 1,
            }
        }
        let found = in_order(found);
        let next = self.next_after(&found);
        let mut probes = table.numbered((0..len).step_by(len.div_ceil(PROBES).max(1)));
        (self.is_complete(&found) && probes.all(|(number, _)| number < next)).then_some(found)
    }

    fn search_fully(&mut self, table: SlotView) -> Vec<(u64, usize)> {
        let all = || table.numbered(0..table.capacity());
        // Later records are left for the next search. If they were taken, the numbers that the writer has
        // meanwhile put behind the search would seem to be lost.
        let newest = all().max();
        self.next_index = Some(newest.map_or(0, |(_, index)| index + 1));
        let Some((highest, _)) = newest else { return Vec::new() };
        let is_wanted = |number| number <= highest && self.position.awaits(number);
        in_order(all().filter(|&(number, _)| is_wanted(number)).collect())
    }

    fn next_after(&self, found: &[(u64, usize)]) -> u64 {
        found.last().map_or(0, |(number, _)| number + 1).max(self.position.next)
    }

    /// Returns whether `found` has every awaited number up to its highest.
    fn is_complete(&self, found: &[(u64, usize)]) -> bool {
        found.len() as u64 == self.next_after(found) - self.position.settled()
    }
}

fn in_order(mut found: Vec<(u64, usize)>) -> Vec<(u64, usize)> {
    found.sort_unstable();
    found.dedup_by_key(|(number, _)| *number);
    found
}

fn to_ranges(mut numbers: Vec<u64>) -> Vec<(u64, u64)> {
    numbers.sort_unstable();
    let runs = numbers.chunk_by(|first, second| second - first == 1);
    runs.map(|run| (run[0], run[0] + run.len() as u64)).collect()
}
