//! Writing a lane's timeline, and showing its open executions.

use std::ops::Range;

use ringtap_core::atomic::Ordering::{Acquire, Relaxed, Release};
use ringtap_core::atomic::{AtomicU64, fence};
use ringtap_core::heap::{BLOCK_WORDS, Heap};
use ringtap_core::lanes::open::{SEGMENT_END, SLOT_WORDS, segment_slots, segment_words};
use ringtap_core::lanes::timeline::{Head, RECORD_WORDS};
use ringtap_core::lanes::{HEADER_WORDS, LaneWord};
use ringtap_core::mapping::WORD;

use super::{Lane, START_WORDS, place};

/// The slot that shows an open execution. It belongs to the execution's guard, on any thread.
#[derive(Debug, Clone, Copy)]
pub(crate) struct OpenSlot {
    /// The place of the slot, or 0 if the execution has none.
    place: u32,
}

/// A slot in the first segment of the calling thread's own lane.
#[derive(Debug, Clone, Copy)]
pub(crate) struct OwnSlot<'a> {
    words: &'a [AtomicU64; SLOT_WORDS],
    place: u32,
}

impl OpenSlot {
    pub(crate) const NONE: Self = Self { place: 0 };

    #[inline(always)]
    pub(crate) fn is_none(self) -> bool {
        self.place == 0
    }

    #[inline(always)]
    fn words(self, heap: Heap<'_>) -> Option<&[AtomicU64; SLOT_WORDS]> {
        if self.place == 0 { None } else { heap.words_at(self.place as usize) }
    }

    /// Returns the id of the thread that started the execution, or `None` if there is no slot.
    #[inline(always)]
    pub(crate) fn thread_id(self, heap: Heap) -> Option<u32> {
        self.words(heap).map(|[head, _]| Head(head.load(Relaxed)).thread_id())
    }

    /// Frees the slot, and returns whether there was one. The execution must be in the totals and
    /// the timeline already.
    #[inline(always)]
    pub(crate) fn free(self, heap: Heap) -> bool {
        self.words(heap).map(free).is_some()
    }
}

#[inline(always)]
fn free([head, _]: &[AtomicU64; SLOT_WORDS]) {
    // Release: pairs with the acquires in `is_free` and in a reader's `read_slot`, and shows the
    // execution's totals and record.
    head.store(0, Release);
}

#[inline(always)]
fn is_free([head, _]: &[AtomicU64; SLOT_WORDS]) -> bool {
    // Acquire: pairs with the release in `free`, which may be on another thread.
    head.load(Acquire) == 0
}

