//! The readings of one named value, such as the loss, over time.

use ringtap_reader::Window;
use ringtap_recording::ValueRow;

use super::grid::{Grid, Marks, middle};

/// The finite readings of one column.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Spread {
    count: f64,
    pub min: f64,
    pub mean: f64,
    pub max: f64,
}

/// A reading, when it was made, and by which rank.
#[derive(Debug, Clone, Copy)]
pub struct Reading {
    pub unix_ns: u64,
    pub rank: Option<u32>,
    pub value: f64,
}

#[derive(Debug, Clone)]
pub struct Readings {
    pub columns: Grid,
    pub cells: Vec<Option<Spread>>,
    /// How many readings were added, and how many of those were NaN or infinite.
    pub count: u64,
    pub non_finite: u64,
    pub non_finite_at: Marks,
    /// The time by which the first of those was made, and its rank.
    pub first_non_finite: Option<(u64, Option<u32>)>,
}

impl Readings {
    pub fn new(columns: Grid) -> Self {
        Self {
            columns,
            cells: vec![None; columns.len()],
            count: 0,
            non_finite: 0,
            non_finite_at: Marks::new(columns.period),
            first_non_finite: None,
        }
    }

    pub fn add_one(&mut self, Reading { unix_ns, rank, value }: Reading) {
        self.count = self.count.saturating_add(1);
        if value.is_finite() {
            self.add_finite(unix_ns, Spread { count: 1.0, min: value, mean: value, max: value });
        } else {
            self.add_non_finite(Window::new(unix_ns, unix_ns), rank, 1);
        }
    }

    /// Only the last reading of an interval has a time, so only that is drawn for a long one.
    pub fn add_interval(&mut self, span: Window, row: &ValueRow, is_long: bool) {
        self.count = self.count.saturating_add(row.count);
        let count = row.count.saturating_sub(row.non_finite) as f64;
        if is_long {
            let last = row.last;
            self.add_finite(
                row.last_unix_ns,
                Spread { count: 1.0, min: last, mean: last, max: last },
            );
        } else if let (Some(min), Some(mean), Some(max)) = (row.min, row.mean, row.max) {
            self.add_finite(middle(span), Spread { count, min, mean, max });
        }
        if row.non_finite > 0 {
            self.add_non_finite(span, row.rank, row.non_finite);
        }
    }

    /// Returns each column's mean. A value holds until its next reading, unless that is NaN, or there is a gap.
    pub fn means(&self, gaps: &[Window]) -> Vec<Option<f64>> {
        let mut breaks = vec![false; self.cells.len()];
        for &span in gaps.iter().chain(&self.non_finite_at.spans()) {
            self.columns.shares(span).for_each(|(column, _)| breaks[column] = true);
        }
        let end = self.cells.iter().rposition(Option::is_some).unwrap_or(0);
        let mut held = None;
        let mut mean = |column: usize| {
            let own = self.cells[column].map(|cell| cell.mean);
            held = own.or(held).filter(|_| !breaks[column] && column < end);
            own.or(held)
        };
        (0..self.cells.len()).map(&mut mean).collect()
    }

    fn add_finite(&mut self, unix_ns: u64, added: Spread) {
        let is_finite = [added.min, added.mean, added.max].iter().all(|it| it.is_finite());
        if !is_finite || added.count == 0.0 || !self.columns.period.contains(unix_ns) {
            return;
        }
        let cell = &mut self.cells[self.columns.cell_at(unix_ns)];
        let known = cell.get_or_insert(Spread { count: 0.0, ..added });
        known.count += added.count;
        known.min = known.min.min(added.min);
        known.max = known.max.max(added.max);
        // A sum could overflow.
        let weight = added.count / known.count;
        known.mean = known.mean * (1.0 - weight) + added.mean * weight;
    }

    fn add_non_finite(&mut self, span: Window, rank: Option<u32>, count: u64) {
        self.non_finite = self.non_finite.saturating_add(count);
        self.non_finite_at.add(span);
        let this = (span.until_unix_ns, rank);
        self.first_non_finite = Some(self.first_non_finite.map_or(this, |first| first.min(this)));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn nan_is_marked_and_does_not_spoil_the_mean() {
        let mut readings = Readings::new(Grid::new(Window::new(0, 20), 10, 10));
        let values = [(1, 1.0), (2, f64::NAN), (3, 5.0), (11, f64::MAX), (12, f64::MAX)];
        for (unix_ns, value) in values {
            readings.add_one(Reading { unix_ns, rank: Some(3), value });
        }
        assert_eq!(readings.cells[0], Some(Spread { count: 2.0, min: 1.0, mean: 3.0, max: 5.0 }));
        assert_eq!(readings.cells[1].map(|it| it.mean), Some(f64::MAX));
        assert_eq!(readings.non_finite_at.spans(), [Window::new(2, 2)]);
        assert_eq!(readings.first_non_finite, Some((2, Some(3))));
    }

    #[test]
    fn a_value_holds_between_readings_but_not_through_a_gap_or_nan() {
        let mut readings = Readings::new(Grid::new(Window::new(0, 100), 10, 20));
        for (unix_ns, value) in [(5, 1.0), (35, 2.0), (55, f64::NAN), (75, 3.0)] {
            readings.add_one(Reading { unix_ns, rank: None, value });
        }
        let means = readings.means(&[Window::new(20, 30)]).into_iter().map(|it| it.unwrap_or(0.0));
        assert_eq!(Vec::from_iter(means), [1.0, 1.0, 0.0, 2.0, 2.0, 0.0, 0.0, 3.0, 0.0, 0.0]);
    }
}
