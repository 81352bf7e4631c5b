//! The rows that a ring holds now, read without consuming them.

use ringtap_core::liveness::WriterState;
use ringtap_model::{Event, Mode};

use crate::native::NativeCursor;
use crate::nixl::SlotScan;
use crate::{Batch, Cause, Error, Gap, Notice, Observer, Progress, Remark, Ring};

/// Small enough to stay in the first-level cache.
const CHUNK: usize = 256;
/// A live ring is copied whole, and progress must still show while its rows are visited.
const ROWS_A_VISIT: usize = 2048;

/// Which of a ring's rows to read.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum Rows {
    /// Those that no consumer has taken.
    Unread,
    /// Those too that were consumed and are still in their slots.
    History,
}

/// One pass over a ring's stored rows, oldest first.
#[derive(Debug)]
pub struct Stored<'a> {
    ring: &'a Ring,
    source: Source,
    batch: Batch,
    remarks: Vec<Remark>,
    expected: u64,
    /// Of a ring at rest: the events that its counters call unread, less those given so far.
    owed: u64,
}

#[derive(Debug)]
enum Source {
    Native { cursor: NativeCursor, end: u64, alive: bool },
    Nixl(SlotScan),
}

impl Ring {
    /// Passes the rows that are stored now to `visit`, a few at a time and oldest first.
    ///
    /// Returns notices about any rows that are lost, missing or in doubt. `observer` is told only
    /// of the progress.
    pub fn visit_stored<E: From<Error>>(
        &self,
        rows: Rows,
        observer: &mut dyn Observer,
        mut visit: impl FnMut(&[Event]) -> Result<(), E>,
    ) -> Result<Vec<Notice>, E> {
        let mut stored = self.stored(rows)?;
        let total = stored.expected();
        let mut done = 0;
        let mut visit_all = || {
            while let Some(events) = stored.next_events()? {
                for events in events.chunks(ROWS_A_VISIT) {
                    visit(events)?;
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
        remarks.extend(status.lost.filter(|&lost| lost > 0).map(Remark::Lost));
        let (source, expected) = match &self.shared {
            Some(shared) => {
                let (cursor, end) = self
                    .memory
                    .run(|_| NativeCursor::over_stored(shared.clone(), rows))
                    .map_err(|cause| self.error(cause))?;
                if let Some(damage) = &self.format.damage {
                    remarks
                        .push(Remark::Salvaged { damage: damage.description.clone(), missing: 0 });
                }
                let expected = end.saturating_sub(cursor.position());
                (
                    Source::Native { cursor, end, alive: status.writer == WriterState::Alive },
                    expected,
                )
            }
            None => {
                remarks.extend(
                    (status.full && status.unread > 0 && self.format.damage.is_none())
                        .then_some(Remark::WasFull),
                );
                let slots =
                    SlotScan::plan(self, rows, &mut remarks).map_err(|cause| self.error(cause))?;
                let expected = slots.remaining();
                (Source::Nixl(slots), expected)
            }
        };
        let is_at_rest = matches!(source, Source::Native { alive: false, .. });
        let owed = if is_at_rest { status.unread } else { 0 };
        Ok(Stored { ring: self, source, batch: Batch::new(), remarks, expected, owed })
    }
}

impl Stored<'_> {
    /// The next events, or nothing at the end.
    pub fn next_events(&mut self) -> Result<Option<&[Event]>, Error> {
        let more = self.fill().map_err(|cause| self.ring.error(cause))?;
        self.remarks.extend(self.batch.take_remark());
        if more {
            self.owed = self.owed.saturating_sub(self.batch.events().len() as u64);
        } else if self.owed > 0 {
            self.remarks.push(Remark::Unreadable(std::mem::take(&mut self.owed)));
        }
        Ok(more.then_some(self.batch.events()))
    }

    /// About how many events the whole pass gives.
    pub fn expected(&self) -> u64 {
        self.expected
    }

    /// What is known to be lost, missing or in doubt. It is complete once the pass has ended.
    pub fn remarks(&self) -> &[Remark] {
        &self.remarks
    }

    fn fill(&mut self) -> Result<bool, Cause> {
        let batch = &mut self.batch;
        match &mut self.source {
            Source::Nixl(slots) => slots.next(self.ring, batch),
            Source::Native { cursor, end, .. } if cursor.position() >= *end => Ok(false),
            Source::Native { cursor, end, alive: true } => {
                // One copy takes it all, so a slow caller can't be lapped.
                *end = 0;
                self.ring.memory.run(|_| cursor.read_committed(batch))?;
                let evicts =
                    self.ring.identity().is_some_and(|identity| identity.mode == Mode::Overwrite);
                if let (Some(Gap::Lost(count)), false) = (batch.gap(), evicts) {
                    batch.remark = Some(Remark::Missed(count));
                }
                Ok(true)
            }
            Source::Native { cursor, .. } => self.ring.memory.run(|_| {
                cursor.poll(CHUNK, true, batch);
                cursor.commit(batch.events().len());
                // The ring's whole loss has been remarked on already.
                batch.remark = None;
                !batch.is_empty()
            }),
        }
    }
}
