//! A circular log with one writer. A lane's timeline, finished spans and rows are each such a log.
//!
//! A log is made of *units* of a fixed number of words. A *position* counts units since the lane was
//! made, and never wraps. The writer stores a unit at the position `end`, and then advances `end`.
//! Before it stores more than one unit at once, it sets `claim` to where they will end. So only the
//! units before `max(claim, end + 1) - capacity` can have been overwritten.

use std::ops::Range;

use super::{Lane, LaneWord};
use crate::atomic::Ordering::{Acquire, Relaxed};
use crate::atomic::{AtomicU64, acquire, fence};
use crate::extension::BadExtension;
use crate::heap::{BLOCK_WORDS, Image, damaged};
use crate::lapping::Leads;
use crate::mapping::WORD;

/// How many words are copied between loads of the cursors. Each load takes that cache line from the
/// writer.
const WORDS_PER_LAP_CHECK: u64 = 3072;
/// How many words a snapshot copies before it stops to write them out. They take 3 MiB.
const WORDS_PER_PIECE: u64 = 128 * WORDS_PER_LAP_CHECK;

/// A reader's view of a log.
#[derive(Debug, Clone, Copy)]
pub struct Log<'a> {
    end: &'a AtomicU64,
    claim: &'a AtomicU64,
    words: &'a [AtomicU64],
    unit: usize,
    /// Whether a unit can be all zeroes, as only a row can.
    may_hold_zeroes: bool,
    /// The indexes in the heap of `end` and of the first word.
    places: (usize, usize),
}

impl<'a> Lane<'a> {
    /// Returns the log that the word `link` leads to, or `None` if the lane has no such log. The
    /// word after the link holds the log's capacity.
    pub(super) fn log(
        &self,
        link: LaneWord,
        end: LaneWord,
        unit: usize,
    ) -> Result<Option<Log<'a>>, BadExtension> {
        let block = self.load(link);
        let capacity = self.header.0[link as usize + 1].load(Relaxed);
        if block == 0 {
            return Ok(None);
        }
        if capacity < 2 {
            return Err(damaged(format!("has a log of {capacity} units at block {block}")));
        }
        let words =
            self.heap.checked_words(block, capacity.saturating_mul(unit as u64), "a log")?;
        Ok(Some(Log {
            end: self.header.word(end),
            claim: self.header.claim(end),
            words,
            unit,
            may_hold_zeroes: matches!(link, LaneWord::Rows),
            places: (self.place_of(end), block as usize * BLOCK_WORDS),
        }))
    }
}

impl Log<'_> {
    /// Returns the number of units that there is room for. The log holds one fewer.
    pub fn capacity(&self) -> u64 {
        (self.words.len() / self.unit) as u64
    }

    /// Returns the indexes in the heap of the log's words.
    pub(super) fn extent(&self) -> Range<usize> {
        self.places.1..self.places.1 + self.words.len()
    }

    /// Returns the position after the newest whole unit.
    pub fn end(&self) -> u64 {
        // Acquire: pairs with the writer's release of `end`, and shows the units before it.
        acquire(self.end)
    }

    /// Returns the oldest position that the writer has not begun to overwrite.
    pub fn oldest(&self) -> u64 {
        let next = self.end.load(Relaxed).saturating_add(1);
        self.claim.load(Relaxed).max(next).saturating_sub(self.capacity())
    }

    /// Returns the offsets in the heap of the bytes that have ever been written.
    pub(crate) fn written(&self) -> Range<u64> {
        let start = self.places.1 as u64 * WORD;
        start..start + self.end().min(self.capacity()) * self.unit as u64 * WORD
    }

    /// Replaces `copy` with up to `max` whole units, and returns the position of the first. That
    /// position is `from`, unless the writer has overwritten `from`.
    pub fn copy(&self, from: u64, max: u64, copy: &mut Vec<u64>) -> u64 {
        self.retry_if_lapped(from, max, |units| self.copy_intact(units.start, units.end, copy))
            .start
    }

    /// Offers `try_copy` ever newer ranges of up to `max` units, until it succeeds. Returns that range.
    fn retry_if_lapped(
        &self,
        from: u64,
        max: u64,
        mut try_copy: impl FnMut(Range<u64>) -> bool,
    ) -> Range<u64> {
        let mut lead = 0;
        let mut leads = Leads::new(self.capacity());
        loop {
            let end = self.end();
            let start = from.max(self.oldest().saturating_add(lead).min(end));
            let units = start..end.min(start.saturating_add(max));
            if try_copy(units.clone()) {
                return units;
            }
            lead = leads.advance();
        }
    }

    /// Copies the units from `start` up to `end`. Returns `false` if the writer may have changed one
    /// of them during the copy, or if some of them were never written.
    fn copy_intact(&self, mut start: u64, end: u64, copy: &mut Vec<u64>) -> bool {
        copy.clear();
        while start < end {
            let index = start % self.capacity();
            let units = (end - start).min(self.capacity() - index);
            let units = units.min(WORDS_PER_LAP_CHECK / self.unit as u64);
            let words = &self.words[index as usize * self.unit..][..units as usize * self.unit];
            copy.extend(words.iter().map(|word| word.load(Relaxed)));
            // Acquire: pairs with the writer's release fence before it stores a unit. If the copy
            // saw any of a later lap's stores, `oldest` sees that lap's cursors.
            fence(Acquire);
            if self.oldest() > start {
                return false;
            }
            // Damaged cursors can cover gigabytes of a hole, which a sparse file gets for nothing.
            let is_hole = words.len() as u64 == WORDS_PER_LAP_CHECK
                && copy[copy.len() - words.len()..].iter().all(|&word| word == 0);
            if is_hole && !self.may_hold_zeroes {
                return false;
            }
            start += units;
        }
        true
    }

    /// Copies the newest units, with cursors that show only those units. Returns their end.
    pub(super) fn copy_into(&self, image: &mut Image) -> u64 {
        let piece = WORDS_PER_PIECE / self.unit as u64;
        // The pages are touched first. Page faults would slow the copy, which must outrun the writer.
        let mut copy = vec![1; self.capacity().min(self.end()).min(piece) as usize * self.unit];
        let Range { start, end } = self.retry_if_lapped(0, u64::MAX, |units| {
            for from in units.clone().step_by(piece as usize) {
                if !self.copy_intact(from, units.end.min(from.saturating_add(piece)), &mut copy) {
                    return false;
                }
                let index = (from % self.capacity()) as usize * self.unit;
                let (to_end, wrapped) = copy.split_at(copy.len().min(self.words.len() - index));
                image.put(self.places.1 + index, to_end);
                image.put(self.places.1, wrapped);
            }
            true
        });
        let claim = if start == 0 { 0 } else { start.saturating_add(self.capacity()) };
        image.put(self.places.0, &[end, claim]);
        // The part of the log that is still unused must lie within the image too.
        image.put(self.places.1 + self.words.len(), &[]);
        end
    }
}
