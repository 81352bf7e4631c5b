//! `ringtap timeline`.

mod groups;
mod streams;
mod text;

use std::path::PathBuf;

use anyhow::Result;
use ringtap_analysis::{RingTimeline, read_timelines};
use ringtap_export::TimelineExport;
use ringtap_model::text::{printable, printable_path};

use crate::exit::Failures;
use crate::output::{self, Console, Paragraphs, notice};
use crate::sources::{Expectations, Paths, output_file};
use crate::window::WindowArgs;

/// How many of each thread's finished activities the text shows by default.
const USUAL_LAST: usize = 10;

const DESCRIPTION: &str = "\
For each thread, timeline shows its newest executions, spans, collectives, marks and values, and \
then those that are still open. An execution is one run of a kernel, which is any named, timed \
piece of work. A collective is an operation of a group of ranks, such as an all-reduce. A mark is \
a named instant, and a value is a named number such as a loss. For each stream of each device, \
such as a GPU, it shows the kernels, copies and fills, and what launched them.

It works on a live ring, after a crash, on a copy, and on a recording. With --since and --until, it \
shows what ended in that window, and what was open at its end. It never changes a ring.";

const EXAMPLES: &str = "\
# See what every thread is doing, or was doing when it crashed
ringtap timeline

# Show only what is open in one job
ringtap timeline /dev/shm/job --last 0

# See what every thread was doing at 03:12 UTC
ringtap timeline /data/job7 --until 2027-01-31T03:12

# Write a file that Perfetto's viewer can open
ringtap timeline --format perfetto -o timeline.json";

#[derive(clap::Args)]
#[command(before_help = DESCRIPTION, after_help = EXAMPLES)]
pub struct Args {
    #[command(flatten)]
    paths: Paths,

    /// Show only each thread's and each stream's newest N finished activities. Open ones are always
    /// shown. By default
    /// the text has 10, and --json and --format have all
    #[arg(long, value_name = "N")]
    last: Option<usize>,

    /// Print one line of JSON for each ring, group of ranks, activity, device and execution on a device
    #[arg(long, conflicts_with = "format")]
    json: bool,

    /// Export the timelines in this format, which must be perfetto
    #[arg(long, hide_possible_values = true, ignore_case = true)]
    format: Option<Format>,

    /// The file to export to, with --format [default: standard output]
    #[arg(short, long, value_name = "FILE", requires = "format", conflicts_with = "json")]
    output: Option<PathBuf>,

    #[command(flatten)]
    window: WindowArgs,

    #[command(flatten)]
    expect: Expectations,
}

#[derive(clap::ValueEnum, Clone, Copy)]
enum Format {
    Perfetto,
}

pub fn run(args: Args) -> Result<()> {
    let failures = match args.format {
        Some(Format::Perfetto) => export(&args)?,
        None if args.json => args.for_each_timeline(args.last, |ring| {
            ring.lines().try_for_each(|line| output::write_json(&line))
        })?,
        None => {
            let mut paragraphs = Paragraphs::default();
            let last = args.last.unwrap_or(USUAL_LAST);
            args.for_each_timeline(Some(last), |ring| paragraphs.write(&text::render(&ring)))?
        }
    };
    failures.into_result()
}

impl Args {
    /// Calls `take` with each ring's timeline. Returns the failures of the paths that the user named
    /// and that can't be read.
    fn for_each_timeline(
        &self,
        last: Option<usize>,
        mut take: impl FnMut(RingTimeline) -> Result<()>,
    ) -> Result<Failures> {
        let sources = self.paths.sources(&self.expect.options()).within(self.window.window()?);
        let mut failures = Failures::default();
        for outcome in read_timelines(&sources, last, &mut Console::default()) {
            match outcome {
                Ok(ring) => take(ring)?,
                Err(error) => failures.report(error),
            }
        }
        Ok(failures)
    }
}

fn export(args: &Args) -> Result<Failures> {
    let file = output_file(args.output.clone())?;
    let mut rings = Vec::new();
    let failures = args.for_each_timeline(args.last, |ring| {
        for note in ring.notes() {
            notice(format_args!("{}: {}", printable_path(&ring.path), printable(&note)));
        }
        rings.push(ring);
        Ok(())
    })?;
    rings.sort_by_key(|ring| ring.identity.as_ref().map(|identity| identity.role.rank_order()));
    let mut export = TimelineExport::new();
    let mut is_empty = true;
    for ring in rings {
        let name = ring.process_name();
        if let Ok(timeline) = ring.timeline {
            let range = |it: &_| ring.host_ranges.find(it).map(|range| range.name.clone());
            export.add_with_host_ranges(name, timeline, range);
            is_empty = false;
        }
    }
    match file {
        // A mistyped path must not replace an earlier export with an empty one.
        _ if is_empty && failures.is_failure() => {}
        Some(path) => export.write(path)?,
        None => output::write_json_document(&export.to_bytes())?,
    }
    Ok(failures)
}
