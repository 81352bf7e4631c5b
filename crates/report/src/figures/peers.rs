//! How far each rank is behind its peers, over time.
//!
//! A rank's *lag* is the share of the elapsed time that it cost, compared with the median rank.

use std::ops::Range;

use ringtap_reader::Window;

use super::grid::{Grid, length, middle};

/// The most cells that one table has for all its ranks, and the most slices for one rank.
const MOST_CELLS: usize = 600_000;
const MOST_SLICES: usize = 1 << 14;
/// With more ranks than this, neighbours share a band of the heat map, which shows the worst of them.
const MOST_BANDS: usize = 64;

/// What the time in a table is spent on.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Spent {
    /// Waiting for other ranks. The rank that waits least is the one that is late.
    Waiting,
    /// A rank's own work. The rank that takes longest is the slow one.
    Working,
}

#[derive(Debug, Clone, Copy, Default)]
struct Cell {
    ns: f32,
    count: f32,
}

impl Cell {
    fn mean(self) -> f32 {
        self.ns / self.count
    }

    /// An interval that ends a little late leaves a trace in the next cell, which is not worth comparing.
    fn is_filled(&self) -> bool {
        self.count >= 0.5
    }
}

/// The time that each rank spent on one thing, in each slice.
#[derive(Debug, Clone)]
pub struct PeerTimes {
    spent: Spent,
    pub slices: Grid,
    /// They are never finer than the slices.
    pub columns: Grid,
    ranks: usize,
    cells: Vec<Cell>,
}

/// One rank in one slice.
#[derive(Debug, Clone, Copy)]
pub struct Standing {
    pub rank: usize,
    pub span: Window,
    pub lag: f32,
    /// The mean duration of one execution in this rank, and in the median rank.
    pub own_ns: f32,
    pub usual_ns: f32,
}

impl PeerTimes {
    pub fn new(spent: Spent, columns: Grid, interval: u64, ranks: usize) -> Self {
        let slices = columns.sliced(interval, (MOST_CELLS / ranks.max(1)).min(MOST_SLICES));
        let columns = if slices.width > columns.width { slices } else { columns };
        Self { spent, slices, columns, ranks, cells: Vec::new() }
    }

    /// Adds `count` executions that ended within `span`, and took `ns` together.
    pub fn add(&mut self, rank: usize, span: Window, count: u64, ns: f64) {
        self.cells.resize(self.slices.len() * self.ranks, Cell::default());
        for (slice, share) in self.slices.shares(span) {
            let cell = &mut self.cells[slice * self.ranks + rank];
            cell.ns += (share * ns) as f32;
            cell.count += (share * count as f64) as f32;
        }
    }

    /// Returns the share of the slices in which some ranks can be compared.
    pub fn coverage(&self) -> f64 {
        let is_comparable = |cells: &&[Cell]| cells.iter().filter(|it| it.is_filled()).count() > 1;
        self.cells.chunks(self.ranks.max(1)).filter(is_comparable).count() as f64
            / self.slices.len() as f64
    }

    /// Yields each rank's standing in each slice in which it and some other rank have ended an execution.
    fn standings(&self) -> impl Iterator<Item = Standing> {
        self.cells.chunks(self.ranks.max(1)).enumerate().flat_map(move |(slice, cells)| {
            let span = self.slices.span(slice);
            let usual = self.median(cells);
            let filled = cells.iter().enumerate().filter(|(_, cell)| cell.is_filled());
            filled.filter_map(move |(rank, &own)| {
                let usual = usual?;
                let lag = self.lag(own, usual, length(span).max(self.slices.width) as f32);
                Some(Standing { rank, span, lag, own_ns: own.mean(), usual_ns: usual.mean() })
            })
        })
    }

    /// Of two middle ranks, it takes the one that is less behind, so that one of two ranks can stand out.
    fn median(&self, cells: &[Cell]) -> Option<Cell> {
        let mut filled = Vec::from_iter(cells.iter().copied().filter(Cell::is_filled));
        let behind =
            |cell: &Cell| if self.spent == Spent::Waiting { -cell.ns } else { cell.mean() };
        let place = filled.len().checked_sub(2)?.div_ceil(2);
        Some(
            *filled
                .select_nth_unstable_by(place, |one, other| behind(one).total_cmp(&behind(other)))
                .1,
        )
    }

    fn lag(&self, own: Cell, usual: Cell, elapsed: f32) -> f32 {
        // Executions can overlap, or begin before the slice, so their sum can be more than has elapsed.
        let lag = match self.spent {
            Spent::Working => (own.ns - usual.mean() * own.count) / elapsed.max(own.ns),
            // If fewer of a rank's collectives were recorded, that is no sign that it waited less.
            Spent::Waiting => {
                (usual.ns - own.mean() * own.count.max(usual.count)) / elapsed.max(usual.ns)
            }
        };
        lag.clamp(0.0, 1.0)
    }

    /// Returns the unbroken time around `worst` in which its rank had at least a third of that lag.
    fn stretch_around(&self, worst: Standing) -> Window {
        let own = Vec::from_iter(self.standings().filter(|it| it.rank == worst.rank));
        let behind = own.split(|standing| standing.lag < worst.lag / 3.0);
        let mut stretches =
            behind.filter_map(|run| Some(run.first()?.span.union(run.last()?.span)));
        stretches.find(|stretch| stretch.contains(middle(worst.span))).unwrap_or(worst.span)
    }

