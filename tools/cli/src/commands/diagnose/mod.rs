//! `ringtap diagnose`.

mod text;

use std::time::Duration;

use anyhow::{Result, anyhow};
use ringtap_analysis::diagnosis::{Diagnosis, Options, Selection, diagnose};

pub use self::text::render;
use crate::exit::Failures;
use crate::live::interval;
use crate::output::units::counted;
use crate::output::{self, Console, Paragraphs, notice};
use crate::sources::{Expectations, Paths};
use crate::window::WindowArgs;

const DESCRIPTION: &str = "\
The conclusion comes first, and then the evidence of each rank. A rank is one worker process of a \
distributed job. The verdict is one of these:

  failed    a process raised an exception, exited with an error or was killed
  hung      ranks wait for one that has not arrived, or a process is stuck
  mismatch  ranks entered different collectives, or wait for each other
  slow      one rank keeps arriving late
  healthy   none of the above
  unknown   the files can't tell, and ringtap says what they lack

It reads live rings, dead ones and snapshots, from one host or many, and never changes them. By \
default it diagnoses the latest run. The exit status is 0 whatever the verdict is.

In a recording, it also finds the slowdowns and the hangs that are over, and says when each began \
and ended. --since and --until choose the part of a recording to look at.";

const EXAMPLES: &str = "\
# Find out what happened to the latest job on this host
ringtap diagnose

# Diagnose a job from the snapshots of its two hosts
ringtap diagnose node1.tar.gz node2.tar.gz

# Find out what happened at 03:12 UTC
ringtap diagnose /data/job7 --since 2027-01-31T03:10 --until 2027-01-31T03:15

# Print the verdict of every run
ringtap diagnose --all --json | jq -r .verdict";

#[derive(clap::Args)]
#[command(before_help = DESCRIPTION, after_help = EXAMPLES)]
pub struct Args {
    #[command(flatten)]
    paths: Paths,

    /// Diagnose every run, and not only the latest
    #[arg(long)]
    all: bool,

    /// Diagnose the run or the job that has this id
    #[arg(long, value_name = "ID")]
    run: Option<String>,

    /// Diagnose this attempt of a run that has restarted its ranks. The first is 0
    #[arg(long, value_name = "N")]
    attempt: Option<u32>,

    /// Call a wait a hang once it has lasted this long [default: 10s, or longer if such waits are
    /// usual in the job]
    #[arg(long, value_name = "DURATION", value_parser = interval)]
    hang_after: Option<Duration>,

    /// Print one line of JSON for each run
    #[arg(long)]
    json: bool,

    #[command(flatten)]
    window: WindowArgs,

    #[command(flatten)]
    expect: Expectations,
}

pub fn run(args: Args) -> Result<()> {
    let sources = args.paths.sources(&args.expect.options()).within(args.window.window()?);
    let options = Options::new().hang_after(args.hang_after);
    let mut found = diagnose(&sources, &options, &mut Console::default());
    let mut failures = Failures::default();
    for error in std::mem::take(&mut found.errors) {
        failures.report(error);
    }
    if found.runs.is_empty() && failures.is_failure() {
        return failures.into_result();
    }
    let mut selection = Selection::default();
    selection.all = args.all;
    selection.run = args.run;
    selection.attempt = args.attempt;
    let selected = found.select(&selection);
    let selected =
        selected.map_err(|error| anyhow!("{error}; --all shows every run and attempt"))?;
    let mut paragraphs = Paragraphs::default();
    for diagnosis in &selected {
        if args.json {
            output::write_json(diagnosis)?
        } else {
            paragraphs.write(&render(diagnosis))?
        }
    }
    if let (false, None, [earlier @ .., _]) = (selection.all, &selection.run, &found.runs[..]) {
        mention(earlier);
    }
    failures.into_result()
}

/// The job that the user has in mind may not be the latest.
fn mention(earlier: &[Diagnosis]) {
    if earlier.is_empty() {
        return;
    }
    let runs = counted(earlier.len() as u64, "earlier run is", "earlier runs are");
    let faults = match earlier.iter().filter(|run| run.verdict.is_fault()).count() {
        0 => String::new(),
        faults => format!(" ({faults} with a fault)"),
    };
    notice(format_args!("{runs} not shown{faults}; --all shows every run"));
}