impl<'a> Lane<'a> {
    /// Returns the slot at `offset` in the first segment, or `None` if it is not within that segment.
    #[inline(always)]
    fn first_segment_slot(&self, offset: usize) -> Option<&'a [AtomicU64; SLOT_WORDS]> {
        self.start?[HEADER_WORDS..].get(offset..offset + SLOT_WORDS)?.first_chunk()
    }

    /// Returns the offset of a place from the start of the first segment.
    #[inline(always)]
    fn offset_of(&self, place: u32) -> usize {
        place.wrapping_sub(self.state.header.load(Relaxed) as u32).wrapping_sub(HEADER_WORDS as u32)
            as usize
    }

    /// Appends a record to the timeline, in place of the oldest.
    #[inline(always)]
    pub(crate) fn log(&self, head: Head, start_ns: u64, last_word: u64) {
        let Some(header) = self.header() else { return };
        let end = header.word(LaneWord::TimelineEnd);
        let position = end.load(Relaxed);
        let index = position as u32 & (self.lanes.shape.timeline_records as u32).wrapping_sub(1);
        let start = place(&self.state.header) + START_WORDS + index as usize * RECORD_WORDS;
        let Some([first, second, third]) = self.heap().words_at::<RECORD_WORDS>(start) else {
            return;
        };
        // Release: pairs with the acquire fence in `Log::copy_intact`. A reader that has copied any
        // of the stores below sees the end before them, and so knows that it was lapped.
        fence(Release);
        first.store(head.0, Relaxed);
        second.store(start_ns, Relaxed);
        step!(StoredHalfRecord);
        third.store(last_word, Relaxed);
        // Release: pairs with the acquire in `Log::end`, and shows the record.
        end.store(position.wrapping_add(1), Release);
        step!(LoggedRecord);
    }

    /// Shows an execution as open. It returns [`OpenSlot::NONE`] if there is no room for that.
    pub(crate) fn show_open(&self, head: Head, start_ns: u64) -> OpenSlot {
        let after_search = || {
            self.state.open_hint.store(self.find_free_slot()? as u64, Relaxed);
            self.try_show_open(head, start_ns)
        };
        self.try_show_open(head, start_ns).or_else(after_search).unwrap_or(OpenSlot::NONE)
    }

    /// Shows an execution in the slot that is most likely to be free, or returns `None` if it is not.
    fn try_show_open(&self, head: Head, start_ns: u64) -> Option<OpenSlot> {
        // If the end of a segment has been damaged, the hint can have moved past it.
        let start = Some(place(&self.state.open_hint)).filter(|&start| self.has_slot_at(start))?;
        self.try_fill(start, self.heap().words_at(start)?, head, start_ns)
    }

    /// Does what [`try_show_open`](Self::try_show_open) does, if that slot is in the first segment.
    #[inline(always)]
    pub(crate) fn try_show_in_first_segment(&self, head: Head, start_ns: u64) -> Option<OpenSlot> {
        let start = place(&self.state.open_hint);
        self.try_fill(start, self.first_segment_slot(self.offset_of(start as u32))?, head, start_ns)
    }

    #[inline(always)]
    fn try_fill(
        &self,
        start: usize,
        slot: &[AtomicU64; SLOT_WORDS],
        head: Head,
        start_ns: u64,
    ) -> Option<OpenSlot> {
        if !is_free(slot) {
            return None;
        }
        let [head_word, start_word] = slot;
        // Release: pairs with the first acquire in a reader's `read_slot`, and shows that the
        // slot's previous execution has left.
        start_word.store(start_ns, Release);
        step!(StoredStart);
        // Release: pairs with the second acquire there, and shows the start.
        head_word.store(head.0, Release);
        step!(ShowedOpen);
        self.state.open_hint.store((start + SLOT_WORDS) as u64, Relaxed);
        Some(OpenSlot { place: start as u32 })
    }

    /// Returns `slot` if it is in this lane's first segment, as nearly all slots are.
    #[inline(always)]
    pub(crate) fn own_slot(&self, slot: OpenSlot) -> Option<OwnSlot<'a>> {
        let words = self.first_segment_slot(self.offset_of(slot.place))?;
        Some(OwnSlot { words, place: slot.place })
    }

    /// Moves a successful execution from one of this lane's slots to its timeline.
    #[inline(always)]
    pub(crate) fn log_and_free(&self, slot: OwnSlot, start_ns: u64, lasted_ns: u64) {
        self.log(Head(slot.words[0].load(Relaxed)), start_ns, lasted_ns);
        self.state.open_hint.store(slot.place.into(), Relaxed);
        free(slot.words);
    }

    /// Makes a slot that is about to be freed the next one to use, if it is one of this lane's.
    pub(crate) fn prefer_slot(&self, slot: OpenSlot) {
        if self.has_slot_at(slot.place as usize) {
            self.state.open_hint.store(slot.place.into(), Relaxed);
        }
    }

    fn has_slot_at(&self, start: usize) -> bool {
        self.slot_places().any(|places| places.contains(&start))
    }

    /// Returns the places of each segment's slots.
    fn slot_places(&self) -> impl Iterator<Item = Range<usize>> + Clone {
        let segments = self.state.segments.iter().map(place).take_while(|&start| start != 0);
        segments.enumerate().map(|(number, start)| {
            start + SLOT_WORDS..start + SLOT_WORDS * (1 + segment_slots(number))
        })
    }

    /// Searches from the hint on, and then from the first slot. A search that passes half of the
    /// slots adds a segment, so that searches stay short on average. If every slot is taken and there
    /// is no room for more, the next few searches are skipped for the same reason.
    #[cold]
    fn find_free_slot(&self) -> Option<usize> {
        let skips = &self.state.searches_to_skip;
        if let Some(left) = skips.load(Relaxed).checked_sub(1) {
            skips.store(left, Relaxed);
            return None;
        }
        let heap = self.heap();
        let ranges = self.slot_places();
        let count = ranges.clone().count();
        let slots: usize = (0..count).map(segment_slots).sum();
        // A later segment always has a higher place.
        let hint = place(&self.state.open_hint);
        let after_hint = ranges.clone().map(|range| range.start.max(hint)..range.end);
        let before_hint = ranges.map(|range| range.start..range.end.min(hint));
        let found = after_hint
            .chain(before_hint)
            .flat_map(|range| range.step_by(SLOT_WORDS))
            .enumerate()
            .find(|&(_, start)| heap.words_at(start).is_some_and(is_free));
        if found.is_none_or(|(passed, _)| passed > slots / 2)
            && count < self.state.segments.len()
            && let Some(block) = self.lanes.take_for_lane(segment_words(count) as u64 * WORD)
        {
            let start = block as usize * BLOCK_WORDS;
            self.add_segment(count, start);
            return Some(start + SLOT_WORDS);
        }
        if found.is_none() {
            skips.store((slots / segment_words(0)) as u64, Relaxed);
        }
        found.map(|(_, start)| start)
    }

    /// Makes the zeroes at the place `start` the lane's segment with this number.
    pub(super) fn add_segment(&self, number: usize, start: usize) {
        let Some(header) = self.header() else { return };
        let Some(words) = self.heap().words().get(start..start + segment_words(number)) else {
            return;
        };
        let previous = number.checked_sub(1).map_or(0, |it| place(&self.state.segments[it]));
        words[0].store((previous / BLOCK_WORDS) as u64, Relaxed);
        words[1].store(segment_slots(number) as u64, Relaxed);
        words[words.len() - SLOT_WORDS].store(SEGMENT_END, Relaxed);
        self.state.segments[number].store(start as u64, Relaxed);
        self.state.open_hint.store((start + SLOT_WORDS) as u64, Relaxed);
        // Release: pairs with the acquire in `heap::follow`, and shows the segment's first words.
        header[LaneWord::OpenExecutions].store((start / BLOCK_WORDS) as u64, Release);
    }
}
