//! `ringtap tail`.

use std::ops::ControlFlow;
use std::time::{Duration, SystemTime};

use anyhow::Result;
use ringtap_reader::{Batch, Delivery, Followed, Notice, Sink, Sources};

use crate::filter::Filter;
use crate::help;
use crate::live::LiveArgs;
use crate::output::{self, Columns, Format, RowFormatter};
use crate::signals::Interrupt;
use crate::sources::{Expectations, Paths};

const DESCRIPTION: &str = "\
Each event is printed as one row. If a path doesn't exist yet, tail waits for it.

Consuming a row marks it as read, which frees its space. By default, a full ring discards new \
events until a reader consumes the old ones. Rows that a filter hides are consumed too. To leave \
the rows unread, use --peek.";

const EXAMPLES: &str = "\
# Follow every ring until you press Ctrl-C
ringtap tail

# Watch for errors, and leave the rows for another reader
ringtap tail --peek --category error

# Save one minute of events, which `ringtap stats` can read later
ringtap tail --for 1m > run.csv";

#[derive(clap::Args)]
#[command(before_help = DESCRIPTION, after_help = EXAMPLES)]
pub struct Args {
    #[command(flatten)]
    paths: Paths,

    /// Stop after N rows, and leave the rest unread. Rows that report a loss don't count
    #[arg(short = 'n', long = "count", value_name = "N", help_heading = help::LIVE)]
    count: Option<u64>,

    #[command(flatten)]
    live: LiveArgs,

    /// The output format [default: table on a terminal, else csv]
    #[arg(long)]
    format: Option<Format>,

    /// Add the column observed_at, the time in UTC when tail saw the row. It is empty for rows that
    /// were already in the ring
    #[arg(long)]
    time: bool,

    #[command(flatten)]
    filter: Filter,

    #[command(flatten)]
    expect: Expectations,
}

pub fn run(args: Args) -> Result<()> {
    let sources = args.paths.sources(&args.expect.options());
    let mut follower = args.live.follow(&sources)?;
    let interrupt = Interrupt::listen(Duration::from_secs(1))?;
    let allowance = args.count.unwrap_or(u64::MAX);
    let mut printer = Printer { args: &args, sources: &sources, rows: None, allowance };
    let mut is_first_round = true;
    follower.run(&mut printer, args.live.until(), |printer, _, pause| {
        if printer.allowance == 0 || interrupt.is_requested() {
            return Ok(ControlFlow::Break(()));
        }
        if std::mem::take(&mut is_first_round) && args.paths.are_many() {
            printer.formatter().flush()?;
        }
        output::pause(pause).map(ControlFlow::Continue)
    })?;
    follower.unreported_gaps().for_each(output::report);
    printer.formatter().flush()
}

struct Printer<'a> {
    args: &'a Args,
    sources: &'a Sources,
    /// The columns are chosen only once the path exists, since it may turn out to be a directory.
    rows: Option<RowFormatter>,
    /// How many more rows may be printed.
    allowance: u64,
}

impl Printer<'_> {
    /// Returns the formatter. The first call creates it and adds the header.
    fn formatter(&mut self) -> &mut RowFormatter {
        let args = self.args;
        self.rows.get_or_insert_with(|| {
            let columns = Columns { observed_at: args.time, source: args.paths.are_many() };
            let mut rows = RowFormatter::new(args.format, columns, args.filter.clone());
            rows.header();
            rows
        })
    }
}

impl Sink for Printer<'_> {
    type Error = anyhow::Error;

    fn rows(&mut self, delivery: Delivery) -> Result<()> {
        let mut allowance = self.allowance;
        if allowance == 0 {
            return Ok(());
        }
        let source = self.sources.label(delivery.from().ring().path());
        let rows = self.formatter();
        let taken = format_batch(rows, &source, delivery.batch(), &mut allowance);
        // The cursor moves only past rows that have been written out.
        rows.flush()?;
        delivery.commit(taken);
        self.allowance = allowance;
        Ok(())
    }

    fn notice(&mut self, notice: Notice) -> Result<()> {
        if let Some((path, gap)) = notice.gap() {
            let source = self.sources.label(path);
            let rows = self.formatter();
            rows.set_source(&source, Some(SystemTime::now()));
            rows.gap(gap);
            rows.flush()?;
        }
        output::report(notice);
        Ok(())
    }

    fn opened(&mut self, _: &Followed) -> Result<()> {
        self.formatter().flush()
    }
}

/// Adds the batch's rows to `rows`. Returns the number of events that were processed.
fn format_batch(
    rows: &mut RowFormatter,
    source: &str,
    batch: &Batch,
    allowance: &mut u64,
) -> usize {
    let now = Some(SystemTime::now());
    let (backlog, fresh) = batch.events().split_at(batch.backlog());
    rows.set_source(source, now.filter(|_| backlog.is_empty()));
    if let Some(gap) = batch.gap() {
        rows.gap(gap);
    }
    let taken = rows.events(backlog, allowance);
    if !backlog.is_empty() {
        rows.set_source(source, now);
    }
    taken + rows.events(fresh, allowance)
}
