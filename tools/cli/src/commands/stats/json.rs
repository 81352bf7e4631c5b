//! A report as JSON Lines.

use anyhow::Result;
use ringtap_analysis::{EventSummary, KernelJson, Loss, MetricsJson, PeriodJson, RankJson};
use serde::Serialize;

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
    /// A recording's period has the same two keys as a live interval.
    #[serde(flatten)]
    period: PeriodJson,
}

/// Figures of the whole source, with its rank. A device, an open execution and a value have their own
/// ring's.
#[derive(Serialize)]
struct OfSource<'a, T> {
    #[serde(flatten)]
    figures: T,
    #[serde(flatten)]
    rank: RankJson<'a>,
}

#[derive(Serialize)]
struct EventLine<'a> {
    #[serde(flatten)]
    event: &'a EventSummary,
    #[serde(flatten)]
    loss: Loss,
}

pub fn print(report: &Report) -> Result<()> {
    let loss = report.summary.loss;
    if report.events.is_empty() && loss.is_seen() {
        print_with_rank(report, "loss", loss)?;
    }
    for event in &report.events {
        print_with_rank(report, "event", EventLine { event, loss })?;
    }
    for kernel in &report.kernels {
        print_with_rank(report, "kernel", KernelJson(kernel))?;
    }
    if !report.kernels.is_empty() {
        print_with_rank(report, "all_kernels", MetricsJson(&report.summary.all_kernels))?;
    }
    for device in &report.devices {
        print_line(report, "device", device)?;
    }
    for open in &report.open_executions {
        print_line(report, "open_execution", open)?;
    }
    for value in &report.values {
        print_line(report, "value", value)?;
    }
    Ok(())
}

fn print_with_rank(report: &Report, r#type: &'static str, figures: impl Serialize) -> Result<()> {
    print_line(report, r#type, OfSource { figures, rank: RankJson(&report.summary.role) })
}

fn print_line(report: &Report, r#type: &'static str, figures: impl Serialize) -> Result<()> {
    write_json(&Line {
        r#type,
        source: &report.summary.source,
        figures,
        observed_at: report
            .interval
            .map(|(end, _)| humantime::format_rfc3339_micros(end).to_string()),
        interval_ns: report.interval.map(|(_, length)| length.as_nanos()),
        period: PeriodJson(report.summary.period),
    })
}
