//! The slots that the calling thread may fill with rows before it has to check anything else.
//!
//! The window is a thread-local of raw pointers. Reaching the same words through the ring and the
//! lane takes five dependent loads, which made an emit slower than a plain SPSC push.
#![allow(unsafe_code)]

use std::cell::Cell;
use std::ptr;

use ringtap_core::atomic::AtomicU64;
use ringtap_core::lanes::LaneWord;
use ringtap_core::lanes::rows::ROW_WORDS;
use ringtap_core::shared::Slot;

use super::thread::Busy;
use super::{Lane, Lanes};

#[derive(Clone, Copy)]
struct Window {
    /// The key of the ring that the pointers lead into, or 0.
    key: u64,
    end: *const AtomicU64,
    slots: *const [AtomicU64; ROW_WORDS],
    /// The position of the first slot, and the number of slots.
    position: u64,
    len: u64,
}

thread_local! {
    /// It is used only under the busy mark, so a signal handler never finds it half changed.
    static WINDOW: Cell<Window> =
        const { Cell::new(Window { key: 0, end: ptr::null(), slots: ptr::null(), position: 0, len: 0 }) };
}

impl Lane<'_> {
    /// Makes the `len` slots at the place `start` this thread's window. The first is for the row at
    /// `position`. The thread must be marked as busy.
    pub(super) fn set_row_window(&self, start: usize, position: u64, len: u64) {
        let words = self.heap().words().get(start..).unwrap_or_default();
        let slots = words.as_chunks().0.get(..len as usize);
        let (Some(header), Some(slots)) = (self.header(), slots) else { return };
        let end = header.word(LaneWord::RowsEnd);
        WINDOW.set(Window { key: self.lanes.key, end, slots: slots.as_ptr(), position, len });
    }
}

impl Lanes {
    /// Returns the end of the calling thread's rows, its value, and the slot for the row at that
    /// position. Returns `None` if that slot is not in the thread's window.
    #[inline(always)]
    pub(super) fn next_in_row_window(&self, _: &Busy) -> Option<(&AtomicU64, u64, &Slot)> {
        let window = WINDOW.get();
        if window.key != self.key {
            return None;
        }
        // SAFETY: no other ring has ever had this key, so `set_row_window` took the pointer from a
        // reference into this ring's heap, which lives as long as `self`.
        let end = unsafe { &*window.end };
        let position = end.load(ringtap_core::atomic::Ordering::Relaxed);
        let index = position.wrapping_sub(window.position);
        // SAFETY: as for `end`, and `slots` was a slice of `len` slots.
        let slot = (index < window.len).then(|| unsafe { &*window.slots.add(index as usize) })?;
        Some((end, position, Slot::of_words(slot)))
    }
}
