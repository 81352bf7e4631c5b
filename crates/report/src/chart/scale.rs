//! Axes whose ticks suit times and bytes, and which cope with any range.

use std::ops::Range;

use plotters::coord::ranged1d::{KeyPointHint, NoDefaultFormatting, Ranged, ValueFormatter};
use ringtap_analysis::Unit;
use ringtap_reader::Window;

use super::DIGIT_WIDTH;
use crate::figures::grid::{DAY, MINUTE, SECOND, length, round_length};
use crate::words;

const MOST_TICKS: usize = 5;
/// Differences between larger numbers could overflow.
const LARGEST: f64 = 1e300;

fn pixel(share: f64, (first, last): (i32, i32)) -> i32 {
    first + (share.clamp(0.0, 1.0) * f64::from(last - first)).round() as i32
}

#[derive(Clone)]
pub struct TimeScale {
    period: Window,
    step: u64,
    /// The part of [`words::instant`] that a label shows.
    shown: Range<usize>,
    /// A later tick's label would not fit.
    last_tick: u64,
}

impl TimeScale {
    pub fn new(period: Window, pixels: u32) -> Self {
        let per_pixel = length(period) as f64 / f64::from(pixels);
        let label_ns =
            |shown: &Range<usize>| per_pixel * f64::from(shown.len() as u32 * DIGIT_WIDTH);
        let mut step = 1;
        loop {
            let shown = match step {
                DAY.. => 5..10,
                MINUTE.. if length(period) > DAY + DAY / 24 => 5..16,
                MINUTE.. => 11..16,
                SECOND.. => 11..19,
                _ => 11..29 - step.ilog10() as usize,
            };
            let least = (label_ns(&shown) + 28.0 * per_pixel) as u64;
            if step >= least {
                let last_tick = period
                    .until_unix_ns
                    .saturating_sub((label_ns(&shown) / 2.0 - 8.0 * per_pixel) as u64);
                return Self { period, step, shown, last_tick };
            }
            step = round_length(if step < DAY { step + 1 } else { least });
        }
    }
}

impl Ranged for TimeScale {
    type FormatOption = NoDefaultFormatting;
    type ValueType = u64;

    fn map(&self, unix_ns: &u64, limit: (i32, i32)) -> i32 {
        let offset = unix_ns.saturating_sub(self.period.since_unix_ns);
        pixel(offset as f64 / length(self.period).max(1) as f64, limit)
    }

    fn key_points<Hint: KeyPointHint>(&self, hint: Hint) -> Vec<u64> {
        let steps = self.period.since_unix_ns.div_ceil(self.step)..=self.last_tick / self.step;
        steps.map(|steps| steps * self.step).take(hint.max_num_points()).collect()
    }

    fn range(&self) -> Range<u64> {
        self.period.since_unix_ns..self.period.until_unix_ns
    }
}

impl ValueFormatter<u64> for TimeScale {
    fn format_ext(&self, unix_ns: &u64) -> String {
        words::instant(*unix_ns)[self.shown.clone()].into()
    }
}

#[derive(Clone)]
pub struct Scale {
    bottom: f64,
    top: f64,
    is_logarithmic: bool,
    ticks: Vec<(f64, String)>,
}

impl Scale {
    /// Returns a scale on which row `n` runs from `n` down to `n + 1`.
    pub fn of_rows(rows: usize) -> Self {
        Self { bottom: rows as f64, top: 0.0, is_logarithmic: false, ticks: Vec::new() }
    }

    /// Starts at zero. `suffix` follows each label but that of zero.
    pub fn from_zero(highest: f64, unit: Unit, suffix: &str) -> Self {
        let highest = if highest > 0.0 { highest } else { 1.0 };
        let least = highest / (MOST_TICKS - 1) as f64;
        let step = if unit == Unit::Bytes { least.log2().ceil().exp2() } else { round_step(least) };
        let label = |tick| words::amount(unit, tick) + if tick > 0.0 { suffix } else { "" };
        Self::linear(0.0, highest * 1.02, step, label)
    }

    /// Is logarithmic if the lowest values would otherwise be flat against the axis.
    pub fn of_amounts(lowest: f64, highest: f64, unit: Unit) -> Self {
        let lowest = lowest.max(1.0);
        if highest < 20.0 * lowest {
            return Self::from_zero(highest, unit, "");
        }
        let base = if unit == Unit::Bytes { 4.0 } else { 10.0 };
        Self::logarithmic(lowest, highest, base, |tick| words::amount(unit, tick))
    }

