use std::io::{IsTerminal, Read, stdout};
use std::path::PathBuf;

use anyhow::{Context, Result, bail, ensure};
use ringtap_core::directory::UNFINISHED_PREFIX;
use ringtap_model::text::printable_path;
use ringtap_reader::{ReadOptions, Ring, WriterState, directory};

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
        return to_standard_output(&ring);
    }
    let name = printable_path(&args.out);
    if let Ok(existing) = args.out.symlink_metadata() {
        ensure!(existing.is_file(), "{name}: it exists and is not a regular file");
        ensure!(args.force, "{name}: it exists; --force replaces it");
        let is_live = Ring::open(&args.out, &ReadOptions::new()).and_then(|old| old.writer_state());
        let is_source = args.out.canonicalize().ok() == args.ring.canonicalize().ok();
        ensure!(
            !is_source && !matches!(is_live, Ok(WriterState::Alive)),
            "{name}: it is a ring in use, not a copy"
        );
    }
    let copy = tempfile::Builder::new()
        .prefix(UNFINISHED_PREFIX)
        .tempfile_in(directory::parent(&args.out))
        .context(name.clone())?;
    // Otherwise `clean` would take it for a draft whose maker has died.
    ringtap_core::lock::Lock::Writer.try_acquire(copy.as_file()).context(name.clone())?;
    ring.snapshot(copy.as_file()).with_context(|| format!("can't copy to {name}"))?;
    copy.as_file().sync_all().context(name.clone())?;
    ringtap_core::lock::Lock::Writer.release(copy.as_file()).context(name.clone())?;
    let persisted =
        if args.force { copy.persist(&args.out) } else { copy.persist_noclobber(&args.out) };
    persisted.map(drop).map_err(|failure| failure.error).context(name)
}

fn to_standard_output(ring: &Ring) -> Result<()> {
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
