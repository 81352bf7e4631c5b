//! The file locks through which the operating system shows who is alive.
//!
//! They are open-file-description locks. Unlike process ids they mean the same in every
//! container, and unlike POSIX locks they survive the closing of another descriptor.
#![allow(unsafe_code)]

use std::io;
use std::os::fd::{AsFd, AsRawFd};

use libc::c_int;

/// A role that only one holder can have at a time. The variant's number is the byte of the file
/// that is locked.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Lock {
    /// Held while the writer lives.
    Writer = 0,
    /// Held by the one reader that moves the cursor.
    Consumer = 1,
    /// Held briefly by whoever renames or removes the file, or updates an eviction record.
    Disposal = 2,
    /// Held by the one reader that forwards the spans, and moves their cursors.
    Forwarder = 3,
}

impl Lock {
    /// Takes the lock if it is free, and returns whether it did. It never waits. `file` must be
    /// open for writing.
    pub fn try_acquire(self, file: impl AsFd) -> io::Result<bool> {
        match self.fcntl(file, libc::F_OFD_SETLK, libc::F_WRLCK) {
            Ok(_) => Ok(true),
            Err(error) if matches!(error.raw_os_error(), Some(libc::EAGAIN | libc::EACCES)) => {
                Ok(false)
            }
            Err(error) => Err(error),
        }
    }

    /// Releases the lock at once, even if a child that has not yet called `exec` shares `file`.
    pub fn release(self, file: impl AsFd) -> io::Result<()> {
        self.fcntl(file, libc::F_OFD_SETLK, libc::F_UNLCK).map(drop)
    }

    /// Returns whether someone else holds the lock, without taking it.
    pub fn is_held(self, file: impl AsFd) -> io::Result<bool> {
        // Asking about a read lock ignores others' read locks, which need no write permission.
        Ok(self.fcntl(file, libc::F_OFD_GETLK, libc::F_RDLCK)? != libc::F_UNLCK)
    }

    fn fcntl(self, file: impl AsFd, command: c_int, kind: c_int) -> io::Result<c_int> {
        fcntl(file, command, kind, self as i64, 1).map(|lock| lock.l_type.into())
    }
}

/// Returns whether any process, this one included, has a POSIX lock on a part of `file`.
pub fn has_posix_lock(file: impl AsFd) -> io::Result<bool> {
    let found = fcntl(file, libc::F_OFD_GETLK, libc::F_WRLCK, 0, 0)?;
    // An open-file-description lock belongs to no process, so its process id is reported as -1.
    Ok(c_int::from(found.l_type) != libc::F_UNLCK && found.l_pid != -1)
}

/// Runs a lock command on `len` bytes at `start`. A `len` of 0 reaches to the end of the file and
/// beyond.
fn fcntl(
    file: impl AsFd,
    command: c_int,
    kind: c_int,
    start: i64,
    len: i64,
) -> io::Result<libc::flock> {
    let mut lock = libc::flock {
        l_type: kind as _,
        l_whence: libc::SEEK_SET as _,
        l_start: start,
        l_len: len,
        l_pid: 0,
    };
    // SAFETY: the descriptor is borrowed for the call, and both commands take a `flock`.
    match unsafe { libc::fcntl(file.as_fd().as_raw_fd(), command, &raw mut lock) } {
        -1 => Err(io::Error::last_os_error()),
        _ => Ok(lock),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn probing_takes_nothing_and_roles_are_independent() {
        let file = tempfile::NamedTempFile::new().unwrap();
        let (holder, other) = (file.reopen().unwrap(), file.reopen().unwrap());
        assert!(!Lock::Writer.is_held(&other).unwrap());
        assert!(Lock::Writer.try_acquire(&holder).unwrap());
        drop(file.reopen().unwrap());
        assert!(Lock::Writer.is_held(&other).unwrap());
        assert!(!Lock::Writer.try_acquire(&other).unwrap());
        assert!(Lock::Consumer.try_acquire(&other).unwrap());
        Lock::Writer.release(&holder).unwrap();
        assert!(!Lock::Writer.is_held(&other).unwrap());
    }
}
