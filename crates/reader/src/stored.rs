//! Reading the rows that a ring holds now, without consuming them.

use ringtap_core::extension::Extension;
use ringtap_core::liveness::WriterState;
use ringtap_model::{Event, Mode};

use crate::native::{LaneScan, NativeCursor};
use crate::nixl::SlotScan;
use crate::{Batch, Cause, Error, Gap, Notice, Observer, Progress, Remark, Ring};

/// How many slots of a dead ring are copied at once. They fit in the first-level cache.
const CHUNK: usize = 256;
/// A live ring is copied whole, but its rows are visited in parts so that progress can be reported.
const ROWS_PER_VISIT: usize = 2048;

/// Which of a ring's rows to read.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum Rows {
    /// The rows that no consumer has taken.
    Unread,
    /// The unread rows, and also the consumed rows that are still in their slots.
    History,
}

/// One pass over a ring's stored rows, oldest first. [`Ring::stored`] starts it.
///
/// If the writer had lanes on, the rows come one lane after another, and each thread's keep their order.
#[derive(Debug)]
pub struct Stored<'a> {
    ring: &'a Ring,
    /// The rows in lanes, which come before those of `scan`.
    lanes: Option<LaneScan>,
    scan: Scan,
    batch: Batch,
    remarks: Vec<Remark>,
    expected: u64,
    /// If the ring's writer is gone, the events that its counters call unread and that this pass
    /// has not returned yet. Any that remain at the end are reported as unreadable.
    unread_remaining: u64,
}

/// How far the pass has got, for each kind of ring.
#[derive(Debug)]
enum Scan {
    Native { cursor: NativeCursor, end: u64, alive: bool },
    Nixl(SlotScan),
}

impl Ring {
    /// Passes the rows that are stored now to `visit`, a few at a time and oldest first.
    ///
    /// Returns notices about any rows that are lost, missing or in doubt. `observer` receives only
    /// the progress.
    pub fn visit_stored<E: From<Error>>(
        &self,
        rows: Rows,
        observer: &mut dyn Observer,
        mut visit: impl FnMut(&[Event]) -> Result<(), E>,
    ) -> Result<Vec<Notice>, E> {
        self.visit_stored_by_lane(rows, observer, |_, events| visit(events))
    }

    /// Does what [`visit_stored`](Self::visit_stored) does, and also passes the number of the lane
    /// that the rows are in, or `None` if they are in no lane. Each lane's rows come together.
    pub fn visit_stored_by_lane<E: From<Error>>(
        &self,
        rows: Rows,
        observer: &mut dyn Observer,
        mut visit: impl FnMut(Option<usize>, &[Event]) -> Result<(), E>,
    ) -> Result<Vec<Notice>, E> {
        let mut stored = self.stored(rows)?;
        let total = stored.expected();
        let mut done = 0;
        let mut visit_all = || {
            while stored.next_events()?.is_some() {
                let lane = stored.lanes.as_ref().map(|lanes| lanes.current);
                for events in stored.batch.events().chunks(ROWS_PER_VISIT) {
                    visit(lane, events)?;
                    done += events.len() as u64;
                    observer.progress(self.path(), Progress::Rows { done, total });
                }
            }
            Ok::<(), E>(())
        };
        let outcome = visit_all();
        observer.progress(self.path(), Progress::Finished);
        outcome?;
        let remarks = stored.remarks.into_iter();
        Ok(remarks.map(|remark| Notice::Remark(self.path().into(), remark)).collect())
    }

