//! Inspects, shrinks and removes a ring whose writer is gone. A removal counts what is lost.

use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::io::{self, ErrorKind};
use std::mem::offset_of;
use std::os::unix::fs::{FileExt, MetadataExt};

use ringtap_core::control::Control;
use ringtap_core::dead_ring::{self, DeadRingSummary};
use ringtap_core::evictions::Evictions;
use ringtap_core::extension::Extension;
use ringtap_core::liveness::WriterState;
use ringtap_core::lock::Lock;
use rustix::fs::{FileType, OFlags};

use super::directory::{Directory, file_type};
use super::{eviction_record, posix_locks};
use crate::Error;
use crate::error::IoContext;
use crate::system::fits_file_size_limit;

const OVERLAYFS: u32 = 0x794c_7630;

/// Why a ring is being removed.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum RemovalReason {
    /// A new ring needs the space.
    Budget,
    /// A later run is taking the ring's name. This removal is counted only if the run had failed or
    /// data is lost.
    Restart,
}

/// A ringtap ring that has no live writer.
pub(super) struct DeadRing<'a> {
    directory: &'a Directory,
    name: OsString,
    file: File,
    pub(super) extension: Box<Extension>,
    pub(super) writer: WriterState,
}

impl<'a> DeadRing<'a> {
    /// Opens the dead ring with this name. Returns `None` if the name is free, and an error if
    /// anything other than a dead ring has it.
    pub(super) fn find(directory: &'a Directory, name: &OsStr) -> Result<Option<Self>, Error> {
        const READING: &str = "read the existing file";
        let path = directory.path_of(name);
        let opened = match directory.stat(name) {
            Ok(stat) if file_type(&stat) != FileType::RegularFile => {
                return Err(Error::NotOurs { path });
            }
            result => result.and_then(|_| directory.open_file(name, OFlags::RDWR)),
        };
        let file = match opened {
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(None),
            result => result.io_context("open the existing file", &path)?,
        };
        let Some((file, extension)) =
            posix_locks::recognize_ring(file).io_context(READING, &path)?
        else {
            return Err(Error::NotOurs { path });
        };
        match WriterState::of(&file, &extension).io_context(READING, &path)? {
            WriterState::Alive => Err(Error::InUse { path }),
            writer => Ok(Some(Self { directory, name: name.into(), file, extension, writer })),
        }
    }

    pub(super) fn summary(&self) -> Result<DeadRingSummary, Error> {
        DeadRingSummary::of(&self.file, &self.extension, self.writer)
            .io_context("read the old ring", self.directory.path_of(&self.name))
    }

    /// Returns whether the ring has already released pages.
    pub(super) fn has_shrunk(&self) -> bool {
        dead_ring::has_freed_pages(&self.file, &self.extension).unwrap_or(false)
    }

    /// Releases the pages that the ring never used, and returns the bytes that it still uses.
    pub(super) fn shrink(&self) -> io::Result<u64> {
        // On overlayfs, a live writer looks crashed if its host has closed its descriptor.
        let may_be_live = self.writer != WriterState::Exited
            && rustix::fs::fstatfs(&self.file)?.f_type as u32 == OVERLAYFS;
        if !may_be_live {
            // Some file systems can't do this, and then the ring keeps its size.
            let _ = dead_ring::free_unused_pages(&self.file, &self.extension);
        }
        Ok(super::directory::used_bytes(&rustix::fs::fstat(&self.file)?))
    }

    /// Tries to take the lock for renaming or removing the ring. If this returns `true`, the name
    /// refers to this file until the caller renames or removes it.
    pub(super) fn lock_for_disposal(&self) -> bool {
        Lock::Disposal.try_acquire(&self.file).unwrap_or(false)
            && self.directory.still_names(&self.name, &self.file)
    }

    /// Removes a ring that is locked for disposal, and adds it to the eviction record.
    pub(super) fn remove(self, reason: RemovalReason) -> Result<(), Error> {
        // With this lock, no consumer can take rows between the count and the removal.
        let has_consumer = !Lock::Consumer.try_acquire(&self.file).unwrap_or(true);
        let mut loss = self.summary()?.loss;
        if has_consumer {
            loss.rows_left_to_consumer = loss.missed_rows();
            loss.rows = 0;
            loss.dropped_rows = 0;
        }
        let directory = self.directory;
        directory
            .remove(&self.name)
            .io_context("remove the old ring", directory.path_of(&self.name))?;
        if !has_consumer && self.file.metadata().is_ok_and(|metadata| metadata.nlink() == 0) {
            // Mark the ring as evicted. A reader that has just opened it must not deliver rows that
            // are counted as lost.
            let evicted = self.extension.control_offset() + offset_of!(Control, evicted) as u64;
            if fits_file_size_limit(self.extension.file_len()) {
                let _ = self.file.write_all_at(&1u64.to_le_bytes(), evicted);
            }
        }
        let identity = self.extension.identity.clone();
        // Closing the file frees the ring's pages. On a full file system, the eviction record needs
        // one of those pages.
        drop(self);
        let mut harmless_removal = Evictions::default();
        harmless_removal.rings = 1;
        if reason == RemovalReason::Budget || loss != harmless_removal {
            eviction_record::add(directory, &identity, &loss);
        }
        Ok(())
    }
}

impl Drop for DeadRing<'_> {
    fn drop(&mut self) {
        // Unlock explicitly. If another thread has forked, the child shares these locks, and
        // closing the file would not release them.
        let _ = Lock::Consumer.release(&self.file);
        let _ = Lock::Disposal.release(&self.file);
    }
}
