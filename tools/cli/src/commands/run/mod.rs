//! `ringtap run`.

mod devices;
mod diagnosis;
mod record;
mod summary;
mod variables;

use std::ffi::OsString;
use std::io::{ErrorKind, Write};
use std::path::{Path, PathBuf};
use std::time::Instant;

use anyhow::{Context, Result, anyhow};
use ringtap_launch::{Host, Job, JobRings, Recording, Report, Source, Watch};
use ringtap_model::text::printable_path;

use self::record::JobRecorder;
use crate::exit::ExitWith;
use crate::help;
use crate::output::{self, notice};
use crate::recording::{self, RecordingArgs};

/// The heading of the flags that turn a source on or off.
const SOURCES: &str = "What to record";
/// The statuses with which a shell reports a command that it can't run.
const CANNOT_EXECUTE: u8 = 126;
const NOT_FOUND: u8 = 127;

const DESCRIPTION: &str = "\
The command and all its descendants are recorded with no change to their code: NVTX ranges, NIXL's \
telemetry, PyTorch's collectives and optimizer steps, OpenCL's kernels, and Python's uncaught \
exceptions. With --cuda, CUDA's kernels are recorded too. The rings go to the usual directory, so \
top, stats and serve can read them from another terminal.

The command keeps its standard input and output, its terminal and its signals. ringtap exits with the \
command's status, or with 128 plus the signal that killed it. If recording can't be set up, ringtap \
says why and runs the command anyway.

At the end, a summary on standard error shows where the time went, or which process failed first and \
what it was in. If the job hangs, ringtap says once which rank the others wait for, and lets it run.";

const EXAMPLES: &str = "\
# Record a training job
ringtap run -- torchrun --nproc-per-node 8 train.py

# Also record each kernel that it runs on an NVIDIA GPU
ringtap run --cuda -- torchrun --nproc-per-node 8 train.py

# Keep the whole job, to ask about any moment of it afterwards
ringtap run --record /data/job7 -- torchrun --nproc-per-node 8 train.py

# Leave out NVTX and NIXL, and print no summary
ringtap run --no-nvtx --no-nixl --quiet -- python train.py

# Print the variables that record a job which something else starts
ringtap run --print-env";

#[derive(clap::Args)]
#[command(before_help = DESCRIPTION, after_help = EXAMPLES)]
pub struct Args {
    /// The command to run, and its arguments
    #[arg(trailing_var_arg = true, required_unless_present = "print_env")]
    command: Vec<OsString>,

    /// Print no summary at the end, and no diagnosis of a hang
    #[arg(short, long)]
    quiet: bool,

    /// Run nothing, and print the variables that turn recording on. FORMAT is shell (the default),
    /// plain for NAME=VALUE lines, or yaml for a Kubernetes container's env
    #[arg(long, value_name = "FORMAT", conflicts_with = "command", hide_possible_values = true)]
    #[arg(num_args = 0..=1, require_equals = true, default_missing_value = "shell")]
    print_env: Option<variables::Format>,

    /// Also record CUDA's kernels, copies, graphs and allocations. This is not yet tested on a GPU
    #[arg(long, help_heading = SOURCES)]
    cuda: bool,

    /// Don't record OpenCL's kernels, transfers and allocations
    #[arg(long, help_heading = SOURCES)]
    no_opencl: bool,

    /// Don't record NVTX ranges and marks
    #[arg(long, help_heading = SOURCES)]
    no_nvtx: bool,

    /// Don't turn on NIXL's own ring
    #[arg(long, help_heading = SOURCES)]
    no_nixl: bool,

    /// Don't record PyTorch's collectives
    #[arg(long, help_heading = SOURCES)]
    no_collectives: bool,

    /// Don't record the steps of PyTorch's optimizers
    #[arg(long, help_heading = SOURCES)]
    no_optimizer: bool,

    /// Don't record Python's uncaught exceptions
    #[arg(long, help_heading = SOURCES)]
    no_exceptions: bool,

    /// Also keep the whole job as Parquet tables in DIR, as `ringtap record` does
    #[arg(id = recording::DIRECTORY, long = "record", value_name = "DIR", conflicts_with = "print_env", help_heading = help::RECORDING)]
    record: Option<PathBuf>,

    #[command(flatten)]
    recording: RecordingArgs,

    /// The host's name in the recording [default: this host's]
    #[arg(long, value_name = "NAME", value_parser = recording::hostname, requires = recording::DIRECTORY, help_heading = help::RECORDING)]
    hostname: Option<String>,
}

impl Args {
    fn sources(&self) -> Vec<Source> {
        let flags = [
            (Source::Nvtx, self.no_nvtx),
            (Source::Nixl, self.no_nixl),
            (Source::Collectives, self.no_collectives),
            (Source::Optimizer, self.no_optimizer),
            (Source::Exceptions, self.no_exceptions),
            (Source::OpenCl, self.no_opencl),
            (Source::Cuda, !self.cuda),
        ];
        flags.into_iter().filter(|(_, is_off)| !is_off).map(|(source, _)| source).collect()
    }
}

pub fn run(args: Args) -> Result<()> {
    let Some((program, arguments)) = args.command.split_first() else {
        let recording = Recording::for_export(&args.sources())
            .map_err(|problem| anyhow!("can't install the hooks: {problem}"))?;
        recording.notices.iter().for_each(notice);
        let format = args.print_env.unwrap_or(variables::Format::Shell);
        return output::write(variables::render(&recording.variables, format)?);
    };
    if let Some(directory) = &args.record {
        recording::check_directory(directory, &[])?;
    }
    let recording = Recording::for_launch(&args.sources());
    recording.notices.iter().for_each(notice);
    let host = if crate::is_embedded() { Host::Python } else { Host::Native };
    let to_record = args.record.clone().zip(JobRings::of(&recording));
    if args.record.is_some() && to_record.is_none() {
        notice("there will be no recording, because the job will have no rings");
    }
    let started = Instant::now();
    let job = Job::start(program, arguments, &recording, host).map_err(|error| {
        notice(format_args!("can't run {}: {error}", printable_path(Path::new(program))));
        ExitWith(if error.kind() == ErrorKind::NotFound { NOT_FOUND } else { CANNOT_EXECUTE })
    })?;
    let watch = Watch::start(&recording).unwrap_or_else(|error| {
        notice(format_args!("can't watch the rings, so there will be no summary: {error}"));
        None
    });
    let recorder = to_record.and_then(|(directory, rings)| {
        JobRecorder::start(args.recording.config(directory, args.hostname.clone()), rings)
    });
    let monitor = watch.as_ref().filter(|_| !args.quiet).and_then(diagnosis::announce_hangs);
    let ended = job.wait().context("can't wait for the command")?;
    drop(monitor);
    let elapsed = started.elapsed();
    // The recorder comes second, because it records the exit status that this notes in the rings.
    let watched = watch.map(|watch| watch.finish(&ended));
    let recorded = recorder.and_then(JobRecorder::finish);
    if let Some(watched) = watched.filter(|_| !args.quiet) {
        let failure = (!ended.status.success()).then(|| diagnosis::of_failure(&watched)).flatten();
        let report = Report::of(&watched);
        let text = summary::render(&report, &watched, ended.status, elapsed, failure);
        let _ = std::io::stderr().write_all(text.as_bytes());
        recorded.iter().for_each(notice);
    }
    Err(ExitWith(ended.into_exit_code()).into())
}
