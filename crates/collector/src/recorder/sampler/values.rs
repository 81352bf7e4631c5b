//! Each named value's readings in one interval. Times here are on the ring's own clock.

use std::collections::BTreeMap;

use ringtap_reader::Reading;
use ringtap_recording::ValueRow;
use serde::{Deserialize, Serialize};

use super::Interval;

/// The key is a value's name.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub(super) struct ValueSums(BTreeMap<String, Sum>);

/// The numbers that are `f64` are kept as their bits, because JSON has no NaN or infinity.
#[derive(Debug, Clone, Copy, Default, Serialize, Deserialize)]
#[serde(default)]
struct Sum {
    count: u64,
    non_finite: u64,
    min: u64,
    mean: u64,
    max: u64,
    last: u64,
    last_unix_ns: u64,
}

/// The latest reading of each value that an earlier interval has counted.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub(super) struct LatestReadings(BTreeMap<String, Latest>);

#[derive(Debug, Clone, Copy, Default, Serialize, Deserialize)]
#[serde(default)]
struct Latest {
    unix_ns: u64,
    /// Whether it was not found in a log. The writer may have been about to log it.
    was_unlogged: bool,
}

impl Sum {
    fn add(&mut self, value: f64, unix_ns: u64) {
        self.count = self.count.saturating_add(1);
        if unix_ns >= self.last_unix_ns {
            self.last = value.to_bits();
            self.last_unix_ns = unix_ns;
        }
        if !value.is_finite() {
            self.non_finite = self.non_finite.saturating_add(1);
            return;
        }
        let finite = self.count.saturating_sub(self.non_finite) as f64;
        let earlier = |bits: u64| if finite > 1.0 { f64::from_bits(bits) } else { value };
        let mean = earlier(self.mean);
        self.min = earlier(self.min).min(value).to_bits();
        self.max = earlier(self.max).max(value).to_bits();
        // Dividing first keeps the largest numbers from overflowing.
        self.mean = (mean + (value / finite - mean / finite)).to_bits();
    }
}

impl ValueSums {
    /// Counts a reading from a log.
    pub(super) fn add(&mut self, name: &str, value: f64, unix_ns: u64, counted: &LatestReadings) {
        if counted.0.get(name).is_some_and(|it| it.was_unlogged && it.unix_ns == unix_ns) {
            return;
        }
        match self.0.get_mut(name) {
            Some(sum) => sum.add(value, unix_ns),
            None => self.0.entry(name.into()).or_default().add(value, unix_ns),
        }
    }

    /// Adds a row for each value that has new readings, and starts the next interval. `latest` must have been
    /// copied before the last poll, so that a reading which that poll did not find is one that the logs lost.
    pub(super) fn drain(
        &mut self,
        latest: Vec<Reading>,
        counted: &mut LatestReadings,
        interval: &Interval,
        rows: &mut Vec<ValueRow>,
    ) {
        for (name, sum) in &self.0 {
            counted.raise(name, Latest { unix_ns: sum.last_unix_ns, was_unlogged: false });
        }
        for Reading { name, value, unix_ns, .. } in latest {
            if counted.raise(&name, Latest { unix_ns, was_unlogged: true }) {
                self.0.entry(name).or_default().add(value, unix_ns);
            }
        }
        for (name, sum) in std::mem::take(&mut self.0) {
            let finite = |bits: u64| (sum.count > sum.non_finite).then(|| f64::from_bits(bits));
            rows.push(ValueRow {
                interval_start: interval.start,
                name: name.into(),
                count: sum.count,
                non_finite: sum.non_finite,
                min: finite(sum.min),
                mean: finite(sum.mean),
                max: finite(sum.max),
                last: f64::from_bits(sum.last),
                last_unix_ns: sum.last_unix_ns.saturating_add_signed(interval.shift_ns),
                ..interval.row()
            });
        }
    }
}

impl LatestReadings {
    /// Keeps `latest` if it is the value's newest reading. Returns whether it is.
    fn raise(&mut self, name: &str, latest: Latest) -> bool {
        let is_newer = self.0.get(name).is_none_or(|known| known.unix_ns < latest.unix_ns);
        if is_newer {
            self.0.insert(name.into(), latest);
        }
        is_newer
    }
}
