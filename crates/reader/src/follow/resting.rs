//! Tracks the files that were closed for being idle, and notices when one is written again.
//!
//! Only a few files are checked at a time, so the cost is bounded however many there are.

use std::collections::VecDeque;
use std::fs::File;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use ringtap_core::extension::read_at;
use ringtap_core::file_id;
use ringtap_model::identity::FileId;
use rustix::fs::OFlags;

use crate::ring::open_file;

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
    /// The header's `write_pos` from before the ring's last poll.
    write_pos: Option<u64>,
}

/// Reads `write_pos` from a ring's header. Returns `None` if the read fails.
pub(super) fn write_pos(file: &File) -> Option<u64> {
    read_at(file, 0).ok()
}

impl RestingFile {
    fn is_unchanged(&self) -> bool {
        let Ok(file) = open_file(&self.path, OFlags::RDONLY, false) else { return false };
        let is_same_file = file.metadata().is_ok_and(|metadata| file_id(&metadata) == self.id);
        is_same_file && write_pos(&file) == self.write_pos
    }
}

impl RestingFiles {
    pub(super) fn new() -> Self {
        Self { files: VecDeque::new(), check_at: Instant::now() }
    }

    pub(super) fn add(&mut self, id: FileId, path: &Path, write_pos: Option<u64>) {
        self.files.retain(|file| file.id != id);
        self.files.push_back(RestingFile { id, path: path.into(), write_pos });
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
