//! Figures over time. Each has a fixed number of cells, however much is added to it.

pub mod grid;
pub mod peers;
pub mod plots;
pub mod readings;
pub mod totals;
pub mod trend;
