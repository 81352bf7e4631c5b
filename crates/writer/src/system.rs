//! Questions for the operating system that are safe to ask in a signal handler.

use std::io;
use std::os::fd::AsFd;

use rustix::fs::{self, Stat};
use rustix::process::{Resource, getrlimit};

/// A file's device and inode number. Finding them is async-signal-safe.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct Inode(u64, u64);

impl Inode {
    pub(crate) fn of(stat: &Stat) -> Self {
        Self(stat.st_dev, stat.st_ino)
    }

    pub(crate) fn of_file(file: impl AsFd) -> io::Result<Self> {
        Ok(Self::of(&fs::fstat(file)?))
    }
}

/// Past this limit, a write makes the kernel end the whole process with SIGXFSZ.
pub(crate) fn fits_file_size_limit(len: u64) -> bool {
    getrlimit(Resource::Fsize).current.is_none_or(|limit| len <= limit)
}
