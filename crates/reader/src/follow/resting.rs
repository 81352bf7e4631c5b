//! Tracks the files that were closed for being idle, and notices when one is written again.
//!
//! Only a few files are checked at a time, so the cost is bounded however many there are.

use std::collections::VecDeque;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use ringtap_core::extension::read_at;
use ringtap_core::file_id;
use ringtap_model::identity::FileId;
use rustix::fs::OFlags;

use crate::ring::open_file;
use crate::{ReadOptions, Ring};

const CHECK_INTERVAL: Duration = Duration::from_millis(100);
const FILES_PER_CHECK: usize = 100;

#[derive(Debug)]
pub(super) struct RestingFiles {
    /// The file that has waited longest for a check is first.
    files: VecDeque<RestingFile>,
    check_at: Instant,
}

#[derive(Debug)]
struct RestingFile {
    id: FileId,
    path: PathBuf,
    /// How far the ring had been written before its last poll.
    mark: Option<WriteMark>,
}

/// A number that changes when a row is written.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum WriteMark {
    /// The header's `write_pos`, which takes one read to check.
    Header(u64),
    /// The status's `write_mark`. Rows in lanes don't move `write_pos`.
    Lanes(u64),
}

impl WriteMark {
    /// Returns `None` if the ring can't be read.
    pub(super) fn of(ring: &Ring) -> Option<Self> {
        if ring.has_rows_in_lanes() {
            ring.status().ok().map(|status| Self::Lanes(status.write_mark))
        } else {
            read_at(&ring.file, 0).ok().map(Self::Header)
        }
    }
}

impl RestingFile {
    fn is_unchanged(&self) -> bool {
        let Ok(file) = open_file(&self.path, OFlags::RDONLY, false) else { return false };
        let is_same_file = file.metadata().is_ok_and(|metadata| file_id(&metadata) == self.id);
        let mark = if let Some(WriteMark::Lanes(_)) = self.mark {
            let ring = Ring::from_file(&self.path, file, &ReadOptions::new(), false);
            ring.ok().and_then(|ring| WriteMark::of(&ring))
        } else {
            read_at(&file, 0).ok().map(WriteMark::Header)
        };
        is_same_file && mark == self.mark
    }
}

impl RestingFiles {
    pub(super) fn new() -> Self {
        Self { files: VecDeque::new(), check_at: Instant::now() }
    }

    pub(super) fn add(&mut self, id: FileId, path: &Path, mark: Option<WriteMark>) {
        self.files.retain(|file| file.id != id);
        self.files.push_back(RestingFile { id, path: path.into(), mark });
    }

    /// Checks the next few files, if a check is due. Removes and returns those that have been
    /// written, replaced or deleted.
    pub(super) fn take_changed(&mut self, now: Instant) -> Vec<FileId> {
        if now < self.check_at {
            return Vec::new();
        }
        self.check_at = now + CHECK_INTERVAL;
        let due = self.files.drain(..self.files.len().min(FILES_PER_CHECK));
        let (unchanged, changed): (Vec<_>, Vec<_>) = due.partition(RestingFile::is_unchanged);
        self.files.extend(unchanged);
        changed.into_iter().map(|file| file.id).collect()
    }
}
