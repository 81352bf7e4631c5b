//! Prometheus's text format.

use std::fmt::{Display, Write};

use crate::metrics::{Kind, Sample, Series, Snapshot};

/// The `Content-Type` of [`render`]'s page.
pub const CONTENT_TYPE: &str = "text/plain; version=0.0.4; charset=utf-8";

/// The page for `/metrics`.
pub fn render(snapshot: &Snapshot) -> String {
    let mut page = String::new();
    for (name, (metric, all)) in &snapshot.families {
        let kind = match metric.kind {
            Kind::Counter => "counter",
            Kind::Gauge => "gauge",
            Kind::Histogram => "histogram",
        };
        let _ = writeln!(page, "# HELP {name} {}\n# TYPE {name} {kind}", metric.help);
        all.iter().for_each(|series| append(&mut page, name, series));
    }
    page
}

fn append(page: &mut String, name: &str, series: &Series) {
    let labels = series.labels().fold(String::new(), |mut labels, (name, value)| {
        let escaped = value.replace('\\', "\\\\").replace('"', "\\\"").replace('\n', "\\n");
        let _ = write!(labels, "{}{name}=\"{escaped}\"", if labels.is_empty() { "" } else { "," });
        labels
    });
    let mut line = |ending: &str, bound: Option<&dyn Display>, value: &dyn Display| {
        let _ = match (bound, labels.is_empty()) {
            (None, true) => writeln!(page, "{name}{ending} {value}"),
            (None, false) => writeln!(page, "{name}{ending}{{{labels}}} {value}"),
            (Some(bound), true) => writeln!(page, "{name}{ending}{{le=\"{bound}\"}} {value}"),
            (Some(bound), false) => {
                writeln!(page, "{name}{ending}{{{labels},le=\"{bound}\"}} {value}")
            }
        };
    };
    match &series.sample {
        Sample::Whole(whole) => line("", None, whole),
        Sample::Real(real) => line("", None, real),
        Sample::Histogram { bounds, counts, sum } => {
            let mut so_far = 0u128;
            for (index, count) in counts.iter().enumerate() {
                so_far += u128::from(*count);
                line("_bucket", Some(bounds.get(index).map_or(&"+Inf", |bound| bound)), &so_far);
            }
            line("_sum", None, sum);
            line("_count", None, &so_far);
        }
    }
}