    /// Starts a pass over the rows that are stored now.
    pub fn stored(&self, rows: Rows) -> Result<Stored<'_>, Error> {
        let status = self.status()?;
        let mut remarks = Vec::new();
        if let Some(lost @ 1..) = status.lost {
            remarks.push(Remark::Lost(lost));
        }
        let (scan, expected) = match &self.shared {
            Some(shared) => {
                let (cursor, end) = self
                    .memory
                    .run(|_| NativeCursor::over_stored(shared.clone(), rows))
                    .map_err(|cause| self.error(cause))?;
                if let Some(damage) = &self.format.damage {
                    let damage = damage.description.clone();
                    remarks.push(Remark::Salvaged { damage, missing: 0 });
                }
                let expected = end.saturating_sub(cursor.position());
                let alive = status.writer == WriterState::Alive;
                (Scan::Native { cursor, end, alive }, expected)
            }
            None => {
                if status.full && status.unread > 0 && self.format.damage.is_none() {
                    remarks.push(Remark::WasFull);
                }
                let slots =
                    SlotScan::plan(self, rows, &mut remarks).map_err(|cause| self.error(cause))?;
                let expected = slots.remaining();
                (Scan::Nixl(slots), expected)
            }
        };
        let is_writer_gone = matches!(scan, Scan::Native { alive: false, .. });
        let unread_remaining = if is_writer_gone { status.unread } else { 0 };
        let mut lanes = None;
        if self.requires(Extension::ROWS_IN_LANES) {
            let planned = self.with_mapped_heap(|heap| LaneScan::plan(heap, rows));
            lanes = planned.map_err(|cause| self.error(cause))?;
        }
        let expected = expected.saturating_add(lanes.as_ref().map_or(0, LaneScan::remaining));
        let batch = Batch::new();
        Ok(Stored { ring: self, lanes, scan, batch, remarks, expected, unread_remaining })
    }
}

impl Stored<'_> {
    /// Returns the next events, or `None` at the end of the pass.
    pub fn next_events(&mut self) -> Result<Option<&[Event]>, Error> {
        let has_batch = self.fill_batch().map_err(|cause| self.ring.error(cause))?;
        if let Some(remark) = self.batch.take_remark() {
            self.remarks.push(remark);
        }
        if !has_batch {
            if self.unread_remaining > 0 {
                self.remarks.push(Remark::Unreadable(self.unread_remaining));
                self.unread_remaining = 0;
            }
            return Ok(None);
        }
        let events = self.batch.events();
        self.unread_remaining = self.unread_remaining.saturating_sub(events.len() as u64);
        Ok(Some(events))
    }

    /// Returns an estimate of the number of events in the whole pass.
    pub fn expected(&self) -> u64 {
        self.expected
    }

    /// Returns remarks about any rows that are lost, missing or in doubt. The list is complete once
    /// the pass has ended.
    pub fn remarks(&self) -> &[Remark] {
        &self.remarks
    }

    /// Reads the next batch. Returns `false` at the end of the pass.
    fn fill_batch(&mut self) -> Result<bool, Cause> {
        let batch = &mut self.batch;
        if let Some(lanes) = &mut self.lanes {
            let max =
                matches!(self.scan, Scan::Native { alive: false, .. }).then_some(CHUNK as u64);
            if self.ring.with_mapped_heap(|heap| lanes.next(heap, max, batch))? == Some(true) {
                remark_on_missed_rows(self.ring, batch);
                return Ok(true);
            }
            self.lanes = None;
        }
        match &mut self.scan {
            Scan::Nixl(slots) => slots.next(self.ring, batch),
            Scan::Native { cursor, end, .. } if cursor.position() >= *end => Ok(false),
            Scan::Native { cursor, end, alive: true } => {
                // Copy every row at once and end the pass, so the writer can't lap a slow caller.
                *end = 0;
                self.ring.memory.run(|_| cursor.read_committed(batch))?;
                remark_on_missed_rows(self.ring, batch);
                Ok(true)
            }
            Scan::Native { cursor, .. } => self.ring.memory.run(|_| {
                cursor.poll(CHUNK, true, batch);
                cursor.commit(batch.events().len());
                // `Ring::stored` has already reported the ring's total loss.
                batch.remark = None;
                !batch.is_empty()
            }),
        }
    }
}

/// Reports rows that left a live ring during the pass. In overwrite mode, newer rows replace them.
fn remark_on_missed_rows(ring: &Ring, batch: &mut Batch) {
    let overwrites = ring.identity().is_some_and(|identity| identity.mode == Mode::Overwrite);
    if let Some(Gap::Lost(count)) = batch.gap()
        && !overwrites
    {
        batch.remark = Some(Remark::Missed(count));
    }
}
