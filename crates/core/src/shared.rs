//! The parts of a ringtap ring that the writer and its readers share: cursors, slots and control
//! words.
#![allow(unsafe_code)]

use std::any::Any;
use std::ptr::NonNull;
use std::sync::Arc;

use ringtap_model::{Event, Mode};

use crate::atomic::{AtomicU64, Ordering, acquire};
use crate::control::Control;
use crate::extension::Extension;
use crate::mapping::Mapping;
use crate::stamp::Stamp;
use crate::{Layout, event, machine};

/// The first two words of the header. They are the only cursors that NIXL's readers use.
#[derive(Debug, Default)]
#[repr(C)]
pub struct Cursors {
    /// Stored by the writer, once every slot before it is committed.
    pub write_pos: AtomicU64,
    /// Stored by the consumer in drop mode, and by the writer in overwrite mode.
    pub read_pos: AtomicU64,
}

/// An [`Event`] in shared memory. Word 4 holds the end of the name and the [`Stamp`].
#[derive(Debug, Default)]
#[repr(C)]
pub struct Slot {
    words: [AtomicU64; 6],
}

const STAMP_WORD: usize = 4;

pin_layout!(Cursors, size 16, align 8, { write_pos: 0, read_pos: 8 });
pin_layout!(Slot, size size_of::<Event>(), align 8, { words: 0 });

impl Slot {
    /// Views six words of a lane as a slot.
    #[inline(always)]
    pub fn of_words(words: &[AtomicU64; 6]) -> &Self {
        // SAFETY: a `Slot` is `repr(C)`, and its only field has this type.
        unsafe { &*std::ptr::from_ref(words).cast() }
    }

    /// Stores the whole of `event`, with no stamp. A lane's cursor makes it visible.
    #[inline(always)]
    pub fn store(&self, event: &Event) {
        machine::store_six(&self.words, &bytemuck::cast(*event));
    }

    /// Stores every word of `event` except the one that holds the stamp.
    #[inline(always)]
    pub fn fill(&self, event: &Event) {
        let words: [u64; 6] = bytemuck::cast(*event);
        // Made visible by `seal`.
        machine::store_first_four(&self.words, &words);
        self.words[5].store(words[5], Ordering::Relaxed);
    }

    /// Prefetches the cache line that the writer will reach about twenty events from now.
    #[inline(always)]
    pub fn prefetch_for_writing(&self) {
        machine::prefetch_for_writing(self.words.as_ptr().wrapping_byte_add(1024).cast());
    }

    /// Prefetches the slot that is `ahead` slots further on in memory. The processor's own
    /// prefetcher does not cross a page boundary.
    #[inline(always)]
    pub fn prefetch_for_reading(&self, ahead: usize) {
        machine::prefetch_for_reading(std::ptr::from_ref(self).wrapping_add(ahead).cast());
    }

    /// Stores the remaining word of `event`, with the stamp that marks the slot as complete.
    #[inline(always)]
    pub fn seal(&self, event: &Event, stamp: Stamp) {
        let words: [u64; 6] = bytemuck::cast(*event);
        let word = u64::from(words[STAMP_WORD] as u32) | u64::from(stamp.0) << 32;
        // Release: pairs with the acquire in `stamp` and `copy`. It shows this slot's other words,
        // and a batch's later slots, which are sealed first.
        self.words[STAMP_WORD].store(word, Ordering::Release);
    }

    /// Loads only the slot's stamp.
    #[inline]
    pub fn stamp(&self) -> Stamp {
        // Acquire: pairs with the release in `seal`.
        Stamp((acquire(&self.words[STAMP_WORD]) >> 32) as u32)
    }

    /// Copies the slot, stamp first. The copy holds the stamped event unless the writer lapped the
    /// slot meanwhile. Only loading [`Control::claim`] afterwards can rule that out.
    #[inline(always)]
    pub fn copy(&self) -> SlotCopy {
        // Acquire: pairs with the release in `seal`.
        let stamped = acquire(&self.words[STAMP_WORD]);
        let [a, b, c, d] = machine::load_first_four(&self.words);
        SlotCopy([a, b, c, d, stamped, self.words[5].load(Ordering::Relaxed)])
    }
}

/// The private copy of a [`Slot`].
#[derive(Debug, Clone, Copy, bytemuck::Pod, bytemuck::Zeroable)]
#[repr(transparent)]
pub struct SlotCopy([u64; 6]);

impl SlotCopy {
    /// Returns the stamp in the copy.
    #[inline]
    pub fn stamp(&self) -> Stamp {
        Stamp::of_slot(&self.0)
    }

    /// Returns the event in the copy.
    #[inline(always)]
    pub fn event(&self) -> Event {
        event::from_slot(&self.0)
    }

