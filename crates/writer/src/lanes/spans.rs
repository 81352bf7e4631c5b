//! Writing spans to a lane.
//!
//! A *plain* span has only a name and a device, as most do. Its record is built in its slot and goes
//! from there to the log, so its guard needs no copy.

use ringtap_core::atomic::Ordering::{Acquire, Relaxed, Release};
use ringtap_core::atomic::{AtomicU64, fence};
use ringtap_core::heap::Heap;
use ringtap_core::lanes::LaneWord;
use ringtap_core::lanes::spans::{ENTRY_FRAME_WORDS, RECORD_START, SHOWN_WORDS, SLOT_WORDS, head};
use ringtap_core::spans::record::{self, END, FIXED_WORDS, SPAN_ID, START, Tag};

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

#[inline(always)]
fn publish(slot: &[AtomicU64; SLOT_WORDS], span_id: u64, len: usize) {
    step!(FilledSpanSlot);
    // Release: pairs with the acquire in a reader's `read_slot`, and shows the record.
    slot[0].store(head(span_id, len), Release);
}

/// Returns the record that a slot shows. It has at least [`FIXED_WORDS`], whatever the file says.
#[inline(always)]
fn record_in(slot: &[AtomicU64; SLOT_WORDS]) -> &[AtomicU64] {
    let len = (slot[0].load(Relaxed) as u16 as usize).clamp(FIXED_WORDS, SHOWN_WORDS);
    &slot[RECORD_START..][..len]
}

#[inline(always)]
fn free(slot: &[AtomicU64; SLOT_WORDS]) {
    // Release: pairs with the acquires in `free_span_slot` and in a reader's `read_slot`, and shows
    // the log's entry.
    slot[0].store(0, Release);
}

/// Stores a text field at the start of `words`, and returns the words after it.
#[inline(always)]
fn store_text<'a>(words: &'a [AtomicU64], tag: Tag, text: &str) -> Option<&'a [AtomicU64]> {
    let (head, words) = words.split_first()?;
    let (data, rest) = words.split_at_checked(text.len().div_ceil(8))?;
    head.store(tag.head(text.len()), Relaxed);
    let (whole, tail) = text.as_bytes().as_chunks();
    if let Some(last) = data.last() {
        last.store(record::padded_word(tail), Relaxed);
    }
    for (word, bytes) in data.iter().zip(whole) {
        word.store(u64::from_le_bytes(*bytes), Relaxed);
    }
    Some(rest)
}

impl SpanSlot {
    #[inline(always)]
    pub(crate) fn record(self, heap: Heap<'_>) -> Option<&[AtomicU64]> {
        self.words(heap).map(record_in)
    }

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
        publish(slot, span_id, record.len());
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
            free(slot);
        }
    }
}

impl Lane<'_> {
    /// Returns a slot that the caller may fill, or `None` if the lane has no free slot.
    #[inline(always)]
    fn free_span_slot(&self) -> Option<(SpanSlot, &[AtomicU64; SLOT_WORDS])> {
        let mut start = place(&self.state.open_spans);
        let end = place(&self.state.span_log);
        while start < end {
            let words: &[AtomicU64; SLOT_WORDS] = self.heap().words_at(start)?;
            // Acquire: pairs with the release in `free`, which may be on another thread.
            if words[0].load(Acquire) == 0 {
                // Release: pairs with the acquire fence in a reader's `read_slot`. A reader that has
                // copied any word of the new span sees that the slot's previous span has left.
                fence(Release);
                return Some((SpanSlot(start as u32), words));
            }
            start += SLOT_WORDS;
        }
        None
    }

    /// Shows a new span in a free slot. Returns `None` if the lane has no free slot.
    pub(crate) fn open_span(&self, record: &[u64]) -> Option<SpanSlot> {
        let (slot, _) = self.free_span_slot()?;
        slot.show(self.heap(), record);
        Some(slot)
    }

    /// Builds a plain span in a free slot. `ids` are the words before its start. Returns `None` if
    /// the lane has no free slot, or if the texts don't fit in one.
    #[inline(always)]
    pub(crate) fn open_plain_span(
        &self,
        ids: [u64; START],
        start_unix_ns: u64,
        name: &str,
        device_id: &str,
    ) -> Option<SpanSlot> {
        let (slot, words) = self.free_span_slot()?;
        let (fixed, fields) = words[RECORD_START..][..SHOWN_WORDS].split_at(FIXED_WORDS + 1);
        store_all(fixed, &ids);
        store_all(&fixed[START..], &[start_unix_ns, 0, 0, record::thread_field(self.thread_id())]);
        let unused = store_text(store_text(fields, Tag::Device, device_id)?, Tag::Name, name)?;
        publish(words, ids[SPAN_ID], SHOWN_WORDS - unused.len());
        Some(slot)
    }

    /// Moves a plain span that has succeeded from its slot to this lane's log. Returns `false` if the
    /// lane has no span log.
    #[inline(always)]
    pub(crate) fn close_plain_span(&self, slot: SpanSlot, end_unix_ns: u64) -> bool {
        let Some(slot) = slot.words(self.heap()) else { return false };
        let record = record_in(slot);
        // A reader ignores the end of an open span, and a summary of 0 is what the slot has already.
        record[END].store(end_unix_ns.max(record[START].load(Relaxed)), Relaxed);
        let is_logged = self.log_words(record, |word| word.load(Relaxed));
        if is_logged {
            free(slot);
        }
        is_logged
    }

    /// Appends a finished span to the lane's log, in place of the oldest ones. Returns `false` if the
    /// lane has no span log.
    pub(crate) fn log_span(&self, record: &[u64]) -> bool {
        self.log_words(record, |word| *word)
    }

    #[inline(always)]
    fn log_words<W>(&self, record: &[W], value_of: impl Fn(&W) -> u64) -> bool {
        let start = place(&self.state.span_log);
        let capacity = self.lanes.shape.span_log_words as u32 as usize;
        let log = self.heap().words().get(start..start + capacity);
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
            for (word, value) in body.iter().zip(record) {
                word.store(value_of(value), Relaxed);
            }
            last.store(head, Relaxed);
        } else {
            store_wrapping(log, index, head, record.iter().map(value_of));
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
fn store_wrapping(log: &[AtomicU64], index: usize, head: u64, record: impl Iterator<Item = u64>) {
    let values = [head].into_iter().chain(record).chain([head]);
    for (word, value) in log.iter().skip(index).chain(log).zip(values) {
        word.store(value, Relaxed);
    }
}
