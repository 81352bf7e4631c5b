//! One open, validated file.

use std::fs::{File, FileType};
use std::io;
use std::os::unix::fs::FileTypeExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use ringtap_core::Layout;
use ringtap_core::atomic::AtomicU64;
use ringtap_core::ending::{Ending, SnapshotInfo};
use ringtap_core::extension::Extension;
use ringtap_core::header::HEADER_LEN;
use ringtap_core::liveness::WriterState;
use ringtap_core::mapping::Mapping;
use ringtap_core::shared::SharedRing;
use ringtap_model::identity::Identity;
use rustix::fs::{Mode, OFlags};

use crate::detect::{FileFormat, detect};
use crate::guard::Guarded;
use crate::{Cause, Error, ReadOptions, native, nixl};

/// A ring or a copy of one, recognised and checked. Nothing here changes the file.
#[derive(Debug)]
pub struct Ring {
    pub(crate) path: PathBuf,
    pub(crate) file: File,
    pub(crate) format: FileFormat,
    pub(crate) options: ReadOptions,
    /// The whole of a ring of ours, and the header alone of NIXL's.
    pub(crate) memory: Guarded,
    /// Only in a ring of ours. Touch it only within `memory.run`.
    pub(crate) shared: Option<SharedRing>,
}

/// How a part of the file is read.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Via {
    /// In place, which shows a live writer's stores and allows our own.
    Mapping,
    /// From a private copy, which leaves the file's holes alone.
    Copy,
}

impl Via {
    /// A dead ring may have holes, which loads through the mapping would fill.
    pub(crate) fn suiting(writer: WriterState) -> Self {
        if writer == WriterState::Alive { Self::Mapping } else { Self::Copy }
    }
}

impl Ring {
    pub(crate) fn from_file(
        path: &Path,
        file: File,
        options: &ReadOptions,
        writable: bool,
    ) -> Result<Self, Cause> {
        let format = detect(&file, options)?;
        let len = format.extension.as_ref().map_or(HEADER_LEN, |extension| extension.file_len());
        let map = if writable { Mapping::read_write } else { Mapping::read_only };
        let mapping = Arc::new(map(&file, len)?);
        let shared = match &format.extension {
            Some(extension) => Some(SharedRing::new(&mapping, extension).ok_or(Cause::Changed)?),
            None => None,
        };
        Ok(Self {
            path: path.into(),
            file,
            format,
            options: *options,
            memory: Guarded::new(mapping),
            shared,
        })
    }

    /// The path that it was opened by.
    pub fn path(&self) -> &Path {
        &self.path
    }

    /// How its slots are laid out. [`Layout::version`] gives the version.
    pub fn layout(&self) -> Layout {
        self.format.layout
    }

    /// Its number of slots. It holds one event fewer.
    pub fn capacity(&self) -> u64 {
        self.format.capacity
    }

    /// Who writes it. NIXL's rings don't say.
    pub fn identity(&self) -> Option<&Identity> {
        self.format.extension.as_ref().map(|extension| &extension.identity)
    }

    /// Whether its writer lives, as of now.
    pub fn writer_state(&self) -> Result<WriterState, Error> {
        match &self.format.extension {
            Some(extension) => WriterState::of(&self.file, extension)
                .map_err(|error| self.error(Cause::from_read(error))),
            None => Ok(WriterState::Unknown),
        }
    }

    /// How its process ended, as far as the file says. NIXL's rings say nothing.
    pub fn ending(&self) -> Result<Ending, Error> {
        let Some(extension) = &self.format.extension else { return Ok(Ending::default()) };
        Ending::read(&self.file, extension, self.writer_state()?)
            .map_err(|error| self.error(Cause::from_read(error)))
    }

    /// When it was copied and what its writer was doing then, if [`snapshot`](Self::snapshot)
    /// made it from a ring of ours.
    pub fn snapshot_info(&self) -> Result<Option<SnapshotInfo>, Error> {
        let Some(extension) = &self.format.extension else { return Ok(None) };
        SnapshotInfo::read(&self.file, extension)
            .map_err(|error| self.error(Cause::from_read(error)))
    }

    /// Writes a consistent copy into the empty file `out`, however busy the writer is.
    ///
    /// Slots that the writer overwrites before they can be copied count as lost in the copy.
    pub fn snapshot(&self, out: &File) -> Result<(), Error> {
        let result = match (&self.shared, &self.format.extension) {
            (Some(shared), Some(extension)) => {
                let writer = self.writer_state()?;
                // A copy of a copy keeps what the first one saw.
                let info = self.snapshot_info()?.unwrap_or_else(|| SnapshotInfo::now(writer));
                let start = Extension::offset(extension.capacity());
                self.read_words(
                    Via::suiting(writer),
                    start,
                    extension.file_len() - start,
                    |words| {
                        let alive = writer == WriterState::Alive;
                        native::snapshot(shared, extension, words, alive, info, out)
                    },
                )
                .and_then(|written| Ok(written?))
            }
            _ => nixl::snapshot(self, out),
        };
        result.map_err(|cause| self.error(cause))
    }

    /// Passes `len` bytes at `offset` to `read`, which may also touch the ring's claimed slots.
    pub(crate) fn read_words<T>(
        &self,
        via: Via,
        offset: u64,
        len: u64,
        read: impl FnOnce(&[AtomicU64]) -> T,
    ) -> Result<T, Cause> {
        if via == Via::Mapping {
            return self.memory.run(|all| read(all.words_at(offset, len).unwrap_or_default()));
        }
        let copy = Mapping::copy_of(&self.file, offset, len).map_err(Cause::from_read)?;
        self.memory.run(|_| read(copy.words()))
    }

    pub(crate) fn error(&self, cause: impl Into<Cause>) -> Error {
        Error::new(&self.path, cause)
    }
}

/// Opens a regular file, or a pipe if that will do. It never blocks, and never opens a device.
pub(crate) fn open_file(path: &Path, access: OFlags, pipe_will_do: bool) -> Result<File, Cause> {
    let check = |kind: FileType| match kind.is_file() || (kind.is_fifo() && pipe_will_do) {
        true => Ok(()),
        false => Err(Cause::NotAFile(describe(kind))),
    };
    check(path.metadata()?.file_type())?;
    let flags = access | OFlags::NONBLOCK | OFlags::NOCTTY | OFlags::CLOEXEC;
    let file = File::from(rustix::fs::open(path, flags, Mode::empty()).map_err(io::Error::from)?);
    check(file.metadata()?.file_type())?;
    rustix::fs::fcntl_setfl(&file, OFlags::empty()).map_err(io::Error::from)?;
    Ok(file)
}

pub(crate) fn describe(kind: FileType) -> &'static str {
    match kind {
        _ if kind.is_dir() => "a directory",
        _ if kind.is_fifo() => "a FIFO",
        _ if kind.is_socket() => "a socket",
        _ if kind.is_symlink() => "a link",
        _ => "a device",
    }
}
