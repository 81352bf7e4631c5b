//! The RANK column of `top`'s tables, and filtering by rank.

use ratatui::layout::Constraint;
use ratatui::text::Line;
use ringtap_analysis::RingActivity;
use ringtap_reader::Role;

use crate::output::units;

const TITLE: &str = "RANK";

/// Adds the column to a table, unless no ring belongs to a rank.
pub struct RankColumn {
    width: Option<u16>,
    position: usize,
}

impl RankColumn {
    /// Creates a column for the ranks of `rings`, which has `position` columns to its left.
    pub fn new(rings: &[RingActivity], position: usize) -> Self {
        let widest = rings.iter().map(|ring| units::rank(&ring.role).len()).max();
        let width = widest.filter(|&width| width > 0).map(|width| width.max(TITLE.len()) as u16);
        Self { width, position }
    }

    pub fn widths(&self, others: impl Into<Vec<Constraint>>) -> Vec<Constraint> {
        self.insert(others.into(), Constraint::Length(self.width.unwrap_or(0)))
    }

    pub fn header(&self, others: impl Into<Vec<Line<'static>>>) -> Vec<Line<'static>> {
        self.insert(others.into(), Line::raw(TITLE))
    }

    pub fn cells(&self, role: &Role, others: impl Into<Vec<Line<'static>>>) -> Vec<Line<'static>> {
        self.insert(others.into(), Line::raw(units::rank(role)))
    }

    fn insert<T>(&self, mut others: Vec<T>, own: T) -> Vec<T> {
        if self.width.is_some() {
            others.insert(self.position, own);
        }
        others
    }
}

/// Returns whether `filter` names the process's rank, as `rank 1`, `1`, `1 child` or `child` can. A
/// number must be whole, so that one rank can be told from ten others.
pub fn matches(role: &Role, filter: &str) -> bool {
    let Some(name) = role.rank_name() else { return false };
    let words = format!(" {} ", filter.trim().to_lowercase());
    [name, units::rank(role)].iter().any(|text| format!(" {text} ").contains(&words))
}
