//! Reading a directory's eviction record, once or as it grows.

use std::fs::File;
use std::io::{self, ErrorKind, Read, Seek};
use std::path::Path;

use ringtap_core::evictions::{Evictions, FILE_NAME, MAX_LEN, Position, Record};
use ringtap_model::text;
use rustix::fs::OFlags;

use crate::ring::open_file;
use crate::source::temporary_file;
use crate::{Cause, Error, Notice, Remark};

/// Returns what writers have evicted from `directory`, or `None` if they have evicted nothing.
pub fn evictions(directory: &Path) -> Result<Option<Evictions>, Error> {
    let Some((record, _)) = read_record(directory)? else { return Ok(None) };
    let total = record.total();
    Ok((total.rings > 0).then_some(total))
}

/// Returns the Unix time of the first eviction from the directory that is `path`, or that holds it.
#[doc(hidden)]
pub fn first_eviction_unix_ns(path: &Path) -> Option<u64> {
    let directory = if path.is_dir() { path } else { parent(path) };
    let (record, _) = read_record(directory).ok()??;
    Some(record.first_unix_ns())
}

/// Returns the directory that holds the file at `path`.
#[doc(hidden)]
pub fn parent(path: &Path) -> &Path {
    path.parent().filter(|parent| !parent.as_os_str().is_empty()).unwrap_or(Path::new("."))
}

/// Returns the eviction record and its open file, or `None` if the directory has no record.
fn read_record(directory: &Path) -> Result<Option<(Record, File)>, Error> {
    let path = directory.join(FILE_NAME);
    let file = match open_file(&path, OFlags::RDONLY, false) {
        Err(Cause::Io(error)) if error.kind() == ErrorKind::NotFound => {
            return Ok(None);
        }
        result => result.map_err(|cause| Error::new(&path, cause))?,
    };
    // A record that is being written looks damaged for a microsecond.
    let retry = |_: io::Error| {
        std::thread::yield_now();
        Record::read(&file)
    };
    let record = Record::read(&file).or_else(retry).or_else(retry);
    let record = record.map_err(|error| Error::new(&path, error))?;
    Ok(Some((record, file)))
}

/// Returns an unnamed copy of the eviction record, or `None` if the directory has no record.
pub(crate) fn copy_record(directory: &Path) -> Result<Option<File>, Error> {
    let Some((_, file)) = read_record(directory)? else { return Ok(None) };
    let copy = || {
        let mut copy = temporary_file()?;
        (&file).rewind()?;
        io::copy(&mut (&file).take(MAX_LEN), &mut copy)?;
        Record::read(&copy).map(|_| Some(copy))
    };
    // A copy is damaged if a writer changed the record at that moment.
    let copied = copy().or_else(|_| copy()).or_else(|_| copy());
    copied.map_err(|error| Error::new(directory.join(FILE_NAME), error))
}

/// Follows the evictions from a directory, or only those under one ring's name.
#[derive(Debug, Default)]
pub(crate) struct EvictionWatch {
    /// How much of the record has been reported. It is `None` before the first poll.
    position: Option<Position>,
    has_reported_error: bool,
}

impl EvictionWatch {
    /// Returns a notice of the evictions at `path` since the last poll, if there were any.
    ///
    /// If `has_read` accepts a ring's id, that ring's rows are not counted as lost.
    pub(crate) fn poll(
        &mut self,
        path: &Path,
        is_directory: bool,
        has_read: impl Fn(u64) -> bool,
    ) -> Option<Notice> {
        let directory = if is_directory { path } else { parent(path) };
        let found = match read_record(directory) {
            Ok(found) => found,
            Err(_) if self.has_reported_error => return None,
            Err(error) => {
                self.has_reported_error = true;
                return Some(Notice::Skipped(error));
            }
        };
        let is_first_poll = self.position.is_none();
        let position = self.position.get_or_insert_default();
        let (record, file) = found?;
        let file_name = text::decode(path.file_name().unwrap_or_default().as_encoded_bytes());
        let ring_name = if is_directory { None } else { Some(&*file_name) };
        let new = record.advance(&file, position, ring_name, has_read);
        if new.rings == 0 {
            return None;
        }
        let remark = if is_first_poll { Remark::EvictedEarlier(new) } else { Remark::Evicted(new) };
        Some(Notice::Remark(path.into(), remark))
    }
}
