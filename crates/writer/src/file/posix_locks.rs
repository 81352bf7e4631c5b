//! Inspects a file that the host program may be using, without releasing the host's POSIX locks.
//!
//! Closing any descriptor of a file releases all of the process's POSIX locks on that file, such as
//! SQLite's. So if a file has such a lock, its descriptor is never closed. The file is remembered,
//! so that it is not opened again.

use std::fs::File;
use std::io;
use std::sync::Mutex;

use ringtap_core::extension::Extension;
use ringtap_core::{dead_ring, lock};

use crate::system::Inode;

/// The files whose descriptors were left open. Only `try_lock` is used, because a fork may leave
/// the mutex held forever.
static KEPT_OPEN: Mutex<Vec<Inode>> = Mutex::new(Vec::new());

/// Returns `file` and its extension if the file is a complete ringtap ring. Otherwise returns
/// `None`, and closes the file unless it has a POSIX lock.
///
/// The box keeps copies of the extension out of the callers' frames, because a host's stack may be small.
#[inline(never)]
pub(super) fn recognize_ring(file: File) -> io::Result<Option<(File, Box<Extension>)>> {
    match dead_ring::recognize(&file) {
        Ok(Some(extension)) => Ok(Some((file, Box::new(extension)))),
        other => {
            close_unless_locked(file);
            other.map(|_| None)
        }
    }
}

/// Returns whether [`recognize_ring`] has left this file open, because it is not a ring and has a
/// POSIX lock.
pub(super) fn is_kept_open(inode: Inode) -> bool {
    KEPT_OPEN.try_lock().is_ok_and(|kept_open| kept_open.contains(&inode))
}

fn close_unless_locked(file: File) {
    if lock::has_posix_lock(&file).unwrap_or(false) {
        if let Ok(mut kept_open) = KEPT_OPEN.try_lock()
            && let Ok(inode) = Inode::of_file(&file)
        {
            kept_open.push(inode);
        }
        std::mem::forget(file);
    }
}
