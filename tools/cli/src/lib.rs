//! The `ringtap` command as a function, for programs that embed it.

mod commands;
mod exit;
mod filter;
#[doc(hidden)]
pub mod input;
mod kind;
mod live;
mod output;
mod signals;
mod sources;
mod summary;

use std::ffi::OsString;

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

/// Runs the command line `args`, which starts with the program's name, and gives the exit status.
pub fn run(args: impl IntoIterator<Item = OsString>) -> u8 {
    match Cli::try_parse_from(args) {
        Ok(cli) => exit::status(cli.command.run()),
        Err(usage) => {
            let _ = usage.print();
            usage.exit_code() as u8
        }
    }
}
