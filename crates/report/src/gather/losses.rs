//! What the rings and the recordings lack.

use std::collections::BTreeMap;

use ringtap_recording::LossRow;

/// The event in which NIXL counts the events that it has dropped.
pub const NIXL_DROPPED: &str = "agent_telemetry_events_dropped";

#[derive(Debug, Clone, Copy, Default)]
pub struct Lost {
    pub counted: u128,
    /// Whether an unknown number were lost as well.
    pub has_unknown: bool,
}

/// The keys are the words for what was lost.
#[derive(Debug, Default)]
pub struct Losses(pub BTreeMap<&'static str, Lost>);

impl Losses {
    /// `what` is one of the constants of [`LossRow`].
    pub fn add(&mut self, what: &str, count: Option<u128>) {
        let words = match what {
            _ if count == Some(0) => return,
            LossRow::ROWS => "events",
            LossRow::TIMELINE => "timeline records",
            LossRow::SPANS => "spans",
            LossRow::COLLECTIVES => "records of collectives",
            LossRow::DEVICE_EXECUTIONS => "records of executions on devices",
            _ => "other records",
        };
        let lost = self.0.entry(words).or_default();
        lost.counted = lost.counted.saturating_add(count.unwrap_or(0));
        lost.has_unknown |= count.is_none();
    }

    /// NIXL often drops its own counts too, so their sum is a lower bound.
    pub fn add_dropped_by_nixl(&mut self, count: u128) {
        self.add(LossRow::ROWS, Some(count));
        self.add(LossRow::ROWS, None);
    }
}
