use ringtap_reader::{Category, Event, Gap, name};

use crate::output::units;

/// The rows that are missing from some figures.
#[derive(Clone, Copy, Default, Debug, PartialEq, Eq)]
pub struct Loss {
    /// Those that somebody counted.
    pub counted: u128,
    /// There was a gap of unknown size too.
    pub unknown: bool,
    /// The writer is NIXL, which counts nothing that a full ring drops.
    pub uncounted: bool,
}

impl Loss {
    pub fn add_gap(&mut self, gap: Gap) {
        match gap {
            Gap::Lost(count) => self.counted += u128::from(count),
            Gap::Unknown => self.unknown = true,
        }
    }

    /// Adds any loss that `event` tells of. It is true for a row that only marks a gap.
    #[inline]
    pub fn add_row(&mut self, event: &Event) -> bool {
        if event.category != Category::SYSTEM {
            return false;
        }
        if event.name == name!("agent_telemetry_events_dropped") && event.value > 0 {
            // These rows are often dropped themselves, so their sum is a lower bound.
            self.add_gap(Gap::Lost(event.value));
            self.add_gap(Gap::Unknown);
        }
        Gap::from_event(event).map(|gap| self.add_gap(gap)).is_some()
    }

    pub fn merge(&mut self, other: &Self) {
        self.counted += other.counted;
        self.unknown |= other.unknown;
        self.uncounted |= other.uncounted;
    }

    pub fn is_seen(&self) -> bool {
        self.counted > 0 || self.unknown
    }

    /// The count, unless a zero would claim more than is known.
    pub fn known(&self) -> Option<u128> {
        (self.counted > 0 || !(self.unknown || self.uncounted)).then_some(self.counted)
    }

    /// In words, beside the `rows` that did arrive.
    pub fn describe(&self, rows: u64) -> String {
        let counted = units::count(self.counted);
        match (self.counted, self.unknown) {
            (0, true) => "an unknown number lost".into(),
            (0, false) if self.uncounted => "no loss seen".into(),
            (0, false) => "0 lost".into(),
            (_, true) => format!("at least {counted} lost"),
            (lost, false) => match 100.0 * lost as f64 / (lost as f64 + rows as f64) {
                ..0.1 => format!("{counted} lost (under 0.1%)"),
                share if rows > 0 => format!("{counted} lost ({:.1}%)", share.min(99.9)),
                _ => format!("{counted} lost"),
            },
        }
    }
}
