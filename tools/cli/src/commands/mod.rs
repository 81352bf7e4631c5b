//! One file for each command.

mod clean;
mod demo;
mod diagnose;
mod dump;
mod emit;
mod info;
mod manual;
mod record;
mod report;
mod run;
mod serve;
mod snapshot;
mod stats;
mod tail;
mod timeline;
mod top;
mod trace;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Run a small workload, and show and explain its telemetry
    Demo(demo::Args),
    /// Run a command, and record it with no change to its code
    Run(run::Args),
    /// Say which rank hung, died or is slow, in what, and since when
    Diagnose(diagnose::Args),
    /// Keep what rings hold as Parquet tables, to ask about the past
    Record(record::Args),
    /// Write one HTML page with the diagnosis and plots over time
    Report(report::Args),
    /// Print events as they arrive, and consume them
    Tail(tail::Args),
    /// Print the events that are stored in rings, without consuming them
    Dump(dump::Args),
    /// Show each ring's state, and whether its writer is alive or how it ended
    Info(info::Args),
    /// Print statistics for each event name and each kernel
    Stats(stats::Args),
    /// Show a live dashboard of rings, kernels and events
    Top(top::Args),
    /// Show what each thread is in now, and what it did last
    Timeline(timeline::Args),
    /// Write events from CSV or JSON Lines into a new ring
    Emit(emit::Args),
    /// Make a consistent copy of a ring, or one archive of a directory of rings
    Snapshot(snapshot::Args),
    /// Remove the rings of processes that have ended
    Clean(clean::Args),
    /// Serve metrics to Prometheus, and push metrics and spans over OTLP
    Serve(serve::Args),
    /// List, show, analyze or export traces
    #[command(subcommand)]
    Trace(trace::Command),
    /// Print a tab-completion script for a shell
    Completions(manual::Completions),
    /// Generate the manual pages
    Man(manual::Man),
}

impl Command {
    pub fn run(self) -> anyhow::Result<()> {
        match self {
            Self::Demo(args) => demo::run(args),
            Self::Run(args) => run::run(args),
            Self::Diagnose(args) => diagnose::run(args),
            Self::Record(args) => record::run(args),
            Self::Report(args) => report::run(args),
            Self::Tail(args) => tail::run(args),
            Self::Dump(args) => dump::run(args),
            Self::Info(args) => info::run(args),
            Self::Stats(args) => stats::run(args),
            Self::Top(args) => top::run(args),
            Self::Timeline(args) => timeline::run(args),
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
