//! `ringtap emit`.

use std::fs::File;
use std::io::{self, Read};
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use ringtap_export::rows::RowReader;
use ringtap_model::text::printable_path;
use ringtap_writer::{Event, Mode, MpscWriter, Options, SpscWriter};

use crate::exit::Failures;
use crate::help;
use crate::sources::is_standard_stream;

const DESCRIPTION: &str = "\
Use emit to record events from a shell script, or to replay the output of dump. It stops at the \
first bad row.

The variables RINGTAP_CAPACITY, RINGTAP_MODE, RINGTAP_PERMISSIONS, RINGTAP_BUDGET, RINGTAP_EVICT \
and RINGTAP_LABELS configure the ring, and so does RINGTAP_LANES with --mpsc. A flag overrides the \
matching variable.";

const EXAMPLES: &str = "\
# Create a ring that holds one event
echo TRANSFER,tx_bytes,4096 | ringtap emit /dev/shm/try/ring

# Replay the saved output of tail, no faster than a reader consumes it
ringtap emit /dev/shm/try/replay run.csv --wait";

#[derive(clap::Args)]
#[command(before_help = DESCRIPTION, after_help = EXAMPLES)]
pub struct Args {
    /// The path of the new ring
    ring: PathBuf,

    /// A file of rows with the columns category, event_name and value [default: standard input]
    csv: Option<PathBuf>,

    /// The number of slots, which must be a power of two. The ring holds up to N - 1 events
    /// [default: 32768]
    #[arg(long, value_name = "N")]
    capacity: Option<u64>,

    /// Whether a full ring drops new events or overwrites the oldest [default: drop]
    #[arg(long, value_name = "drop|overwrite")]
    mode: Option<Mode>,

    /// Use the multi-thread (MPSC) writer instead of the single-thread one
    #[arg(long, help_heading = help::ADVANCED)]
    mpsc: bool,

    /// When the ring is full, wait for a consumer to make room instead of dropping rows
    #[arg(long)]
    wait: bool,
}

enum Writer {
    Spsc(SpscWriter),
    Mpsc(MpscWriter),
}

impl Writer {
    fn room(&self) -> u64 {
        match self {
            Self::Spsc(writer) => writer.room(),
            Self::Mpsc(writer) => writer.room(),
        }
    }

    /// Returns `false` if the event was dropped.
    fn emit(&mut self, event: Event) -> bool {
        match self {
            Self::Spsc(writer) => writer.emit_batch(&[event]).is_written(),
            Self::Mpsc(writer) => writer.emit_batch(&[event]).is_written(),
        }
    }
}

pub fn run(args: Args) -> Result<()> {
    // Open the input first, so that a mistyped path doesn't replace an existing ring.
    let (input, input_name) = open_input(&args)?;
    let mut options = Options::from_env()?.enabled(true).path(&args.ring);
    if let Some(capacity) = args.capacity {
        options = options.capacity(capacity);
    }
    if let Some(mode) = args.mode {
        options = options.mode(mode);
    }
    let mut writer = if args.mpsc {
        Writer::Mpsc(MpscWriter::create(&options)?)
    } else {
        Writer::Spsc(SpscWriter::create(&options)?)
    };

    let mut rows = RowReader::new(input);
    let mut failures = Failures::default();
    let mut written = 0u64;
    let mut dropped = 0u64;
    loop {
        let event = match rows.next_row() {
            Ok(Some(row)) => row.event,
            Ok(None) => break,
            Err(bad) => {
                failures
                    .report(anyhow!("{input_name}: {bad}; stopped after writing {written} rows"));
                break;
            }
        };
        let mut pause = Duration::from_micros(50);
        while args.wait && writer.room() == 0 {
            std::thread::sleep(pause);
            pause = (pause * 2).min(Duration::from_millis(5));
        }
        if writer.emit(event) {
            written += 1;
        } else {
            dropped += 1;
        }
    }
    if dropped > 0 {
        let verb = if dropped == 1 { "was" } else { "were" };
        let has_lane = matches!(&writer, Writer::Mpsc(writer) if writer.prepare_thread());
        let (full, size) =
            if has_lane { ("lane", "RINGTAP_LANE_ROWS") } else { ("ring", "--capacity") };
        failures.report(anyhow!(
            "{}: {dropped} of {} rows {verb} dropped because the {full} was full; raise {size}, or use --wait with a consumer",
            printable_path(&args.ring),
            written + dropped
        ));
    }
    failures.into_result()
}

/// Returns the input, and its name for use in messages.
fn open_input(args: &Args) -> Result<(Box<dyn Read>, String)> {
    let Some(path) = args.csv.as_ref().filter(|path| !is_standard_stream(path)) else {
        return Ok((Box::new(io::stdin().lock()), "standard input".into()));
    };
    let name = printable_path(path);
    ensure!(!path.is_dir(), "{name}: it is a directory, expected a file of rows");
    Ok((Box::new(File::open(path).context(name.clone())?), name))
}
