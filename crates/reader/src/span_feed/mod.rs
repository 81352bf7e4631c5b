//! Streaming a ring's finished spans, from the shared log and from each lane's log.

mod outbox;
mod watcher;

use std::sync::Arc;

use ringtap_core::clock::Epoch;
use ringtap_core::extension::BadExtension;
use ringtap_core::heap::Heap;
use ringtap_core::lanes::Lane;
use ringtap_core::lanes::spans::SpanCursor;
use ringtap_core::lock::Lock;
use ringtap_core::spans::LogCursor;
use ringtap_model::spans::{Resource, SpanRecord};

pub use self::outbox::SpanOutbox;
pub use self::watcher::{SpanPosition, SpanWatcher};
use crate::{Error, Reader, Ring, WriterState};

/// One of a ring's span logs.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
enum LogId {
    Shared,
    /// Holds the lane's index.
    Lane(usize),
}

/// Where a span's entry starts.
#[derive(Debug, Clone, Copy)]
struct Place {
    log: LogId,
    position: u64,
}

/// Streams one ring's finished spans, from where the last consumer left off.
#[derive(Debug)]
pub struct SpanFeed {
    cursor: LogCursor,
    /// The cursor in each lane's span log. The index is the lane's.
    lanes: Vec<SpanCursor>,
    /// The lane that the next poll starts with, so that a busy lane can't starve the others.
    next_lane: usize,
    resource: Arc<Resource>,
    epoch: Epoch,
}

