//! `ringtap stats`.

mod compare;
mod json;
mod load;
mod text;

use std::cmp::Ordering;
use std::path::PathBuf;
use std::time::{Duration, Instant, SystemTime};

use anyhow::{Result, bail};
use ringtap_reader::{Histogram, KernelEntry, Rows};

pub use self::text::kernel_tables;
use crate::exit::Usage;
use crate::filter::Filter;
use crate::live::{LiveArgs, interval};
use crate::output::units::Unit;
use crate::output::{self};
use crate::sources::{Expectations, Paths};
use crate::summary::{EventSummary, Intervals, Summary};

#[derive(clap::Args)]
#[command(after_help = "A PATH may also be a CSV or JSON Lines recording that `tail` made.")]
pub struct Args {
    #[command(flatten)]
    paths: Paths,

    /// One JSON object for each event and each kernel, a line each
    #[arg(long)]
    json: bool,

    /// Join all sources into one
    #[arg(long)]
    merge: bool,

    /// By name, or with the highest first
    #[arg(long, default_value = "name")]
    sort: Sort,

    /// Add the rows that were read and are still in their slots
    #[arg(long, conflicts_with = "every")]
    history: bool,

    /// Go on live, and print each interval's figures. It consumes, unless --peek is given
    #[arg(long, value_name = "DURATION", value_parser = interval)]
    every: Option<Duration>,

    /// Show what got slower from one ring, directory or recording to another
    #[arg(long, num_args = 2, value_names = ["BEFORE", "AFTER"], conflicts_with_all = ["given", "every", "sort"])]
    compare: Vec<PathBuf>,

    #[command(flatten)]
    live: LiveArgs,

    #[command(flatten)]
    filter: Filter,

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
    /// When its interval ended, and how long that was.
    interval: Option<(SystemTime, Duration)>,
}

pub fn run(args: Args) -> Result<()> {
    if let Some(every) = args.every {
        return go_on_live(&args, every);
    }
    if args.live.is_given() {
        bail!(Usage("--peek, --for and --idle-exit need --every".into()));
    }
    if let [before, after] = &args.compare[..] {
        let [before, after] = [before, after].map(|path| args.merged(&Paths::one(path)));
        return compare::print(&before?, &after?, &args.filter, args.json);
    }
    let mut printer = Printer::new(&args);
    let loaded = args.load(&args.paths, |summary| printer.add(summary, None));
    printer.end(None).and(loaded)
}

impl Args {
    fn load(&self, paths: &Paths, take: impl FnMut(Summary) -> Result<()>) -> Result<()> {
        let rows = if self.history { Rows::History } else { Rows::Unread };
        load::each(paths, &self.expect.options(), rows, take)
    }

    fn merged(&self, paths: &Paths) -> Result<Summary> {
        let mut all = Summary::default();
        self.load(paths, |summary| {
            all.merge(summary);
            Ok(())
        })?;
        Ok(all)
    }
}

fn go_on_live(args: &Args, every: Duration) -> Result<()> {
    let follower = args.live.follow(&args.paths, &args.expect.options())?;
    let mut intervals = Intervals::new(follower, args.paths.labeler());
    let (mut stop, mut printer) = (args.live.start(Duration::from_secs(2))?, Printer::new(args));
    let mut started = Instant::now();
    loop {
        let pause = intervals.round(&mut stop, output::report)?;
        let is_last = stop.is_due();
        if is_last || started.elapsed() >= every {
            let length = std::mem::replace(&mut started, Instant::now()).elapsed();
            let interval = Some((SystemTime::now(), length));
            for (_, summary) in intervals.take(output::report) {
                printer.add(summary, interval)?;
            }
            printer.end(interval)?;
        }
        if is_last {
            intervals.finish();
            return Ok(());
        }
        output::pause(pause.min(every.saturating_sub(started.elapsed())))?;
    }
}

/// Prints each summary as it comes, or with `--merge`, all as one at the end.
struct Printer<'a> {
    args: &'a Args,
    merged: Option<Summary>,
    separator: &'static str,
}

impl<'a> Printer<'a> {
    fn new(args: &'a Args) -> Self {
        Self { args, merged: None, separator: "" }
    }

    fn add(&mut self, summary: Summary, interval: Option<(SystemTime, Duration)>) -> Result<()> {
        if !self.args.merge {
            return self.print(&summary, interval);
        }
        self.merged.get_or_insert_with(|| Summary::of("(all)".into())).merge(summary);
        Ok(())
    }

    fn end(&mut self, interval: Option<(SystemTime, Duration)>) -> Result<()> {
        self.merged.take().map_or(Ok(()), |merged| self.print(&merged, interval))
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
        let report = Report { summary, events, kernels, interval };
        match self.args.json {
            true => json::print(&report),
            false => output::write(
                std::mem::replace(&mut self.separator, "\n").to_owned() + &text::render(&report),
            ),
        }
    }
}
