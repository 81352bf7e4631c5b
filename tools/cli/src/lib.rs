//! The `ringtap` command as a function, for programs that embed it.

mod advice;
mod commands;
mod exit;
mod filter;
mod live;
mod otlp;
mod output;
mod signals;
mod sources;

use std::ffi::OsString;
use std::process::Command;
use std::sync::OnceLock;
use std::{env, io};

use clap::Parser;

const AFTER_HELP: &str = "\
PATH is a ring or a directory of rings. With none, ringtap looks in $RINGTAP_DIR (or else \
/dev/shm/ringtap-<uid>) and in $NIXL_TELEMETRY_DIR.

A ring in drop mode stalls unless someone consumes it, so the live commands consume what they \
read, filtered-out rows too.

Exit status: 0 done, 1 failed, 2 wrong usage, 3 file refused.";

/// Shared-memory telemetry: tail live rings and inspect dumps, ringtap's and NIXL's
#[derive(Parser)]
#[command(name = "ringtap", version, after_help = AFTER_HELP, max_term_width = 100)]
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
    match Cli::try_parse_from(args) {
        Ok(cli) => exit::report_outcome(cli.command.run()),
        Err(usage) => {
            let _ = usage.print();
            usage.exit_code() as u8
        }
    }
}
