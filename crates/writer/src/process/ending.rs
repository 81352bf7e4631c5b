//! Records in a ring how its process ended. An open ring is written through its mapping, and a
//! closed ring is reopened by its path.
//!
//! Everything here is async-signal-safe, except for [`Location::new`] and
//! [`Location::free_unused_pages`].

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

/// What is needed to find a ring's file again. The writer keeps no descriptor, because the host
/// program might close or reuse it.
#[derive(Debug, Clone)]
pub(crate) struct Location {
    path: Arc<CStr>,
    inode: Inode,
    extension: Arc<Extension>,
    generation: Generation,
}

impl Location {
    pub(crate) fn new(path: &Path, file: &File, extension: Arc<Extension>) -> io::Result<Self> {
        // Store an absolute path, because the process may change its working directory.
        let path = std::path::absolute(path).unwrap_or_else(|_| path.into());
        let path = CString::new(path.into_os_string().into_vec())?.into();
        Ok(Self {
            path,
            inode: Inode::of_file(file)?,
            extension,
            generation: Generation::current(),
        })
    }

    /// Returns whether this process created the ring. It checks the process id as well as the
    /// generation, because a raw `clone` runs no fork handler.
    pub(super) fn is_own(&self) -> bool {
        !self.generation.is_inherited() && self.extension.identity.pid == std::process::id()
    }

    /// Sets the file's modification time to now. Stores through a mapping don't update that time.
    pub(super) fn update_modified_time(&self) {
        if let Some(file) = self.open() {
            let _ = file.set_modified(SystemTime::now());
        }
    }

    pub(super) fn free_unused_pages(&self) {
        if let Some(file) = self.open() {
            let _ = dead_ring::free_unused_pages(&file, &self.extension);
        }
    }

    /// Opens the ring's file. Returns `None` if the path no longer leads to this ring.
    fn open(&self) -> Option<File> {
        if Inode::of(&rustix::fs::lstat(&*self.path).ok()?) != self.inode {
            return None;
        }
        let flags = OFlags::RDWR | OFlags::NOFOLLOW | OFlags::NONBLOCK | OFlags::CLOEXEC;
        let file = File::from(rustix::fs::open(&*self.path, flags, Mode::empty()).ok()?);
        // Inode numbers are reused, so check the ring's id too. It is the identity's first word.
        let ring_id: u64 = read_at(&file, self.extension.control_offset() + Control::LEN).ok()?;
        let is_same =
            Inode::of_file(&file).ok()? == self.inode && ring_id == self.extension.identity.ring_id;
        is_same.then_some(file)
    }
}

/// Writes the exit code, the end time and the exception into one ring.
pub(super) struct EndingWriter<'a> {
    extension: &'a Extension,
    access: Access<'a>,
}

enum Access<'a> {
    Mapping(&'a Mapping),
    File(File),
}

impl<'a> EndingWriter<'a> {
    pub(super) fn mapped(location: &'a Location, mapping: &'a Mapping) -> Self {
        Self { extension: &location.extension, access: Access::Mapping(mapping) }
    }

    /// Reopens a closed ring. Returns `None` if the ring belongs to another process, or if it has
    /// been renamed or removed.
    pub(super) fn reopened(location: &'a Location) -> Option<Self> {
        let extension = &*location.extension;
        let may_write = location.is_own() && fits_file_size_limit(extension.file_len());
        if !may_write {
            return None;
        }
        let file = location.open()?;
        Some(Self { extension, access: Access::File(file) })
    }

    /// Marks the ring as having ended cleanly. If `exit_word` is 0, the exit code is not changed.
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

    /// Replaces the exception's text. An empty text means that there is no exception.
    pub(super) fn write_exception(&self, text: &str) {
        let Some(section) = self.extension.section(Section::EXCEPTION) else { return };
        let text = &text[..text.floor_char_boundary(MAX_EXCEPTION_LEN)];
        let time_offset =
            self.extension.control_offset() + offset_of!(Control, exception_at) as u64;
        // A program that records its exception again as it exits still failed at the first time.
        if text.is_empty() || self.read_word(time_offset) == 0 {
            let time = if text.is_empty() { 0 } else { unix_ns(SystemTime::now()) };
            self.write(time_offset, &time.to_le_bytes());
        }
        self.write(section.offset + WORD, text.as_bytes());
        self.write(section.offset, &text.len().to_le_bytes());
    }

    fn read_word(&self, offset: u64) -> u64 {
        match &self.access {
            // Relaxed: only this process stores the word, and it guards no other data.
            Access::Mapping(mapping) => {
                let word = mapping.words_at(offset, WORD).and_then(<[_]>::first);
                word.map_or(0, |word| word.load(Ordering::Relaxed))
            }
            Access::File(file) => read_at(file, offset).unwrap_or(0),
        }
    }

    fn write(&self, offset: u64, bytes: &[u8]) {
        match &self.access {
            Access::Mapping(mapping) => {
                let len = (bytes.len() as u64).next_multiple_of(WORD);
                // Release: pairs with the system call in which a reader reads these words, and
                // makes the earlier writes visible.
                fence(Ordering::Release);
                store_bytes(mapping.words_at(offset, len).unwrap_or_default(), bytes);
            }
            // A process that is ending has nobody to report a failure to.
            Access::File(file) => drop(file.write_all_at(bytes, offset)),
        }
    }
}
