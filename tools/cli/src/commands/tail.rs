use std::time::{Duration, SystemTime};

use anyhow::Result;
use ringtap_reader::{Batch, Update};

use crate::filter::Filter;
use crate::live::{LiveArgs, tell_unreported_gaps};
use crate::output::{self, Columns, Format, RowFormatter};
use crate::sources::{Expectations, Paths};

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    paths: Paths,

    /// Stop after this many rows, and consume no more. Rows that mark a gap don't count
    #[arg(short = 'n', long = "count", value_name = "N")]
    count: Option<u64>,

    #[command(flatten)]
    live: LiveArgs,

    /// [default: table on a terminal, else csv]
    #[arg(long)]
    format: Option<Format>,

    /// Add observed_at: the reader's UTC clock, empty for rows that were already there
    #[arg(long)]
    time: bool,

    #[command(flatten)]
    filter: Filter,

    #[command(flatten)]
    expect: Expectations,
}

pub fn run(args: Args) -> Result<()> {
    let mut follower = args.live.follow(&args.paths, &args.expect.options())?;
    let mut stop = args.live.start(Duration::from_secs(1))?;
    let label = args.paths.labeler();
    let mut allowance = args.count.unwrap_or(u64::MAX);
    // The columns wait until the path exists, since it may turn out to be a directory.
    let mut rows = None;
    let start_rows = || {
        let columns = Columns { observed_at: args.time, source: args.paths.are_many() };
        let mut rows = RowFormatter::new(args.format, columns, args.filter.clone());
        rows.header();
        rows
    };
    let mut is_first_round = true;
    loop {
        match follower.poll()? {
            Update::Rows(delivery) if allowance > 0 => {
                stop.note_activity();
                let rows = rows.get_or_insert_with(start_rows);
                let ring = delivery.from().ring();
                let taken =
                    format_batch(rows, &label(ring.path()), delivery.batch(), &mut allowance);
                // The cursor moves only past rows that have been written out.
                rows.flush()?;
                delivery.commit(taken);
            }
            Update::Opened(_) => rows.get_or_insert_with(start_rows).flush()?,
            Update::Notice(message) => {
                if let Some((path, gap)) = message.gap() {
                    let rows = rows.get_or_insert_with(start_rows);
                    rows.set_origin(&label(path), Some(SystemTime::now()));
                    rows.gap(gap);
                    rows.flush()?;
                }
                crate::output::report(message);
            }
            Update::RoundEnded(_) if allowance == 0 || stop.is_due() => break,
            Update::RoundEnded(pause) => {
                if std::mem::take(&mut is_first_round) && args.paths.are_many() {
                    rows.get_or_insert_with(start_rows).flush()?;
                }
                output::pause(pause)?;
            }
            _ => {}
        }
    }
    tell_unreported_gaps(&follower);
    rows.get_or_insert_with(start_rows).flush()
}

/// Gives how many of the batch's events it went through.
fn format_batch(
    rows: &mut RowFormatter,
    source: &str,
    batch: &Batch,
    allowance: &mut u64,
) -> usize {
    let now = Some(SystemTime::now());
    let (backlog, fresh) = batch.events().split_at(batch.backlog());
    rows.set_origin(source, now.filter(|_| backlog.is_empty()));
    if let Some(gap) = batch.gap() {
        rows.gap(gap);
    }
    let taken = rows.events(backlog, allowance);
    if !backlog.is_empty() {
        rows.set_origin(source, now);
    }
    taken + rows.events(fresh, allowance)
}
