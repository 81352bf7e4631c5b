//! The paths that a command reads, and how to judge the files there.

use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use anyhow::Result;
use ringtap_model::text;
use ringtap_reader::{Layout, Notice, ReadOptions, Ring, Source, directory};

use crate::exit::Failures;
use crate::output::{Progress, notice};

/// What a file must be.
#[derive(clap::Args, Default)]
pub struct Expectations {
    /// Refuse a ring with any other version
    #[arg(long, value_name = "N")]
    expect_version: Option<u32>,

    /// The layout of a padded or cut copy whose content does not tell: v2 or v2-coded
    #[arg(long)]
    layout: Option<Layout>,
}

impl Expectations {
    pub fn options(&self) -> ReadOptions {
        ReadOptions::new().expect_version(self.expect_version).layout(self.layout)
    }
}

#[derive(clap::Args)]
pub struct Paths {
    /// Rings, or directories of rings [default: the default directories]
    #[arg(value_name = "PATH")]
    given: Vec<PathBuf>,
}

impl Paths {
    pub fn one(path: &Path) -> Self {
        Self { given: vec![path.into()] }
    }

    pub fn to_vec(&self) -> Vec<PathBuf> {
        if self.given.is_empty() { directory::defaults() } else { self.given.clone() }
    }

    /// Whether rows may come from more than one file, and so need a `source` column.
    pub fn are_many(&self) -> bool {
        match self.given.as_slice() {
            [only] => only.is_dir() || only.as_os_str().as_bytes().ends_with(b"/"),
            _ => true,
        }
    }

    /// What names each ring: its file's name under a single path, and otherwise its whole path.
    pub fn labeler(&self) -> fn(&Path) -> String {
        fn whole(path: &Path) -> String {
            text::decode(path.as_os_str().as_bytes()).into_owned()
        }
        match self.to_vec().len() {
            1 => |path| whole(path.file_name().map_or(path, Path::new)),
            _ => whole,
        }
    }

    /// The paths to read now. A default directory that nobody has made yet is no error.
    pub fn existing(&self) -> Vec<PathBuf> {
        let mut paths = self.to_vec();
        paths.retain(|path| {
            let is_there = !self.given.is_empty() || path.exists();
            if !is_there {
                notice(format_args!(
                    "{}: no rings: the directory does not exist",
                    text::printable_path(path)
                ));
            }
            is_there
        });
        paths
    }

    /// Visits each ring once. Trouble with a file found in a directory is a notice; trouble with
    /// a given path fails the command, once the others are done.
    pub fn for_each_ring(
        &self,
        options: &ReadOptions,
        mut visit: impl FnMut(&Ring) -> Result<()>,
    ) -> Result<()> {
        self.for_each_file(|path| visit(&open(path, options)?))
    }

    /// As [`for_each_ring`](Self::for_each_ring), for a visitor that opens the file itself.
    pub fn for_each_file(&self, mut visit: impl FnMut(&Path) -> Result<()>) -> Result<()> {
        let mut failures = Failures::default();
        // Only an error about the file lets the others go on.
        let mut visit = |path: &Path| match visit(path) {
            Ok(()) => Ok(Ok(())),
            Err(error) => error.downcast::<ringtap_reader::Error>().map(Err),
        };
        for path in self.existing() {
            if !path.is_dir() {
                visit(&path)?.unwrap_or_else(|error| failures.report(error));
                continue;
            }
            let Ok(entries) = directory::list(&path).map_err(|error| failures.report(error)) else {
                continue;
            };
            let mut rings = 0;
            for entry in entries {
                match entry.into_file().map_or_else(|error| Ok(Err(error)), |file| visit(&file))? {
                    Ok(()) => rings += 1,
                    Err(error) => crate::output::report(Notice::Skipped(error)),
                }
            }
            if rings == 0 {
                notice(format_args!("{}: no rings in this directory", text::printable_path(&path)));
            }
        }
        failures.into_result()
    }
}

pub fn is_standard_stream(path: &Path) -> bool {
    path.as_os_str() == "-"
}

/// Opens a ring or a copy of one; `-` is standard input.
pub fn open(path: &Path, options: &ReadOptions) -> Result<Ring, ringtap_reader::Error> {
    let mut progress = Progress::of_bytes(path);
    let report = &mut |bytes| progress.set(bytes);
    match is_standard_stream(path) {
        true => Ring::from_stream(path, std::io::stdin().lock(), options, report),
        false => Ring::open_with_progress(path, options, report),
    }
}

/// Opens a ring or text; `-` is standard input.
pub fn open_any(path: &Path, options: &ReadOptions) -> Result<Source, ringtap_reader::Error> {
    let mut progress = Progress::of_bytes(path);
    let report = &mut |bytes| progress.set(bytes);
    match is_standard_stream(path) {
        true => Source::from_stream(path, std::io::stdin(), options, report),
        false => Source::open(path, options, report),
    }
}
