//! Holding the writer's lock without a descriptor, which the host might close or reuse.
//!
//! An open-file-description lock lasts as long as any mapping of that description. So one page is
//! mapped and never touched, kept from forked children, and the descriptor is closed.

use std::fs::File;
use std::io;
use std::sync::Mutex;

use ringtap_core::lock::Lock;
use ringtap_core::mapping::Mapping;
use ringtap_core::sparse::PAGE;

use super::{Generation, hold_off_forks};
use crate::system::Inode;

/// Far above the numbers that a program expects to be free, and below the usual limit of 1,024.
const LOWEST_KEPT_DESCRIPTOR: i32 = 512;

/// Shows readers that the writer is alive, until it is dropped or the process ends.
#[derive(Debug)]
pub(crate) struct WriterLock {
    page: Option<Mapping>,
    /// Only where a mapping does not keep the lock, as on overlayfs.
    descriptor: Mutex<Option<(File, Inode)>>,
    owner: (Generation, u32),
}

impl WriterLock {
    /// Locks `file`. Each call of `reopen` must give a new description of it, without allocating.
    pub(crate) fn acquire(file: &File, reopen: impl Fn() -> io::Result<File>) -> io::Result<Self> {
        // A child forked now would share the description, and keep the lock after our death.
        let _no_forks = hold_off_forks();
        let open_and_lock = || {
            let locked = reopen()?;
            match Lock::Writer.try_acquire(&locked)? {
                true => Ok(locked),
                false => Err(io::Error::from(io::ErrorKind::WouldBlock)),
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

    /// Closes the descriptor, if there is one and its number still stands for the ring.
    pub(crate) fn close_descriptor(&self) {
        let taken = self.descriptor.try_lock().ok().and_then(|mut kept| kept.take());
        if let Some((file, inode)) = taken
            && Inode::of_file(&file).ok() != Some(inode)
        {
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