    pub fn of_readings(lowest: f64, highest: f64) -> Self {
        let [lowest, highest] = [lowest, highest].map(|it| it.clamp(-LARGEST, LARGEST));
        let label = |tick| words::rounded(tick, 7);
        if lowest > 1.0 / LARGEST && highest / lowest > 1000.0 {
            return Self::logarithmic(lowest, highest, 10.0, label);
        }
        let size = lowest.abs().max(highest.abs());
        let margin = match size {
            _ if size < 1.0 / LARGEST => 1.0,
            _ if highest - lowest < size * 1e-5 => size / 10.0,
            _ => 0.0,
        };
        let [lowest, highest] = [lowest - margin, highest + margin];
        Self::linear(
            lowest,
            highest,
            round_step((highest - lowest) / (MOST_TICKS - 1) as f64),
            label,
        )
    }

    fn linear(lowest: f64, highest: f64, step: f64, label: impl Fn(f64) -> String) -> Self {
        let [first, last] = [(lowest / step).floor(), (highest / step).ceil()];
        let ticks = (first as i64..=last as i64).map(|steps| steps as f64 * step);
        let ticks = ticks.map(|tick| (tick, label(tick))).collect();
        Self { bottom: first * step, top: last * step, is_logarithmic: false, ticks }
    }

    fn logarithmic(lowest: f64, highest: f64, base: f64, label: impl Fn(f64) -> String) -> Self {
        let [first, last] = [lowest.log(base).floor() as i32, highest.log(base).ceil() as i32];
        let powers =
            (first..=last).step_by((first.abs_diff(last) as usize).div_ceil(MOST_TICKS).max(1));
        let ticks = powers.map(|power| base.powi(power)).map(|tick| (tick, label(tick))).collect();
        Self { bottom: base.powi(first), top: base.powi(last), is_logarithmic: true, ticks }
    }

    /// Returns how many characters its longest label has.
    pub fn longest_label(&self) -> u32 {
        self.ticks.iter().map(|(_, label)| label.chars().count() as u32).max().unwrap_or(0)
    }
}

/// Returns 1, 2 or 5 times a power of ten.
fn round_step(least: f64) -> f64 {
    let power = 10f64.powf(least.log10().floor());
    power * [1.0, 2.0, 5.0].into_iter().find(|step| step * power >= least).unwrap_or(10.0)
}

impl Ranged for Scale {
    type FormatOption = NoDefaultFormatting;
    type ValueType = f64;

    fn map(&self, value: &f64, limit: (i32, i32)) -> i32 {
        let place =
            |value: f64| if self.is_logarithmic { value.max(self.bottom).ln() } else { value };
        pixel((place(*value) - place(self.bottom)) / (place(self.top) - place(self.bottom)), limit)
    }

    fn key_points<Hint: KeyPointHint>(&self, hint: Hint) -> Vec<f64> {
        self.ticks.iter().map(|&(tick, _)| tick).take(hint.max_num_points()).collect()
    }

    fn range(&self) -> Range<f64> {
        self.bottom..self.top
    }
}

impl ValueFormatter<f64> for Scale {
    fn format_ext(&self, value: &f64) -> String {
        let tick = self.ticks.iter().find(|(tick, _)| tick == value);
        tick.map(|(_, label)| label.clone()).unwrap_or_default()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_readings_get_a_few_different_labels_around_them() {
        let extremes =
            [f64::MIN, -1.0, 0.0, 5e-324, 1e-9, 1.0, 1.0 + 1e-12, 1.0001, 1e18, f64::MAX];
        for (place, &lowest) in extremes.iter().enumerate() {
            for &highest in &extremes[place..] {
                let scale = Scale::of_readings(lowest, highest);
                let labels = Vec::from_iter(scale.ticks.iter().map(|(_, label)| label));
                let are_different = labels.windows(2).all(|pair| pair[0] != pair[1]);
                assert!(
                    (2..=7).contains(&labels.len()) && are_different,
                    "{lowest} {highest} {labels:?}"
                );
                assert!(scale.map(&lowest, (0, 100)) <= scale.map(&highest, (0, 100)));
            }
        }
    }

    #[test]
    fn times_are_labelled_as_finely_as_their_period_needs() {
        let labels = |length| {
            let scale = TimeScale::new(Window::new(DAY, DAY + length), 300);
            Vec::from_iter(scale.key_points(20).iter().map(|tick| scale.format_ext(tick))).join(" ")
        };
        assert_eq!(labels(SECOND), "00:00:00.0 00:00:00.5");
        assert_eq!(labels(MINUTE), "00:00:00 00:00:30");
        assert_eq!(labels(DAY), "00:00 06:00 12:00 18:00");
        assert_eq!(labels(8 * DAY), "01-03 01-05 01-07 01-09");
        assert_eq!(labels(0), "00:00:00.000000000");
    }
}
