//! A summary of many traces as text.

use anyhow::Result;
use ringtap_model::text::printable;
use ringtap_trace::{OperationSummary, Stage};

use super::{percent, time};
use crate::output::Paragraphs;
use crate::output::table::{self, Column};
use crate::output::units::{count, counted};

/// The most operations whose stages the text lists. The JSON output has all of them.
const DETAILED_OPERATIONS: usize = 10;
/// The most stages that the text lists for one operation.
const SHOWN_STAGES: usize = 10;
/// The most late ranks that the text lists for one operation.
const SHOWN_RANKS: usize = 3;

pub fn print(operations: &[OperationSummary]) -> Result<()> {
    let mut paragraphs = Paragraphs::default();
    paragraphs.write(&(percentiles(operations) + &left_out(operations)))?;
    let mut measured = operations.iter().filter(|operation| operation.traces > 0);
    for operation in measured.by_ref().take(DETAILED_OPERATIONS) {
        paragraphs.write(&details(operation))?;
    }
    match measured.count() {
        0 => Ok(()),
        more => paragraphs.write(&format!(
            "and {}; --name selects one, and --json has the stages of all\n",
            counted(more as u64, "more operation", "more operations")
        )),
    }
}

fn percentiles(operations: &[OperationSummary]) -> String {
    let columns = [
        Column::text("OPERATION"),
        Column::text("SERVICE"),
        Column::number("TRACES"),
        Column::number("FAILED"),
        Column::number("P50"),
        Column::number("P90").optional(),
        Column::number("P95").optional(),
        Column::number("P99"),
        Column::number("MAX"),
    ];
    let rows = operations.iter().map(|operation| {
        let [p50, p90, p95, p99, max] = match operation.durations {
            Some(it) => [it.p50_ns, it.p90_ns, it.p95_ns, it.p99_ns, it.max_ns].map(time),
            None => ["-"; 5].map(String::from),
        };
        let traces = count(operation.traces as u64);
        let failed = count(operation.failed as u64);
        [operation.name.clone(), operation.service.clone(), traces, failed, p50, p90, p95, p99, max]
    });
    table::render(columns, rows)
}

fn left_out(operations: &[OperationSummary]) -> String {
    let counts = || operations.iter().map(|operation| operation.left_out);
    let reasons: [(usize, _); 3] = [
        (counts().map(|it| it.open).sum(), "with an open span on the critical path"),
        (counts().map(|it| it.may_have_lost_spans).sum(), "that may have lost spans"),
        (counts().map(|it| it.mixes_runs).sum(), "with the spans of separate runs"),
    ];
    let lines = reasons.into_iter().filter(|(traces, _)| *traces > 0).map(|(traces, reason)| {
        format!(
            "note: the figures leave out {} {reason}\n",
            counted(traces as u64, "trace", "traces")
        )
    });
    lines.collect()
}

fn details(operation: &OperationSummary) -> String {
    let mut text = format!(
        "{} in {}: the mean own time on the critical path, in {} and the slowest {}\n",
        printable(&operation.name),
        printable(&operation.service),
        counted(operation.typical_traces as u64, "typical trace", "typical traces"),
        count(operation.slowest_traces as u64)
    );
    text += &stages(&operation.stages);
    for late in operation.late_ranks.iter().take(SHOWN_RANKS) {
        text += &format!(
            "rank {} keeps the others waiting in {} of {}\n",
            late.rank,
            count(late.traces as u64),
            counted(operation.traces as u64, "trace", "traces")
        );
    }
    text + &format!("slowest: {}\n", operation.slowest_trace_ids.join(" "))
}

fn stages(stages: &[Stage]) -> String {
    let columns = [
        Column::text("STAGE"),
        Column::text("SERVICE").optional(),
        Column::number("TYPICAL"),
        Column::number("SHARE"),
        Column::number("SLOWEST"),
        Column::number("SHARE"),
        Column::number("CHANGE"),
    ];
    let rows = stages.iter().take(SHOWN_STAGES).map(|stage| {
        let sign = match stage.slowest_ns.cmp(&stage.typical_ns) {
            std::cmp::Ordering::Less => "-",
            std::cmp::Ordering::Equal => "",
            std::cmp::Ordering::Greater => "+",
        };
        [
            stage.name.clone(),
            stage.service.clone(),
            time(stage.typical_ns),
            percent(stage.typical_share),
            time(stage.slowest_ns),
            percent(stage.slowest_share),
            format!("{sign}{}", time(stage.slowest_ns.abs_diff(stage.typical_ns))),
        ]
    });
    let mut text = table::render(columns, rows);
    let more = stages.len().saturating_sub(SHOWN_STAGES);
    if more > 0 {
        text += &format!("and {more} more; --json lists all of them\n");
    }
    text
}
