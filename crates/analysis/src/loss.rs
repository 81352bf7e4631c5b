use ringtap_model::{Category, Event, name};
use ringtap_reader::Gap;

/// The rows that are missing from a summary.
#[derive(Clone, Copy, Default, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Loss {
    /// The number of rows that a writer or a reader counted as lost.
    pub counted: u128,
    /// Whether there was also a gap of unknown size.
    pub unknown: bool,
    /// Whether the writer is NIXL, which does not count the events that a full ring drops.
    pub uncounted: bool,
}

impl Loss {
    /// Adds a gap that a reader found.
    pub fn add_gap(&mut self, gap: Gap) {
        match gap {
            Gap::Lost(count) => self.counted += u128::from(count),
            Gap::Unknown => self.unknown = true,
        }
    }

    /// Adds any loss that `event` reports. Returns whether the row does nothing but mark a gap.
    #[inline]
    #[doc(hidden)]
    pub fn add_row(&mut self, event: &Event) -> bool {
        if event.category != Category::SYSTEM {
            return false;
        }
        if event.name == name!("agent_telemetry_events_dropped") && event.value > 0 {
            // These rows are often dropped themselves, so their sum is a lower bound.
            self.add_gap(Gap::Lost(event.value));
            self.add_gap(Gap::Unknown);
        }
        let Some(gap) = Gap::from_event(event) else { return false };
        self.add_gap(gap);
        true
    }

    /// Adds `other` to this loss.
    pub fn merge(&mut self, other: &Self) {
        self.counted += other.counted;
        self.unknown |= other.unknown;
        self.uncounted |= other.uncounted;
    }

    /// Returns whether there was any gap.
    pub fn is_seen(&self) -> bool {
        self.counted > 0 || self.unknown
    }

    /// Returns the number of rows lost, or `None` if a zero would claim more than is known.
    pub fn known(&self) -> Option<u128> {
        (self.counted > 0 || !(self.unknown || self.uncounted)).then_some(self.counted)
    }
}
