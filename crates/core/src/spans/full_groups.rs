//! Remembers which open slots are taken, so that a span's start does not search a full table.

use std::ops::Range;

use crate::atomic::Ordering::{Relaxed, SeqCst};
use crate::atomic::{AtomicU64, fence};

/// With this many slots in a group, one word covers a table of the default size.
const GROUP_SLOTS: usize = 32;
const WORD_BITS: usize = u64::BITS as usize;

/// One bit for each group of open slots. A search that finds the group full sets the bit, and
/// freeing one of the group's slots clears it.
///
/// The bits are in the writer's private memory, and change only while a group is full.
#[derive(Debug)]
pub struct FullGroups {
    bits: Box<[AtomicU64]>,
    slots: usize,
}

impl FullGroups {
    pub(super) fn new(slots: usize) -> Self {
        let groups = slots.div_ceil(GROUP_SLOTS);
        // The last word's spare bits stay set.
        let word = |first: usize| u64::MAX.unbounded_shl((groups - first).min(WORD_BITS) as u32);
        Self { bits: (0..groups).step_by(WORD_BITS).map(word).map(AtomicU64::new).collect(), slots }
    }

    /// Calls `try_claim` for the slots that may be free, starting near `hint`, until it succeeds.
    /// Returns that slot.
    #[inline(never)]
    pub(super) fn search(&self, hint: usize, try_claim: impl Fn(usize) -> bool) -> Option<usize> {
        let start = hint.checked_rem(self.slots)?;
        let first_word = start / GROUP_SLOTS / WORD_BITS;
        let first_bit = start / GROUP_SLOTS % WORD_BITS;
        for word in (first_word..self.bits.len()).chain(0..first_word) {
            // Relaxed: the bits guard no data. `try_claim` decides who owns a slot.
            let mut with_room = (!self.bits[word].load(Relaxed)).rotate_right(first_bit as u32);
            while with_room != 0 {
                let bit = (with_room.trailing_zeros() as usize + first_bit) % WORD_BITS;
                if let Some(slot) = self.search_group(word * WORD_BITS + bit, start, &try_claim) {
                    return Some(slot);
                }
                with_room &= with_room - 1;
            }
        }
        None
    }

    fn search_group(
        &self,
        group: usize,
        start: usize,
        try_claim: impl Fn(usize) -> bool,
    ) -> Option<usize> {
        let slots = self.slots_of(group);
        let start = if slots.contains(&start) { start } else { slots.start };
        let claim = || (start..slots.end).chain(slots.start..start).find(|&slot| try_claim(slot));
        claim().or_else(|| {
            let (word, bit) = self.bit_of(group)?;
            word.fetch_or(bit, Relaxed);
            // SeqCst: pairs with the fence in `note_freed`. If a slot was freed during the first
            // search, either its thread sees the bit and clears it, or this search sees the slot.
            fence(SeqCst);
            let slot = claim()?;
            word.fetch_and(!bit, Relaxed);
            Some(slot)
        })
    }

    /// Call it after `slot` has been freed.
    #[inline]
    pub(super) fn note_freed(&self, slot: usize) {
        let Some((word, bit)) = self.bit_of(slot / GROUP_SLOTS) else { return };
        // SeqCst: pairs with the fence in `search_group`.
        fence(SeqCst);
        if word.load(Relaxed) & bit != 0 {
            word.fetch_and(!bit, Relaxed);
        }
    }

    fn slots_of(&self, group: usize) -> Range<usize> {
        group * GROUP_SLOTS..self.slots.min((group + 1) * GROUP_SLOTS)
    }

    #[inline]
    fn bit_of(&self, group: usize) -> Option<(&AtomicU64, u64)> {
        Some((self.bits.get(group / WORD_BITS)?, 1 << (group % WORD_BITS)))
    }
}

#[cfg(all(test, not(ringtap_loom)))]
mod tests {
    use std::cell::Cell;

    use super::*;

    struct Table {
        is_taken: Vec<Cell<bool>>,
        full: FullGroups,
    }

    impl Table {
        /// Returns the slot that a search gets, and how many slots it tried.
        fn claim(&self, hint: usize) -> (Option<usize>, usize) {
            let tries = Cell::new(0);
            let slot = self.full.search(hint, |slot| {
                tries.set(tries.get() + 1);
                !self.is_taken[slot].replace(true)
            });
            (slot, tries.get())
        }
    }

    #[test]
    fn every_slot_is_found_and_a_full_table_is_not_searched() {
        for slots in [0, 1, 33, 2048, 2049, 5000] {
            let table =
                Table { is_taken: vec![Cell::new(false); slots], full: FullGroups::new(slots) };
            for turn in 0..slots {
                assert!(table.claim(turn * 7919).0.is_some(), "slot {turn} of {slots}");
            }
            assert_eq!(table.claim(0).0, None);
            assert_eq!(table.claim(usize::MAX), (None, 0));
            for freed in (0..slots).step_by(31) {
                table.is_taken[freed].set(false);
                table.full.note_freed(freed);
                let (slot, tries) = table.claim(freed * 7919);
                assert!(slot == Some(freed) && tries <= GROUP_SLOTS, "{slot:?} in {tries} tries");
                let (slot, tries) = table.claim(freed);
                assert!(slot.is_none() && tries <= 2 * GROUP_SLOTS, "{slot:?} in {tries} tries");
                assert_eq!(table.claim(freed), (None, 0));
            }
        }
    }
}
