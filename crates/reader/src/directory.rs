//! Finding rings.

use std::fs::Metadata;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use ringtap_core::directory::{is_eviction_record, is_unfinished, private_default};

pub use crate::evictions::{evictions, parent};
use crate::ring::describe;
use crate::{Cause, Error};

/// The most files that a directory of rings may have.
pub const MAX_FILES: usize = 100_000;

/// Where to look when no path is given: `$RINGTAP_DIR` or else `/dev/shm/ringtap-<uid>`, and
/// `$NIXL_TELEMETRY_DIR` if that is set.
pub fn defaults() -> Vec<PathBuf> {
    let named =
        |variable| std::env::var_os(variable).filter(|value| !value.is_empty()).map(PathBuf::from);
    let ours = named("RINGTAP_DIR").unwrap_or_else(private_default);
    let same = |other: &PathBuf| {
        *other == ours
            || matches!((other.canonicalize(), ours.canonicalize()), (Ok(a), Ok(b)) if a == b)
    };
    let nixl = named("NIXL_TELEMETRY_DIR").filter(|nixl| !same(nixl));
    std::iter::once(ours).chain(nixl).collect()
}

/// One entry of a directory. A link stands for what it points to.
#[derive(Debug)]
pub struct Entry {
    pub(crate) path: PathBuf,
    pub(crate) metadata: Metadata,
}

impl Entry {
    pub(crate) fn at(path: PathBuf) -> std::io::Result<Self> {
        let metadata = path.metadata().or_else(|_| path.symlink_metadata())?;
        Ok(Self { path, metadata })
    }

    /// Its path if it is a regular file, and so might be a ring.
    pub fn into_file(self) -> Result<PathBuf, Error> {
        match self.metadata.is_file() {
            true => Ok(self.path),
            false => {
                Err(Error::new(self.path, Cause::NotAFile(describe(self.metadata.file_type()))))
            }
        }
    }
}

/// A directory's entries by name, without its eviction record and rings that are still being made.
/// It does not descend.
pub fn list(directory: &Path) -> Result<Vec<Entry>, Error> {
    let mut entries = Vec::new();
    for path in paths(directory)? {
        if path.file_name().is_some_and(|name| is_unfinished(name) || is_eviction_record(name)) {
            continue;
        }
        match Entry::at(path) {
            Ok(entry) => entries.push(entry),
            Err(error) if error.kind() == ErrorKind::NotFound => {}
            Err(error) => return Err(Error::new(directory, error)),
        }
    }
    Ok(entries)
}

/// Every path in a directory, by name. More than [`MAX_FILES`] are refused.
pub fn paths(directory: &Path) -> Result<Vec<PathBuf>, Error> {
    paths_up_to(directory, MAX_FILES)
}

/// As [`paths`], with no limit, so that a directory that is past it can be cleaned.
pub fn all_paths(directory: &Path) -> Result<Vec<PathBuf>, Error> {
    paths_up_to(directory, usize::MAX)
}

fn paths_up_to(directory: &Path, limit: usize) -> Result<Vec<PathBuf>, Error> {
    let mut paths: Vec<PathBuf> = directory
        .read_dir()
        .and_then(|entries| {
            entries.take(limit.saturating_add(1)).map(|entry| Ok(entry?.path())).collect()
        })
        .map_err(|error| Error::new(directory, error))?;
    if paths.len() > limit {
        return Err(Error::new(directory, Cause::TooManyFiles { limit }));
    }
    paths.sort_unstable_by(|one, other| one.as_os_str().cmp(other.as_os_str()));
    Ok(paths)
}
