//! Dividing a period into cells of a round length.

use ringtap_reader::Window;

pub const MILLISECOND: u64 = 1_000_000;
pub const SECOND: u64 = 1000 * MILLISECOND;
pub const MINUTE: u64 = 60 * SECOND;
pub const HOUR: u64 = 60 * MINUTE;
pub const DAY: u64 = 24 * HOUR;

/// The most points that a plot has from left to right.
pub const MOST_COLUMNS: usize = 300;
/// A column of a long period is made of slices, and shows its worst one, so that a short incident is not
/// averaged away. Slices are this long, as long as there is room for them.
const SLICE: u64 = 10 * SECOND;

pub fn length(span: Window) -> u64 {
    span.until_unix_ns.saturating_sub(span.since_unix_ns)
}

pub fn middle(span: Window) -> u64 {
    span.since_unix_ns + length(span) / 2
}

/// Returns the part that two spans have in common. Its length is 0 if there is none.
pub fn common(one: Window, other: Window) -> Window {
    let since = one.since_unix_ns.max(other.since_unix_ns);
    Window::new(since, one.until_unix_ns.min(other.until_unix_ns).max(since))
}

/// Returns the shortest length that suits a clock, such as 15 seconds, and is no less than `least`.
pub fn round_length(least: u64) -> u64 {
    let decimal = (0..9).flat_map(|power| [1, 2, 5].map(|step| step * 10u64.pow(power)));
    let sixtieths = [SECOND, MINUTE].map(|unit| [1, 2, 5, 10, 15, 30].map(|step| step * unit));
    let hours = [1, 2, 3, 6, 12].map(|step| step * HOUR);
    let mut lengths = decimal.chain(sixtieths.into_iter().flatten()).chain(hours);
    lengths.find(|&length| length >= least).unwrap_or(least.div_ceil(DAY).saturating_mul(DAY))
}

/// Cells that start at multiples of their width, as a recorder's intervals do.
#[derive(Debug, Clone, Copy)]
pub struct Grid {
    pub period: Window,
    pub width: u64,
}

impl Grid {
    /// Returns the finest grid that has at most `most` cells, or two if that is more.
    pub fn new(period: Window, least_width: u64, most: usize) -> Self {
        let width = length(period).div_ceil(most.max(2) as u64 - 1);
        Self { period, width: round_length(width.max(least_width)) }
    }

    /// Returns the slices of these columns.
    pub fn sliced(self, least_width: u64, most: usize) -> Self {
        Self::new(self.period, least_width.max(self.width.min(SLICE)), most)
    }

    pub fn len(&self) -> usize {
        self.cell_at(u64::MAX) + 1
    }

    /// Returns the cell that has this time, or else the nearest one.
    pub fn cell_at(&self, unix_ns: u64) -> usize {
        let Window { since_unix_ns: since, until_unix_ns: until } = self.period;
        (unix_ns.min(until.saturating_sub(1)).max(since) / self.width - since / self.width) as usize
    }

    /// Returns the part of the period that is in a cell.
    pub fn span(&self, cell: usize) -> Window {
        let since = (self.period.since_unix_ns / self.width + cell as u64) * self.width;
        common(Window::new(since, since.saturating_add(self.width)), self.period)
    }

    /// Yields each cell that `span` overlaps, with the share of `span` that is in it.
    pub fn shares(self, span: Window) -> impl Iterator<Item = (usize, f64)> {
        let cells = self.cell_at(span.since_unix_ns)..=self.cell_at(span.until_unix_ns);
        let share = move |cell| match length(span) {
            0 => f64::from(self.period.contains(span.since_unix_ns)),
            whole => length(common(span, self.span(cell))) as f64 / whole as f64,
        };
        cells.map(move |cell| (cell, share(cell))).filter(|&(_, share)| share > 0.0)
    }
}

/// The times at which something happened, such as loss. Those within one column are joined.
#[derive(Debug, Clone)]
pub struct Marks {
    grid: Grid,
    cells: Vec<Option<Window>>,
}

impl Marks {
    pub fn new(period: Window) -> Self {
        let grid = Grid::new(period, 0, MOST_COLUMNS);
        Self { grid, cells: vec![None; grid.len()] }
    }

    pub fn add(&mut self, span: Window) {
        for (cell, _) in self.grid.shares(span) {
            let part = common(span, self.grid.span(cell));
            self.cells[cell] = Some(self.cells[cell].map_or(part, |known| known.union(part)));
        }
    }

    /// Returns the marked spans, in order.
    pub fn spans(&self) -> Vec<Window> {
        let parts = Vec::from_iter(self.cells.iter().flatten());
        let joined = parts.chunk_by(|one, next| one.overlaps(**next));
        joined.map(|parts| parts[0].union(*parts[parts.len() - 1])).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn cells_cover_any_period_and_stay_within_their_number() {
        for since in [0, 1, 7 * SECOND + 1, 20_000 * DAY - 1, u64::MAX - 5] {
            for length in [0, 1, 999, 299 * SECOND, DAY, 400 * DAY, u64::MAX] {
                for most in [2, 13, MOST_COLUMNS] {
                    let period = Window::new(since, since.saturating_add(length));
                    let grid = Grid::new(period, 0, most);
                    assert!(grid.len() <= most, "{grid:?}");
                    assert_eq!(grid.span(0).union(grid.span(grid.len() - 1)), period);
                    let whole: f64 = grid.shares(period).map(|(_, share)| share).sum();
                    assert!((whole - 1.0).abs() < 1e-9, "{grid:?}");
                }
            }
        }
    }

    #[test]
    fn a_span_is_shared_out_and_what_is_outside_the_period_is_dropped() {
        let grid = Grid::new(Window::new(5, 40), 10, 100);
        assert_eq!(Vec::from_iter(grid.shares(Window::new(0, 20))), [(0, 0.25), (1, 0.5)]);
        assert_eq!(Vec::from_iter(grid.shares(Window::new(40, 40))), [(3, 1.0)]);
        assert_eq!(grid.shares(Window::new(41, 41)).count(), 0);
    }

    #[test]
    fn marks_keep_their_own_times() {
        let mut marks = Marks::new(Window::new(0, DAY));
        let spans = [Window::new(SECOND, 21 * SECOND), Window::new(HOUR + 1, 3 * HOUR)];
        spans.into_iter().for_each(|span| marks.add(span));
        assert_eq!(marks.spans(), spans);
    }
}
