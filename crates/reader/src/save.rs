//! Saving a snapshot under a name, without ever replacing a ring that is in use.

use std::fs::File;
use std::io;
use std::path::Path;

use ringtap_core::directory::UNFINISHED_PREFIX;
use ringtap_core::lock::Lock;

use crate::{Error, ReadOptions, Ring, WriterState, directory};

/// Why [`Ring::save_snapshot`] or [`Rings::save_archive`](crate::Rings::save_archive) saved nothing.
/// The messages are about the path of the copy.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum SaveError {
    /// A file has that path, and replacing it was not allowed.
    #[error("it exists")]
    Exists,
    /// A directory, a link or a device has that path.
    #[error("it exists and is not a regular file")]
    NotAFile,
    /// The path is that of a file that is being copied, or of a ring whose writer is alive.
    #[error("it is a ring in use, not a copy")]
    InUse,
    /// A ring could not be copied, or there was none.
    #[error(transparent)]
    Copy(Error),
    /// The copy could not be created or named.
    #[error(transparent)]
    Io(#[from] io::Error),
}

impl Ring {
    /// Writes a [`snapshot`](Self::snapshot) to `path`, where it appears only once it is complete.
    ///
    /// With `replace`, it replaces a regular file, unless that is this ring or a live one.
    pub fn save_snapshot(&self, path: &Path, replace: bool) -> Result<(), SaveError> {
        let is_this_ring = is_same_file(path, &self.path);
        save(path, replace, is_this_ring, |file| self.snapshot(file).map_err(SaveError::Copy))
    }
}

/// Gives the name `path` to the file that `write` fills. `is_original` says whether the file at
/// `path` is one that is being copied.
pub(crate) fn save(
    path: &Path,
    replace: bool,
    is_original: bool,
    write: impl FnOnce(&File) -> Result<(), SaveError>,
) -> Result<(), SaveError> {
    if let Ok(existing) = path.symlink_metadata() {
        if !existing.is_file() {
            return Err(SaveError::NotAFile);
        }
        if !replace {
            return Err(SaveError::Exists);
        }
        let writer = Ring::open(path, &ReadOptions::new()).and_then(|old| old.writer_state());
        if is_original || matches!(writer, Ok(WriterState::Alive)) {
            return Err(SaveError::InUse);
        }
    }
    let copy =
        tempfile::Builder::new().prefix(UNFINISHED_PREFIX).tempfile_in(directory::parent(path))?;
    // Without the lock, cleaning would take the file for one whose creator has died.
    Lock::Writer.try_acquire(copy.as_file())?;
    write(copy.as_file())?;
    copy.as_file().sync_all()?;
    Lock::Writer.release(copy.as_file())?;
    let named = if replace { copy.persist(path) } else { copy.persist_noclobber(path) };
    named.map(drop).map_err(|failure| failure.error.into())
}

pub(crate) fn is_same_file(one: &Path, other: &Path) -> bool {
    one.canonicalize().ok() == other.canonicalize().ok()
}
