//! A model of metrics that can be encoded for both Prometheus and OTLP. Counters and histograms are
//! cumulative.

use std::collections::BTreeMap;
use std::sync::Arc;

/// The type of a metric.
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
    /// The help text. It must be one line, with no backslash.
    pub help: &'static str,
}

/// The current value of a series.
#[allow(missing_docs)]
#[derive(Debug, Clone, PartialEq)]
#[non_exhaustive]
pub enum Sample {
    Whole(u128),
    Real(f64),
    /// `counts` holds each bucket's own count, which does not include the lower buckets. It has one
    /// more entry than `bounds`, for the values above the last bound.
    Histogram {
        bounds: &'static [f64],
        counts: Box<[u64]>,
        sum: f64,
    },
}

/// The source of a group of series, such as one ring.
#[derive(Debug, Clone, PartialEq, Eq, Default)]
pub struct Origin {
    /// The labels that all these series have. Each name must be a valid label name, and must differ
    /// from the names of a series' other labels.
    pub labels: Vec<(String, String)>,
    /// The time at which the counters of these series were zero.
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

/// The values of all series at one moment.
#[derive(Debug, Clone, PartialEq, Default)]
pub struct Snapshot {
    pub(crate) unix_ns: u64,
    pub(crate) families: BTreeMap<&'static str, (Metric, Vec<Series>)>,
}

impl Snapshot {
    /// Returns an empty snapshot with this time.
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
        let (_, family) = self.families.entry(metric.name).or_insert_with(|| (*metric, Vec::new()));
        family.push(series);
    }
}
