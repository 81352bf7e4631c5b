//! Looking into a file that may be the host's own.
//!
//! Closing any descriptor of a file releases all of the process's POSIX locks on it, such as those
//! of SQLite. So a file that has such a lock is never closed, and is not opened again.

use std::fs::File;
use std::io;
use std::sync::Mutex;

use ringtap_core::extension::Extension;
use ringtap_core::{dead_ring, lock};

use crate::system::Inode;

/// It is only ever tried, because a fork may leave it held.
static SPARED: Mutex<Vec<Inode>> = Mutex::new(Vec::new());

/// Returns `file` with its extension if it is a whole ring of ours.
pub(super) fn recognize(file: File) -> io::Result<Option<(File, Extension)>> {
    match dead_ring::recognize(&file) {
        Ok(Some(extension)) => Ok(Some((file, extension))),
        other => {
            close_unless_locked(file);
            other.map(|_| None)
        }
    }
}

/// Whether an earlier look found that this file is not a ring, and has a POSIX lock.
pub(super) fn is_spared(inode: Inode) -> bool {
    SPARED.try_lock().is_ok_and(|spared| spared.contains(&inode))
}

fn close_unless_locked(file: File) {
    if lock::has_posix_lock(&file).unwrap_or(false) {
        if let Ok(mut spared) = SPARED.try_lock() {
            spared.extend(Inode::of_file(&file));
        }
        std::mem::forget(file);
    }
}
