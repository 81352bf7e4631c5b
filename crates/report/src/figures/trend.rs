//! One kernel's or event's percentiles and throughput over time.

use ringtap_model::Histogram;
use ringtap_reader::Window;

use super::grid::{Grid, SECOND, common, length, middle};

const MOST_SLICES: usize = 1 << 14;

#[derive(Debug, Clone)]
pub struct Trend {
    pub columns: Grid,
    pub slices: Grid,
    /// Whether it is made of single executions or events, and not of intervals' figures.
    pub is_fine: bool,
    /// Before this time, some of what happened may be missing, so the throughput is not known.
    pub whole_from: u64,
    /// How many events it knows of whose times are not known.
    pub untimed: u64,
    /// Whether the throughput is that of the values, which are bytes, and not that of their number.
    adds_values: bool,
    histograms: Vec<Histogram>,
    amounts: Vec<f64>,
}

/// The amount for each second of one column.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Rate {
    pub mean: f64,
    /// The rates of its slowest and its fastest slice.
    pub lowest: f64,
    pub highest: f64,
}

impl Trend {
    /// `interval` is how long the intervals are, or 0 for single executions or events.
    pub fn new(columns: Grid, interval: u64, adds_values: bool) -> Self {
        let slices = columns.sliced(interval, MOST_SLICES);
        Self {
            columns,
            slices,
            is_fine: interval == 0,
            whole_from: 0,
            untimed: 0,
            adds_values,
            histograms: vec![Histogram::new(); columns.len()],
            amounts: vec![0.0; slices.len()],
        }
    }

    pub fn add_interval(&mut self, span: Window, values: &Histogram) {
        if self.columns.period.contains(middle(span)) {
            self.histograms[self.columns.cell_at(middle(span))].merge(values);
        }
        let amount = if self.adds_values { values.sum() } else { values.count().into() };
        self.spread(span, amount as f64);
    }

    /// An execution's latency is drawn at its start, which is when a slowdown begins. It counts towards the
    /// throughput of all the time that it ran, which evens out the columns that have only a few.
    pub fn add_one(&mut self, span: Window, value: u64) {
        if self.columns.period.overlaps(span) {
            self.histograms[self.columns.cell_at(span.since_unix_ns)].record(value);
        }
        self.spread(span, if self.adds_values { value as f64 } else { 1.0 });
    }

    fn spread(&mut self, span: Window, amount: f64) {
        for (slice, share) in self.slices.shares(span) {
            self.amounts[slice] += share * amount;
        }
    }

    /// Returns how many values it has.
    pub fn count(&self) -> u64 {
        self.histograms.iter().map(Histogram::count).fold(0, u64::saturating_add)
    }

    pub fn percentile(&self, percent: f64) -> Vec<Option<f64>> {
        let of =
            |values: &Histogram| (values.count() > 0).then(|| values.percentile(percent) as f64);
        self.histograms.iter().map(of).collect()
    }

    /// Returns each column's throughput, from those of its slices that are not in a gap.
    pub fn rates(&self, gaps: &[Window]) -> Vec<Option<Rate>> {
        let mut known = vec![Vec::new(); self.columns.len()];
        for (slice, &amount) in self.amounts.iter().enumerate() {
            let span = self.slices.span(slice);
            let missing: u64 = gaps.iter().map(|&gap| length(common(gap, span))).sum();
            // A sliver at an end of the period has too little in it to give a rate.
            let is_sliver = length(span) < self.slices.width / 2 && self.amounts.len() > 2;
            if span.since_unix_ns >= self.whole_from
                && missing < length(span).div_ceil(20)
                && !is_sliver
            {
                let seconds = length(span) as f64 / SECOND as f64;
                known[self.columns.cell_at(middle(span))].push(amount / seconds);
            }
        }
        let rate = |rates: Vec<f64>| {
            Some(Rate {
                lowest: rates.iter().copied().reduce(f64::min)?,
                highest: rates.iter().copied().reduce(f64::max)?,
                mean: rates.iter().sum::<f64>() / rates.len() as f64,
            })
        };
        known.into_iter().map(rate).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::super::grid::{DAY, HOUR, MINUTE, MOST_COLUMNS};
    use super::*;

    fn times(count: u64, value: u64) -> Histogram {
        let mut histogram = Histogram::new();
        (0..count).for_each(|_| histogram.record(value));
        histogram
    }

    fn day() -> Trend {
        Trend::new(Grid::new(Window::new(0, DAY), 0, MOST_COLUMNS), 5 * SECOND, false)
    }

    #[test]
    fn percentiles_are_those_of_all_the_values_and_not_a_mean_of_percentiles() {
        let mut trend = day();
        trend.add_interval(Window::new(0, 5 * SECOND), &times(995, 10));
        trend.add_interval(Window::new(5 * SECOND, 10 * SECOND), &times(5, 1000));
        let first = [50.0, 99.0, 100.0].map(|percent| trend.percentile(percent)[0]);
        assert_eq!(first, [Some(10.0), Some(10.0), Some(1000.0)]);
        assert_eq!(trend.percentile(50.0)[1], None);
    }

    #[test]
    fn twenty_slow_seconds_show_in_a_day_and_a_gap_is_not_a_zero() {
        let mut trend = day();
        let slow = HOUR + 15 * SECOND..HOUR + 35 * SECOND;
        let gap = Window::new(2 * HOUR, 2 * HOUR + 6 * MINUTE);
        for start in (0..2 * HOUR).chain(gap.until_unix_ns..3 * HOUR).step_by(5 * SECOND as usize) {
            let count = if slow.contains(&start) { 5 } else { 50 };
            trend.add_interval(Window::new(start, start + 5 * SECOND), &times(count, 1));
        }
        let rates = trend.rates(&[gap]);
        let at =
            |time| rates[trend.columns.cell_at(time)].map(|it| [it.lowest, it.mean, it.highest]);
        assert_eq!(at(HOUR), Some([1.0, 9.4, 10.0]));
        assert_eq!(at(2 * HOUR), None);
        assert_eq!(at(2 * HOUR + 5 * MINUTE), Some([10.0; 3]));
        assert_eq!(at(4 * HOUR), Some([0.0; 3]));
    }
}
