//! Reading a directory's eviction record, once or as it grows.

use std::fs::File;
use std::io::{self, ErrorKind};
use std::path::Path;

use ringtap_core::evictions::{Evictions, FILE_NAME, Position, Record};
use ringtap_model::text;
use rustix::fs::OFlags;

use crate::ring::open_file;
use crate::{Cause, Error, Notice, Remark};

/// What writers have evicted from `directory`, or `None` if they have evicted nothing.
pub fn evictions(directory: &Path) -> Result<Option<Evictions>, Error> {
    Ok(read(directory)?.map(|(record, _)| record.total()).filter(|total| total.rings > 0))
}

/// The directory that holds the file at `path`.
#[doc(hidden)]
pub fn parent(path: &Path) -> &Path {
    path.parent().filter(|parent| !parent.as_os_str().is_empty()).unwrap_or(Path::new("."))
}

fn read(directory: &Path) -> Result<Option<(Record, File)>, Error> {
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
    Ok(Some((record.map_err(|error| Error::new(&path, error))?, file)))
}

/// Follows the evictions from a directory, or those under one ring's name.
#[derive(Debug, Default)]
pub(crate) struct EvictionWatch {
    /// `None` before the first look.
    position: Option<Position>,
    has_reported_error: bool,
}

impl EvictionWatch {
    /// Returns what is new since the last look at `path`. `has_read` is asked about rings' ids.
    pub(crate) fn look(
        &mut self,
        path: &Path,
        is_directory: bool,
        has_read: impl Fn(u64) -> bool,
    ) -> Option<Notice> {
        let found = match read(if is_directory { path } else { parent(path) }) {
            Ok(found) => found,
            Err(error) => {
                let is_news = !std::mem::replace(&mut self.has_reported_error, true);
                return is_news.then_some(Notice::Skipped(error));
            }
        };
        let remark = if self.position.is_some() { Remark::Evicted } else { Remark::EvictedEarlier };
        let position = self.position.get_or_insert_default();
        let (record, file) = found?;
        let name = text::decode(path.file_name().unwrap_or_default().as_encoded_bytes());
        let name = (!is_directory).then_some(&*name);
        let new = record.advance(&file, position, name, has_read);
        (new.rings > 0).then(|| Notice::Remark(path.into(), remark(new)))
    }
}
