//! What was lost in one interval.

use ringtap_recording::{LossRow, Unsigned};
use serde::{Deserialize, Serialize};

use super::Interval;
use super::state::growth;

/// What has been lost since the ring was made.
#[derive(Debug, Clone, Copy, Default, Serialize, Deserialize)]
#[serde(default)]
pub(super) struct Losses {
    pub timeline: u64,
    pub collectives: u64,
    pub device_executions: u64,
    pub spans: u64,
}

impl Losses {
    /// Adds a row for each count that is higher in `now`, and raises it.
    pub(super) fn add_rows(&mut self, now: Self, interval: &Interval, rows: &mut Vec<LossRow>) {
        for (what, counted, total) in [
            (LossRow::TIMELINE, &mut self.timeline, now.timeline),
            (LossRow::COLLECTIVES, &mut self.collectives, now.collectives),
            (LossRow::DEVICE_EXECUTIONS, &mut self.device_executions, now.device_executions),
            (LossRow::SPANS, &mut self.spans, now.spans),
        ] {
            if let count @ 1.. = growth(counted, total) {
                rows.push(LossRow { count: Some(Unsigned(count)), ..unknown(what, interval) });
            }
        }
    }
}

/// Returns the row for a loss of unknown size.
pub(super) fn unknown(what: &str, interval: &Interval) -> LossRow {
    LossRow { interval_start: interval.start, what: what.into(), ..interval.row() }
}
