//! `ringtap trace list`.

use std::time::{Duration, UNIX_EPOCH};

use anyhow::Result;
use ringtap_trace::{SpanStatus, Trace, Tree};
use serde::Serialize;

use super::time;
use crate::output::table::{self, Column};
use crate::output::{self, write_json};

#[derive(Serialize)]
struct Line<'a> {
    trace_id: String,
    correlation_id: Option<&'a str>,
    name: &'a str,
    service: &'a str,
    started_at: String,
    total_ns: u64,
    /// The status of the trace's main root span.
    status: &'static str,
    span_count: usize,
    open_spans: usize,
    failed_spans: usize,
    may_have_lost_spans: bool,
    mixes_runs: bool,
}

fn describe(trace: &Trace) -> Option<Line<'_>> {
    let root = Tree::of(trace).main_root()?;
    let (start, end) = trace.bounds();
    Some(Line {
        trace_id: trace.trace_id.to_string(),
        correlation_id: trace.correlation_id(),
        name: &root.name,
        service: &root.resource.service,
        started_at: humantime::format_rfc3339_millis(UNIX_EPOCH + Duration::from_nanos(start))
            .to_string(),
        total_ns: end - start,
        status: root.status.name(),
        span_count: trace.spans.len(),
        open_spans: trace.spans.iter().filter(|span| span.status == SpanStatus::Open).count(),
        failed_spans: trace.spans.iter().filter(|span| span.status.is_failure()).count(),
        may_have_lost_spans: trace.may_have_lost_spans,
        mixes_runs: trace.mixes_runs,
    })
}

fn warning(line: &Line) -> &'static str {
    match (line.may_have_lost_spans, line.mixes_runs) {
        (false, false) => "",
        (true, false) => "may have lost spans",
        (false, true) => "mixes runs",
        (true, true) => "mixes runs, may have lost spans",
    }
}

pub fn print(traces: &[Trace], as_json: bool) -> Result<()> {
    let mut lines = traces.iter().filter_map(describe);
    if as_json {
        return lines.try_for_each(|line| write_json(&line));
    }
    let columns = [
        Column::text("TRACE"),
        Column::text("NAME"),
        Column::number("TIME"),
        Column::number("SPANS"),
        Column::text("STATUS"),
        Column::number("OPEN").optional(),
        Column::number("FAILED").optional(),
        Column::text("STARTED").optional(),
        Column::text("CORRELATION").optional(),
        Column::text("WARNING")
            .only_if(traces.iter().any(|it| it.may_have_lost_spans || it.mixes_runs)),
    ];
    let rows = lines.map(|line| {
        let warning = warning(&line).into();
        let correlation =
            line.correlation_id.filter(|id| *id != line.trace_id).unwrap_or_default().into();
        let [spans, open, failed] =
            [line.span_count, line.open_spans, line.failed_spans].map(|count| count.to_string());
        [
            line.trace_id,
            line.name.into(),
            time(line.total_ns),
            spans,
            line.status.into(),
            open,
            failed,
            line.started_at,
            correlation,
            warning,
        ]
    });
    output::write(table::render(columns, rows))
}