impl SpanFeed {
    /// Opens a feed of the ring's spans. Returns `None` if the ring has no span section.
    pub fn open(ring: &Ring) -> Result<Option<Self>, Error> {
        let load_lanes = |heap: Heap| {
            let mut cursors = vec![SpanCursor::default(); heap.lane_count()];
            for lane in heap.lanes()? {
                cursors.resize(cursors.len().max(lane.index + 1), SpanCursor::default());
                cursors[lane.index] = SpanCursor::load(&lane);
            }
            Ok(cursors)
        };
        let lanes = ring.with_mapped_heap(load_lanes).map_err(|cause| ring.error(cause))?;
        ring.with_spans(|spans, identity| Self {
            cursor: LogCursor::load(spans),
            lanes: lanes.unwrap_or_default(),
            next_lane: 0,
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
    /// If `reader` is the ring's consumer, the feed's position is stored in the file, unless
    /// `ringtap serve` is forwarding the ring's spans.
    pub fn poll(
        &mut self,
        reader: &Reader,
        max: usize,
        found: &mut Vec<SpanRecord>,
    ) -> Result<u64, Error> {
        let ring = reader.ring();
        let accounted = self.accounted();
        let before = found.len();
        let outcome = self.read(ring, max, |_, span| found.push(span));
        let passed = self.accounted().wrapping_sub(accounted);
        if passed > 0 && reader.is_consuming() && !ring.has_forwarder() {
            self.store(ring, |_| None)?;
        }
        outcome.map(|()| passed.saturating_sub((found.len() - before) as u64))
    }

    /// Returns how many spans all the logs' cursors have read or counted as lost. The sum can wrap.
    fn accounted(&self) -> u64 {
        let lanes = self.lanes.iter().map(SpanCursor::accounted);
        lanes.fold(self.cursor.accounted(), u64::wrapping_add)
    }

    /// Passes up to `max` spans to `found`.
    fn read(
        &mut self,
        ring: &Ring,
        max: usize,
        mut found: impl FnMut(Place, SpanRecord),
    ) -> Result<(), Error> {
        // The shared log gets only half of a turn at first, so that it can't starve the lanes.
        let mut room = max;
        room -= self.read_shared_log(ring, max.div_ceil(2), &mut found)?;
        room -= self.read_lanes(ring, room, &mut found)?;
        self.read_shared_log(ring, room, &mut found).map(drop)
    }

    /// Returns how many spans it passed to `found`.
    fn read_lanes(
        &mut self,
        ring: &Ring,
        max: usize,
        found: &mut impl FnMut(Place, SpanRecord),
    ) -> Result<usize, Error> {
        let resource = self.resource.clone();
        let mut count = 0;
        let mut next_lane = self.next_lane;
        let outcome = self.for_each_lane(ring, |cursor, lane| {
            if count < max && !cursor.is_at_end(lane) {
                cursor.read_each(lane, &resource, max - count, |position, span| {
                    found(Place { log: LogId::Lane(lane.index), position }, span);
                    count += 1;
                })?;
                next_lane = lane.index + 1;
            }
            Ok(())
        });
        self.next_lane = next_lane;
        outcome.map(|()| count)
    }

    /// Returns how many spans it passed to `found`.
    fn read_shared_log(
        &mut self,
        ring: &Ring,
        max: usize,
        found: &mut impl FnMut(Place, SpanRecord),
    ) -> Result<usize, Error> {
        let is_at_end = ring.with_spans(|spans, _| self.cursor.is_at_end(spans))?;
        if is_at_end.unwrap_or(true) {
            return Ok(0);
        }
        let may_wait = ring.writer_state()? == WriterState::Alive;
        let mut count = 0;
        ring.with_spans(|spans, _| {
            self.cursor.read_each(spans, &self.resource, may_wait, max, |position, span| {
                found(Place { log: LogId::Shared, position }, span);
                count += 1;
            })
        })?;
        Ok(count)
    }

    /// Moves each cursor past the spans that were overwritten unread.
    fn skip_overwritten(&mut self, ring: &Ring) -> Result<(), Error> {
        ring.with_spans(|spans, _| self.cursor.skip_overwritten(spans))?;
        self.for_each_lane(ring, |cursor, lane| cursor.skip_overwritten(lane).map(drop))
    }

    /// Returns the number of finished spans that were neither read nor counted as lost.
    fn count_unread(&mut self, ring: &Ring) -> Result<u64, Error> {
        let mut unread = ring.with_spans(|spans, _| self.cursor.unread(spans))?.unwrap_or(0);
        self.for_each_lane(ring, |cursor, lane| {
            unread = unread.saturating_add(cursor.unread(lane));
            Ok(())
        })?;
        Ok(unread)
    }

    /// Stores each log's cursor in the file. `held_back` returns the position and the number of a
    /// log's last spans, if the next feed must read those again.
    fn store(
        &mut self,
        ring: &Ring,
        held_back: impl Fn(LogId) -> Option<(u64, u64)>,
    ) -> Result<(), Error> {
        ring.with_spans(|spans, _| match held_back(LogId::Shared) {
            Some((position, count)) => self.cursor.rewound(position, count).store(spans),
            None => self.cursor.store(spans),
        })?;
        self.for_each_lane(ring, |cursor, lane| {
            match held_back(LogId::Lane(lane.index)) {
                Some((position, count)) => cursor.rewound(position, count).store(lane),
                None => cursor.store(lane),
            }
            Ok(())
        })
    }

    /// Passes each lane with its cursor to `visit`, starting with `next_lane`.
    fn for_each_lane(
        &mut self,
        ring: &Ring,
        mut visit: impl FnMut(&mut SpanCursor, &Lane) -> Result<(), BadExtension>,
    ) -> Result<(), Error> {
        let visit_all = |heap: Heap| {
            let count = heap.lane_count().max(self.lanes.len());
            self.lanes.resize(count, SpanCursor::default());
            for index in (self.next_lane..count).chain(0..self.next_lane.min(count)) {
                if let Some(lane) = heap.lane(index)? {
                    visit(&mut self.lanes[index], &lane)?;
                }
            }
            Ok(())
        };
        ring.with_mapped_heap(visit_all).map(drop).map_err(|cause| ring.error(cause))
    }
}

impl Ring {
    /// Returns whether another reader is forwarding the ring's spans.
    pub(crate) fn has_forwarder(&self) -> bool {
        Lock::Forwarder.is_held(&self.file).unwrap_or(false)
    }

    /// Returns the number of finished spans that no reader has forwarded or counted as lost.
    pub(crate) fn count_unforwarded_spans(&self) -> Result<u64, Error> {
        SpanFeed::open(self)?.map_or(Ok(0), |mut feed| feed.count_unread(self))
    }
}
