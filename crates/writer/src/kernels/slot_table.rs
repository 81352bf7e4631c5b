//! Gives records their slots in one of the heap's [tables](ringtap_core::slots).
//!
//! Slots are used in turn, so the table holds the newest records. A slot is passed over for as long as
//! its record is open.

use ringtap_core::atomic::AtomicU64;
use ringtap_core::atomic::Ordering::{Acquire, Relaxed, Release};
use ringtap_core::heap::{BLOCK, HeapWord};
use ringtap_core::slots::Words;

use crate::lanes::Lanes;

/// The counts here guard no other data.
#[derive(Debug)]
pub(super) struct SlotTable {
    first_block: u64,
    /// 1 for each slot whose record is open. It is private, because the file can be changed.
    is_taken: Box<[AtomicU64]>,
    open: AtomicU64,
    next_index: AtomicU64,
    next_number: AtomicU64,
}

/// The slot of an open record.
#[derive(Debug, Clone, Copy)]
pub(super) struct Ticket {
    index: usize,
    /// How many records were given a slot before this one.
    pub(super) number: u64,
}

impl SlotTable {
    /// Makes a table, and stores its block in `link`. `len` is a power of two. Returns `None` if there
    /// is no room.
    pub(super) fn new(lanes: &Lanes, link: HeapWord, len: usize) -> Option<Self> {
        let block = lanes.take_for_name((1 + len as u64) * BLOCK, false)?;
        let [count] = lanes.heap().block(block)?;
        count.store(len as u64, Relaxed);
        // Release: pairs with the acquire in `heap::follow`, and shows the number of slots.
        lanes.heap()[link].store(block, Release);
        Some(Self {
            first_block: block + 1,
            is_taken: (0..len).map(|_| AtomicU64::new(0)).collect(),
            open: AtomicU64::new(0),
            next_index: AtomicU64::new(0),
            next_number: AtomicU64::new(0),
        })
    }

    /// Takes a slot. Returns `None` if half of the slots are open. The other half stays for finished
    /// records, which also keeps the search short.
    #[inline]
    pub(super) fn take(&self) -> Option<Ticket> {
        let len = self.is_taken.len();
        let admit = |open: u64| (open < len as u64 / 2).then_some(open + 1);
        self.open.fetch_update(Relaxed, Relaxed, admit).ok()?;
        let index = loop {
            let index = self.next_index.fetch_add(1, Relaxed) as usize & (len - 1);
            // Acquire: pairs with the release in `free`, so this thread's stores come after that one's.
            if self.is_taken[index].swap(1, Acquire) == 0 {
                break index;
            }
        };
        Some(Ticket { index, number: self.next_number.fetch_add(1, Relaxed) })
    }

    #[inline]
    pub(super) fn words<'a>(&self, lanes: &'a Lanes, ticket: Ticket) -> Option<&'a Words> {
        lanes.heap().block(self.first_block + ticket.index as u64)
    }

    #[inline]
    pub(super) fn free(&self, ticket: Ticket) {
        // Release: pairs with the acquire in `take`.
        self.is_taken[ticket.index].store(0, Release);
        self.open.fetch_sub(1, Relaxed);
    }

    #[cfg(all(test, ringtap_loom))]
    pub(super) fn numbered(&self) -> u64 {
        self.next_number.load(Relaxed)
    }
}
