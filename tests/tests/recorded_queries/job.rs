//! A made-up recording, whose every figure is known.

use std::path::{Path, PathBuf};

use ringtap_model::Histogram;
use ringtap_model::kernels::KernelMetrics;
use ringtap_recording::layout::{self, REMOVED_FILE, Removed};
use ringtap_recording::{
    EventRow, EventTotalsRow, KernelRow, LossRow, Origin, ProcessRow, Record, Table, Tables,
    Timestamp, Unsigned, ValueRow, Window,
};
use ringtap_tests::Scratch;

pub const SECOND: u64 = 1_000_000_000;
/// It is 2026-01-31T03:10:00Z.
pub const START: u64 = 1_769_829_000 * SECOND;
/// How long after a multiple of five seconds an interval really ends.
const LATENESS: u64 = 400_000;

/// Returns the moment that is this many seconds after the start.
pub fn at(second: u64) -> Timestamp {
    Timestamp::from_unix_ns(START + second * SECOND)
}

pub fn origin(name: &str, rank: u32) -> Origin {
    Origin { source: name.into(), ring_id: format!("{:016x}", rank + 1).into(), rank: Some(rank) }
}

/// Returns the status of a live writer for the interval of five seconds that ends at `second`.
pub fn status(origin: &Origin, second: u64) -> ProcessRow {
    let late = |second| Timestamp::from_unix_ns(at(second).unix_ns() + LATENESS);
    ProcessRow {
        interval_start: late(second - 5),
        writer: "alive".into(),
        started_unix_ns: Some(START),
        ..ProcessRow::at(late(second), origin)
    }
}

/// Adds a `TRANSFER` row for each second and value, and their figures. They must be of one interval.
pub fn add_events(tables: &mut Tables, origin: &Origin, name: &str, events: &[(u64, u64)]) {
    let mut values = Histogram::new();
    for &(second, value) in events {
        values.record(value);
        tables.rows.push(EventRow {
            category: "TRANSFER".into(),
            event_name: name.into(),
            value: Unsigned(value),
            ..EventRow::at(at(second), origin)
        });
    }
    let last = events[events.len() - 1].0;
    let totals = EventTotalsRow {
        interval_start: at(last / 5 * 5),
        category: "TRANSFER".into(),
        event_name: name.into(),
        ..EventTotalsRow::at(at(last), origin)
    };
    tables.events.push(totals.with_values(&values));
}

/// Returns the row of a kernel that ran ten times in the status's interval, for `ns` each.
pub fn kernel(status: &ProcessRow, name: &str, ns: u64) -> KernelRow {
    let mut metrics = KernelMetrics::default();
    metrics.executions = 10;
    metrics.bytes_in_use = 64;
    (0..10).for_each(|_| metrics.latency.record(ns));
    let row = KernelRow {
        interval_start: status.interval_start,
        kernel: name.into(),
        row_name: name.into(),
        ..KernelRow::at(status.observed_at, &status.origin())
    };
    row.with_metrics(&metrics)
}

/// Records three minutes of three ranks, with a file of each table for every 20 seconds. Ranks 0 and 1 are on
/// the host `a`, and rank 2 is on `b`.
///
/// In the second and the fourth second of each interval, each rank emits `tx_bytes` with that second as its
/// value. Its `step` takes 1 ms, but rank 1's takes 4 ms from 03:12 on. Rank 0 emits `rare` once at 03:10:21,
/// and loses 7 rows at 03:11:04.
pub fn job() -> Scratch {
    let scratch = Scratch::new();
    for (host, ranks) in [("a", 0..2), ("b", 2..3)] {
        let mut tables = Tables::default();
        for start in (0..180).step_by(5) {
            for rank in ranks.clone() {
                add_interval(&mut tables, rank, start);
            }
            if start % 20 == 15 {
                tables.rows.sort_by_key(Record::observed_at);
                tables.events.sort_by_key(Record::observed_at);
                std::mem::take(&mut tables).save(scratch.dir(), host).unwrap();
            }
        }
    }
    scratch
}

fn add_interval(tables: &mut Tables, rank: u32, start: u64) {
    let origin = &origin(&format!("rank{rank}"), rank);
    add_events(tables, origin, "tx_bytes", &[start + 1, start + 3].map(|it| (it, it)));
    if (rank, start) == (0, 20) {
        add_events(tables, origin, "rare", &[(21, 1)]);
    }
    if (rank, start) == (0, 60) {
        tables.rows.push(EventRow {
            category: "SYSTEM".into(),
            event_name: "ringtap.lost".into(),
            value: Unsigned(7),
            ..EventRow::at(at(64), origin)
        });
        tables.loss.push(LossRow {
            interval_start: at(60),
            what: LossRow::ROWS.into(),
            count: Some(Unsigned(7)),
            ..LossRow::at(at(64), origin)
        });
    }
    let status = status(origin, start + 5);
    let step_ns = if rank == 1 && start >= 120 { 4_000_000 } else { 1_000_000 };
    tables.kernels.push(kernel(&status, "step", step_ns));
    tables.values.push(ValueRow {
        name: "loss".into(),
        last: start as f64,
        last_unix_ns: at(start).unix_ns(),
        ..ValueRow::at(status.observed_at, origin)
    });
    tables.status.push(status);
}

/// Returns the files of a table whose names allow a row from the first second to the last.
pub fn files(recording: &Path, table: Table, first: u64, last: u64) -> Vec<PathBuf> {
    let window = Window::new(at(first).unix_ns(), at(last).unix_ns());
    let of_host = |host: String| layout::files(recording, table, &host, window).unwrap();
    layout::hosts(recording, [table.name()])
        .unwrap()
        .into_iter()
        .flat_map(of_host)
        .map(|it| it.path)
        .collect()
}

/// Fills each of the table's other files with garbage, so that a command can't open one without saying so.
pub fn spoil_all_but(recording: &Path, table: Table, kept: &[PathBuf]) {
    for file in files(recording, table, 0, 80_000).iter().filter(|file| !kept.contains(file)) {
        std::fs::write(file, "garbage").unwrap();
    }
}

/// Notes that a host's detail and figures are gone up to these seconds, as a recorder with limits does.
pub fn note_removed(recording: &Path, host: &str, detail: u64, figures: Option<u64>) {
    let directory = layout::recorder_directory(recording, host);
    let removed = Removed {
        detail_until_unix_ns: at(detail).unix_ns(),
        figures_until_unix_ns: figures.map_or(0, |second| at(second).unix_ns()),
    };
    std::fs::create_dir_all(&directory).unwrap();
    std::fs::write(directory.join(REMOVED_FILE), serde_json::to_vec(&removed).unwrap()).unwrap();
}
