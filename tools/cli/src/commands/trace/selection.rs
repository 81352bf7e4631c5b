//! The flags that choose traces.

use std::path::Path;
use std::time::Duration;

use anyhow::{Result, anyhow};
use clap::builder::{PossibleValuesParser, TypedValueParser};
use ringtap_analysis::{read_traces, read_traces_without_attributes, select_traces};
use ringtap_trace::{StatusFilter, Trace, TraceFilter, TraceOrder};

use crate::exit::Failures;
use crate::help;
use crate::live::duration;
use crate::output::units::{count, counted};
use crate::output::{Console, notice};
use crate::sources::{Expectations, Paths};
use crate::window::WindowArgs;

const STATUSES: [&str; 9] = [
    "ok",
    "error",
    "timeout",
    "cancelled",
    "partial_failure",
    "unfinished",
    "open",
    "failed",
    "incomplete",
];

/// Whether a command uses the spans' attributes.
pub enum Attributes {
    Needed,
    Unused,
}

#[derive(Clone, Copy, Default, clap::ValueEnum)]
enum Sort {
    #[default]
    Start,
    Duration,
    Status,
}

#[derive(clap::Args, Default)]
struct Filters {
    /// Select only the traces that took at least this long, such as 250ms
    #[arg(long, value_name = "DURATION", value_parser = duration, help_heading = help::FILTERS)]
    min_duration: Option<Duration>,

    /// Select only the traces that took at most this long
    #[arg(long, value_name = "DURATION", value_parser = duration, help_heading = help::FILTERS)]
    max_duration: Option<Duration>,

    /// Select only the traces with this status. `failed` means that any span failed, and
    /// `incomplete` that any span has not ended or may be lost. For several, use commas
    #[arg(
        long = "status",
        value_name = "STATUS",
        value_delimiter = ',',
        value_parser = PossibleValuesParser::new(STATUSES).try_map(|name| StatusFilter::from_name(&name).ok_or("unknown status")),
        help_heading = help::FILTERS
    )]
    statuses: Vec<StatusFilter>,

    /// Select only the traces that have a root span with this name. For several, repeat the flag
    #[arg(long = "name", value_name = "NAME", help_heading = help::FILTERS)]
    names: Vec<String>,
}

#[derive(clap::Args)]
pub struct Selection {
    #[command(flatten)]
    paths: Paths,

    /// Select the trace that has this correlation id, or whose trace id starts with ID. Give at
    /// least four digits of a trace id. For several, repeat the flag
    #[arg(long = "trace", value_name = "ID")]
    ids: Vec<String>,

    /// Select only the newest N of the traces that pass the filters
    #[arg(long, value_name = "N")]
    last: Option<usize>,

    /// Put the oldest traces first, or the longest, or those that failed
    #[arg(long, value_name = "KEY", value_enum, default_value_t)]
    sort: Sort,

    /// Select only the first N traces, after sorting
    #[arg(long, value_name = "N")]
    limit: Option<usize>,

    #[command(flatten)]
    filters: Filters,

    #[command(flatten)]
    window: WindowArgs,

    #[command(flatten)]
    expect: Expectations,
}

impl Selection {
    /// Selects every trace at `path`.
    pub fn all_in(path: &Path) -> Self {
        Self {
            paths: Paths::one(path),
            ids: Vec::new(),
            last: None,
            sort: Sort::default(),
            limit: None,
            filters: Filters::default(),
            window: WindowArgs::default(),
            expect: Expectations::default(),
        }
    }

    /// Returns whether the user has said which traces, or how many.
    pub fn is_counted(&self) -> bool {
        !self.ids.is_empty() || self.last.is_some() || self.limit.is_some()
    }

    /// Calls `take` with the selected traces. If a path that the user named can't be read, `take`
    /// still gets the traces from the other paths, and then the command fails.
    pub fn with_traces(
        &self,
        attributes: Attributes,
        take: impl FnOnce(Vec<Trace>) -> Result<()>,
    ) -> Result<()> {
        let sources = self.paths.sources(&self.expect.options()).within(self.window.window()?);
        let read = match attributes {
            Attributes::Needed => read_traces,
            Attributes::Unused => read_traces_without_attributes,
        };
        let joined = read(&sources, &mut Console::default());
        let mut failures = Failures::default();
        for error in joined.errors {
            failures.report(error);
        }
        if joined.traces.is_empty() && failures.is_failure() {
            return failures.into_result();
        }
        let found = joined.traces.len();
        let traces = self.choose(joined.traces)?;
        if found == 0 {
            notice("no traces found");
        } else if traces.is_empty() {
            notice(format_args!("no traces selected, of {} found", count(found as u64)));
        }
        warn_of_mixed_runs(&traces);
        take(traces)?;
        failures.into_result()
    }

    fn choose(&self, traces: Vec<Trace>) -> Result<Vec<Trace>> {
        let mut traces = select_traces(traces, &self.ids, None)
            .map_err(|error| anyhow!("{error}; `ringtap trace list` shows the available traces"))?;
        let mut filter = TraceFilter::default();
        filter.min_duration = self.filters.min_duration;
        filter.max_duration = self.filters.max_duration;
        filter.statuses = self.filters.statuses.clone();
        filter.names = self.filters.names.clone();
        traces.retain(|trace| filter.matches(trace));
        let mut traces = select_traces(traces, &[], self.last)?;
        let order = match self.sort {
            Sort::Start => TraceOrder::Start,
            Sort::Duration => TraceOrder::Duration,
            Sort::Status => TraceOrder::Status,
        };
        order.sort(&mut traces);
        traces.truncate(self.limit.unwrap_or(usize::MAX));
        Ok(traces)
    }
}

fn warn_of_mixed_runs(traces: &[Trace]) {
    let mut mixed = traces.iter().filter(|trace| trace.mixes_runs);
    let Some(first) = mixed.next() else { return };
    let id = first.correlation_id().map_or_else(|| first.trace_id.to_string(), String::from);
    notice(format_args!(
        "{} the spans of separate runs that used the same correlation id, such as {id}; name only one run's rings, or give each run its own ids",
        counted(1 + mixed.count() as u64, "trace mixes", "traces mix")
    ));
}
