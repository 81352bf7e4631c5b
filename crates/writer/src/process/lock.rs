//! Holds the writer's lock without keeping a descriptor, which the host might close or reuse.
//!
//! An open-file-description lock lasts as long as any mapping of that description. So the writer
//! maps one page, and then closes the descriptor. The page is never accessed, and forked children
//! don't inherit it.

use std::fs::File;
use std::io;
use std::sync::Mutex;

use ringtap_core::lock::Lock;
use ringtap_core::mapping::Mapping;
use ringtap_core::sparse::PAGE;

use super::fork::{Generation, hold_off_forks};
use super::gate::Taking;
use crate::system::Inode;

/// The lowest number for a descriptor that has to be kept. It is far above the numbers that a
/// program expects to be free, and below the usual limit of 1,024.
const LOWEST_KEPT_DESCRIPTOR: i32 = 512;

/// The lock that tells readers that the writer is alive. It is held until it is dropped or the
/// process ends.
#[derive(Debug)]
pub(crate) struct WriterLock {
    page: Option<Mapping>,
    /// A descriptor is kept only where a mapping does not keep the lock, as on overlayfs.
    descriptor: Mutex<Option<(File, Inode)>>,
    /// The generation and the id of the process that took the lock.
    owner: (Generation, u32),
}

impl WriterLock {
    /// Locks `file`. Each call of `reopen` must return a new open file description of `file`,
    /// without allocating.
    pub(crate) fn acquire(file: &File, reopen: impl Fn() -> io::Result<File>) -> io::Result<Self> {
        // A child that was forked now would share the description, and would keep the lock after
        // this process had died.
        let _no_forks = hold_off_forks(Taking::RingLock);
        let open_and_lock = || {
            let locked = reopen()?;
            if Lock::Writer.try_acquire(&locked)? {
                Ok(locked)
            } else {
                Err(io::Error::from(io::ErrorKind::WouldBlock))
            }
        };
        let page = Mapping::read_only(&open_and_lock()?, PAGE)?;
        page.exclude_from_fork()?;
        let mut descriptor = None;
        if !Lock::Writer.is_held(file)? {
            let locked = open_and_lock()?;
            let moved = rustix::io::fcntl_dupfd_cloexec(&locked, LOWEST_KEPT_DESCRIPTOR);
            descriptor = Some((moved.map_or(locked, File::from), Inode::of_file(file)?));
        }
        let owner = (Generation::current(), std::process::id());
        Ok(Self { page: Some(page), descriptor: Mutex::new(descriptor), owner })
    }

    /// Closes the kept descriptor, if there is one and its number still refers to the ring.
    pub(crate) fn close_descriptor(&self) {
        let taken = self.descriptor.try_lock().ok().and_then(|mut kept| kept.take());
        if let Some((file, inode)) = taken
            && Inode::of_file(&file).ok() != Some(inode)
        {
            // The host has closed or reused this number. Otherwise, dropping the file closes
            // it.
            std::mem::forget(file);
        }
    }
}

impl Drop for WriterLock {
    fn drop(&mut self) {
        self.close_descriptor();
        let (generation, pid) = self.owner;
        if generation.is_inherited() || pid != std::process::id() {
            // A child does not have the page, and may have mapped something else at its address.
            std::mem::forget(self.page.take());
        }
    }
}
