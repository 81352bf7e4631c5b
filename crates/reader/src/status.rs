use ringtap_core::extension::Extension;
use ringtap_core::liveness::WriterState;
use ringtap_core::lock::Lock;

use crate::{Cause, Error, Ring, native, nixl};

/// A ring's counters and state at one moment.
///
/// In a ringtap ring, `attempted` equals the number of delivered events plus `unread` plus `lost`.
#[derive(Debug, Clone, Copy, PartialEq)]
#[non_exhaustive]
pub struct Status {
    /// The number of events that are waiting for a consumer.
    pub unread: u64,
    /// The number of events that were dropped, overwritten before they were read, or left
    /// unfinished by a crash. It is `None` for a NIXL ring, which does not count them.
    pub lost: Option<u64>,
    /// The number of events that the writer was given. It is `None` for a NIXL ring.
    pub attempted: Option<u64>,
    /// The unread events as a fraction of the most that the ring can hold, from 0 to 1. If rows
    /// go to lanes, it is the fraction of the fullest lane, or of the version 2 slots if that is more.
    pub fill: f64,
    /// Whether the next event would be dropped, or would overwrite an unread event. If rows go to
    /// lanes, it is true if that holds for any thread.
    pub full: bool,
    /// Whether the next unread slot is still being written, and so holds up the later slots.
    pub unfinished: bool,
    /// The writer's state.
    pub writer: WriterState,
    /// Whether another ringtap reader is consuming the ring. NIXL's readers can't be detected.
    pub has_consumer: bool,
    /// A number that changes when an event is written. Compare two statuses to detect activity.
    /// In a NIXL ring, it has the same value again after each whole lap.
    pub write_mark: u64,
}

impl Ring {
    /// Returns the ring's current counters and state.
    pub fn status(&self) -> Result<Status, Error> {
        let writer = self.writer_state()?;
        let has_consumer = Lock::Consumer.is_held(&self.file).map_err(|error| self.error(error))?;
        let mask = self.capacity() - 1;
        let status = |unread: u64, write_mark| Status {
            unread,
            lost: None,
            attempted: None,
            fill: unread as f64 / mask.max(1) as f64,
            full: unread == mask,
            unfinished: false,
            writer,
            has_consumer,
            write_mark,
        };
        let result: Result<Status, Cause> = match &self.shared {
            Some(shared) => self.memory.run(|_| {
                let counts = native::EventCounts::of(shared, writer == WriterState::Alive);
                Status {
                    lost: Some(counts.lost),
                    attempted: Some(counts.attempted),
                    unfinished: counts.is_next_unfinished,
                    ..status(counts.unread, counts.attempted)
                }
            }),
            None => {
                nixl::LiveHeader::load(self).map(|header| status(header.unread(), header.write_pos))
            }
        };
        result.and_then(|status| self.with_lanes_added(status)).map_err(|cause| self.error(cause))
    }

    /// Returns whether each thread's rows go to its own lane. The rows of different threads then
    /// have no order, and NIXL's reader does not see them.
    pub fn has_rows_in_lanes(&self) -> bool {
        self.requires(Extension::ROWS_IN_LANES)
    }

    /// Returns how many rows each lane holds, or `None` if no lane holds rows.
    pub fn rows_per_lane(&self) -> Result<Option<u64>, Error> {
        if !self.has_rows_in_lanes() {
            return Ok(None);
        }
        let found = self.with_mapped_heap(|heap| {
            for lane in heap.lanes()? {
                if let Some(log) = lane.row_log()? {
                    return Ok(Some(log.capacity() - 1));
                }
            }
            Ok(None)
        });
        found.map(Option::flatten).map_err(|cause| self.error(cause))
    }

    fn with_lanes_added(&self, mut status: Status) -> Result<Status, Cause> {
        if !self.requires(Extension::ROWS_IN_LANES) {
            return Ok(status);
        }
        self.with_mapped_heap(|heap| {
            for lane in heap.lanes()? {
                let Some(log) = lane.row_log()? else { continue };
                let counts = lane.row_counts(&log);
                let holds = log.capacity() - 1;
                status.unread += counts.unread;
                status.lost = status.lost.map(|lost| lost.saturating_add(counts.lost));
                status.attempted = status.attempted.map(|it| it.saturating_add(counts.attempted));
                status.write_mark = status.write_mark.wrapping_add(counts.attempted);
                status.fill = status.fill.max(counts.unread as f64 / holds as f64);
                status.full |= counts.unread == holds;
            }
            Ok(())
        })?;
        Ok(status)
    }
}
