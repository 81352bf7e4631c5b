//! `ringtap stats`.

mod compare;
mod devices;
mod json;
mod latest;
mod text;

use std::cmp::{Ordering, Reverse};
use std::ops::ControlFlow;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant, SystemTime};

use anyhow::{Result, bail};
use ringtap_analysis::{
    DeviceSummary, EventSummary, Intervals, LatestValue, OpenExecution, Summary, Unit,
    refuse_untimed, summarize, visit_recorded_periods,
};
use ringtap_reader::{Histogram, KernelEntry, Rows, Sources, Window};

pub use self::text::kernel_tables;
use crate::exit::{Failures, Usage};
use crate::filter::Filter;
use crate::help;
use crate::live::{LiveArgs, interval};
use crate::output::{self, Console, Paragraphs};
use crate::signals::Interrupt;
use crate::sources::{Expectations, Paths};
use crate::window::{self, WindowArgs};

const DESCRIPTION: &str = "\
The statistics are the count, sum, minimum, mean, percentiles and maximum. For events, they cover \
the unread rows. For kernels, which are named, timed pieces of work, they come from totals that \
are exact even if rows were lost. stats also shows how long each open execution has run, the \
latest reading of each value, and each device's busy share and top kernels.

A PATH may also be a recording from `ringtap record`. --since and --until then choose a window, which \
is rounded to the recording's whole intervals.

A PATH may also be a CSV or JSON Lines file of tail's output, or a trace file, such as one from \
PyTorch's profiler. Each of its spans then counts as an execution of the kernel with its name. \
Only --every consumes rows.";

const EXAMPLES: &str = "\
# Summarize all rings together, with the highest 99th percentile first
ringtap stats --merge --sort p99

# Print a summary of every ten seconds, live
ringtap stats --every 10s

# Summarize each minute of a recording's last hour
ringtap stats /data/job7 --merge --since 1h --every 1m

# See what got slower between two runs
ringtap stats --compare before.csv after.csv

# See what got slower within one recording
ringtap stats --compare /data/job7 --before 03:00..03:10 --after 03:12..03:13";

#[derive(clap::Args)]
#[command(before_help = DESCRIPTION, after_help = EXAMPLES)]
pub struct Args {
    #[command(flatten)]
    paths: Paths,

    /// Print one line of JSON for each event name, kernel, device, open execution and value
    #[arg(long)]
    json: bool,

    /// Print one summary of all the rings and files together
    #[arg(long)]
    merge: bool,

    /// Sort by name, or by a statistic with the highest first
    #[arg(long, default_value = "name")]
    sort: Sort,

    /// Include the rows that have been read but are still in the ring
    #[arg(long, conflicts_with = "every")]
    history: bool,

    /// Keep running, and print a summary of each interval of this length. This consumes the rows,
    /// unless you pass --peek. Of a recording, it summarizes each period of this length, and exits.
    /// The other flags in this group need --every
    #[arg(long, value_name = "DURATION", value_parser = interval, help_heading = help::LIVE)]
    every: Option<Duration>,

    /// Compare two rings, directories, recordings or files, and list what got slower first. To compare
    /// two windows of one recording, name it once, and pass --before and --after
    #[arg(long, action = clap::ArgAction::Set, num_args = 1..=2, value_names = ["BEFORE", "AFTER"], conflicts_with_all = ["given", "every", "sort"])]
    compare: Vec<PathBuf>,

    #[command(flatten)]
    live: LiveArgs,

    #[command(flatten)]
    filter: Filter,

    #[command(flatten)]
    window: WindowArgs,

    /// With --compare, the window of the first recording, such as 03:00..03:10 or 20m..10m
    #[arg(long, value_name = "SINCE..UNTIL", value_parser = window::range, requires = "compare", conflicts_with_all = ["given", "every", "since", "until"], help_heading = help::WINDOW)]
    before: Option<Window>,

    /// With --compare, the window of the second recording. Either time may be left out, as in 10m..
    #[arg(long, value_name = "SINCE..UNTIL", value_parser = window::range, requires = "compare", conflicts_with_all = ["given", "every", "since", "until"], help_heading = help::WINDOW)]
    after: Option<Window>,

    #[command(flatten)]
    expect: Expectations,
}

#[derive(clap::ValueEnum, Clone, Copy)]
enum Sort {
    Name,
    Count,
    Sum,
    Min,
    Mean,
    Max,
    P50,
    P90,
    P99,
}

