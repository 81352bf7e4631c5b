//! `ringtap dump`.

use std::collections::VecDeque;
use std::time::{Duration, UNIX_EPOCH};

use anyhow::Result;
use ringtap_analysis::{RecordedRows, RowChoice, refuse_untimed, visit_recorded_rows};
use ringtap_model::text::printable_path;
use ringtap_reader::{Event, Gap, Rows, Sources, Window};

use crate::exit::Failures;
use crate::filter::Filter;
use crate::help;
use crate::output::{Columns, Console, Format, RowFormatter, notice, report};
use crate::sources::{Expectations, Paths, for_each_ring};
use crate::window::WindowArgs;

const DESCRIPTION: &str = "\
By default, dump prints each ring's unread events, one row for each, and exits. It never changes \
a ring.

A PATH may also be a copy of a ring or an archive from `ringtap snapshot`, which may be \
compressed with gzip or zstd. The path - means standard input.

A PATH may also be a recording from `ringtap record`. Its rows have the columns observed_at and \
source, and rows mark its gaps, as with `tail --time`. Only a recording takes --since and --until.";

const EXAMPLES: &str = "\
# Print the unread events of every ring
ringtap dump

# Print the newest 20 events of one ring, for example after a crash
ringtap dump /dev/shm/job/rank0 --last 20

# Print the byte counts in a compressed copy, as JSON Lines
ringtap dump rank0.gz --event '*_bytes' --format jsonl

# Print one minute of a recording
ringtap dump /data/job7 --since 03:12 --until 03:13";

#[derive(clap::Args)]
#[command(before_help = DESCRIPTION, after_help = EXAMPLES)]
pub struct Args {
    #[command(flatten)]
    paths: Paths,

    /// Include the rows that have been read but are still in the ring
    #[arg(long)]
    history: bool,

    /// Print only each ring's newest N rows, whether or not they have been read. If the rows are in
    /// lanes, print each lane's newest N
    #[arg(long, value_name = "N")]
    last: Option<usize>,

    /// The output format [default: table on a terminal, else csv]
    #[arg(long)]
    format: Option<Format>,

    #[command(flatten)]
    filter: Filter,

    #[command(flatten)]
    window: WindowArgs,

    /// Print the intact events of a truncated or damaged copy, and say what is missing
    #[arg(long, help_heading = help::ADVANCED)]
    salvage: bool,

    #[command(flatten)]
    expect: Expectations,
}

pub fn run(args: Args) -> Result<()> {
    let options = args.expect.options().salvage(args.salvage);
    let sources = args.paths.sources(&options).within(args.window.window()?);
    let mut failures = Failures::default();
    let mut rows = None;
    if !sources.recordings().is_empty() {
        let rows = rows.insert(args.start_rows(Columns { observed_at: true, source: true }));
        print_recordings(&args, &sources, rows, &mut failures)?;
    }
    if sources.window() == Window::ALL {
        print_rings(&args, &sources.without_recordings(), rows)?;
    }
    refuse_untimed(&sources).into_iter().for_each(|error| failures.report(error));
    failures.into_result()
}

impl Args {
    fn start_rows(&self, columns: Columns) -> RowFormatter {
        let mut rows = RowFormatter::new(self.format, columns, self.filter.clone());
        rows.header();
        rows
    }
}

fn print_recordings(
    args: &Args,
    sources: &Sources,
    rows: &mut RowFormatter,
    failures: &mut Failures,
) -> Result<()> {
    let keep = &|category, name: &_| args.filter.allows(category, name);
    let choice = RowChoice { keep, last: args.last };
    for path in sources.recordings() {
        visit_recorded_rows(sources, &path, choice, &mut report, &mut |found| match found {
            Ok(found) => print_recorded(rows, found),
            Err(error) => rows.flush().map(|()| failures.report(error)),
        })?;
    }
    rows.flush()
}

fn print_recorded(rows: &mut RowFormatter, found: RecordedRows) -> Result<()> {
    let observed_at = found.observed_unix_ns.map(|ns| UNIX_EPOCH + Duration::from_nanos(ns));
    rows.set_source(found.source, observed_at);
    let mut events = found.events;
    let gap_at = |(place, event)| Some((place, Gap::from_event(event)?));
    while let Some((place, gap)) = events.iter().enumerate().find_map(gap_at) {
        print(rows, &events[..place])?;
        rows.gap(gap);
        events = &events[place + 1..];
    }
    print(rows, events)
}

/// `rows` is `None` if the header has not been printed.
fn print_rings(args: &Args, sources: &Sources, mut rows: Option<RowFormatter>) -> Result<()> {
    let start_rows = |is_archive: bool| {
        args.start_rows(Columns { observed_at: false, source: is_archive || args.paths.are_many() })
    };
    // The header waits for the first ring. So a refused file prints nothing, and standard input has
    // shown whether it is an archive.
    let which = if args.history || args.last.is_some() { Rows::History } else { Rows::Unread };
    let mut console = if args.last.is_some() { Console::default() } else { Console::beside_rows() };
    for_each_ring(sources, &mut console, |ring, observer| {
        let rows = rows.get_or_insert_with(|| start_rows(ring.is_archived()));
        rows.set_source(&sources.label(ring.path()), None);
        let mut newest = VecDeque::new();
        let mut current_lane = None;
        let notices = ring.visit_stored_by_lane(which, observer, |lane, events| {
            let Some(count) = args.last else { return print(rows, events) };
            // Rows have no time, so nothing says which of two lanes has the newer ones.
            if std::mem::replace(&mut current_lane, lane) != lane {
                print(rows, newest.make_contiguous())?;
                newest.clear();
            }
            newest.extend(
                events.iter().filter(|event| args.filter.allows(event.category, &event.name)),
            );
            newest.drain(..newest.len().saturating_sub(count));
            Ok(())
        })?;
        print(rows, newest.make_contiguous())?;
        rows.flush()?;
        notices.into_iter().for_each(report);
        if args.last.is_some() && ring.has_rows_in_lanes() {
            let path = printable_path(ring.path());
            notice(format_args!(
                "{path}: its rows are in lanes, so these are the newest of each lane"
            ));
        }
        Ok(())
    })?;
    // One path that has no rings, and is no error, is a directory or an archive.
    rows.unwrap_or_else(|| start_rows(true)).flush()
}

fn print(rows: &mut RowFormatter, events: &[Event]) -> Result<()> {
    let mut unlimited = u64::MAX;
    rows.events(events, &mut unlimited);
    rows.flush_if_large()
}
