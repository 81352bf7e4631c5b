//! A report's open executions and values, as tables.

use super::Report;
use crate::output::table::{self, Column};
use crate::output::units::{self, counted};

/// A server can have thousands of executions open, and the longest are the ones that matter.
const MAX_OPEN_EXECUTIONS: usize = 20;

/// Returns the two tables. A table that would be empty is left out.
pub fn render(report: &Report) -> String {
    let tables = [open_executions(report), values(report)];
    tables.iter().filter(|table| !table.is_empty()).map(|table| format!("\n{table}")).collect()
}

fn open_executions(report: &Report) -> String {
    let has_rank = report.open_executions.iter().any(|open| open.role.rank_name().is_some());
    let columns = [
        Column::text("OPEN EXECUTION"),
        Column::text("RING").only_if(report.is_merged),
        Column::text("THREAD"),
        Column::number("HAS RUN FOR"),
        Column::text("STARTED").optional(),
        Column::text("RANK").only_if(report.is_merged && has_rank),
    ];
    let rows = report.open_executions.iter().take(MAX_OPEN_EXECUTIONS).map(|open| {
        [
            units::activity(&open.activity),
            open.ring.clone(),
            units::thread(&open.activity.thread),
            units::running_time(open.activity.duration_ns, open.at_least),
            units::instant(open.activity.start_unix_ns),
            units::rank(&open.role),
        ]
    });
    let mut text = table::render(columns, rows);
    if let more @ 1.. = report.open_executions.len().saturating_sub(MAX_OPEN_EXECUTIONS) {
        let more = counted(more as u64, "more is", "more are");
        text += &format!("{more} open; `ringtap timeline` shows them all\n");
    }
    text
}

fn values(report: &Report) -> String {
    let has_rank = report.values.iter().any(|value| value.role.rank_name().is_some());
    let columns = [
        Column::text("VALUE"),
        Column::text("RING").only_if(report.is_merged),
        Column::number("LATEST"),
        Column::text("RECORDED").optional(),
        Column::text("RANK").only_if(report.is_merged && has_rank),
    ];
    let rows = report.values.iter().map(|value| {
        [
            value.reading.name.clone(),
            value.ring.clone(),
            units::reading(value.reading.value),
            units::instant(value.reading.unix_ns),
            units::rank(&value.role),
        ]
    });
    table::render(columns, rows)
}
