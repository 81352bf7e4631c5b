//! The paths that a command reads, and the format that it expects of their files.

use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use anyhow::{Result, bail};
use ringtap_reader::{Layout, Observer, ReadOptions, Ring, Sources, directory, is_archive};

use crate::exit::{Failures, Usage};
use crate::help;

/// The flags that say which version and layout a file must have.
#[derive(clap::Args, Default)]
pub struct Expectations {
    /// Refuse a ring whose format version is not N
    #[arg(long, value_name = "N", help_heading = help::ADVANCED)]
    expect_version: Option<u32>,

    /// Force a slot layout when it can't be detected: v2 or v2-coded
    #[arg(long, help_heading = help::ADVANCED)]
    layout: Option<Layout>,
}

impl Expectations {
    pub fn options(&self) -> ReadOptions {
        ReadOptions::new().expect_version(self.expect_version).layout(self.layout)
    }
}

#[derive(clap::Args)]
pub struct Paths {
    // A doc comment can't hold this text, because rustdoc would take `<uid>` for HTML.
    #[arg(
        value_name = "PATH",
        help = "Rings, or directories of rings. With no path, ringtap looks in $RINGTAP_DIR (by \
                default /dev/shm/ringtap-<uid>) and in $NIXL_TELEMETRY_DIR"
    )]
    given: Vec<PathBuf>,
}

impl Paths {
    pub fn one(path: &Path) -> Self {
        Self { given: vec![path.into()] }
    }

    pub fn sources(&self, options: &ReadOptions) -> Sources {
        Sources::new(&self.given, options).dash_is_stdin(true)
    }

    /// Returns `true` if rows may come from more than one file, and so need a `source` column.
    pub fn are_many(&self) -> bool {
        match self.given.as_slice() {
            [only] => only.is_dir() || only.as_os_str().as_bytes().ends_with(b"/"),
            _ => true,
        }
    }
}

/// Returns `true` for `-`, which means standard input or standard output.
pub fn is_standard_stream(path: &Path) -> bool {
    path.as_os_str() == "-"
}

/// Returns the file that `--output` names, or `None` for standard output. A ring, an archive or a
/// recording's file is refused.
pub fn output_file(output: Option<PathBuf>) -> Result<Option<PathBuf>> {
    let file = output.filter(|path| !is_standard_stream(path));
    let is_ring = |path: &Path| path.is_file() && Ring::open(path, &ReadOptions::new()).is_ok();
    if file.as_deref().is_some_and(is_ring) {
        bail!(Usage("--output is a ring, and won't be overwritten; choose another file".into()));
    }
    if file.as_deref().is_some_and(is_archive) {
        bail!(Usage(
            "--output is an archive, and won't be overwritten; choose another file".into()
        ));
    }
    let is_parquet = |path: &&Path| path.extension() == Some("parquet".as_ref());
    if file.as_deref().filter(is_parquet).and_then(directory::recording_above).is_some() {
        bail!(Usage(
            "--output is a part of a recording, and won't be overwritten; choose another file"
                .into()
        ));
    }
    Ok(file)
}

/// Calls `visit` once for each ring.
///
/// If a path that the user named can't be read, the other rings are still visited, and then the
/// command fails. Any other error, such as a closed pipe, is returned immediately.
pub fn for_each_ring(
    sources: &Sources,
    observer: &mut dyn Observer,
    mut visit: impl FnMut(&Ring, &mut dyn Observer) -> Result<()>,
) -> Result<()> {
    // The outer result is for an error in the file, and the inner one for any other error.
    let read = |ring, observer: &mut dyn Observer| match visit(&ring, observer) {
        Ok(()) => Ok(Ok(())),
        Err(error) => match error.downcast::<ringtap_reader::Error>() {
            Ok(read_error) => Err(read_error),
            Err(other) => Ok(Err(other)),
        },
    };
    let mut failures = Failures::default();
    for outcome in sources.read_rings(observer, read) {
        match outcome {
            Ok(visited) => visited?,
            Err(error) => failures.report(error),
        }
    }
    failures.into_result()
}
