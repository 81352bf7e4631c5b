//! Reading the optional sections of a ringtap ring: its kernel totals, its spans and its heap.

use ringtap_core::atomic::AtomicU64;
use ringtap_core::clock::boot_ns;
use ringtap_core::extension::{BadExtension, Extension, Section};
use ringtap_core::heap::{self, Heap};
use ringtap_core::kernels::KernelTable;
use ringtap_core::mapping::Mapping;
use ringtap_core::spans::{SpanLayout, SpanRecord, Spans, StoredSpans};

use crate::ring::ReadMethod;
use crate::{Cause, Error, Identity, Ring, WriterState};

impl Ring {
    /// Returns the kernel totals, or `None` if the ring keeps none. The totals are exact even
    /// if rows were lost.
    pub fn kernels(&self) -> Result<Option<KernelTable>, Error> {
        let writer = self.writer_state()?;
        let now_ns = (writer == WriterState::Alive).then(boot_ns);
        if self.requires(Extension::HEAP) {
            return self.with_heap(writer, |heap| KernelTable::of_heap(heap, now_ns));
        }
        self.read_section(Section::KERNELS, ReadMethod::for_writer(writer), |words| {
            KernelTable::read(words, now_ns)
        })
    }

    /// Returns the open spans and the newest finished spans, or `None` if the ring has no span
    /// section.
    ///
    /// An open span ends now or, if the writer is gone, at the last time that the writer is known to
    /// have been alive. That is also the end of its [`timeline`](Self::timeline).
    pub fn spans(&self) -> Result<Option<StoredSpans>, Error> {
        let writer = self.writer_state()?;
        let Some(mut stored) = self.spans_as_recorded(writer)? else { return Ok(None) };
        if writer != WriterState::Alive && stored.open_count > 0 {
            let alive_ns = self.last_known_alive(writer)?;
            for span in stored.spans.iter_mut().rev().take(stored.open_count) {
                span.end_unix_ns = span.end_unix_ns.max(alive_ns);
            }
        }
        Ok(Some(stored))
    }

    /// Does what [`spans`](Self::spans) does, but takes signs of life only from the spans.
    pub(crate) fn spans_as_recorded(
        &self,
        writer: WriterState,
    ) -> Result<Option<StoredSpans>, Error> {
        let now_ns = (writer == WriterState::Alive).then(boot_ns);
        self.with_all_spans(writer, |spans, heap, identity| spans.read(heap, identity, now_ns))
    }

    /// Returns the open spans of a live writer, without copying the finished ones.
    #[doc(hidden)]
    pub fn live_open_spans(&self) -> Result<Vec<SpanRecord>, Error> {
        let open = self.with_all_spans(WriterState::Alive, |spans, heap, identity| {
            spans.read_only_open(heap, identity, boot_ns())
        });
        open.map(Option::unwrap_or_default)
    }

    /// Passes the span section and any heap to `read`. Returns `None` if the ring has no span section.
    fn with_all_spans<T>(
        &self,
        writer: WriterState,
        read: impl Fn(Spans, Option<Heap>, &Identity) -> Result<T, BadExtension>,
    ) -> Result<Option<T>, Error> {
        let read = |heap: Option<Heap>| {
            let read = |spans: Spans, identity: &Identity| read(spans, heap, identity);
            let stored = self.read_spans(ReadMethod::for_writer(writer), read)?.transpose();
            stored.map_err(|problem| self.error(cause_in_heap(problem)))
        };
        if self.section(Section::SPANS).is_none() {
            return Ok(None);
        }
        let stored = self.with_heap(writer, |heap| Ok(read(Some(heap))))?;
        stored.unwrap_or_else(|| read(None))
    }

    /// Passes the heap to `read`. Returns `None` if the ring has no heap.
    pub(crate) fn with_heap<T>(
        &self,
        writer: WriterState,
        read: impl FnOnce(Heap) -> Result<T, BadExtension>,
    ) -> Result<Option<T>, Error> {
        self.read_heap(ReadMethod::for_writer(writer), read).map_err(|cause| self.error(cause))
    }

