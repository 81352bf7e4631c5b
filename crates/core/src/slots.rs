//! A table of slots in the [heap](crate::heap), which holds the open and the newest finished records of
//! one kind. Collectives have such a table, and so do the executions on devices.
//!
//! ```text
//! 8 words      the number of slots
//! each slot    the state, and then 7 words of the record
//! ```
//!
//! A state is the record's number above a status of 8 bits, or 0 while the slot is changing. One thread
//! at a time writes a slot, from the start of its record to the end.

use crate::atomic::Ordering::{Acquire, Relaxed, Release};
use crate::atomic::{AtomicU64, acquire, fence};
use crate::extension::BadExtension;
use crate::heap::{BLOCK_WORDS, Heap, HeapWord, Image, damaged, follow, load_all};

/// The most slots in a table.
pub const MAX_SLOTS: u64 = 1 << 20;
/// The words in a slot.
pub const SLOT_WORDS: usize = BLOCK_WORDS;

const READ_ATTEMPTS: usize = 8;
const STATUS_BITS: u32 = 8;

/// The words of a slot.
pub type Words = [AtomicU64; SLOT_WORDS];

/// Replaces a slot's record. `record` has the words that follow the state.
#[inline]
pub(crate) fn fill([state, words @ ..]: &Words, number: u64, status: u8, record: &[u64]) {
    state.store(0, Relaxed);
    // Release: pairs with the acquire fence in `copy`. A reader that has copied any of the stores below
    // sees that the state has changed.
    fence(Release);
    for (word, value) in words.iter().zip(record) {
        word.store(*value, Relaxed);
    }
    set_status(state, number, status);
}

/// Changes the status of the record with this number, which [`fill`] put in the slot.
#[inline]
pub(crate) fn set_status(state: &AtomicU64, number: u64, status: u8) {
    // Release: pairs with the first acquire in `copy`, and shows the other words.
    state.store(number << STATUS_BITS | status as u64, Release);
}

/// Returns a slot's status, for a caller that reads nothing else from a slot with another status.
pub(crate) fn status([state, ..]: &Words) -> u8 {
    state.load(Relaxed) as u8
}

/// Returns the number and the status in a state.
pub(crate) fn split(state: u64) -> (u64, u8) {
    (state >> STATUS_BITS, state as u8)
}

/// Copies a slot. The copy is zeroes if the slot kept changing.
pub(crate) fn copy(slot: &Words) -> [u64; SLOT_WORDS] {
    for _ in 0..READ_ATTEMPTS {
        // Acquire: pairs with the release in `set_status`.
        let state = acquire(&slot[0]);
        let mut words = load_all(slot);
        // A state of 0 comes back with each reuse, so a load between two zeroes proves nothing.
        words[0] = state;
        // Acquire: pairs with the release fence in `fill`.
        fence(Acquire);
        if slot[0].load(Relaxed) == state {
            return words;
        }
    }
    [0; SLOT_WORDS]
}

/// A view of a table. If the heap has none, the block is 0 and there are no slots.
pub(crate) struct Table<'a> {
    link: HeapWord,
    block: u64,
    pub(crate) slots: &'a [Words],
}

impl<'a> Table<'a> {
    /// Follows `link` to a table of `what`.
    pub(crate) fn at(heap: &Heap<'a>, link: HeapWord, what: &str) -> Result<Self, BadExtension> {
        let block = follow(&heap[link]);
        if block == 0 {
            return Ok(Self { link, block, slots: &[] });
        }
        let name = format!("the {what}");
        let [slots] = heap.checked(block, &name)?;
        let slots = slots.load(Relaxed);
        if slots > MAX_SLOTS {
            return Err(damaged(format!("has a table of {slots} {what}")));
        }
        let words = heap.checked_words(block + 1, slots * SLOT_WORDS as u64, &name)?;
        Ok(Self { link, block, slots: words.as_chunks().0 })
    }

    /// Copies the table and the link to it, for a snapshot.
    pub(crate) fn copy_into(&self, image: &mut Image) {
        if self.block != 0 {
            image.put_block(self.block, &[self.slots.len() as u64]);
        }
        for (words, block) in self.slots.iter().zip(self.block + 1..) {
            image.put_block(block, &copy(words));
        }
        image.put(self.link as usize, &[self.block]);
    }
}
