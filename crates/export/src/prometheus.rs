//! Renders metrics in Prometheus's text format.

use std::fmt::{Display, Write};

use crate::metrics::{Kind, Sample, Series, Snapshot};

/// The `Content-Type` of [`render`]'s page.
pub const CONTENT_TYPE: &str = "text/plain; version=0.0.4; charset=utf-8";

/// Returns the page to serve at `/metrics`.
pub fn render(snapshot: &Snapshot) -> String {
    let mut page = String::new();
    for (name, (metric, family)) in &snapshot.families {
        let kind = match metric.kind {
            Kind::Counter => "counter",
            Kind::Gauge => "gauge",
            Kind::Histogram => "histogram",
        };
        let _ = writeln!(page, "# HELP {name} {}\n# TYPE {name} {kind}", metric.help);
        for series in family {
            append_series(&mut page, name, series);
        }
    }
    page
}

fn append_series(page: &mut String, name: &str, series: &Series) {
    let mut labels = String::new();
    for (name, value) in series.labels() {
        let escaped = value.replace('\\', "\\\\").replace('"', "\\\"").replace('\n', "\\n");
        let separator = if labels.is_empty() { "" } else { "," };
        let _ = write!(labels, "{separator}{name}=\"{escaped}\"");
    }
    let mut line = |suffix: &str, bound: Option<&dyn Display>, value: &dyn Display| {
        let _ = match (bound, labels.is_empty()) {
            (None, true) => writeln!(page, "{name}{suffix} {value}"),
            (None, false) => writeln!(page, "{name}{suffix}{{{labels}}} {value}"),
            (Some(bound), true) => writeln!(page, "{name}{suffix}{{le=\"{bound}\"}} {value}"),
            (Some(bound), false) => {
                writeln!(page, "{name}{suffix}{{{labels},le=\"{bound}\"}} {value}")
            }
        };
    };
    match &series.sample {
        Sample::Whole(whole) => line("", None, whole),
        Sample::Real(f64::INFINITY) => line("", None, &"+Inf"),
        Sample::Real(f64::NEG_INFINITY) => line("", None, &"-Inf"),
        Sample::Real(real) => line("", None, real),
        Sample::Histogram { bounds, counts, sum } => {
            let mut cumulative = 0u128;
            for (index, count) in counts.iter().enumerate() {
                cumulative += u128::from(*count);
                let bound: &dyn Display = match bounds.get(index) {
                    Some(bound) => bound,
                    None => &"+Inf",
                };
                line("_bucket", Some(bound), &cumulative);
            }
            line("_sum", None, sum);
            line("_count", None, &cumulative);
        }
    }
}
