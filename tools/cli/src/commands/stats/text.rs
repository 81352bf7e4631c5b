//! A report as tables.

use std::collections::HashSet;
use std::time::{Duration, UNIX_EPOCH};

use ringtap_analysis::{DeviceSummary, Summary, Unit};
use ringtap_export::short_name;
use ringtap_model::text::printable;
use ringtap_reader::{Device, Histogram, KernelEntry, KernelMetrics};

use super::{Report, devices, latest};
use crate::output::table::{self, Column};
use crate::output::units::{self, Show, count, counted};

pub fn render(report: &Report) -> String {
    let [min, mean, p50, p90, p99, p999, max] = spread_columns();
    let events = table::render(
        [
            Column::text("EVENT"),
            Column::number("COUNT"),
            Column::number("SUM"),
            min,
            mean,
            p50,
            p90,
            p99,
            p999,
            max,
            Column::text("CATEGORY").optional(),
        ],
        report.events.iter().map(|event| {
            let [sum, min, mean, p50, p90, p99, p999, max] = figures(&event.values, event.unit());
            let name = event.name.to_text().into();
            let category = event.category.to_string();
            [name, count(event.values.count()), sum, min, mean, p50, p90, p99, p999, max, category]
        }),
    );
    let Summary { all_kernels, devices, period, .. } = report.summary;
    let kernels = kernel_tables(&report.kernels, all_kernels, devices, period.is_some());
    heading(report) + &events + &kernels + &devices::render(report) + &latest::render(report)
}

/// Says how many rows and spans the figures come from, and from which period of a recording.
pub fn contents(summary: &Summary) -> String {
    let rows = summary.rows();
    let of_rows = format!("{}, {}", counted(rows, "row", "rows"), units::loss(&summary.loss, rows));
    let counts = match summary.spans.map(|spans| counted(spans, "span", "spans")) {
        None => of_rows,
        Some(spans) if rows == 0 && !summary.loss.is_seen() => spans,
        Some(spans) => format!("{spans}, {of_rows}"),
    };
    let Some(period) = summary.period else { return counts };
    let [since, until] = [period.since_unix_ns, period.until_unix_ns]
        .map(|ns| humantime::format_rfc3339_millis(UNIX_EPOCH + Duration::from_nanos(ns)));
    format!("{counts}, from {since} to {until}")
}

fn heading(report: &Report) -> String {
    let summary = report.summary;
    let mut line = format!("{}: {}", printable(&summary.source), contents(summary));
    if let Some((end, length)) = report.interval {
        let length = Unit::Nanoseconds.short(length.as_nanos() as f64);
        line += &format!(", in the {length} to {}", humantime::format_rfc3339_seconds(end));
    }
    let status = summary.status.filter(|status| status.attempted.is_some());
    if let Some(writer) = status.map(|status| status.writer).or(summary.recorded_writer) {
        line += &format!("; writer {writer}");
    }
    if let Some(rank) = summary.role.rank_name() {
        line += &format!("; {rank}");
    }
    line + "\n"
}

/// Returns the columns for the cells that [`figures`] returns after the sum.
fn spread_columns() -> [Column; 7] {
    [
        Column::number("MIN").optional(),
        Column::number("MEAN"),
        Column::number("P50").optional(),
        Column::number("P90").optional(),
        Column::number("P99"),
        Column::number("P99.9").optional(),
        Column::number("MAX"),
    ]
}

/// Returns the sum, the minimum, the mean, four percentiles and the maximum.
fn figures(values: &Histogram, unit: Unit) -> [String; 8] {
    let [p50, p90, p99, p999] =
        [50.0, 90.0, 99.0, 99.9].map(|at| unit.full(values.percentile(at).into()));
    let [min, max] = [values.min(), values.max()].map(|value| unit.full(value.into()));
    match values.count() {
        0 => std::array::from_fn(|_| "-".into()),
        _ => [unit.full(values.sum()), min, unit.mean(values.mean()), p50, p90, p99, p999, max],
    }
}

