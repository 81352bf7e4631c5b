//! `ringtap trace`.

mod analysis;
mod export;
mod list;
mod selection;
mod summary;
mod waterfall;

use std::io::IsTerminal;

use anyhow::Result;
use ringtap_analysis::Unit;
use ringtap_model::text::printable;
use ringtap_trace::{Analysis, Trace, analyze, summarize_traces};

pub use self::analysis::render as render_analysis;
pub use self::selection::{Attributes, Selection};
pub use self::waterfall::render as render_waterfall;
use crate::output::units::{Show, count};
use crate::output::{Paragraphs, notice, write_json};

/// The analyses of more traces than this are too long to read.
const MANY_TRACES: usize = 20;

const DESCRIPTION: &str = "\
A span is one timed operation, such as handling a request. A trace is a tree of spans, and it may \
cross several processes. These commands join the spans from all their inputs into traces, and \
never change a ring.

They read rings, recordings, and trace files in these formats: OTLP as JSON or protobuf, Jaeger's JSON, \
Zipkin v2, and Chrome trace JSON, which PyTorch's profiler writes. A file may be compressed. The \
spans may take 4 GiB of memory, unless RINGTAP_TRACE_MEMORY sets another limit.";

const EXAMPLES: &str = "\
# List the traces in every ring
ringtap trace list

# Draw the newest trace
ringtap trace show --last 1";

const LIST_DESCRIPTION: &str = "\
Each line has a trace's id, name, duration, number of spans and status. Pass the start of an id \
to --trace to select that trace in the other trace commands.

A PATH may also be a recording, or a trace file in the OTLP, Jaeger, Zipkin or Chrome format.";

const LIST_EXAMPLES: &str = "\
# List the newest 20 traces
ringtap trace list --last 20

# List the traces that were running in one minute of a recording
ringtap trace list /data/job7 --since 03:12 --until 03:13

# List the ten longest traces in which a span failed
ringtap trace list --status failed --sort duration --limit 10";

const SHOW_DESCRIPTION: &str = "\
Each line is a span, indented under its parent, with a bar that shows when it ran. A * marks the \
critical path, which is the chain of spans that the trace had to wait for. A span that has not \
ended has the status `open`.

A PATH may also be a recording, or a trace file in the OTLP, Jaeger, Zipkin or Chrome format.";

const SHOW_EXAMPLES: &str = "\
# Draw the last five traces, for example after a crash
ringtap trace show --last 5

# Draw the trace of one request, by its correlation id, with its attributes
ringtap trace show --trace req-7 --attributes";

const ANALYZE_DESCRIPTION: &str = "\
The analysis ranks the spans on the critical path, which is the chain of spans that the trace had \
to wait for. It also shows how busy each device was, and recommends what to change.

With --summary, it prints each operation's percentiles, and the stages that take longer in the \
slowest traces than in typical ones. A terminal gets the summary if there are more than 20 traces, \
unless you choose them with --trace, --last or --limit.

A PATH may also be a recording, or a trace file in the OTLP, Jaeger, Zipkin or Chrome format.";

const ANALYZE_EXAMPLES: &str = "\
# Find the bottleneck of the newest trace
ringtap trace analyze --last 1

# Find what the slowest requests have in common
ringtap trace analyze --summary";

#[derive(clap::Subcommand)]
#[command(before_help = DESCRIPTION, after_help = EXAMPLES)]
pub enum Command {
    /// Print one line for each trace
    #[command(before_help = LIST_DESCRIPTION, after_help = LIST_EXAMPLES)]
    List(ListArgs),
    /// Draw each trace as a waterfall chart
    #[command(before_help = SHOW_DESCRIPTION, after_help = SHOW_EXAMPLES)]
    Show(ShowArgs),
    /// Find what made each trace slow
    #[command(before_help = ANALYZE_DESCRIPTION, after_help = ANALYZE_EXAMPLES)]
    Analyze(AnalyzeArgs),
    /// Write traces to a file, or send them to a collector
    Export(export::Args),
}

#[derive(clap::Args)]
pub struct ListArgs {
    /// Print one line of JSON for each trace
    #[arg(long)]
    json: bool,

    #[command(flatten)]
    selection: Selection,
}

#[derive(clap::Args)]
pub struct ShowArgs {
    /// Print each span's attributes and events under it
    #[arg(long)]
    attributes: bool,

    #[command(flatten)]
    selection: Selection,
}

#[derive(clap::Args)]
pub struct AnalyzeArgs {
    /// Summarize the traces of each operation, which is the name of their root span
    #[arg(long)]
    summary: bool,

    /// Analyze each trace by itself, however many there are
    #[arg(long, conflicts_with = "summary")]
    each: bool,

    /// Print one line of JSON for each trace, or with --summary for each operation
    #[arg(long)]
    json: bool,

    #[command(flatten)]
    selection: Selection,
}

pub fn run(command: Command) -> Result<()> {
    match command {
        Command::List(ListArgs { selection, json }) => {
            selection.with_traces(Attributes::Unused, |traces| list::print(&traces, json))
        }
        Command::Show(ShowArgs { selection, attributes: true }) => selection
            .with_traces(Attributes::Needed, |traces| {
                print_each(&traces, waterfall::render_with_attributes)
            }),
        Command::Show(ShowArgs { selection, attributes: false }) => selection
            .with_traces(Attributes::Unused, |traces| print_each(&traces, render_waterfall)),
        Command::Analyze(args) => {
            args.selection.with_traces(Attributes::Unused, |traces| print_analysis(&args, &traces))
        }
        Command::Export(args) => export::run(args),
    }
}

fn print_analysis(args: &AnalyzeArgs, traces: &[Trace]) -> Result<()> {
    match (args.summary, args.json) {
        (true, true) => return summarize_traces(traces).iter().try_for_each(write_json),
        (true, false) => return summary::print(&summarize_traces(traces)),
        (false, true) => return traces.iter().try_for_each(|trace| write_json(&analyze(trace))),
        (false, false) => {}
    }
    if traces.len() <= MANY_TRACES || args.each {
        return print_each(traces, render_analysis);
    }
    let count = count(traces.len() as u64);
    let pointer = format!("there are {count} traces; --summary sums them up");
    if !std::io::stdout().is_terminal() {
        // A script may parse the analyses, so only a person gets the summary in their place.
        notice(pointer);
        print_each(traces, render_analysis)
    } else if args.selection.is_counted() {
        print_each(traces, render_analysis)?;
        notice(pointer);
        Ok(())
    } else {
        summary::print(&summarize_traces(traces))?;
        notice(format_args!("this is a summary of {count} traces; --each analyzes each of them"));
        Ok(())
    }
}

fn print_each(traces: &[Trace], render: fn(&Trace) -> String) -> Result<()> {
    let mut paragraphs = Paragraphs::default();
    traces.iter().try_for_each(|trace| paragraphs.write(&render(trace)))
}

fn time(ns: u64) -> String {
    Unit::Nanoseconds.short(ns as f64)
}

fn percent(share: f64) -> String {
    format!("{:.0}%", 100.0 * share)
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
        if problem.kind.is_of_whole_trace() {
            return format!("warning: {}\n", problem.kind.describe());
        }
        format!(
            "note: {} {} (one is {})\n",
            problem.count,
            problem.kind.describe(),
            problem.span_id
        )
    });
    lines.collect()
}
