//! Where a span guard writes: the calling thread's lane, or else the span section that all share.

use std::cell::Cell;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use ringtap_core::mapping::Region;
use ringtap_core::spans::record::{Offered, START};
use ringtap_core::spans::{FullGroups, SpanHeaderWord, SpanLayout, Spans};
use ringtap_model::spans::{Resource, SpanId, TraceId};

use crate::lanes::{Lane, Lanes, SpanSlot};
use crate::{Kernels, TraceOptions, clock, random};

thread_local! {
    /// The slot that this thread is most likely to find free and in its cache.
    static SLOT_HINT: Cell<Option<usize>> = const { Cell::new(None) };
}

/// Where an open span is shown.
#[derive(Debug, Clone, Copy)]
pub(super) enum Slot {
    /// No slot was free.
    Unlisted,
    Lane(SpanSlot),
    /// The index of a slot in the span section.
    Shared(u32),
}

impl Slot {
    /// Returns the most words of a record that the slot shows.
    pub(super) fn shown_words(self) -> usize {
        match self {
            Self::Lane(_) => ringtap_core::lanes::spans::SHOWN_WORDS,
            _ => ringtap_core::spans::SHOWN_WORDS,
        }
    }
}

#[derive(Debug)]
pub(super) struct Sink {
    pub(super) lanes: Arc<Lanes>,
    pub(super) kernels: Kernels,
    pub(super) options: TraceOptions,
    pub(super) resource: Arc<Resource>,
    pub(super) epoch_offset_ns: u64,
    pub(super) section: Region,
    pub(super) layout: SpanLayout,
    pub(super) full_groups: FullGroups,
}

impl Sink {
    #[inline(always)]
    pub(super) fn spans(&self) -> Option<Spans<'_>> {
        self.layout.view(self.section.words())
    }

    #[inline(always)]
    pub(super) fn now_unix_ns(&self) -> u64 {
        clock::now_ns().wrapping_add(self.epoch_offset_ns)
    }

    /// Returns whether to record `trace`. The answer depends only on the trace id and the sample
    /// ratio, so processes with the same ratio agree.
    pub(super) fn samples(&self, trace: TraceId) -> bool {
        // 53 bits, which an `f64` holds exactly.
        let draw = random::mix(random::mix(trace.0 as u64) ^ (trace.0 >> 64) as u64) >> 11;
        (draw as f64) < self.options.sample_ratio * (1u64 << 53) as f64
    }

    #[cold]
    pub(super) fn count_cut(&self, counter: SpanHeaderWord) {
        // Relaxed: the count guards no other data.
        if let Some(spans) = self.spans() {
            spans[counter].fetch_add(1, Ordering::Relaxed);
        }
    }

    /// Starts a plain span in the calling thread's lane, or returns `None` if that takes more than
    /// the fast path. `ids` are the words of its record before the start.
    #[inline]
    pub(super) fn open_plain(
        &self,
        ids: [u64; START],
        name: &str,
        device_id: &str,
    ) -> Option<SpanSlot> {
        let start_unix_ns = clock::counted_ns()?.wrapping_add(self.epoch_offset_ns);
        self.lanes.enter_again()?.open_plain_span(ids, start_unix_ns, name, device_id)
    }

    /// Ends a plain span now, with the status `ok`. Returns `false` if that takes more than the fast
    /// path.
    #[inline(never)]
    pub(super) fn close_plain(&self, slot: SpanSlot) -> bool {
        let Some(now_ns) = clock::counted_ns() else { return false };
        let end_unix_ns = now_ns.wrapping_add(self.epoch_offset_ns);
        self.lanes.enter_again().is_some_and(|lane| lane.close_plain_span(slot, end_unix_ns))
    }

    /// Shows a new span in the file, and returns its slot.
    pub(super) fn open(&self, lane: Option<&Lane>, record: &[u64]) -> Slot {
        match lane.and_then(|lane| lane.open_span(record)) {
            Some(slot) => Slot::Lane(slot),
            None => self.open_shared(record),
        }
    }

    fn open_shared(&self, record: &[u64]) -> Slot {
        let Some(spans) = self.spans() else { return Slot::Unlisted };
        let hint = SLOT_HINT.get().unwrap_or_else(|| random::next_id() as usize);
        let Some(slot) = spans.claim_slot(hint, &self.full_groups) else {
            self.count_cut(SpanHeaderWord::Unlisted);
            return Slot::Unlisted;
        };
        SLOT_HINT.set(Some(slot + 1));
        spans.show_open(slot, record);
        Slot::Shared(slot as u32)
    }

    /// Shows a span's record again, after a change.
    pub(super) fn show(&self, slot: Slot, record: &[u64]) {
        match (slot, self.spans()) {
            (Slot::Lane(slot), _) => slot.show(self.lanes.heap(), record),
            (Slot::Shared(index), Some(spans)) => spans.show_open(index as usize, record),
            _ => {}
        }
    }

    /// Stores the counts from which a reader works out what a span's slot does not show.
    pub(super) fn show_offered(&self, slot: Slot, span: SpanId, offered: Offered) {
        match (slot, self.spans()) {
            (Slot::Lane(slot), _) => slot.show_offered(self.lanes.heap(), offered.to_word(span)),
            (Slot::Shared(index), Some(spans)) => spans.show_offered(index as usize, span, offered),
            _ => {}
        }
    }

    /// Appends a finished span to a log, and then frees its slot. In that order, a reader always
    /// finds the span in one place or the other.
    pub(super) fn close(&self, slot: Slot, record: &[u64]) {
        if !self.lanes.enter().is_some_and(|lane| lane.log_span(record)) {
            self.append_shared(record);
        }
        match slot {
            Slot::Lane(slot) => slot.free(self.lanes.heap()),
            Slot::Shared(index) => self.free_shared(index as usize),
            Slot::Unlisted => {}
        }
    }

    fn append_shared(&self, record: &[u64]) {
        if let Some(spans) = self.spans() {
            spans.append(record);
        }
    }

    fn free_shared(&self, index: usize) {
        if let Some(spans) = self.spans() {
            spans.free_slot(index, &self.full_groups);
            SLOT_HINT.set(Some(index));
        }
    }
}