    /// Returns one rank's standing in the worst slice of each column.
    pub fn of_rank(&self, rank: usize) -> Vec<Option<Standing>> {
        let mut columns = vec![None; self.columns.len()];
        for standing in self.standings().filter(|it| it.rank == rank) {
            keep_worst(&mut columns[self.columns.cell_at(middle(standing.span))], standing);
        }
        columns
    }
}

fn keep_worst(worst: &mut Option<Standing>, standing: Standing) {
    if worst.is_none_or(|worst| standing.lag > worst.lag) {
        *worst = Some(standing);
    }
}

/// The worst lag of each band of ranks in each column.
#[derive(Debug, Clone)]
pub struct HeatMap {
    pub columns: Grid,
    /// How long the slices are.
    pub slice_ns: u64,
    pub bands: Vec<Band>,
    /// The worst standing of the rank that lagged most.
    pub worst: Standing,
    /// The time around that in which the rank stayed behind.
    pub stretch: Window,
}

#[derive(Debug, Clone)]
pub struct Band {
    pub ranks: Range<usize>,
    pub lags: Vec<Option<f32>>,
}

impl HeatMap {
    /// The tables must have the same ranks. Returns `None` if no two ranks can be compared.
    pub fn of(tables: &[&PeerTimes]) -> Option<Self> {
        let &&PeerTimes { columns, slices, ranks, .. } = tables.first()?;
        let per_band = ranks.div_ceil(MOST_BANDS).max(1);
        let band = |first: usize| Band {
            ranks: first..ranks.min(first + per_band),
            lags: vec![None; columns.len()],
        };
        let mut bands = Vec::from_iter((0..ranks).step_by(per_band).map(band));
        let mut by_rank = vec![(0.0, None); ranks];
        for standing in tables.iter().flat_map(|table| table.standings()) {
            let column = columns.cell_at(middle(standing.span));
            let lag = &mut bands[standing.rank / per_band].lags[column];
            *lag = Some(lag.unwrap_or(0.0).max(standing.lag));
            // Squares keep a day of noise from outweighing one incident.
            let (weight, worst) = &mut by_rank[standing.rank];
            *weight += standing.lag.powi(2);
            keep_worst(worst, standing);
        }
        let compared = by_rank.into_iter().filter_map(|(weight, worst)| Some((weight, worst?)));
        let (_, worst) = compared.max_by(|one, other| f32::total_cmp(&one.0, &other.0))?;
        let stretches = tables.iter().map(|table| table.stretch_around(worst));
        let stretch = stretches.fold(worst.span, Window::union);
        Some(Self { columns, slice_ns: slices.width, bands, worst, stretch })
    }
}

#[cfg(test)]
mod tests {
    use super::super::grid::{DAY, HOUR, MOST_COLUMNS, SECOND};
    use super::*;

    /// Takes each rank's count and total milliseconds in one second, and returns its lag in percent.
    fn lags(spent: Spent, ranks: &[(u64, f64)]) -> Vec<Option<u32>> {
        let span = Window::new(0, SECOND);
        let mut table = PeerTimes::new(spent, Grid::new(span, SECOND, 10), SECOND, ranks.len());
        for (rank, &(count, ms)) in ranks.iter().enumerate() {
            table.add(rank, span, count, ms * 1e6);
        }
        let bands = HeatMap::of(&[&table]).map(|map| map.bands).unwrap_or_default();
        bands.iter().map(|band| Some((band.lags[0]? * 100.0).round() as u32)).collect()
    }

    #[test]
    fn the_rank_that_waits_least_or_works_longest_is_behind() {
        assert_eq!(lags(Spent::Waiting, &[(5, 600.0), (5, 100.0)]), [Some(0), Some(50)]);
        assert_eq!(lags(Spent::Working, &[(5, 600.0), (5, 100.0)]), [Some(50), Some(0)]);
        let one_waits_longer = [(5, 100.0), (5, 900.0), (5, 100.0), (5, 100.0)];
        assert_eq!(lags(Spent::Waiting, &one_waits_longer), [Some(0); 4]);
    }

    #[test]
    fn a_rank_with_missing_records_is_not_blamed() {
        let ranks = [(10, 800.0), (2, 160.0), (0, 0.0), (10, 800.0)];
        assert_eq!(lags(Spent::Waiting, &ranks), [Some(0), Some(0), None, Some(0)]);
        assert_eq!(lags(Spent::Waiting, &[(10, 800.0), (0, 0.0)]), []);
    }

    #[test]
    fn twenty_seconds_keep_their_full_lag_in_a_day_of_64_ranks() {
        let columns = Grid::new(Window::new(0, DAY), 0, MOST_COLUMNS);
        let mut table = PeerTimes::new(Spent::Waiting, columns, 5 * SECOND, 64);
        for start in (HOUR..HOUR + 600 * SECOND).step_by(5 * SECOND as usize) {
            let is_slow = (HOUR + 15 * SECOND..HOUR + 35 * SECOND).contains(&start);
            for rank in 0..64 {
                let waited = if is_slow && rank != 37 { 4.5e9 } else { 0.5e9 };
                table.add(rank, Window::new(start, start + 5 * SECOND), 10, waited);
            }
        }
        let map = HeatMap::of(&[&table]).unwrap();
        assert_eq!((map.worst.rank, map.worst.span.since_unix_ns), (37, HOUR + 20 * SECOND));
        assert_eq!(map.stretch, Window::new(HOUR + 10 * SECOND, HOUR + 40 * SECOND));
        assert!((map.bands[37].lags[columns.cell_at(HOUR)].unwrap() - 0.8).abs() < 1e-6);
        let behind = map.bands.iter().flat_map(|band| &band.lags).filter(|lag| **lag > Some(0.0));
        assert_eq!(behind.count(), 1);
    }
}
