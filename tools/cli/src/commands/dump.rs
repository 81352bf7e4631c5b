//! `ringtap dump`.

use std::collections::VecDeque;

use anyhow::Result;
use ringtap_reader::{Event, Rows};

use crate::filter::Filter;
use crate::output::{Columns, Console, Format, RowFormatter, report};
use crate::sources::{Expectations, Paths, for_each_ring};

#[derive(clap::Args)]
#[command(after_help = "A PATH may be gzip or zstd, and - is standard input.")]
pub struct Args {
    #[command(flatten)]
    paths: Paths,

    /// Add the rows that were read and are still in their slots
    #[arg(long)]
    history: bool,

    /// Only each ring's newest N rows, read or not
    #[arg(long, value_name = "N")]
    last: Option<usize>,

    /// Print the whole events of a cut or damaged copy, and say what is missing
    #[arg(long)]
    salvage: bool,

    /// [default: table on a terminal, else csv]
    #[arg(long)]
    format: Option<Format>,

    #[command(flatten)]
    filter: Filter,

    #[command(flatten)]
    expect: Expectations,
}

pub fn run(args: Args) -> Result<()> {
    let columns = Columns { observed_at: false, source: args.paths.are_many() };
    let mut rows = RowFormatter::new(args.format, columns, args.filter.clone());
    // The header stays in the buffer until the first ring is read, so a refused file prints nothing.
    rows.header();
    let sources = args.paths.sources(&args.expect.options().salvage(args.salvage));
    let which = if args.history || args.last.is_some() { Rows::History } else { Rows::Unread };
    let mut console = if args.last.is_some() { Console::default() } else { Console::beside_rows() };
    for_each_ring(&sources, &mut console, |ring, observer| {
        rows.set_source(&sources.label(ring.path()), None);
        let mut newest = VecDeque::new();
        let notices = ring.visit_stored(which, observer, |events| {
            let Some(count) = args.last else { return print(&mut rows, events) };
            newest.extend(
                events.iter().filter(|event| args.filter.allows(event.category, &event.name)),
            );
            newest.drain(..newest.len().saturating_sub(count));
            Ok(())
        })?;
        print(&mut rows, newest.make_contiguous())?;
        rows.flush()?;
        notices.into_iter().for_each(report);
        Ok(())
    })?;
    rows.flush()
}

fn print(rows: &mut RowFormatter, events: &[Event]) -> Result<()> {
    let mut unlimited = u64::MAX;
    rows.events(events, &mut unlimited);
    rows.flush_if_large()
}
