use std::collections::VecDeque;

use anyhow::Result;
use ringtap_reader::{Event, Notice, Ring, Rows};

use crate::filter::Filter;
use crate::output::{Columns, Format, Progress, RowFormatter, notice};
use crate::sources::{Expectations, Paths};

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
    // It is written with the first ring's rows, so a refused file prints nothing.
    rows.header();
    let label = args.paths.labeler();
    args.paths.for_each_ring(&args.expect.options().salvage(args.salvage), |ring| {
        rows.set_origin(&label(ring.path()), None);
        let mut newest = VecDeque::new();
        let which = if args.history || args.last.is_some() { Rows::History } else { Rows::Unread };
        let remarks = read_stored(ring, which, args.last.is_none(), |events| match args.last {
            Some(count) => {
                newest.extend(
                    events.iter().filter(|event| args.filter.allows(event.category, &event.name)),
                );
                newest.drain(..newest.len().saturating_sub(count));
                Ok(())
            }
            None => print(&mut rows, events),
        })?;
        print(&mut rows, newest.make_contiguous())?;
        rows.flush()?;
        remarks.into_iter().for_each(notice);
        Ok(())
    })?;
    rows.flush()
}

/// Hands a ring's stored events to `visit`, and gives what is lost or in doubt.
pub fn read_stored(
    ring: &Ring,
    which: Rows,
    printing: bool,
    mut visit: impl FnMut(&[Event]) -> Result<()>,
) -> Result<Vec<Notice>> {
    let mut stored = ring.stored(which)?;
    let (mut progress, mut done) = (Progress::of_rows(ring.path(), stored.expected(), printing), 0);
    while let Some(events) = stored.next_events()? {
        for events in events.chunks(2048) {
            visit(events)?;
            done += events.len() as u64;
            progress.set(done);
        }
    }
    Ok(stored
        .remarks()
        .iter()
        .map(|remark| Notice::Remark(ring.path().into(), remark.clone()))
        .collect())
}

fn print(rows: &mut RowFormatter, events: &[Event]) -> Result<()> {
    let mut unlimited = u64::MAX;
    rows.events(events, &mut unlimited);
    rows.flush_if_large()
}