/// Returns the table of executions, the table of memory and messages, and notes about the kernels.
/// A part that would be empty is left out. Totals that `are_recorded` go on across resets.
pub fn kernel_tables(
    kernels: &[&KernelEntry],
    all: &KernelMetrics,
    devices: &[DeviceSummary],
    are_recorded: bool,
) -> String {
    let names = Vec::from_iter(kernels.iter().map(|it| units::kernel(&it.id, &it.row_name)));
    let mut rows: Vec<_> =
        names.iter().zip(kernels).map(|(name, kernel)| (&**name, &kernel.metrics)).collect();
    if kernels.len() > 1 {
        rows.push(("(all)", all));
    }
    // The totals of a device's memory have no executions.
    let memories = HashSet::<_>::from_iter(devices.iter().map(|it| Device::memory_id(&it.name)));
    let is_memory = |place: usize| {
        kernels.get(place).is_some_and(|it| it.metrics.executions == 0 && memories.contains(&it.id))
    };
    let timed = rows.iter().enumerate().filter(|(place, _)| !is_memory(*place)).map(|(_, row)| row);
    let [min, mean, p50, p90, p99, p999, max] = spread_columns();
    let executions = table::render(
        [
            Column::text("KERNEL"),
            Column::number("EXECUTIONS"),
            Column::number("FAILED"),
            Column::number("IN FLIGHT"),
            Column::number("TOTAL"),
            min,
            mean,
            p50,
            p90,
            p99,
            p999,
            max,
        ],
        timed.map(|&(name, metrics)| {
            let [total, min, mean, p50, p90, p99, p999, max] =
                figures(&metrics.latency, Unit::Nanoseconds);
            let [executions, failed, in_flight] =
                [metrics.executions, metrics.failed, metrics.in_flight].map(count);
            [name.into(), executions, failed, in_flight, total, min, mean, p50, p90, p99, p999, max]
        }),
    );
    [executions, memory_and_messages(&rows), notes(kernels, are_recorded)]
        .into_iter()
        .filter(|part| !part.is_empty())
        .map(|part| "\n".to_owned() + &part)
        .collect()
}

fn memory_and_messages(rows: &[(&str, &KernelMetrics)]) -> String {
    let bytes = |bytes: u64| Unit::Bytes.full(bytes.into());
    let used = rows.iter().filter(|(_, metrics)| metrics.peak_bytes > 0 || metrics.messages > 0);
    table::render(
        [
            Column::text("KERNEL"),
            Column::number("ALLOCATED"),
            Column::number("FREED").optional(),
            Column::number("IN USE"),
            Column::number("PEAK"),
            Column::number("MESSAGES"),
            Column::number("BYTES").optional(),
            Column::number("A SECOND"),
        ],
        used.map(|&(name, metrics)| {
            [
                name.into(),
                bytes(metrics.bytes_allocated),
                bytes(metrics.bytes_freed),
                bytes(metrics.bytes_in_use),
                bytes(metrics.peak_bytes),
                count(metrics.messages),
                bytes(metrics.message_bytes),
                Unit::Number.short(metrics.messages_per_second()),
            ]
        }),
    )
}

fn notes(kernels: &[&KernelEntry], are_recorded: bool) -> String {
    let notes = kernels.iter().flat_map(|KernelEntry { id, row_name, metrics, .. }| {
        let name = units::kernel(id, row_name);
        [
            (id != row_name).then(|| format!("{row_name} is {}", short_name(id))),
            (metrics.anomalies > 0)
                .then(|| format!("{name}: anomalies: {}", count(metrics.anomalies))),
            (metrics.resets > 0 && !are_recorded).then(|| {
                format!("{name}: resets: {}; the totals start at the last reset", metrics.resets)
            }),
        ]
    });
    notes.flatten().map(|note| printable(&note).into_owned() + "\n").collect()
}
