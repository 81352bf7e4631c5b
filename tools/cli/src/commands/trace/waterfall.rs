//! Draws a trace as a waterfall chart, with one line for each span.

use std::collections::HashSet;

use ringtap_model::spans::Value;
use ringtap_model::text::printable;
use ringtap_trace::{Analysis, SpanRecord, SpanStatus, Trace, Tree, analyze};

use super::{problems, time, title};
use crate::output::table::{self, Column};

const BAR_WIDTH: usize = 24;
/// Deeper spans show their depth as a number.
const MAX_INDENT: usize = 12;
/// Longer text would widen every line of the table.
const MAX_CHARACTERS: usize = 60;

pub fn render(trace: &Trace) -> String {
    draw(trace, |_, _| String::new())
}

/// Also prints each span's attributes and events under its line.
pub fn render_with_attributes(trace: &Trace) -> String {
    draw(trace, details)
}

/// `below` returns the lines that follow a span's own, given the span and its depth.
fn draw(trace: &Trace, below: fn(&SpanRecord, usize) -> String) -> String {
    let analysis = analyze(trace);
    let tree = Tree::of(trace);
    let bounds = trace.bounds();
    let steps = analysis.critical_path.iter().filter(|step| !step.is_gap);
    let critical: HashSet<_> = steps.map(|step| step.span_id).collect();
    let columns = [
        Column::text("  SPAN"),
        Column::text("DEVICE"),
        Column::text("SERVICE").optional(),
        Column::number("START").optional(),
        Column::number("TIME"),
        Column::text("* CRITICAL PATH"),
        Column::text("STATUS"),
    ];
    let rows = tree.walk().map(|(span, depth)| {
        let is_critical = critical.contains(&span.span_id);
        let deeper = if depth > MAX_INDENT { format!("[{depth}] ") } else { String::new() };
        let mark = if is_critical { '*' } else { ' ' };
        let indent = "  ".repeat(depth.min(MAX_INDENT));
        let status = match (span.status, &*span.message) {
            (SpanStatus::Ok, "") => String::new(),
            (status, "") => status.name().into(),
            (status, message) => format!("{}: {}", status.name(), truncated(message)),
        };
        [
            format!("{mark} {indent}{deeper}{}", truncated(&span.name)),
            truncated(&span.device_id),
            process(span),
            time(span.start_unix_ns - bounds.0),
            time(span.duration_ns()) + if span.status == SpanStatus::Open { "+" } else { "" },
            bar(span, bounds, if is_critical { "█" } else { "░" }),
            status,
        ]
    });
    let table = table::render(columns, rows);
    let mut lines = table.split_inclusive('\n');
    let mut text = title(trace, &analysis) + lines.next().unwrap_or_default();
    for (line, (span, depth)) in lines.zip(tree.walk()) {
        text += line;
        text += &below(span, depth);
    }
    text + &gaps(&analysis) + &problems(&analysis)
}

fn details(span: &SpanRecord, depth: usize) -> String {
    let indent = "  ".repeat(depth.min(MAX_INDENT) + 3);
    let pair = |(key, value): &(String, Value)| format!("{key} = {value}");
    let events = span.events.iter().map(|event| {
        let offset = time(event.unix_ns.saturating_sub(span.start_unix_ns));
        let attributes = Vec::from_iter(event.attributes.iter().map(pair)).join(", ");
        let colon = if attributes.is_empty() { "" } else { ": " };
        format!("event {} at +{offset}{colon}{attributes}", event.name)
    });
    let lines = span.attributes.iter().map(pair).chain(events);
    lines.map(|line| format!("{indent}{}\n", printable(&line))).collect()
}

/// A gap has no line in the chart, so a note says how much of the path it takes.
fn gaps(analysis: &Analysis) -> String {
    let gaps = analysis.critical_path.iter().filter(|step| step.is_gap);
    match gaps.map(|gap| gap.exclusive_ns).sum() {
        0 => String::new(),
        ns => format!("note: the critical path spends {} in gaps before its roots\n", time(ns)),
    }
}

/// Only the service is cut, so that the rank is never lost.
fn process(span: &SpanRecord) -> String {
    let service = &span.resource.service;
    span.resource.process_name().replacen(service, &truncated(service), 1)
}

fn truncated(text: &str) -> String {
    text.char_indices()
        .nth(MAX_CHARACTERS)
        .map_or(text.into(), |(end, _)| format!("{}…", &text[..end]))
}

/// Draws the span's place in the trace, which runs from `first` to `last`.
fn bar(span: &SpanRecord, (first, last): (u64, u64), block: &str) -> String {
    let column = |ns: u64| {
        (ns.saturating_sub(first) as f64 / (last - first).max(1) as f64 * BAR_WIDTH as f64).round()
            as usize
    };
    let start = column(span.start_unix_ns).min(BAR_WIDTH - 1);
    let end = column(span.end_unix_ns).clamp(start + 1, BAR_WIDTH);
    "·".repeat(start) + &block.repeat(end - start) + &"·".repeat(BAR_WIDTH - end)
}
