//! Instructions in one push, counted by callgrind as the difference between two lengths of run.

use std::process::Command;

use anyhow::{Context, Result};
use ringtap_writer::SpscWriter;

use crate::harness::time_each;
use crate::push::{push_rtrb, push_spsc};
use crate::support::{CAPACITY, Scratch};

pub const PUSH_COMMAND: &str = "--push";

pub fn run() -> Result<()> {
    let each =
        |queue| Ok::<_, anyhow::Error>((count(queue, 60_000)? - count(queue, 10_000)?) / 50_000.0);
    let the_loop = each("nothing")?;
    println!("\ninstructions in one SPSC push, less the {the_loop:.0} of the loop around it");
    for queue in ["ringtap", "rtrb"] {
        println!("  {queue:44}{:9.0}", each(queue)? - the_loop);
    }
    Ok(())
}

fn count(queue: &str, pushes: u64) -> Result<f64> {
    let output = Command::new("valgrind")
        .args([
            "--tool=callgrind",
            "--callgrind-out-file=/dev/null",
            "--toggle-collect=*time_each*",
        ])
        .arg(std::env::current_exe()?)
        .args([PUSH_COMMAND, queue, &format!("{pushes}")])
        .output()
        .context("can't run valgrind")?;
    let report = String::from_utf8_lossy(&output.stderr);
    let (_, after) = report
        .split_once("Collected : ")
        .filter(|_| output.status.success())
        .context(report.to_string())?;
    Ok(after.lines().next().unwrap_or_default().trim().parse()?)
}

pub fn push(queue: &str, count: u64) -> Result<()> {
    match queue {
        "ringtap" => push_spsc(&mut SpscWriter::create(&Scratch::new()?.options("ring"))?, count),
        "rtrb" => push_rtrb(&mut rtrb::RingBuffer::new(CAPACITY as usize).0, count),
        _ => time_each(count, |_| !std::hint::black_box(queue.as_ptr()).is_null()),
    };
    Ok(())
}
