//! Metrics as Prometheus and OTLP both take them. Counters and histograms are cumulative.

use std::collections::BTreeMap;
use std::sync::Arc;

/// What a metric measures.
#[allow(missing_docs)]
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
#[non_exhaustive]
pub enum Kind {
    Counter,
    Gauge,
    Histogram,
}

/// A metric's description.
#[allow(missing_docs)]
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Metric {
    pub name: &'static str,
    pub kind: Kind,
    /// One line, with no backslash.
    pub help: &'static str,
}

/// A series' present value.
#[allow(missing_docs)]
#[derive(Debug, Clone, PartialEq)]
#[non_exhaustive]
pub enum Sample {
    Whole(u128),
    Real(f64),
    /// `counts` has each bucket's own count, and one more than `bounds` for what lies above them.
    Histogram {
        bounds: &'static [f64],
        counts: Box<[u64]>,
        sum: f64,
    },
}

/// Whatever a group of series comes from.
#[derive(Debug, Clone, PartialEq, Eq, Default)]
pub struct Origin {
    /// The labels that they share. Names must be valid, and differ from every other of a series.
    pub labels: Vec<(String, String)>,
    /// When their counters were zero.
    pub start_unix_ns: u64,
}

#[derive(Debug, Clone, PartialEq)]
pub(crate) struct Series {
    pub(crate) origin: Arc<Origin>,
    own_labels: Vec<(&'static str, Arc<str>)>,
    pub(crate) sample: Sample,
}

impl Series {
    pub(crate) fn labels(&self) -> impl Iterator<Item = (&str, &str)> {
        let shared = self.origin.labels.iter().map(|(name, value)| (&**name, &**value));
        shared.chain(self.own_labels.iter().map(|(name, value)| (*name, &**value)))
    }
}

/// Every series at one moment.
#[derive(Debug, Clone, PartialEq, Default)]
pub struct Snapshot {
    pub(crate) unix_ns: u64,
    pub(crate) families: BTreeMap<&'static str, (Metric, Vec<Series>)>,
}

impl Snapshot {
    /// An empty one, taken at this time.
    pub fn at(unix_ns: u64) -> Self {
        Self { unix_ns, families: BTreeMap::new() }
    }

    /// Adds one series.
    pub fn add(
        &mut self,
        metric: &Metric,
        origin: &Arc<Origin>,
        labels: &[(&'static str, Arc<str>)],
        sample: Sample,
    ) {
        let series = Series { origin: origin.clone(), own_labels: labels.into(), sample };
        self.families.entry(metric.name).or_insert_with(|| (*metric, Vec::new())).1.push(series);
    }
}
