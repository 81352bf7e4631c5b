//! `ringtap record` beside `tail` to a CSV file, and the memory of recording and of reading it back.

use std::fs::File;
use std::path::Path;
use std::process::{Command, Stdio};

use anyhow::{Result, ensure};
use ringtap_writer::{Category, SpscWriter, name};

use crate::harness::{Race, time};
use crate::probe::{self, on_cores};
use crate::support::{self, Scratch};
use crate::synthetic::Job;

const RINGS: u64 = 8;
const ROWS_PER_RING: u64 = (1 << 21) - 1;
const ROWS: u64 = RINGS * ROWS_PER_RING;

/// Writes a transfer's four events, as NIXL does. The times and the sizes are random, so that no pattern
/// flatters the compression.
fn emit_transfers(writer: &mut SpscWriter, events: u64) {
    let mut random = 1u64;
    for index in 0..events {
        random = random.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1);
        let (category, name, value) = match index % 4 {
            0 => (Category::PERFORMANCE, name!("agent_xfer_post_time"), 2 + (random >> 57)),
            1 => (Category::PERFORMANCE, name!("agent_xfer_time"), 4 + (random >> 54)),
            2 => (Category::TRANSFER, name!("agent_tx_bytes"), 4096 * (1 + (random >> 56))),
            _ => (Category::TRANSFER, name!("agent_tx_requests_num"), 1),
        };
        while writer.room() == 0 {
            std::hint::spin_loop();
        }
        assert!(writer.emit(category, name, value).is_written());
    }
}

/// All of the command's threads share the second core.
fn on_one_core(ringtap: &Path) -> Command {
    let mut command = Command::new("taskset");
    command.args(["--cpu-list", &probe::core(1).to_string()]).arg(ringtap);
    command
}

fn size_of_tree(path: &Path) -> u64 {
    match path.read_dir() {
        Ok(entries) => entries.flatten().map(|entry| size_of_tree(&entry.path())).sum(),
        Err(_) => path.metadata().map_or(0, |metadata| metadata.len()),
    }
}

pub fn speed() -> Result<()> {
    let ringtap = support::ringtap()?;
    let sample = |is_recorder: bool, bytes: &mut u64| -> Result<f64> {
        let (rings, output) = (Scratch::new()?, tempfile::tempdir()?);
        let mut writers = Vec::new();
        for ring in 0..RINGS {
            let options = rings.options(&format!("rank{ring}")).capacity(ROWS_PER_RING + 1);
            writers.push(SpscWriter::create(&options)?);
        }
        writers.iter_mut().for_each(|writer| emit_transfers(writer, ROWS_PER_RING));
        let mut command = on_one_core(&ringtap);
        if is_recorder {
            command.args(["record", "--output"]).arg(output.path());
        } else {
            command
                .args(["tail", "--format", "csv"])
                .stdout(File::create(output.path().join("csv"))?);
        }
        command.arg(rings.path("")).args(["--count", &ROWS.to_string()]).stderr(Stdio::null());
        let ns = time(ROWS, || support::succeed(&mut command).expect("the command succeeds"));
        *bytes = size_of_tree(output.path());
        Ok(ns)
    };
    let (mut parquet_bytes, mut csv_bytes) = (0, 0);
    Race::new("recording on one core, for each row")
        .enter("ringtap record", || sample(true, &mut parquet_bytes).expect("a sample"))
        .enter("ringtap tail to a CSV file", || sample(false, &mut csv_bytes).expect("a sample"))
        .run(11)
        .ratio("ringtap record", "ringtap tail to a CSV file", None);
    let [parquet, csv] = [parquet_bytes, csv_bytes].map(|bytes| bytes as f64 / ROWS as f64);
    println!("  bytes for each row: {parquet:.2} as Parquet, {csv:.1} as CSV");
    Ok(())
}

/// A live writer keeps one small ring full, and waits whenever it has no room.
pub fn memory() -> Result<()> {
    let ringtap = support::ringtap()?;
    println!("\nrecording a live ring on one core, and reading it back");
    for rows in [50_000_000, 500_000_000] {
        let (rings, output) = (Scratch::new()?, tempfile::tempdir()?);
        let writer = std::sync::Mutex::new(SpscWriter::create(&rings.options("ring"))?);
        let mut record = on_one_core(&ringtap);
        record.arg("record").arg(rings.path("ring")).arg("--output").arg(output.path());
        record.args(["--count", &rows.to_string()]);
        let write = |_| emit_transfers(&mut writer.lock().expect("no panic"), rows);
        let recorded = std::thread::scope(|scope| {
            scope.spawn(|| on_cores(1, write));
            support::time_and_memory(&record, Stdio::null()).expect("the recorder succeeds")
        });
        let mut dump = Command::new(&ringtap);
        let dumped = support::time_and_memory(dump.arg("dump").arg(output.path()), Stdio::null())?;
        println!("  {rows} rows: record {recorded}; dump {dumped}");
    }
    Ok(())
}

/// The job is simulated. It has 64 ranks on eight hosts, one of which is slow for 20 seconds.
pub fn read_a_day() -> Result<()> {
    let ringtap = support::ringtap()?;
    println!("\nreading the figures of 64 ranks");
    for seconds in [8_640, 86_395] {
        let (recording, output) = (tempfile::tempdir()?, Scratch::new()?);
        let delay = |rank, time| if rank == 37 && (4000..4020).contains(&time) { 250 } else { 0 };
        Job { ranks: 64, time: 0..seconds, delay, ..Job::default() }.save(recording.path());
        println!("  {seconds} s, {} MB", size_of_tree(recording.path()) / 1_000_000);
        let printed = output.path("printed");
        for (words, expected) in [
            (&["stats"][..], "load_batch"),
            (&["diagnose"], "Rank 37"),
            (&["report", "--output", "-"], "rank 37 slow"),
        ] {
            let mut command = Command::new(&ringtap);
            command.args(words).arg(recording.path());
            let measured = support::time_and_memory(&command, File::create(&printed)?.into())?;
            let text = std::fs::read_to_string(&printed)?;
            ensure!(text.contains(expected), "{words:?} did not print {expected:?}");
            println!("    {}: {measured}, {} kB printed", words[0], text.len() / 1000);
        }
    }
    Ok(())
}
