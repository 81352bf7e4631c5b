//! Rows and kernel totals, summed up for `stats` and `top`.

mod intervals;
mod loss;

use foldhash::HashMap;
pub use intervals::Intervals;
pub use loss::Loss;
use ringtap_reader::{
    Category, Event, Histogram, KernelEntry, KernelMetrics, KernelTable, Name, Status, name,
};

use crate::kind::KindMap;
use crate::output::units::Unit;

/// Past this many kinds of event in one source, the rest are summed as `(other)`.
const MAX_KINDS: usize = 1 << 16;

/// The values of one kind of event.
pub struct EventSummary {
    pub category: Category,
    pub name: Name,
    pub values: Histogram,
}

impl EventSummary {
    pub fn unit(&self) -> Unit {
        Unit::of(&self.name.to_text())
    }
}

/// What one source, or several merged, holds or has had in an interval.
#[derive(Default)]
pub struct Summary {
    pub source: String,
    /// Only of a single ring.
    pub status: Option<Status>,
    pub loss: Loss,
    pub kernels: Vec<KernelEntry>,
    pub all_kernels: KernelMetrics,
    events: KindMap<EventSummary>,
}

impl Summary {
    pub fn of(source: String) -> Self {
        Self { source, ..Self::default() }
    }

    pub fn add_rows(&mut self, events: &[Event]) {
        for event in events {
            if !self.loss.add_row(event) {
                match self.events.get_mut(event) {
                    Some(known) => known.values.record(event.value),
                    None => self.values_of(event.category, event.name).record(event.value),
                }
            }
        }
    }

    pub fn set_kernels(&mut self, table: KernelTable) {
        (self.all_kernels, self.kernels) = (table.aggregate(), table.kernels);
    }

    pub fn events(&self) -> impl Iterator<Item = &EventSummary> {
        self.events.values()
    }

    pub fn rows(&self) -> u64 {
        self.events().map(|event| event.values.count()).sum()
    }

    /// Joins events by category and name, and kernels by id.
    pub fn merge(&mut self, other: Self) {
        self.loss.merge(&other.loss);
        self.all_kernels.merge(&other.all_kernels);
        for event in other.events() {
            self.values_of(event.category, event.name).merge(&event.values);
        }
        let places: HashMap<String, usize> =
            self.kernels.iter().map(|kernel| kernel.id.clone()).zip(0..).collect();
        for kernel in other.kernels {
            match places.get(&kernel.id) {
                Some(&place) => self.kernels[place].metrics.merge(&kernel.metrics),
                None => self.kernels.push(kernel),
            }
        }
    }

    /// Whether `event` is a row of one of its kernels, whose totals are more exact.
    pub fn is_kernel_row(&self, event: &EventSummary) -> bool {
        let name = event.name.to_text();
        let endings = ["started", "time_ns", "failed"];
        name.rsplit_once('.').is_some_and(|(stem, ending)| {
            endings.contains(&ending) && self.kernels.iter().any(|kernel| kernel.row_name == stem)
        })
    }

    #[cold]
    fn values_of(&mut self, mut category: Category, mut name: Name) -> &mut Histogram {
        let kind = |category, name| Event::new(category, name, 0);
        if self.events.len() >= MAX_KINDS && self.events.get_mut(&kind(category, name)).is_none() {
            (category, name) = (Category::CUSTOM, name!("(other)"));
        }
        let new = || EventSummary { category, name, values: Histogram::new() };
        &mut self.events.get_or_insert(&kind(category, name), new).values
    }
}
