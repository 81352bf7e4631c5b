//! `ringtap snapshot`.

use std::io::{self, IsTerminal, Read, Write, stdout};
use std::path::PathBuf;

use anyhow::{Context, Result, anyhow, bail};
use ringtap_model::text::printable_path;
use ringtap_reader::{Opened, Ring, Rings, SaveError};

use crate::exit::Usage;
use crate::output::{self, Console};
use crate::sources::{Expectations, Paths, is_standard_stream};

const DESCRIPTION: &str = "\
The copy has the ring's events, kernel totals, spans and timeline. You can read it with \
diagnose, dump, info, stats, timeline and trace, on this machine or on another. The ring itself is \
not changed.

A directory becomes one archive, with a copy of each ring and the record of evicted rings. Those \
commands read the archive as they read a directory. It is a gzip-compressed tar file, so `tar xf` \
unpacks it.";

const EXAMPLES: &str = "\
# Pack every ring of a job into one archive
ringtap snapshot /dev/shm/job job.tar.gz

# Keep a copy of a ring
ringtap snapshot /dev/shm/job/rank0 rank0.ring

# Make a compressed copy
ringtap snapshot /dev/shm/job/rank0 - | gzip > rank0.gz";

#[derive(clap::Args)]
#[command(before_help = DESCRIPTION, after_help = EXAMPLES)]
pub struct Args {
    /// The ring to copy, or a directory or an archive of rings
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
    let mut console = Console::default();
    let sources = Paths::one(&args.ring).sources(&args.expect.options());
    let opened = sources.open(&args.ring, &mut console)?;
    if is_standard_stream(&args.out) {
        if stdout().is_terminal() {
            bail!(Usage("a snapshot is binary; redirect standard output, or name a file".into()));
        }
        return match opened {
            Opened::Ring(ring) => copy_to_standard_output(&ring),
            Opened::Rings(rings) => pack_to_standard_output(*rings, &mut console),
        };
    }
    let saved = match opened {
        Opened::Ring(ring) => ring.save_snapshot(&args.out, args.force),
        Opened::Rings(rings) => rings.save_archive(&args.out, args.force, &mut console),
    };
    let name = printable_path(&args.out);
    saved.map_err(|error| match error {
        SaveError::Exists => anyhow!("{name}: {error}; --force replaces it"),
        SaveError::Copy(error) => anyhow!(error).context(format!("can't copy to {name}")),
        other => anyhow!(other).context(name),
    })
}

fn pack_to_standard_output(rings: Rings, console: &mut Console) -> Result<()> {
    let mut out = StandardOutput { failure: None };
    rings.write_archive(&mut out, console).map_err(|error| match (out.failure, error) {
        (Some(failure), _) => failure,
        (None, SaveError::Copy(error)) => error.into(),
        (None, other) => other.into(),
    })
}

/// Keeps the error of a failed write, which decides the exit status.
struct StandardOutput {
    failure: Option<anyhow::Error>,
}

impl Write for StandardOutput {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        output::write(bytes).map(|()| bytes.len()).map_err(|failure| {
            self.failure = Some(failure);
            io::ErrorKind::Other.into()
        })
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

fn copy_to_standard_output(ring: &Ring) -> Result<()> {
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
