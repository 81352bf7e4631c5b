//! Turns everything in one ring, apart from its events, into the rows of a recording.

use std::sync::Arc;

use ringtap_reader::{Error, Ring};
use ringtap_recording::{Origin, ProcessRow, Record, Tables, Timestamp};
use serde::{Deserialize, Serialize};

/// How far a sampler has read the ring's logs. It is small, because it is saved after every poll that
/// yields rows.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub(super) struct Position {}

/// The ring's totals at the end of the last interval. It is saved once in each interval.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub(super) struct Baseline {}

pub(super) struct Sampler {
    ring: Arc<Ring>,
    origin: Origin,
    position: Position,
    baseline: Baseline,
}

impl Sampler {
    /// Goes on from where an earlier sampler stopped, or starts at the ring's oldest records if the state is
    /// the default.
    pub(super) fn new(
        ring: Arc<Ring>,
        origin: Origin,
        position: Position,
        baseline: Baseline,
    ) -> Self {
        Self { ring, origin, position, baseline }
    }

    /// Adds what has ended since the last call. Returns how close the fullest of the ring's logs came to
    /// overwriting a record that had not been read, from 0 to 1.
    pub(super) fn poll(&mut self, _now: Timestamp, _tables: &mut Tables) -> Result<f64, Error> {
        Ok(0.0)
    }

    /// Does what [`poll`](Self::poll) does, and then adds the interval's figures, what is open, and the
    /// process's status. Once it has recorded that the writer is gone, it adds nothing more.
    pub(super) fn end_interval(
        &mut self,
        now: Timestamp,
        tables: &mut Tables,
    ) -> Result<(), Error> {
        let writer = self.ring.writer_state()?.name().into();
        tables.status.push(ProcessRow { writer, ..ProcessRow::at(now, &self.origin) });
        Ok(())
    }

    pub(super) fn position(&self) -> &Position {
        &self.position
    }

    pub(super) fn baseline(&self) -> &Baseline {
        &self.baseline
    }
}
