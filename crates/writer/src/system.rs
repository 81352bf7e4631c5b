//! Queries of the operating system that are safe to make in a signal handler.

use std::io;
use std::os::fd::AsFd;

use rustix::fs::{self, Stat};
use rustix::process::{Resource, getrlimit};

/// A file's device and inode number. Looking them up is async-signal-safe.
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

/// Returns whether a file of `len` bytes is within `RLIMIT_FSIZE`. A write beyond that limit makes
/// Linux end the whole process with SIGXFSZ.
pub(crate) fn fits_file_size_limit(len: u64) -> bool {
    len <= file_size_limit()
}

pub(crate) fn file_size_limit() -> u64 {
    getrlimit(Resource::Fsize).current.unwrap_or(u64::MAX)
}
