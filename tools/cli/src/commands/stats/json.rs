//! A report as JSON Lines. Sums pass 64 bits, which `serde_json::Value` can't hold.

use anyhow::Result;
use ringtap_reader::KernelMetrics;
use ringtap_writer::kernel::Figure;
use serde::{Serialize, Serializer};

use super::Report;
use crate::output::write_json;

#[derive(Serialize)]
struct Line<'a, T> {
    r#type: &'static str,
    source: &'a str,
    #[serde(flatten)]
    figures: T,
    #[serde(skip_serializing_if = "Option::is_none")]
    observed_at: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    interval_ns: Option<u128>,
}

#[derive(Serialize, Clone, Copy)]
struct Loss {
    lost: Option<u128>,
    loss_unknown: bool,
}

#[derive(Serialize)]
struct Event<'a> {
    category: String,
    event_name: &'a str,
    unit: Option<&'static str>,
    count: u64,
    sum: u128,
    min: u64,
    mean: f64,
    max: u64,
    p50: u64,
    p90: u64,
    p99: u64,
    p999: u64,
    #[serde(flatten)]
    loss: Loss,
}

#[derive(Serialize)]
struct Kernel<'a> {
    kernel_id: &'a str,
    row_name: &'a str,
    #[serde(flatten)]
    metrics: Metrics<'a>,
}

struct Metrics<'a>(&'a KernelMetrics);

impl Serialize for Metrics<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        #[derive(Serialize)]
        #[serde(untagged)]
        enum Number {
            Whole(u128),
            Real(f64),
        }
        serializer.collect_map(self.0.figures().into_iter().map(|(name, figure)| match figure {
            Figure::Whole(whole) => (name, Number::Whole(whole)),
            Figure::Real(real) => (name, Number::Real(real)),
        }))
    }
}

pub fn print(report: &Report) -> Result<()> {
    let summary = report.summary;
    let loss = Loss { lost: summary.loss.known(), loss_unknown: summary.loss.unknown };
    if report.events.is_empty() && summary.loss.is_seen() {
        line(report, "loss", loss)?;
    }
    for event in &report.events {
        let values = &event.values;
        let [p50, p90, p99, p999] = [50.0, 90.0, 99.0, 99.9].map(|at| values.percentile(at));
        let event = Event {
            category: event.category.to_string(),
            event_name: &event.name.to_text(),
            unit: event.unit().symbol(),
            count: values.count(),
            sum: values.sum(),
            min: values.min(),
            mean: values.mean(),
            max: values.max(),
            p50,
            p90,
            p99,
            p999,
            loss,
        };
        line(report, "event", event)?;
    }
    for kernel in &report.kernels {
        let (kernel_id, row_name, metrics) =
            (&kernel.id, &kernel.row_name, Metrics(&kernel.metrics));
        line(report, "kernel", Kernel { kernel_id, row_name, metrics })?;
    }
    if !report.kernels.is_empty() {
        line(report, "all_kernels", Metrics(&summary.all_kernels))?;
    }
    Ok(())
}

fn line(report: &Report, r#type: &'static str, figures: impl Serialize) -> Result<()> {
    write_json(&Line {
        r#type,
        source: &report.summary.source,
        figures,
        observed_at: report
            .interval
            .map(|(end, _)| humantime::format_rfc3339_micros(end).to_string()),
        interval_ns: report.interval.map(|(_, length)| length.as_nanos()),
    })
}
