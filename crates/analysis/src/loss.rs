use ringtap_model::{Category, Event, Name, name};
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
            Gap::Lost(count) => self.counted = self.counted.saturating_add(count.into()),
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
        self.add_reported(event.category, event.name, event.value.into());
        let Some(gap) = Gap::from_event(event) else { return false };
        self.add_gap(gap);
        true
    }

    /// Adds the loss that events whose values add up to `sum` report, if they are NIXL's count of it.
    #[inline]
    pub(crate) fn add_reported(&mut self, category: Category, name: Name, sum: u128) {
        if category == Category::SYSTEM && name == name!("agent_telemetry_events_dropped") {
            self.counted = self.counted.saturating_add(sum);
            // These rows are often dropped themselves, so their sum is a lower bound.
            self.unknown |= sum > 0;
        }
    }

    /// Adds `other` to this loss.
    pub fn merge(&mut self, other: &Self) {
        self.counted = self.counted.saturating_add(other.counted);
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
