//! A tracer's section of the file. A span guard writes only here.

use std::cell::Cell;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use ringtap_core::mapping::Region;
use ringtap_core::spans::{SpanHeaderWord, SpanLayout, Spans};
use ringtap_model::spans::{Resource, TraceId};

use crate::{Kernels, TraceOptions, clock, random};

thread_local! {
    /// The slot that this thread is most likely to find free and in its cache.
    static SLOT_HINT: Cell<Option<usize>> = const { Cell::new(None) };
}

#[derive(Debug)]
pub(super) struct Sink {
    pub(super) kernels: Kernels,
    pub(super) options: TraceOptions,
    pub(super) resource: Arc<Resource>,
    pub(super) epoch_offset_ns: u64,
    pub(super) section: Region,
    pub(super) layout: SpanLayout,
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

    /// Shows a new span in the file, and returns its slot. Returns `None` if no slot is free.
    #[inline]
    pub(super) fn open(&self, record: &[u64]) -> Option<usize> {
        let spans = self.spans()?;
        let hint = SLOT_HINT.get().unwrap_or_else(|| random::next_id() as usize);
        let Some(slot) = spans.claim_slot(hint) else {
            self.count_cut(SpanHeaderWord::Unlisted);
            return None;
        };
        SLOT_HINT.set(Some(slot + 1));
        spans.show_open(slot, record);
        Some(slot)
    }

    /// Appends a finished span to the log, and frees its slot.
    #[inline]
    pub(super) fn close(&self, slot: Option<usize>, record: &[u64]) {
        let Some(spans) = self.spans() else { return };
        spans.finish(slot, record);
        if slot.is_some() {
            SLOT_HINT.set(slot);
        }
    }
}
