//! A ring whose writer is gone, and removing it so that the loss is counted.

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
use super::{foreign, record};
use crate::Error;
use crate::error::During;
use crate::system::fits_file_size_limit;

const OVERLAYFS: u32 = 0x794c_7630;

/// Why a ring is being removed.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Reason {
    Budget,
    /// A later run takes its name. That is counted only if it loses something.
    Restart,
}

/// A ring of ours that has no live writer.
pub(super) struct DeadRing<'a> {
    directory: &'a Directory,
    name: OsString,
    file: File,
    pub(super) extension: Extension,
    pub(super) writer: WriterState,
}

impl<'a> DeadRing<'a> {
    /// Returns `None` if the name is free, and an error if anything else has it.
    pub(super) fn find(directory: &'a Directory, name: &OsStr) -> Result<Option<Self>, Error> {
        const READING: &str = "read what has this name";
        let path = directory.path_of(name);
        let opened = match directory.stat(name) {
            Ok(stat) if file_type(&stat) != FileType::RegularFile => {
                return Err(Error::NotOurs { path });
            }
            result => result.and_then(|_| directory.open_file(name, OFlags::RDWR)),
        };
        let file = match opened {
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(None),
            result => result.during("open what has this name", &path)?,
        };
        let Some((file, extension)) = foreign::recognize(file).during(READING, &path)? else {
            return Err(Error::NotOurs { path });
        };
        match WriterState::of(&file, &extension).during(READING, &path)? {
            WriterState::Alive => Err(Error::InUse { path }),
            writer => Ok(Some(Self { directory, name: name.into(), file, extension, writer })),
        }
    }

    pub(super) fn summary(&self) -> Result<DeadRingSummary, Error> {
        DeadRingSummary::of(&self.file, &self.extension, self.writer)
            .during("read the old ring", self.directory.path_of(&self.name))
    }

    /// Gives back the pages that it never used, and returns the bytes that it still takes.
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

    /// Once this has returned true, the name means this file until we rename or remove it.
    pub(super) fn lock_for_disposal(&self) -> bool {
        Lock::Disposal.try_acquire(&self.file).unwrap_or(false)
            && self.directory.still_names(&self.name, &self.file)
    }

    /// Removes a ring that is locked for disposal, and adds it to the eviction record.
    pub(super) fn remove(self, reason: Reason) -> Result<(), Error> {
        // With this lock, no consumer can take rows between the count and the removal.
        let has_consumer = !Lock::Consumer.try_acquire(&self.file).unwrap_or(true);
        let mut loss = self.summary()?.loss;
        if has_consumer {
            loss.rows_left_to_consumer = loss.missed_rows();
            (loss.rows, loss.dropped_rows) = (0, 0);
        }
        let directory = self.directory;
        directory
            .remove(&self.name)
            .during("remove the old ring", directory.path_of(&self.name))?;
        if !has_consumer && self.file.metadata().is_ok_and(|metadata| metadata.nlink() == 0) {
            // A reader that opened it just now must not deliver rows that are counted as lost.
            let evicted = self.extension.control_offset() + offset_of!(Control, evicted) as u64;
            if fits_file_size_limit(self.extension.file_len()) {
                let _ = self.file.write_all_at(&1u64.to_le_bytes(), evicted);
            }
        }
        let identity = self.extension.identity.clone();
        // Closing frees the ring's pages, and on a full file system the record needs one of them.
        drop(self);
        let mut nothing_else = Evictions::default();
        nothing_else.rings = 1;
        if reason == Reason::Budget || loss != nothing_else {
            record::add(directory, &identity, &loss);
        }
        Ok(())
    }
}

impl Drop for DeadRing<'_> {
    fn drop(&mut self) {
        // Closing would not be enough if another thread has forked meanwhile.
        let _ = Lock::Consumer.release(&self.file);
        let _ = Lock::Disposal.release(&self.file);
    }
}
