//! Writing spans to a lane.

use ringtap_core::atomic::Ordering::{Acquire, Relaxed, Release};
use ringtap_core::atomic::{AtomicU64, fence};
use ringtap_core::heap::Heap;
use ringtap_core::lanes::LaneWord;
use ringtap_core::lanes::spans::{ENTRY_FRAME_WORDS, RECORD_START, SHOWN_WORDS, SLOT_WORDS, head};
use ringtap_core::spans::record::SPAN_ID;

use super::{Lane, place};

/// The slot of a lane that shows an open span. It belongs to the span's guard, on any thread.
#[derive(Debug, Clone, Copy)]
pub(crate) struct SpanSlot(u32);

#[inline(always)]
fn store_all(words: &[AtomicU64], values: &[u64]) {
    for (word, value) in words.iter().zip(values) {
        word.store(*value, Relaxed);
    }
}

impl SpanSlot {
    #[inline(always)]
    fn words(self, heap: Heap<'_>) -> Option<&[AtomicU64; SLOT_WORDS]> {
        heap.words_at(self.0 as usize)
    }

    /// Shows as much of `record` as fits. Each word of a record is valid by itself, so a reader can
    /// use the slot at any moment.
    #[inline(always)]
    pub(crate) fn show(self, heap: Heap, record: &[u64]) {
        let (Some(slot), Some(&span_id)) = (self.words(heap), record.get(SPAN_ID)) else { return };
        let record = &record[..record.len().min(SHOWN_WORDS)];
        store_all(&slot[RECORD_START..], record);
        step!(FilledSpanSlot);
        // Release: pairs with the acquire in a reader's `read_slot`, and shows the record.
        slot[0].store(head(span_id, record.len()), Release);
    }

    /// Stores the word from which a reader counts what the slot does not show.
    pub(crate) fn show_offered(self, heap: Heap, offered: u64) {
        if let Some(slot) = self.words(heap) {
            // Relaxed: the word guards no other data.
            slot[1].store(offered, Relaxed);
        }
    }

    /// Frees the slot. Its span must be in a log already.
    #[inline(always)]
    pub(crate) fn free(self, heap: Heap) {
        if let Some(slot) = self.words(heap) {
            // Release: pairs with the acquires in `open_span` and in a reader's `read_slot`, and
            // shows the log's entry.
            slot[0].store(0, Release);
        }
    }
}

impl Lane<'_> {
    /// Shows a new span in a free slot. Returns `None` if the lane has no free slot.
    #[inline(always)]
    pub(crate) fn open_span(&self, record: &[u64]) -> Option<SpanSlot> {
        let heap = self.lanes.heap();
        let first = place(&self.state.open_spans);
        let slots = if first == 0 { 0 } else { self.lanes.shape.open_span_slots as usize };
        // Acquire: pairs with the release in `SpanSlot::free`, which may be on another thread.
        let is_free = |slot: &SpanSlot| slot.words(heap).is_some_and(|it| it[0].load(Acquire) == 0);
        let slot = (0..slots).map(|it| SpanSlot((first + it * SLOT_WORDS) as u32)).find(is_free)?;
        // Release: pairs with the acquire fence in a reader's `read_slot`. A reader that has copied
        // any word of this span sees that the slot's previous span has left.
        fence(Release);
        slot.show(heap, record);
        Some(slot)
    }

    /// Appends a finished span to the lane's log, in place of the oldest ones. Returns `false` if the
    /// lane has no span log.
    #[inline(always)]
    pub(crate) fn log_span(&self, record: &[u64]) -> bool {
        let start = place(&self.state.span_log);
        let capacity = self.lanes.shape.span_log_words as u32 as usize;
        let log = self.lanes.heap().words().get(start..start + capacity);
        let (Some(header), Some(log), 1..) = (self.header(), log, start) else { return false };
        let position = header[LaneWord::SpanLogEnd].load(Relaxed);
        let number = header[LaneWord::SpansFinished].load(Relaxed);
        let len = record.len() + ENTRY_FRAME_WORDS;
        let end = position.wrapping_add(len as u64);
        header.claim(LaneWord::SpanLogEnd).store(end, Relaxed);
        // Release: pairs with the acquire fence in `Log::copy_intact`. A reader that has copied any
        // of the stores below sees the claim, and so knows that it was lapped.
        fence(Release);
        step!(ClaimedSpanEntry);
        let head = head(number, record.len());
        let index = position as usize & capacity.wrapping_sub(1);
        if let Some([first, body @ .., last]) = log.get(index..index + len) {
            first.store(head, Relaxed);
            store_all(body, record);
            last.store(head, Relaxed);
        } else {
            store_wrapping(log, index, head, record);
        }
        step!(StoredSpanEntry);
        // Release: pairs with the acquire in `Log::end`, and shows the entry.
        header[LaneWord::SpanLogEnd].store(end, Release);
        step!(LoggedSpan);
        // Release: pairs with the acquire in `SpanCursor::read`, and shows the end.
        header[LaneWord::SpansFinished].store(number.wrapping_add(1), Release);
        true
    }
}

/// Stores an entry that runs past the end of the log, and continues at its start.
#[cold]
fn store_wrapping(log: &[AtomicU64], index: usize, head: u64, record: &[u64]) {
    let values = [head].into_iter().chain(record.iter().copied()).chain([head]);
    for (word, value) in log.iter().skip(index).chain(log).zip(values) {
        word.store(value, Relaxed);
    }
}
