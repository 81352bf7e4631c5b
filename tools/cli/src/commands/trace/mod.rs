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

const DESCRIPTION: &str = "\
A span is one timed operation, such as handling a request. A trace is a tree of spans, and it may \
cross several processes. These commands join the spans from all their inputs into traces, and \
never change a ring.

They read rings and OTLP/JSON files. Such a file may be a single JSON document, or have one \
document on each line.";

const EXAMPLES: &str = "\
# List the traces in every ring
ringtap trace list

# Draw the newest trace
ringtap trace show --last 1";

const LIST_DESCRIPTION: &str = "\
Each line has a trace's id, name, duration, number of spans and status. Pass the start of an id \
to --trace to select that trace in the other trace commands.

A PATH may also be an OTLP/JSON file.";

const LIST_EXAMPLES: &str = "\
# List the newest 20 traces
ringtap trace list --last 20";

const SHOW_DESCRIPTION: &str = "\
Each line is a span, indented under its parent, with a bar that shows when it ran. A * marks the \
critical path, which is the chain of spans that the trace had to wait for. A span that has not \
ended has the status `open`.

A PATH may also be an OTLP/JSON file.";

const SHOW_EXAMPLES: &str = "\
# Draw the last five traces, for example after a crash
ringtap trace show --last 5

# Draw the trace of one request, by its correlation id
ringtap trace show --trace req-7";

const ANALYZE_DESCRIPTION: &str = "\
The analysis ranks the spans on the critical path, which is the chain of spans that the trace had \
to wait for. It also shows how busy each device was, and recommends what to change.

A PATH may also be an OTLP/JSON file.";

const ANALYZE_EXAMPLES: &str = "\
# Find the bottleneck of the newest trace
ringtap trace analyze --last 1";

#[derive(clap::Subcommand)]
#[command(before_help = DESCRIPTION, after_help = EXAMPLES)]
pub enum Command {
    /// Print one line for each trace
    #[command(before_help = LIST_DESCRIPTION, after_help = LIST_EXAMPLES)]
    List(WithJson),
    /// Draw each trace as a waterfall chart
    #[command(before_help = SHOW_DESCRIPTION, after_help = SHOW_EXAMPLES)]
    Show(Selection),
    /// Find what made each trace slow
    #[command(before_help = ANALYZE_DESCRIPTION, after_help = ANALYZE_EXAMPLES)]
    Analyze(WithJson),
    /// Write traces to a file, or send them to a collector
    Export(export::Args),
}

#[derive(clap::Args)]
pub struct WithJson {
    #[command(flatten)]
    selection: Selection,

    /// Print one line of JSON for each trace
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
