//! Files that were let go for standing still. However many there are, few are looked at at a time.

use std::collections::VecDeque;
use std::fs::File;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use ringtap_core::extension::read_at;
use ringtap_core::file_id;
use ringtap_model::identity::FileId;
use rustix::fs::OFlags;

use crate::ring::open_file;

const EVERY: Duration = Duration::from_millis(100);
const AT_ONCE: usize = 100;

#[derive(Debug)]
pub(super) struct Resting {
    files: VecDeque<(FileId, PathBuf, Option<u64>)>,
    look_at: Instant,
}

pub(super) fn write_pos(file: &File) -> Option<u64> {
    read_at(file, 0).ok()
}

impl Resting {
    pub(super) fn new() -> Self {
        Self { files: VecDeque::new(), look_at: Instant::now() }
    }

    pub(super) fn add(&mut self, file: FileId, path: &Path, write_pos: Option<u64>) {
        self.files.retain(|(known, ..)| *known != file);
        self.files.push_back((file, path.into(), write_pos));
    }

    /// Gives those of the next few that have moved or gone.
    pub(super) fn wake(&mut self, now: Instant) -> Vec<FileId> {
        if now < self.look_at {
            return Vec::new();
        }
        self.look_at = now + EVERY;
        let is_still = |(id, path, before): &(FileId, PathBuf, _)| {
            open_file(path, OFlags::RDONLY, false).is_ok_and(|file| {
                file.metadata().is_ok_and(|now| file_id(&now) == *id) && write_pos(&file) == *before
            })
        };
        let turn = self.files.drain(..self.files.len().min(AT_ONCE));
        let (still, moved): (Vec<_>, Vec<_>) = turn.partition(is_still);
        self.files.extend(still);
        moved.into_iter().map(|(file, ..)| file).collect()
    }
}
