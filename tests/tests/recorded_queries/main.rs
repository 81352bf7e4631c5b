//! `dump`, `stats` and `trace` answer from a recording, for the window that was asked for.

mod faults;
mod job;
mod recorder;
mod rows;
mod totals;
mod traces;

use std::path::Path;

use ringtap_tests::{Finished, json_lines, ringtap, run};
use serde_json::Value;

/// Runs a command such as `trace list` on `path`. `flags` are separated by spaces.
fn ask(command: &str, path: &Path, flags: &str) -> Finished {
    run(ringtap().args(command.split(' ')).arg(path).args(flags.split_whitespace()))
}

/// Returns the lines of one type that `stats --json` prints.
#[track_caller]
fn stats(path: &Path, kind: &str, flags: &str) -> Vec<Value> {
    let mut lines = json_lines(&ask("stats --json", path, flags).success());
    lines.retain(|line| line["type"] == kind);
    lines
}