    /// Does what [`with_heap`](Self::with_heap) does, unless the heap holds only rows.
    pub(crate) fn with_kernel_heap<T>(
        &self,
        writer: WriterState,
        read: impl FnOnce(Heap) -> Result<T, BadExtension>,
    ) -> Result<Option<T>, Error> {
        if self.requires(Extension::HEAP) { self.with_heap(writer, read) } else { Ok(None) }
    }

    /// Uses the mapping even if the writer is gone, so that `read` can store cursors. `read` must
    /// access only the headers and the written parts of logs, which are never holes.
    pub(crate) fn with_mapped_heap<T>(
        &self,
        read: impl FnOnce(Heap) -> Result<T, BadExtension>,
    ) -> Result<Option<T>, Cause> {
        self.read_heap(ReadMethod::Mapping, read)
    }

    fn read_heap<T>(
        &self,
        method: ReadMethod,
        read: impl FnOnce(Heap) -> Result<T, BadExtension>,
    ) -> Result<Option<T>, Cause> {
        let Some(section) = self.section(Section::HEAP) else { return Ok(None) };
        let result = self.read_heap_words(method, section, |words| read(Heap::open(words)?))?;
        result.map(Some).map_err(cause_in_heap)
    }

    /// A copy covers only the reserved part of the heap, because the rest can be very long.
    pub(crate) fn read_heap_words<T>(
        &self,
        method: ReadMethod,
        section: Section,
        read: impl FnOnce(&[AtomicU64]) -> T,
    ) -> Result<T, Cause> {
        let len = match method {
            ReadMethod::Mapping => section.len,
            ReadMethod::Copy => {
                heap::reserved_len(&self.file, section).map_err(Cause::from_read)?
            }
        };
        let Some(shared) = self.heap_copy.as_ref().filter(|_| method == ReadMethod::Copy) else {
            return self.read_words(method, section.offset, len, read);
        };
        let copy = match shared.get() {
            Some(copy) => copy,
            None => {
                let copy =
                    Mapping::copy_of(&self.file, section.offset, len).map_err(Cause::from_read)?;
                shared.get_or_init(|| copy)
            }
        };
        self.memory.run(|_| read(copy.words()))
    }

    pub(crate) fn section(&self, kind: u32) -> Option<Section> {
        self.format.extension.as_ref()?.section(kind)
    }

    /// Uses the mapping even if the writer is gone, so that `read` can store the log's cursor.
    /// `read` must access only the header and the claimed part of the log, which are never holes.
    pub(crate) fn with_spans<T>(
        &self,
        read: impl FnOnce(Spans, &Identity) -> T,
    ) -> Result<Option<T>, Error> {
        self.read_spans(ReadMethod::Mapping, read)
    }

    fn read_spans<T>(
        &self,
        method: ReadMethod,
        read: impl FnOnce(Spans, &Identity) -> T,
    ) -> Result<Option<T>, Error> {
        let read = |words: &[AtomicU64]| {
            let spans = SpanLayout::of(words)?.view(words).zip(self.identity());
            Ok(spans.map(|(spans, identity)| read(spans, identity)))
        };
        self.read_section(Section::SPANS, method, read).map(Option::flatten)
    }

    fn read_section<T>(
        &self,
        kind: u32,
        method: ReadMethod,
        read: impl FnOnce(&[AtomicU64]) -> Result<T, BadExtension>,
    ) -> Result<Option<T>, Error> {
        let Some(section) = self.section(kind) else { return Ok(None) };
        self.read_words(method, section.offset, section.len, read)
            .and_then(|result| result.map(Some).map_err(Cause::Unsupported))
            .map_err(|cause| self.error(cause))
    }
}

/// Damage must not look like a later release's file, because a metric's label tells the two apart.
fn cause_in_heap(problem: BadExtension) -> Cause {
    match problem {
        BadExtension::Damaged(problem) => Cause::Damaged(problem),
        problem => Cause::Unsupported(problem),
    }
}
