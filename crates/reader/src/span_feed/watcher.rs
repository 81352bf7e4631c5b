//! Streaming a ring's finished spans from a position that the caller keeps. The file's cursors belong
//! to the forwarder, and play no part.

use ringtap_core::heap::MAX_LANES;
use ringtap_core::lanes::spans::SpanCursor;
use ringtap_core::spans::LogCursor;
use ringtap_model::spans::SpanRecord;

use super::SpanFeed;
use crate::{Error, Ring};

/// How far a [`SpanWatcher`] has read. The default is before the ring's first span.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct SpanPosition {
    /// The position in the shared log, and the number of entries before it.
    pub shared: (u64, u64),
    /// The same for each lane's log.
    pub lanes: Vec<(u64, u64)>,
    /// How many spans have been returned.
    pub returned: u64,
}

/// Returns each of a ring's finished spans once, and never changes the file.
#[derive(Debug)]
pub struct SpanWatcher {
    feed: SpanFeed,
    returned: u64,
}

impl SpanWatcher {
    /// Goes on from `position`. Returns `None` if the ring has no span section.
    pub fn open(ring: &Ring, position: &SpanPosition) -> Result<Option<Self>, Error> {
        let Some(mut feed) = SpanFeed::open(ring)? else { return Ok(None) };
        let lanes = position.lanes.iter().take(MAX_LANES as usize);
        feed.cursor = LogCursor::at(position.shared);
        feed.lanes = lanes.copied().map(SpanCursor::at).collect();
        Ok(Some(Self { feed, returned: position.returned }))
    }

    /// Appends up to `max` spans to `found`, even if it then returns an error. Returns the largest share of a
    /// log that was unread, which is more than 1 if the log had overflowed.
    pub fn poll(
        &mut self,
        ring: &Ring,
        max: usize,
        found: &mut Vec<SpanRecord>,
    ) -> Result<f64, Error> {
        let mut fill = ring.with_spans(|spans, _| self.feed.cursor.fill(spans))?.unwrap_or(0.0);
        let measured = self.feed.for_each_lane(ring, |cursor, lane| {
            fill = fill.max(cursor.fill(lane)?);
            Ok(())
        });
        self.feed.read(ring, max, |_, span| {
            self.returned = self.returned.saturating_add(1);
            found.push(span);
        })?;
        measured.map(|()| fill)
    }

    /// Returns how many spans will never be returned: those that were overwritten or damaged, and those
    /// that the tracer's limit left out.
    pub fn lost(&self, ring: &Ring) -> Result<u64, Error> {
        let cut = ring.with_spans(|spans, _| spans.cuts().spans)?.unwrap_or(0);
        Ok(self.feed.accounted().saturating_sub(self.returned).saturating_add(cut))
    }

    /// Returns how far it has read.
    pub fn position(&self) -> SpanPosition {
        let lanes = self.feed.lanes.iter().map(SpanCursor::place).collect();
        SpanPosition { shared: self.feed.cursor.place(), lanes, returned: self.returned }
    }
}
