//! `ringtap dump`.

use std::collections::VecDeque;

use anyhow::Result;
use ringtap_model::text::printable_path;
use ringtap_reader::{Event, Rows};

use crate::filter::Filter;
use crate::help;
use crate::output::{Columns, Console, Format, RowFormatter, notice, report};
use crate::sources::{Expectations, Paths, for_each_ring};

const DESCRIPTION: &str = "\
By default, dump prints each ring's unread events, one row for each, and exits. It never changes \
a ring.

A PATH may also be a copy of a ring or an archive from `ringtap snapshot`, which may be \
compressed with gzip or zstd. The path - means standard input.";

const EXAMPLES: &str = "\
# Print the unread events of every ring
ringtap dump

# Print the newest 20 events of one ring, for example after a crash
ringtap dump /dev/shm/job/rank0 --last 20

# Print the byte counts in a compressed copy, as JSON Lines
ringtap dump rank0.gz --event '*_bytes' --format jsonl";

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

    /// Print the intact events of a truncated or damaged copy, and say what is missing
    #[arg(long, help_heading = help::ADVANCED)]
    salvage: bool,

    #[command(flatten)]
    expect: Expectations,
}

pub fn run(args: Args) -> Result<()> {
    let start_rows = |is_archive: bool| {
        let columns = Columns { observed_at: false, source: is_archive || args.paths.are_many() };
        let mut rows = RowFormatter::new(args.format, columns, args.filter.clone());
        rows.header();
        rows
    };
    // The header waits for the first ring. So a refused file prints nothing, and standard input has
    // shown whether it is an archive.
    let mut rows = None;
    let sources = args.paths.sources(&args.expect.options().salvage(args.salvage));
    let which = if args.history || args.last.is_some() { Rows::History } else { Rows::Unread };
    let mut console = if args.last.is_some() { Console::default() } else { Console::beside_rows() };
    for_each_ring(&sources, &mut console, |ring, observer| {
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