impl Sort {
    /// Orders two distributions with the highest first. When sorting by name, all are equal.
    fn order(self, one: (&Histogram, Unit), other: (&Histogram, Unit)) -> Ordering {
        let key = |(values, unit): (&Histogram, Unit)| match self {
            Self::Name => 0.0,
            Self::Count => values.count() as f64,
            Self::Sum => unit.comparable(values.sum() as f64),
            Self::Min => unit.comparable(values.min() as f64),
            Self::Mean => unit.comparable(values.mean()),
            Self::Max => unit.comparable(values.max() as f64),
            Self::P50 => unit.comparable(values.percentile(50.0) as f64),
            Self::P90 => unit.comparable(values.percentile(90.0) as f64),
            Self::P99 => unit.comparable(values.percentile(99.0) as f64),
        };
        key(other).total_cmp(&key(one))
    }
}

/// A summary, filtered and in order.
struct Report<'a> {
    summary: &'a Summary,
    events: Vec<&'a EventSummary>,
    kernels: Vec<&'a KernelEntry>,
    devices: Vec<&'a DeviceSummary>,
    open_executions: Vec<&'a OpenExecution>,
    values: Vec<&'a LatestValue>,
    is_merged: bool,
    /// When its interval ended, and how long that was.
    interval: Option<(SystemTime, Duration)>,
}

pub fn run(args: Args) -> Result<()> {
    let window = args.window.window()?;
    let sources = args.paths.sources(&args.expect.options()).within(window);
    if let Some(every) = args.every {
        let is_live = window == Window::ALL && sources.recordings().is_empty();
        return if is_live {
            print_intervals(&args, &sources, every)
        } else {
            print_periods(&args, &sources, every)
        };
    }
    if args.live.is_given() {
        bail!(Usage("--peek, --for and --idle-exit can only be used with --every".into()));
    }
    if let Some((before, after)) = args.compare.first().zip(args.compare.last()) {
        if args.compare.len() == 1 && (args.before.is_none() || args.after.is_none()) {
            bail!(Usage(
                "--compare needs two paths, or one recording with --before and --after".into()
            ));
        }
        let before = (&**before, args.before.unwrap_or(window));
        return compare_runs(&args, before, (after, args.after.unwrap_or(window)));
    }
    let mut printer = Printer::new(&args);
    let loaded = args.for_each_summary(&sources, |summary| printer.add(summary, None));
    printer.print_merged(None).and(loaded)
}

impl Args {
    /// Calls `take` with the summary of each source. If a path that the user named can't be read,
    /// the other paths are still read, and then the command fails.
    fn for_each_summary(
        &self,
        sources: &Sources,
        mut take: impl FnMut(Summary) -> Result<()>,
    ) -> Result<()> {
        let rows = if self.history { Rows::History } else { Rows::Unread };
        let mut failures = Failures::default();
        for outcome in summarize(sources, rows, &mut Console::default()) {
            match outcome {
                Err(ringtap_analysis::Error::Source(error)) => failures.report(error),
                outcome => take(outcome?)?,
            }
        }
        failures.into_result()
    }

    /// Returns one summary of all the sources at `path`.
    fn merged(&self, path: &Path, window: Window) -> Result<Summary> {
        let mut all = Summary::of_all();
        let sources = Paths::one(path).sources(&self.expect.options()).within(window);
        self.for_each_summary(&sources, |summary| {
            all.merge(summary);
            Ok(())
        })?;
        Ok(all)
    }
}

fn compare_runs(args: &Args, before: (&Path, Window), after: (&Path, Window)) -> Result<()> {
    // Both are read before either can fail, so that the problems of both are reported.
    let [before, after] = [before, after].map(|(path, window)| args.merged(path, window));
    let before = before?;
    let after = after?;
    let keep = |event: &EventSummary| args.filter.allows(event.category, &event.name);
    let changes = ringtap_analysis::compare(&before, &after, keep);
    if args.json {
        changes.iter().try_for_each(output::write_json)
    } else {
        output::write(compare::render(&before, &after, &changes))
    }
}

