//! A recording has everything that a ring holds besides its events: once, or else counted as lost.

mod dead_rings;
mod feeds;
mod intervals;
mod kills;
mod load;

use std::path::{Path, PathBuf};
use std::process::Command;

use ringtap_recording::{LossRow, ProcessRow, Record, Recording, Table, Tables, Window};
use ringtap_tests::{Running, Scratch, ringtap, run, wait_until};

/// A directory of rings, and their recording.
struct Host(Scratch);

impl Host {
    fn new() -> Self {
        let host = Self(Scratch::new());
        std::fs::create_dir(host.0.path("rings")).unwrap();
        host
    }

    fn ring(&self, name: &str) -> PathBuf {
        self.0.path("rings").join(name)
    }

    fn output(&self) -> PathBuf {
        self.0.path("recording")
    }

    fn command(&self) -> Command {
        let mut command = ringtap();
        command.arg("record").arg(self.0.path("rings")).arg("--output").arg(self.output());
        command
    }

    /// Starts a recorder with short intervals, and waits until it has published one.
    fn start(&self) -> Running {
        let recorder =
            Running::start(self.command().args(["--interval=50ms", "--flush-every=250ms"]));
        self.wait_for_an_interval();
        recorder
    }

    /// Waits until an interval that ends from now on has been published.
    fn wait_for_an_interval(&self) {
        let now = ringtap_model::time::unix_ns(std::time::SystemTime::now());
        self.wait_for_status(|row| row.observed_at.unix_ns() > now);
    }

    fn wait_for_status(&self, is_wanted: impl Fn(&ProcessRow) -> bool) {
        let has_it = |rows: Vec<ProcessRow>| rows.iter().any(&is_wanted);
        wait_until("the status is published", || {
            read(&self.output(), Table::Status).is_ok_and(has_it)
        });
    }

    /// Runs a recorder for one interval, and returns its standard error.
    fn record_once(&self) -> String {
        let finished = run(self.command().args(["--interval=1h", "--for=1ms"]));
        assert!(finished.status.success(), "{}", finished.stderr);
        finished.stderr
    }

    /// Returns every table but the events, each in the order of `observed_at`.
    fn tables(&self) -> Tables {
        let path = &self.output();
        Tables {
            timeline: read(path, Table::Timeline).unwrap(),
            spans: read(path, Table::Spans).unwrap(),
            open_timeline: read(path, Table::OpenTimeline).unwrap(),
            open_spans: read(path, Table::OpenSpans).unwrap(),
            kernels: read(path, Table::Kernels).unwrap(),
            values: read(path, Table::Values).unwrap(),
            groups: read(path, Table::Groups).unwrap(),
            devices: read(path, Table::Devices).unwrap(),
            device_kernels: read(path, Table::DeviceKernels).unwrap(),
            loss: read(path, Table::Loss).unwrap(),
            processes: read(path, Table::Processes).unwrap(),
            status: read(path, Table::Status).unwrap(),
            ..Tables::default()
        }
    }
}

fn read<T: Record>(path: &Path, table: Table) -> Result<Vec<T>, ringtap_recording::Error> {
    let mut rows = Vec::new();
    Recording::open(path)?.scan(table, Window::ALL).visit(|_, row: T| rows.push(row))?;
    rows.sort_by_key(Record::observed_at);
    Ok(rows)
}

/// Returns the sum of the losses of this kind, each of which must have a count.
fn lost(tables: &Tables, what: &str) -> u64 {
    let count = |row: &LossRow| row.count.expect("the loss is counted").0;
    tables.loss.iter().filter(|row| &*row.what == what).map(count).sum()
}

/// Returns how many rows of the timeline have one of these kinds.
fn count(tables: &Tables, kinds: &[&str]) -> u64 {
    tables.timeline.iter().filter(|row| kinds.contains(&&*row.kind)).count() as u64
}

/// The kinds of the rows that [`LossRow::TIMELINE`] goes with.
const OF_THREADS: &[&str] = &["execution", "mark", "value", "collective"];
