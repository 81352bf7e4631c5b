//! `ringtap record`.

use std::ops::ControlFlow;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::Result;
use ringtap_collector::{RecordError, Recorder};
use ringtap_model::text::printable_path;

use crate::help;
use crate::live::{self, LiveArgs};
use crate::output::{notice, units};
use crate::recording::{self, RecordingArgs};
use crate::signals::Interrupt;
use crate::sources::{Expectations, Paths};

/// The time that the recorder gets to publish its journals. Then the signal ends it, and the next recorder
/// publishes them.
const TIME_TO_STOP: Duration = Duration::from_secs(25);

const DESCRIPTION: &str = "\
The recorder follows the rings, consumes their rows, and keeps everything that they hold as Parquet \
tables. It runs until it is stopped. If it is killed, start it again: it goes on where it stopped.

dump, stats, timeline, trace, diagnose and report read the recording, and take --since and --until. \
DuckDB, Polars and Spark read it too. Many hosts can record to one shared directory.";

const EXAMPLES: &str = "\
# Record every ring until you press Ctrl-C
ringtap record --output /data/telemetry

# Record one job for months, in at most 50 GiB
ringtap record /dev/shm/job7 --output /data/job7 --max-size 50G";

#[derive(clap::Args)]
#[command(before_help = DESCRIPTION, after_help = EXAMPLES)]
pub struct Args {
    #[command(flatten)]
    paths: Paths,

    /// The recording's directory. If it has a recording already, that is continued
    #[arg(short, long = "output", id = recording::DIRECTORY, value_name = "DIR")]
    output: PathBuf,

    #[command(flatten)]
    recording: RecordingArgs,

    /// The host's name in the recording [default: this host's]
    #[arg(long, value_name = "NAME", value_parser = recording::hostname, help_heading = help::RECORDING)]
    hostname: Option<String>,

    /// Stop after N rows, and leave the rest unread. Rows that report a loss don't count
    #[arg(short = 'n', long = "count", value_name = "N", help_heading = help::LIVE)]
    count: Option<u64>,

    #[command(flatten)]
    live: LiveArgs,

    #[command(flatten)]
    expect: Expectations,
}

pub fn run(args: Args) -> Result<()> {
    let sources = args.paths.sources(&args.expect.options());
    recording::check_directory(&args.output, sources.paths())?;
    let follower = args.live.follow(&sources)?;
    let interrupt = Interrupt::listen(TIME_TO_STOP)?;
    let config = args.recording.config(args.output.clone(), args.hostname);
    let recorder = Recorder::start(config, live::print_message).map_err(RecordError::from)?;
    let label = |path: &_| Some(sources.label(path));
    let outcome = recorder.run(follower, label, args.live.stop(args.count), |_| {
        if interrupt.is_requested() { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
    });
    let recorded = outcome.map_err(recording::plain_error)?;
    notice(format_args!(
        "recorded {}{} to {}{}",
        units::counted(recorded.rings, "ring", "rings"),
        match recorded.rows {
            0 => String::new(),
            rows => format!(" with {}", units::counted(rows, "row", "rows")),
        },
        printable_path(&args.output),
        match (recorded.loss.counted, recorded.loss.unknown) {
            (0, false) => String::new(),
            (0, true) => "; an unknown number of rows was lost".into(),
            (rows, false) => format!("; rows lost: {}", units::count(rows)),
            (rows, true) => format!("; rows lost: at least {}", units::count(rows)),
        }
    ));
    Ok(())
}