/// Prints each period of the recordings.
fn print_periods(args: &Args, sources: &Sources, every: Duration) -> Result<()> {
    if let Some(error) = refuse_untimed(sources).into_iter().next() {
        return Err(error.into());
    }
    if sources.recordings().len() < sources.paths().len() {
        bail!(Usage("--every takes either live rings or recordings, but not both".into()));
    }
    if args.live.is_given() {
        bail!(Usage(
            "--peek, --for and --idle-exit are for live rings, not for a recording".into()
        ));
    }
    let mut printer = Printer::new(args);
    visit_recorded_periods(sources, every, &mut output::report, |summaries| {
        summaries.into_iter().try_for_each(|summary| printer.add(summary, None))?;
        printer.print_merged(None)
    })
}

fn print_intervals(args: &Args, sources: &Sources, every: Duration) -> Result<()> {
    let mut follower = args.live.follow(sources)?;
    let interrupt = Interrupt::listen(Duration::from_secs(2))?;
    let mut intervals = Intervals::new(sources, output::report).open_executions(true);
    let mut printer = Printer::new(args);
    let mut started = Instant::now();
    let mut wait = every;
    follower.run(&mut intervals, args.live.until(), |intervals, follower, pause| {
        if interrupt.is_requested() {
            return Ok(ControlFlow::Break(()));
        }
        if started.elapsed() >= wait {
            let length = std::mem::replace(&mut started, Instant::now()).elapsed();
            printer.print_interval(length, intervals.take(follower))?;
            // Printing very many kernels is slow. At least half of the time is left for the rows.
            wait = every.max(2 * started.elapsed());
        }
        output::pause(pause.min(wait.saturating_sub(started.elapsed()))).map(ControlFlow::Continue)
    })?;
    printer.print_interval(started.elapsed(), intervals.take(&follower))?;
    follower.unreported_gaps().for_each(output::report);
    Ok(())
}

/// Prints each summary as it arrives. With `--merge`, it prints one merged summary at the end.
struct Printer<'a> {
    args: &'a Args,
    merged: Option<Summary>,
    paragraphs: Paragraphs,
}

impl<'a> Printer<'a> {
    fn new(args: &'a Args) -> Self {
        Self { args, merged: None, paragraphs: Paragraphs::default() }
    }

    /// Prints the summaries of an interval that has just ended.
    fn print_interval(&mut self, length: Duration, summaries: Vec<(u64, Summary)>) -> Result<()> {
        let interval = Some((SystemTime::now(), length));
        for (_, summary) in summaries {
            self.add(summary, interval)?;
        }
        self.print_merged(interval)
    }

    fn add(&mut self, summary: Summary, interval: Option<(SystemTime, Duration)>) -> Result<()> {
        if !self.args.merge {
            return self.print(&summary, interval);
        }
        self.merged.get_or_insert_with(Summary::of_all).merge(summary);
        Ok(())
    }

    /// Prints the merged summary, if there is one.
    fn print_merged(&mut self, interval: Option<(SystemTime, Duration)>) -> Result<()> {
        if let Some(merged) = self.merged.take() {
            self.print(&merged, interval)?;
        }
        Ok(())
    }

    fn print(&mut self, summary: &Summary, interval: Option<(SystemTime, Duration)>) -> Result<()> {
        let Args { filter, sort, .. } = self.args;
        let mut events: Vec<_> =
            summary.events().filter(|event| filter.allows(event.category, &event.name)).collect();
        events.sort_by(|one, other| {
            sort.order((&one.values, one.unit()), (&other.values, other.unit()))
                .then((one.name, one.category).cmp(&(other.name, other.category)))
        });
        let mut kernels: Vec<_> = summary.kernels.iter().collect();
        kernels.sort_by(|one, other| {
            let [ours, theirs] =
                [one, other].map(|kernel| (&kernel.metrics.latency, Unit::Nanoseconds));
            sort.order(ours, theirs).then(one.id.cmp(&other.id))
        });
        let mut open_executions = Vec::from_iter(&summary.open_executions);
        open_executions.sort_by_key(|open| Reverse(open.activity.duration_ns));
        let mut values = Vec::from_iter(&summary.values);
        values.sort_by_key(|value| (&value.reading.name, value.role.rank_order(), &value.ring));
        let mut devices = Vec::from_iter(&summary.devices);
        devices.sort_by_key(|device| (device.role.rank_order(), &device.ring));
        let is_merged = self.args.merge;
        let report = Report {
            summary,
            events,
            kernels,
            devices,
            open_executions,
            values,
            is_merged,
            interval,
        };
        if self.args.json {
            json::print(&report)
        } else {
            self.paragraphs.write(&text::render(&report))
        }
    }
}
