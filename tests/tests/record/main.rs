//! `ringtap record`, `run --record` and `serve --record`: the events, the files and the limits.

mod beside;
mod crashes;
mod files;
mod limits;

use std::path::{Path, PathBuf};
use std::process::Command;

use ringtap_recording::{EventRow, Record, Recording, Table, Window};
use ringtap_tests::{Running, ringtap, run, wait_until};

/// The flags that make a recorder publish as often as it can.
const EAGER: [&str; 4] = ["--flush-every", "10ms", "--interval", "50ms"];

fn record(rings: &Path, output: &Path) -> Command {
    let mut command = ringtap();
    command.arg("record").arg(rings).arg("--output").arg(output);
    command
}

/// Records what the rings hold now, and returns what the recorder said.
#[track_caller]
fn record_once(rings: &Path, output: &Path, flags: &[&str]) -> String {
    let finished = run(record(rings, output).args(["--idle-exit", "0"]).args(flags));
    assert!(finished.status.success(), "{}", finished.stderr);
    finished.stderr
}

fn start(rings: &Path, output: &Path, flags: &[&str]) -> Running {
    Running::start(record(rings, output).args(flags))
}

#[track_caller]
fn table<T: Record>(output: &Path, table: Table) -> Vec<T> {
    let scan = Recording::open(output).unwrap().scan(table, Window::ALL);
    scan.flat_map(|batch| batch.unwrap().rows).collect()
}

#[track_caller]
fn events(output: &Path) -> Vec<EventRow> {
    table(output, Table::Rows)
}

/// Returns the recorded values as ranges, with the gaps between them, as in `0-9 lost:5 15-20`.
#[track_caller]
fn outline(output: &Path) -> String {
    let mut parts: Vec<Result<(u64, u64), String>> = Vec::new();
    for EventRow { event_name, value, .. } in events(output) {
        match (&*event_name, parts.last_mut()) {
            ("ringtap.lost", _) => parts.push(Err(format!("lost:{}", value.0))),
            ("ringtap.loss_unknown", _) => parts.push(Err("unknown".into())),
            (_, Some(Ok((_, last)))) if *last + 1 == value.0 => *last = value.0,
            _ => parts.push(Ok((value.0, value.0))),
        }
    }
    let describe =
        |part: Result<_, _>| part.map_or_else(|gap| gap, |(first, last)| format!("{first}-{last}"));
    Vec::from_iter(parts.into_iter().map(describe)).join(" ")
}

#[track_caller]
fn wait_for_outline(output: &Path, expected: &str) {
    wait_until(&format!("the recording has {expected}"), || outline(output) == expected);
}

/// Returns the files below `directory` that have this extension, in order.
fn files_with(extension: &str, directory: &Path) -> Vec<PathBuf> {
    let mut found = Vec::from_iter(files_below(directory));
    found.retain(|path| path.extension() == Some(extension.as_ref()));
    found.sort();
    found
}

fn files_below(path: &Path) -> Vec<PathBuf> {
    match path.read_dir() {
        Ok(entries) => entries.flatten().flat_map(|entry| files_below(&entry.path())).collect(),
        Err(_) => Vec::from_iter(path.is_file().then(|| path.to_owned())),
    }
}

/// Returns values that no encoding makes smaller.
fn noise(seed: u64) -> impl Iterator<Item = u64> {
    let next = |value: &u64| Some(value.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1));
    std::iter::successors(Some(seed), next).skip(1)
}
