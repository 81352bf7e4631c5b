//! The `ringtap` command as a function, for programs that embed it.

mod advice;
mod commands;
mod exit;
mod filter;
mod help;
mod live;
mod monitor;
mod otlp;
mod output;
mod recording;
mod signals;
mod sources;
mod window;

use std::ffi::OsString;
use std::process::Command;
use std::sync::OnceLock;
use std::{env, io};

use clap::{FromArgMatches, Parser};

const DESCRIPTION: &str = "\
A program writes its telemetry to a ring, which is a ring buffer in a memory-mapped file. These \
commands read rings, live or after a crash. They read NIXL's rings too.

A ring holds events, kernel totals, tracing spans and a timeline of each thread. An event, or row, \
is a category, a name and a number. A kernel is any named, timed piece of work, on a CPU or on a \
device such as a GPU.

Start with `ringtap demo`. Then record a program of your own, with `ringtap run` or by following \
docs/guide.md in ringtap's repository. `ringtap COMMAND --help` describes each command.

Most commands take paths, each of which is a ring or a directory of rings. With no path, ringtap \
looks in $RINGTAP_DIR (by default /dev/shm/ringtap-<uid>) and in $NIXL_TELEMETRY_DIR.

The exit status is 0 for success, 1 for a failure, 2 for wrong usage, and 3 for a refused file.";

const EXAMPLES: &str = "\
# See ringtap at work, with no setup
ringtap demo

# Record a program, with no change to its code
ringtap run -- python train.py

# Find out why a job hung or died
ringtap diagnose

# Keep everything, to ask about the past
ringtap record --output /data/telemetry

# List your rings, and see whether their writers are alive
ringtap info

# Print events as they arrive
ringtap tail";

/// Read and export the telemetry that programs write to shared memory
#[derive(Parser)]
#[command(name = "ringtap", version, max_term_width = 100)]
#[command(before_help = DESCRIPTION, after_help = EXAMPLES)]
struct Cli {
    #[command(subcommand)]
    command: commands::Command,
}

static LAUNCHER: OnceLock<(OsString, Vec<OsString>)> = OnceLock::new();

/// Sets the program and the first arguments that start this command, such as `python -m ringtap`.
///
/// Call it if the command is embedded in another program. `demo` uses it to start its children.
pub fn set_launcher(program: OsString, first_args: Vec<OsString>) {
    let _ = LAUNCHER.set((program, first_args));
}

/// Returns whether the command is a part of another program, as it is in the Python package.
fn is_embedded() -> bool {
    LAUNCHER.get().is_some()
}

/// Returns a command that starts `ringtap` again, as a child process.
fn own_command() -> io::Result<Command> {
    let Some((program, args)) = LAUNCHER.get() else {
        return Ok(Command::new(env::current_exe()?));
    };
    let mut command = Command::new(program);
    command.args(args);
    Ok(command)
}

/// Runs the command line `args`, which starts with the program's name, and returns the exit status.
pub fn run(args: impl IntoIterator<Item = OsString>) -> u8 {
    // No command replaces the SIGBUS handler. Holding it here saves a check on every read.
    let _handler = ringtap_reader::SigbusHandler::hold();
    let matches = help::command().try_get_matches_from(args);
    match matches.and_then(|matches| Cli::from_arg_matches(&matches)) {
        Ok(cli) => exit::report_outcome(cli.command.run()),
        Err(usage) => {
            let _ = usage.print();
            usage.exit_code() as u8
        }
    }
}
