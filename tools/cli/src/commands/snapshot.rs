//! `ringtap snapshot`.

use std::io::{IsTerminal, Read, stdout};
use std::path::PathBuf;

use anyhow::{Context, Result, anyhow, bail};
use ringtap_model::text::printable_path;
use ringtap_reader::{Ring, SaveError};

use crate::exit::Usage;
use crate::output::{self, Console};
use crate::sources::{Expectations, Paths, is_standard_stream};

const DESCRIPTION: &str = "\
The copy has the ring's events, kernel totals, spans and timeline. You can read it with dump, \
info, stats, timeline and trace, on this machine or on another. The ring itself is not changed.";

const EXAMPLES: &str = "\
# Keep a copy of a ring
ringtap snapshot /dev/shm/job/rank0 rank0.ring

# Make a compressed copy
ringtap snapshot /dev/shm/job/rank0 - | gzip > rank0.gz";

#[derive(clap::Args)]
#[command(before_help = DESCRIPTION, after_help = EXAMPLES)]
pub struct Args {
    /// The ring to copy
    ring: PathBuf,

    /// The file to write, or - for standard output. The file appears only when it is complete
    out: PathBuf,

    /// Replace OUT if it exists
    #[arg(long)]
    force: bool,

    #[command(flatten)]
    expect: Expectations,
}

pub fn run(args: Args) -> Result<()> {
    let ring = Paths::one(&args.ring)
        .sources(&args.expect.options())
        .open_ring(&args.ring, &mut Console::default())?;
    if is_standard_stream(&args.out) {
        return copy_to_standard_output(&ring);
    }
    let name = printable_path(&args.out);
    ring.save_snapshot(&args.out, args.force).map_err(|error| match error {
        SaveError::Exists => anyhow!("{name}: {error}; --force replaces it"),
        SaveError::Copy(error) => anyhow!(error).context(format!("can't copy to {name}")),
        other => anyhow!(other).context(name),
    })
}

fn copy_to_standard_output(ring: &Ring) -> Result<()> {
    if stdout().is_terminal() {
        bail!(Usage("a snapshot is binary; redirect standard output, or name a file".into()));
    }
    let mut copy = tempfile::tempfile().context("can't make a temporary file")?;
    ring.snapshot(&copy)?;
    let mut chunk = vec![0; 64 << 10];
    loop {
        match copy.read(&mut chunk)? {
            0 => return Ok(()),
            len => output::write(&chunk[..len])?,
        }
    }
}