    /// Returns the event in the copy with its name as it is, and whether that name is certain to need
    /// no cleaning. It is for a loop that must not stall: see [`append_events`](Self::append_events).
    #[inline(always)]
    pub fn raw_event(&self) -> (Event, bool) {
        (event::without_padding(&self.0), event::has_short_clean_name(&self.0))
    }

    /// Cleans the names of events from [`raw_event`](Self::raw_event).
    pub fn clean_names(events: &mut [Event]) {
        for event in events {
            event::clean_name(event);
        }
    }

    /// Appends the event of each slot to `events`. The names are cleaned in place afterwards,
    /// because cleaning each one on the stack first would stall the processor.
    #[inline]
    pub fn append_events(slots: &[Self], events: &mut Vec<Event>) {
        let start = events.len();
        events.extend(slots.iter().map(|slot| event::without_padding(&slot.0)));
        Self::clean_names(&mut events[start..]);
    }
}

/// The shared words of one ring, and the owner of the memory that they lie in.
///
/// The ring's bounds are kept in private memory, so no bytes in the file can cause an access out of
/// bounds.
#[derive(Debug, Clone)]
pub struct SharedRing {
    cursors: NonNull<Cursors>,
    slots: NonNull<Slot>,
    control: NonNull<Control>,
    mask: u64,
    mode: Mode,
    _memory: Arc<dyn Any + Send + Sync>,
}

// SAFETY: the pointers stand for shared references to atomics, which `_memory` keeps alive.
unsafe impl Send for SharedRing {}
// SAFETY: as for `Send`.
unsafe impl Sync for SharedRing {}
impl std::panic::UnwindSafe for SharedRing {}
impl std::panic::RefUnwindSafe for SharedRing {}

impl SharedRing {
    /// Returns the ring in `mapping`, or `None` if the mapping is too short or the capacity is not
    /// a power of two.
    pub fn new(mapping: &Arc<Mapping>, extension: &Extension) -> Option<Self> {
        let capacity = extension.capacity();
        if !capacity.is_power_of_two() {
            return None;
        }
        let start = |offset, len| mapping.words_at(offset, len).map(NonNull::from);
        let slots_len = capacity.checked_mul(Layout::V2.slot_len())?;
        Some(Self {
            cursors: start(0, size_of::<Cursors>() as u64)?.cast(),
            slots: start(Layout::V2.slot_offset(0), slots_len)?.cast(),
            control: start(extension.control_offset(), Control::LEN)?.cast(),
            mask: capacity - 1,
            mode: extension.identity.mode,
            _memory: mapping.clone(),
        })
    }

    /// Creates a ring on the heap, with `capacity` rounded up to a power of two.
    pub fn in_memory(capacity: u16, mode: Mode) -> Self {
        let capacity = usize::from(capacity).next_power_of_two();
        let slots: Box<[Slot]> = (0..capacity).map(|_| Slot::default()).collect();
        let memory = Arc::new((Cursors::default(), slots, Control::default()));
        Self {
            cursors: NonNull::from(&memory.0),
            slots: NonNull::from(&*memory.1).cast(),
            control: NonNull::from(&memory.2),
            mask: capacity as u64 - 1,
            mode,
            _memory: memory,
        }
    }

    /// Returns the header's cursors.
    #[inline(always)]
    pub fn cursors(&self) -> &Cursors {
        // SAFETY: the constructors checked bounds and alignment, and `Cursors` is all atomic words.
        unsafe { self.cursors.as_ref() }
    }

    /// Returns the control section's words.
    #[inline(always)]
    pub fn control(&self) -> &Control {
        // SAFETY: as in `cursors`.
        unsafe { self.control.as_ref() }
    }

    /// Returns the slot for `position`, which need not be masked.
    #[inline(always)]
    pub fn slot(&self, position: u64) -> &Slot {
        // SAFETY: there are `mask + 1` slots, and otherwise as in `cursors`.
        unsafe { self.slots.add((position & self.mask) as usize).as_ref() }
    }

    /// Returns the slots from the one for `position` to the last, after which positions wrap.
    #[inline(always)]
    pub fn slots_from(&self, position: u64) -> &[Slot] {
        let len = self.mask as usize + 1;
        // SAFETY: as in `slot`.
        let slots = unsafe { NonNull::slice_from_raw_parts(self.slots, len).as_ref() };
        &slots[(position & self.mask) as usize..]
    }

    /// Returns `capacity - 1`, which is also the most events that the ring holds.
    #[inline(always)]
    pub fn mask(&self) -> u64 {
        self.mask
    }

    /// Returns what the writer does when the ring is full.
    #[inline(always)]
    pub fn mode(&self) -> Mode {
        self.mode
    }
}
