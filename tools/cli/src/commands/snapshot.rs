//! `ringtap snapshot`.

use std::io::{IsTerminal, Read, stdout};
use std::path::PathBuf;

use anyhow::{Context, Result, anyhow, bail};
use ringtap_model::text::printable_path;
use ringtap_reader::{Ring, SaveError};

use crate::exit::Usage;
use crate::output::{self, Console};
use crate::sources::{Expectations, Paths, is_standard_stream};

#[derive(clap::Args)]
pub struct Args {
    /// The ring to copy; it is not changed
    ring: PathBuf,

    /// The copy, which appears only once it is whole; - is standard output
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
