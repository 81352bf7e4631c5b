//! Writing a process's end into a ring: through its mapping, or by its path once it is closed.
//!
//! All of it but [`Location::new`] and [`Location::free_unused_pages`] is async-signal-safe.

use std::ffi::{CStr, CString};
use std::fs::File;
use std::io;
use std::mem::offset_of;
use std::os::unix::ffi::OsStringExt;
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{Ordering, fence};
use std::time::SystemTime;

use ringtap_core::control::Control;
use ringtap_core::dead_ring;
use ringtap_core::ending::MAX_EXCEPTION_LEN;
use ringtap_core::extension::{Extension, Section, read_at};
use ringtap_core::mapping::{Mapping, WORD, store_bytes};
use ringtap_model::time::unix_ns;
use rustix::fs::{Mode, OFlags};

use super::Generation;
use crate::system::{Inode, fits_file_size_limit};

/// Where a ring's file is. The writer keeps no descriptor, since the host might close or reuse it.
#[derive(Debug, Clone)]
pub(crate) struct Location {
    path: Arc<CStr>,
    inode: Inode,
    extension: Arc<Extension>,
    generation: Generation,
}

impl Location {
    pub(crate) fn new(path: &Path, file: &File, extension: Arc<Extension>) -> io::Result<Self> {
        // The process may change its working directory.
        let path = std::path::absolute(path).unwrap_or_else(|_| path.into());
        let path = CString::new(path.into_os_string().into_vec())?.into();
        Ok(Self {
            path,
            inode: Inode::of_file(file)?,
            extension,
            generation: Generation::current(),
        })
    }

    /// Whether this process made the ring. A raw `clone` runs no fork handler, so the id counts too.
    pub(super) fn is_own(&self) -> bool {
        !self.generation.is_inherited() && self.extension.identity.pid == std::process::id()
    }

    /// Sets the file's time, which stores through a mapping leave alone.
    pub(super) fn touch(&self) {
        if let Some(file) = self.open() {
            let _ = file.set_modified(SystemTime::now());
        }
    }

    pub(super) fn free_unused_pages(&self) {
        if let Some(file) = self.open() {
            let _ = dead_ring::free_unused_pages(&file, &self.extension);
        }
    }

    /// Returns `None` if the path no longer leads to this ring.
    fn open(&self) -> Option<File> {
        if Inode::of(&rustix::fs::lstat(&*self.path).ok()?) != self.inode {
            return None;
        }
        let flags = OFlags::RDWR | OFlags::NOFOLLOW | OFlags::NONBLOCK | OFlags::CLOEXEC;
        let file = File::from(rustix::fs::open(&*self.path, flags, Mode::empty()).ok()?);
        // An inode's number can be used again, and the identity starts with the ring's id.
        let ring_id: u64 = read_at(&file, self.extension.control_offset() + Control::LEN).ok()?;
        let is_same =
            Inode::of_file(&file).ok()? == self.inode && ring_id == self.extension.identity.ring_id;
        is_same.then_some(file)
    }
}

/// A ring into which an end can be written.
pub(super) struct Target<'a> {
    extension: &'a Extension,
    access: Access<'a>,
}

enum Access<'a> {
    Mapping(&'a Mapping),
    File(File),
}

impl<'a> Target<'a> {
    pub(super) fn mapped(location: &'a Location, mapping: &'a Mapping) -> Self {
        Self { extension: &location.extension, access: Access::Mapping(mapping) }
    }

    /// Returns `None` if the ring is another process's, or has been renamed or removed.
    pub(super) fn reopened(location: &'a Location) -> Option<Self> {
        let extension = &*location.extension;
        let may_write = location.is_own() && fits_file_size_limit(extension.file_len());
        let file = may_write.then(|| location.open())??;
        Some(Self { extension, access: Access::File(file) })
    }

    /// Marks a clean end. An `exit_word` of 0 leaves the exit code as it is.
    pub(super) fn write_end(&self, exit_word: u64) {
        let write = |offset: usize, word: u64| {
            self.write(self.extension.control_offset() + offset as u64, &word.to_le_bytes());
        };
        if exit_word != 0 {
            write(offset_of!(Control, exit_code), exit_word);
        }
        write(offset_of!(Control, ended_at), unix_ns(SystemTime::now()));
        write(offset_of!(Control, ended), 1);
    }

    /// Replaces the exception's text. An empty text stands for no exception.
    pub(super) fn write_exception(&self, text: &str) {
        let Some(section) = self.extension.section(Section::EXCEPTION) else { return };
        let text = &text[..text.floor_char_boundary(MAX_EXCEPTION_LEN)];
        self.write(section.offset + WORD, text.as_bytes());
        self.write(section.offset, &text.len().to_le_bytes());
    }

    fn write(&self, offset: u64, bytes: &[u8]) {
        match &self.access {
            Access::Mapping(mapping) => {
                let len = (bytes.len() as u64).next_multiple_of(WORD);
                // Release: pairs with a reader's system call that reads these words, and shows
                // what was written before them.
                fence(Ordering::Release);
                store_bytes(mapping.words_at(offset, len).unwrap_or_default(), bytes);
            }
            // A process that is ending has nobody to report a failure to.
            Access::File(file) => drop(file.write_all_at(bytes, offset)),
        }
    }
}
