use std::path::Path;

use crate::Notice;

/// Receives what a person may want to know while files are read. A closure that takes a [`Notice`]
/// is an observer.
pub trait Observer {
    /// Receives something that does not stop the reading, such as a file that was skipped.
    fn notice(&mut self, notice: Notice);

    /// Receives how far the reading of one file has got. By default it is ignored.
    fn progress(&mut self, path: &Path, progress: Progress) {
        let _ = (path, progress);
    }
}

impl<F: FnMut(Notice)> Observer for F {
    fn notice(&mut self, notice: Notice) {
        self(notice);
    }
}

/// How far one step in the reading of a file has got.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum Progress {
    /// This many bytes have been copied out of a compressed file or a pipe.
    Unpacked(u64),
    /// Some of a ring's rows have been read.
    Rows {
        /// How many have been read.
        done: u64,
        /// About how many there are.
        total: u64,
    },
    /// The step has ended, whether or not it succeeded.
    Finished,
}

/// Runs `open`, and tells `observer` of the bytes that it unpacks.
pub(crate) fn with_progress<T>(
    path: &Path,
    observer: &mut dyn Observer,
    open: impl FnOnce(&mut dyn FnMut(u64)) -> T,
) -> T {
    let opened = open(&mut |bytes| observer.progress(path, Progress::Unpacked(bytes)));
    observer.progress(path, Progress::Finished);
    opened
}
