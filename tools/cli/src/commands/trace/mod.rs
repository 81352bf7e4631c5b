//! `ringtap trace`.

mod analysis;
mod export;
mod list;
mod selection;
mod waterfall;

use anyhow::Result;
use ringtap_analysis::Unit;
use ringtap_model::text::printable;
use ringtap_trace::{Analysis, Trace, analyze};

pub use self::analysis::render as render_analysis;
pub use self::selection::Selection;
pub use self::waterfall::render as render_waterfall;
use crate::output::units::Show;
use crate::output::{Paragraphs, write_json};

#[derive(clap::Subcommand)]
pub enum Command {
    /// One line for each trace
    List(WithJson),
    /// Each trace as a waterfall, with its critical path marked
    Show(Selection),
    /// The critical path, the devices' use, bottlenecks and recommendations
    Analyze(WithJson),
    /// Write traces to a file, or send them to an endpoint
    Export(export::Args),
}

#[derive(clap::Args)]
pub struct WithJson {
    #[command(flatten)]
    selection: Selection,

    /// One JSON object for each trace, a line each
    #[arg(long)]
    json: bool,
}

pub fn run(command: Command) -> Result<()> {
    match command {
        Command::List(WithJson { selection, json }) => {
            selection.with_traces(|traces| list::print(&traces, json))
        }
        Command::Show(selection) => {
            selection.with_traces(|traces| print_each(&traces, render_waterfall))
        }
        Command::Analyze(WithJson { selection, json: false }) => {
            selection.with_traces(|traces| print_each(&traces, render_analysis))
        }
        Command::Analyze(WithJson { selection, json: true }) => selection
            .with_traces(|traces| traces.iter().try_for_each(|trace| write_json(&analyze(trace)))),
        Command::Export(args) => export::run(args),
    }
}

fn print_each(traces: &[Trace], render: fn(&Trace) -> String) -> Result<()> {
    let mut paragraphs = Paragraphs::default();
    traces.iter().try_for_each(|trace| paragraphs.write(&render(trace)))
}

fn time(ns: u64) -> String {
    Unit::Nanoseconds.short(ns as f64)
}

/// Returns the first line of a trace's waterfall or analysis.
fn title(trace: &Trace, analysis: &Analysis) -> String {
    let correlation = trace.correlation_id().filter(|id| **id != trace.trace_id.to_string());
    format!(
        "trace {}{}: {}; spans: {}, devices: {}\n",
        trace.trace_id,
        correlation.map(|id| format!(" ({})", printable(id))).unwrap_or_default(),
        time(analysis.total_ns),
        analysis.span_count,
        analysis.device_count
    )
}

/// Returns a line for each kind of defect in the trace, such as a missing parent.
fn problems(analysis: &Analysis) -> String {
    let lines = analysis.problems.iter().map(|problem| {
        format!(
            "note: {} {} (one is {})\n",
            problem.count,
            problem.kind.describe(),
            problem.span_id
        )
    });
    lines.collect()
}
