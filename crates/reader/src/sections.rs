//! What a ring of ours may hold beside its rows.

use std::sync::Arc;

use ringtap_core::atomic::AtomicU64;
use ringtap_core::clock::{Epoch, boot_ns};
use ringtap_core::extension::{BadExtension, Section};
use ringtap_core::kernels::KernelTable;
use ringtap_core::spans::{LogCursor, SpanLayout, Spans, StoredSpans};
use ringtap_model::spans::{Resource, SpanRecord};

use crate::ring::Via;
use crate::{Cause, Error, Identity, Reader, Ring, WriterState};

/// Streams one ring's finished spans, from where the last consumer left off.
#[derive(Debug)]
pub struct SpanFeed {
    cursor: LogCursor,
    resource: Arc<Resource>,
    epoch: Epoch,
}

impl SpanFeed {
    /// Gives nothing if the ring has no span section.
    pub fn open(ring: &Ring) -> Result<Option<Self>, Error> {
        ring.with_spans(|spans, identity| Self {
            cursor: LogCursor::load(spans),
            resource: spans.resource(identity),
            epoch: spans.epoch(),
        })
    }

    /// What its spans' times go by.
    pub fn epoch(&self) -> Epoch {
        self.epoch
    }

    /// Appends up to `max` spans, and gives how many more it now knows were overwritten unread.
    /// If `reader` is the ring's consumer, the file remembers how far it got.
    pub fn poll(
        &mut self,
        reader: &Reader,
        max: usize,
        found: &mut Vec<SpanRecord>,
    ) -> Result<u64, Error> {
        let ring = reader.ring();
        let is_idle = ring.with_spans(|spans, _| self.cursor.is_at_end(spans))?;
        if is_idle != Some(false) {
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
    /// Its kernel totals, if it has them. They are exact whatever became of the rows.
    pub fn kernels(&self) -> Result<Option<KernelTable>, Error> {
        let writer = self.writer_state()?;
        let now_ns = (writer == WriterState::Alive).then(boot_ns);
        self.read_section(Section::KERNELS, Via::suiting(writer), |words| {
            KernelTable::read(words, now_ns)
        })
    }

    /// Its newest finished spans and its open ones, if it has a span section.
    pub fn spans(&self) -> Result<Option<StoredSpans>, Error> {
        let writer = self.writer_state()?;
        let now_ns = (writer == WriterState::Alive).then(boot_ns);
        self.read_spans(Via::suiting(writer), |spans, identity| spans.read(identity, now_ns))
    }

    /// Uses the mapping whatever became of the writer, so `read` may store the log's cursor. It
    /// must keep to the header and the claimed part of the log, which are never holes.
    fn with_spans<T>(&self, read: impl FnOnce(Spans, &Identity) -> T) -> Result<Option<T>, Error> {
        self.read_spans(Via::Mapping, read)
    }

    fn read_spans<T>(
        &self,
        via: Via,
        read: impl FnOnce(Spans, &Identity) -> T,
    ) -> Result<Option<T>, Error> {
        let read = |words: &[AtomicU64]| {
            let spans = SpanLayout::of(words)?.view(words).zip(self.identity());
            Ok(spans.map(|(spans, identity)| read(spans, identity)))
        };
        self.read_section(Section::SPANS, via, read).map(Option::flatten)
    }

    fn read_section<T>(
        &self,
        kind: u32,
        via: Via,
        read: impl FnOnce(&[AtomicU64]) -> Result<T, BadExtension>,
    ) -> Result<Option<T>, Error> {
        let section = self.format.extension.as_ref().and_then(|extension| extension.section(kind));
        let Some(section) = section else { return Ok(None) };
        self.read_words(via, section.offset, section.len, read)
            .and_then(|result| result.map(Some).map_err(Cause::Unsupported))
            .map_err(|cause| self.error(cause))
    }
}
