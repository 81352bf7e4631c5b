//! Reading the optional sections of a ringtap ring: its kernel totals and its spans.

use std::sync::Arc;

use ringtap_core::atomic::AtomicU64;
use ringtap_core::clock::{Epoch, boot_ns};
use ringtap_core::extension::{BadExtension, Section};
use ringtap_core::kernels::KernelTable;
use ringtap_core::spans::{LogCursor, SpanLayout, Spans, StoredSpans};
use ringtap_model::spans::{Resource, SpanRecord};

use crate::ring::ReadMethod;
use crate::{Cause, Error, Identity, Reader, Ring, WriterState};

/// Streams one ring's finished spans, from where the last consumer left off.
#[derive(Debug)]
pub struct SpanFeed {
    cursor: LogCursor,
    resource: Arc<Resource>,
    epoch: Epoch,
}

impl SpanFeed {
    /// Opens a feed of the ring's spans. Returns `None` if the ring has no span section.
    pub fn open(ring: &Ring) -> Result<Option<Self>, Error> {
        ring.with_spans(|spans, identity| Self {
            cursor: LogCursor::load(spans),
            resource: spans.resource(identity),
            epoch: spans.epoch(),
        })
    }

    /// Returns the writer's offset from the boot clock to Unix time, which the spans' times use.
    pub fn epoch(&self) -> Epoch {
        self.epoch
    }

    /// Appends up to `max` spans to `found`. Returns how many more spans are now known to have been
    /// overwritten before they were read.
    ///
    /// If `reader` is the ring's consumer, the feed's position is stored in the file.
    pub fn poll(
        &mut self,
        reader: &Reader,
        max: usize,
        found: &mut Vec<SpanRecord>,
    ) -> Result<u64, Error> {
        let ring = reader.ring();
        let is_at_end = ring.with_spans(|spans, _| self.cursor.is_at_end(spans))?;
        if is_at_end.unwrap_or(true) {
            return Ok(0);
        }
        let may_wait = ring.writer_state()? == WriterState::Alive;
        let lost = ring.with_spans(|spans, _| {
            let lost = self.cursor.read(spans, &self.resource, may_wait, max, found);
            if reader.is_consuming() {
                self.cursor.store(spans);
            }
            lost
        })?;
        Ok(lost.unwrap_or(0))
    }
}

impl Ring {
    /// Returns the kernel totals, or `None` if the ring has no kernel section. The totals are exact
    /// even if rows were lost.
    pub fn kernels(&self) -> Result<Option<KernelTable>, Error> {
        let writer = self.writer_state()?;
        let now_ns = (writer == WriterState::Alive).then(boot_ns);
        self.read_section(Section::KERNELS, ReadMethod::for_writer(writer), |words| {
            KernelTable::read(words, now_ns)
        })
    }

    /// Returns the open spans and the newest finished spans, or `None` if the ring has no span
    /// section.
    pub fn spans(&self) -> Result<Option<StoredSpans>, Error> {
        let writer = self.writer_state()?;
        let now_ns = (writer == WriterState::Alive).then(boot_ns);
        self.read_spans(ReadMethod::for_writer(writer), |spans, identity| {
            spans.read(identity, now_ns)
        })
    }

    /// Uses the mapping even if the writer is gone, so that `read` can store the log's cursor.
    /// `read` must access only the header and the claimed part of the log, which are never holes.
    fn with_spans<T>(&self, read: impl FnOnce(Spans, &Identity) -> T) -> Result<Option<T>, Error> {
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
        let section = self.format.extension.as_ref().and_then(|extension| extension.section(kind));
        let Some(section) = section else { return Ok(None) };
        self.read_words(method, section.offset, section.len, read)
            .and_then(|result| result.map(Some).map_err(Cause::Unsupported))
            .map_err(|cause| self.error(cause))
    }
}
