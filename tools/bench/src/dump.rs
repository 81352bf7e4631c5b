//! `ringtap dump` beside a plain program that prints the same bytes. Each is a whole process that
//! opens the ring, reads it and writes to /dev/null.

use std::fs::File;
use std::io::{BufReader, BufWriter, Read, Write};
use std::process::{Command, Stdio};

use anyhow::{Result, ensure};
use ringtap_writer::{Category, SpscWriter};

use crate::harness::{Race, time};
use crate::support::{self, Scratch};

pub const PEER_COMMAND: &str = "--writeln-loop";
const ROWS: u64 = (1 << 21) - 1;

pub fn run() -> Result<()> {
    let scratch = Scratch::new()?;
    for (name, rows) in [("ring", ROWS), ("an eighth", ROWS / 8)] {
        support::emit_transfers(
            &mut SpscWriter::create(&scratch.options(name).capacity(rows + 1))?,
            rows,
        );
    }
    let mut smaller = Command::new(support::ringtap()?);
    smaller.args(["dump", "--format", "csv"]).arg(scratch.path("an eighth"));
    let (mut ours, mut peer) =
        (Command::new(support::ringtap()?), Command::new(std::env::current_exe()?));
    ours.args(["dump", "--format", "csv"]).arg(scratch.path("ring"));
    peer.arg(PEER_COMMAND).arg(scratch.path("ring"));
    let printed = ours.output()?.stdout;
    ensure!(printed.len() as u64 > ROWS && printed == peer.output()?.stdout, "the outputs differ");

    let sample = |command: &mut Command| {
        time(ROWS, || {
            assert!(command.stdout(Stdio::null()).status().is_ok_and(|status| status.success()))
        })
    };
    Race::new("dump to CSV, for each row")
        .enter("ringtap dump", || sample(&mut ours))
        .enter("writeln! loop", || sample(&mut peer))
        .enter("ringtap dump, ring an eighth the size", || 8.0 * sample(&mut smaller))
        .run(31)
        .ratio("ringtap dump", "ringtap dump, ring an eighth the size", Some(1.0))
        .ratio("ringtap dump", "writeln! loop", Some(0.25));
    Ok(())
}

/// It trusts the file, and escapes nothing.
pub fn writeln_loop(ring: &str) -> Result<()> {
    let mut input = BufReader::with_capacity(1 << 16, File::open(ring)?);
    let mut out = BufWriter::with_capacity(1 << 16, std::io::stdout().lock());
    let (mut header, mut slot) = ([0; 40], [0; 48]);
    input.read_exact(&mut header)?;
    writeln!(out, "category,event_name,value")?;
    for _ in 0..u64::from_le_bytes(header[..8].try_into()?) {
        input.read_exact(&mut slot)?;
        let category =
            Category::from_number(u32::from_le_bytes(slot[..4].try_into()?)).name().unwrap_or("");
        let name = std::ffi::CStr::from_bytes_until_nul(&slot[4..36])?.to_str()?;
        writeln!(out, "{category},{name},{}", u64::from_le_bytes(slot[40..].try_into()?))?;
    }
    Ok(out.flush()?)
}
