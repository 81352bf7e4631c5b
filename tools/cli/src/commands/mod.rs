//! One file for each command.

mod clean;
mod demo;
mod dump;
mod emit;
mod info;
mod manual;
mod serve;
mod snapshot;
mod stats;
mod tail;
mod top;
mod trace;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Run real kernels in a child process, and show their telemetry
    Demo(demo::Args),
    /// Stream rows live. It consumes them, filtered-out rows too, unless --peek is given
    Tail(tail::Args),
    /// Print the unread rows of rings or copies, and change nothing
    Dump(dump::Args),
    /// Describe rings: layout, unread and lost events, the writer, and why nothing is arriving
    Info(info::Args),
    /// Sum up each event and kernel: count, sum, minimum, mean, maximum and percentiles
    Stats(stats::Args),
    /// A live dashboard of rings, kernels and events. It consumes, unless --peek is given
    Top(top::Args),
    /// Write rows from CSV or JSON Lines into a new ring
    Emit(emit::Args),
    /// Take a consistent copy of a live ring
    Snapshot(snapshot::Args),
    /// Remove rings whose writer is gone
    Clean(clean::Args),
    /// Serve every ring's metrics to Prometheus, and push metrics and spans over OTLP
    Serve(serve::Args),
    /// List, show, analyze or export traces, from rings or OTLP/JSON files
    #[command(subcommand)]
    Trace(trace::Command),
    /// Print the completions for a shell
    Completions(manual::Completions),
    /// Print or write the manual pages
    Man(manual::Man),
}

impl Command {
    pub fn run(self) -> anyhow::Result<()> {
        match self {
            Self::Demo(args) => demo::run(args),
            Self::Tail(args) => tail::run(args),
            Self::Dump(args) => dump::run(args),
            Self::Info(args) => info::run(args),
            Self::Stats(args) => stats::run(args),
            Self::Top(args) => top::run(args),
            Self::Emit(args) => emit::run(args),
            Self::Snapshot(args) => snapshot::run(args),
            Self::Clean(args) => clean::run(args),
            Self::Serve(args) => serve::run(args),
            Self::Trace(command) => trace::run(command),
            Self::Completions(args) => manual::completions(args),
            Self::Man(args) => manual::man(args),
        }
    }
}
