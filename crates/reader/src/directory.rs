//! Finding the default directories, and listing the rings in a directory.

use std::fs::Metadata;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use ringtap_core::directory::{is_eviction_record, is_unfinished, private_default};
use ringtap_model::text::printable_path;

pub use crate::evictions::{evictions, first_eviction_unix_ns, parent};
use crate::ring::describe_file_type;
use crate::{Cause, Error};

/// The most files that a directory of rings may have.
pub const MAX_FILES: usize = 100_000;

/// Returns the directories to read when no path is given.
///
/// The first is `$RINGTAP_DIR`, or `/dev/shm/ringtap-<uid>` if that is not set. The second is
/// `$NIXL_TELEMETRY_DIR`, if that is set and is a different directory.
pub fn defaults() -> Vec<PathBuf> {
    let mut directories = vec![path_from_env("RINGTAP_DIR").unwrap_or_else(private_default)];
    if let Some(nixl) = path_from_env("NIXL_TELEMETRY_DIR")
        && !is_same_path(&nixl, &directories[0])
    {
        directories.push(nixl);
    }
    directories
}

fn path_from_env(variable: &str) -> Option<PathBuf> {
    std::env::var_os(variable).filter(|value| !value.is_empty()).map(PathBuf::from)
}

fn is_same_path(one: &Path, other: &Path) -> bool {
    one == other || matches!((one.canonicalize(), other.canonicalize()), (Ok(a), Ok(b)) if a == b)
}

/// One entry of a directory. A symbolic link is followed.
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

    /// Returns the entry's path if it is a regular file, and so might be a ring. Returns an error
    /// for anything else.
    pub fn into_file(self) -> Result<PathBuf, Error> {
        if self.metadata.is_file() {
            Ok(self.path)
        } else if is_recording(&self.path) {
            let problem = "it is a recording, which is read only if it is named as a path";
            Err(Error::new(self.path, Cause::Refused(problem.into())))
        } else {
            Err(Error::new(
                self.path,
                Cause::NotAFile(describe_file_type(self.metadata.file_type())),
            ))
        }
    }
}

/// Returns a directory's entries, sorted by name. It does not search subdirectories.
///
/// The eviction record is left out, and so is any ring that is still being created. A
/// [recording](is_recording) is refused.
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
    let has_subdirectory = entries.iter().any(|entry| entry.metadata.is_dir());
    if has_subdirectory && is_recording(directory) {
        return Err(Error::new(directory, Cause::Recording));
    }
    let is_parquet = |entry: &Entry| entry.path.extension() == Some("parquet".as_ref());
    if (has_subdirectory || entries.iter().any(is_parquet))
        && let Some(recording) = recording_above(directory)
    {
        let recording = printable_path(&recording);
        let problem =
            format!("it is only a part of a recording; name the whole, which is {recording}");
        return Err(Error::new(directory, Cause::Refused(problem)));
    }
    Ok(entries)
}

/// Returns the recording in which `path` is a table, a host's or a day's directory, or a file.
#[doc(hidden)]
pub fn recording_above(path: &Path) -> Option<PathBuf> {
    const DEEPEST: usize = 4;
    let path = path.canonicalize().ok()?;
    path.ancestors().skip(1).take(DEEPEST).find(|it| is_recording(it)).map(Path::to_owned)
}

/// Returns whether a directory is one that `ringtap record` has written to, or a copy of its tables.
pub fn is_recording(directory: &Path) -> bool {
    let has_host = |name: &str| {
        let mut entries = directory.join(name).read_dir().into_iter().flatten().flatten();
        entries.any(|entry| entry.file_name().as_encoded_bytes().starts_with(b"host="))
    };
    ["_recorder", "status", "rows"].into_iter().any(has_host)
}

/// Returns every path in a directory, sorted by name. Fails if there are more than [`MAX_FILES`].
pub fn paths(directory: &Path) -> Result<Vec<PathBuf>, Error> {
    paths_up_to(directory, MAX_FILES)
}

/// Does what [`paths`] does, but with no limit, so that an overfull directory can be cleaned.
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
