//! One open, validated file.

use std::fs::{File, FileType, Metadata};
use std::io;
use std::ops::Range;
use std::os::unix::fs::{FileExt, FileTypeExt};
use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};

use ringtap_core::Layout;
use ringtap_core::atomic::AtomicU64;
use ringtap_core::ending::{Ending, SnapshotInfo};
use ringtap_core::extension::{Extension, Section};
use ringtap_core::header::HEADER_LEN;
use ringtap_core::heap::{Image, reserved_len};
use ringtap_core::liveness::WriterState;
use ringtap_core::mapping::{Mapping, WORD};
use ringtap_core::shared::SharedRing;
use ringtap_core::spans::SpanLayout;
use ringtap_core::sparse;
use ringtap_model::identity::Identity;
use rustix::fs::{Mode, OFlags};

use crate::detect::{FileFormat, detect};
use crate::guard::GuardedMapping;
use crate::{Cause, Error, ReadOptions, native, nixl};

/// An open ring, or a copy of one, whose format has been detected and validated.
///
/// No method changes the file. To consume events, use a [`Reader`](crate::Reader).
#[derive(Debug)]
pub struct Ring {
    pub(crate) path: PathBuf,
    pub(crate) file: File,
    pub(crate) format: FileFormat,
    pub(crate) options: ReadOptions,
    /// Maps the whole file of a ringtap ring, but only the header of a NIXL ring.
    pub(crate) memory: GuardedMapping,
    /// Only a ringtap ring has this view of the mapping. Use it only within `memory.run`.
    pub(crate) shared: Option<SharedRing>,
    pub(crate) is_writable: bool,
    /// It is `None` if each read makes a copy of its own.
    pub(crate) heap_copy: Option<OnceLock<Mapping>>,
    pub(crate) membership: Option<crate::members::Membership>,
}

/// How a part of the file is read.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum ReadMethod {
    /// Through the mapping, which shows a live writer's stores and lets a consumer store too.
    Mapping,
    /// From a private copy, which does not allocate pages for the file's holes.
    Copy,
}

impl ReadMethod {
    /// Uses the mapping only while the writer is alive. A dead ring may have holes, and a load
    /// through the mapping would allocate their pages.
    pub(crate) fn for_writer(writer: WriterState) -> Self {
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
            memory: GuardedMapping::new(mapping),
            shared,
            is_writable: writable,
            heap_copy: None,
            membership: None,
        })
    }

    /// Returns the path by which the ring was opened.
    pub fn path(&self) -> &Path {
        &self.path
    }

    /// Returns what the file system says of the open file, whatever has since become of its path.
    #[doc(hidden)]
    pub fn metadata(&self) -> Result<Metadata, Error> {
        self.file.metadata().map_err(|error| self.error(error))
    }

    /// Returns the layout of the ring's slots. [`Layout::version`] returns the header's version.
    pub fn layout(&self) -> Layout {
        self.format.layout
    }

    /// Returns the number of slots. A ring holds at most `capacity - 1` events.
    pub fn capacity(&self) -> u64 {
        self.format.capacity
    }

    /// Returns the writer's identity, or `None` for a NIXL ring, which does not record one.
    pub fn identity(&self) -> Option<&Identity> {
        self.format.extension.as_ref().map(|extension| &extension.identity)
    }

    /// Returns the writer's current state. For a NIXL ring, the state is always unknown.
    pub fn writer_state(&self) -> Result<WriterState, Error> {
        match &self.format.extension {
            Some(extension) => WriterState::of(&self.file, extension)
                .map_err(|error| self.error(Cause::from_read(error))),
            None => Ok(WriterState::Unknown),
        }
    }

    /// Returns what the file records about how the writer's process ended. A NIXL ring records
    /// nothing, so the result is then the default.
    pub fn ending(&self) -> Result<Ending, Error> {
        let Some(extension) = &self.format.extension else { return Ok(Ending::default()) };
        Ending::read(&self.file, extension, self.writer_state()?)
            .map_err(|error| self.error(Cause::from_read(error)))
    }

    /// Does what [`ending`](Self::ending) does, but leaves out `left_open`, which is slow to count.
    #[doc(hidden)]
    pub fn ending_without_count(&self) -> Result<Ending, Error> {
        let Some(extension) = &self.format.extension else { return Ok(Ending::default()) };
        Ending::read_without_count(&self.file, extension, self.writer_state()?)
            .map_err(|error| self.error(Cause::from_read(error)))
    }

    /// Makes all later reads of a dead ring's heap share one copy. It suits a caller that reads several
    /// things, and then closes the ring.
    #[doc(hidden)]
    pub fn sharing_one_copy(self) -> Self {
        Self { heap_copy: Some(OnceLock::new()), ..self }
    }

    /// Returns when this copy was made, and the writer's state at that time.
    ///
    /// Returns `None` unless [`snapshot`](Self::snapshot) made this file from a ringtap ring.
    pub fn snapshot_info(&self) -> Result<Option<SnapshotInfo>, Error> {
        let Some(extension) = &self.format.extension else { return Ok(None) };
        SnapshotInfo::read(&self.file, extension)
            .map_err(|error| self.error(Cause::from_read(error)))
    }

    /// Writes a consistent copy into the empty file `out`, however busy the writer is.
    ///
    /// Slots that the writer overwrites before they can be copied count as lost in the copy. The
    /// copy is written out as it is made, so a larger ring takes no more memory.
    pub fn snapshot(&self, out: &File) -> Result<(), Error> {
        let result = match (&self.shared, &self.format.extension) {
            (Some(shared), Some(extension)) => {
                let writer = self.writer_state()?;
                // A snapshot of a snapshot keeps the original's time and writer state.
                let info = self.snapshot_info()?.unwrap_or_else(|| SnapshotInfo::now(writer));
                let start = Extension::offset(extension.capacity());
                let heap = extension.section(Section::HEAP);
                let len = heap.map_or(extension.file_len(), |heap| heap.offset) - start;
                let alive = writer == WriterState::Alive;
                self.read_words(ReadMethod::Mapping, start, len, |words| {
                    let copy_sections = || match ReadMethod::for_writer(writer) {
                        ReadMethod::Mapping => Ok(native::copy_words(words, out, start)?),
                        ReadMethod::Copy => self.copy_data(start..start + len, out),
                    };
                    native::snapshot(shared, extension, copy_sections, alive, info, out)
                })
                .and_then(|written| written)
                .and_then(|()| heap.map_or(Ok(()), |heap| self.snapshot_heap(heap, writer, out)))
            }
            _ => nixl::snapshot(self, out),
        };
        result.map_err(|cause| self.error(cause))
    }

    /// Copies the part of the heap that is in use, and leaves the rest as a hole.
    fn snapshot_heap(&self, heap: Section, writer: WriterState, out: &File) -> Result<(), Cause> {
        if writer != WriterState::Alive {
            let len = reserved_len(&self.file, heap).map_err(Cause::from_read)?;
            return self.copy_data(heap.offset..heap.offset + len, out);
        }
        let mut written = Ok(());
        let write = |start: usize, words: &[u64]| {
            if written.is_ok() {
                let offset = heap.offset + start as u64 * WORD;
                written = out.write_all_at(bytemuck::cast_slice(words), offset);
            }
        };
        self.read_heap_words(ReadMethod::Mapping, heap, |words| Image::stream(words, write))?;
        written?;
        let Some(spans) = self.section(Section::SPANS) else { return Ok(()) };
        // A span that was open in a lane may have finished into the shared log since that was copied.
        let copy_log_again = |words: &[AtomicU64]| {
            for part in SpanLayout::of(words).iter().flat_map(SpanLayout::finished_parts) {
                let offset = spans.offset + part.start as u64 * WORD;
                native::copy_words(&words[part], out, offset)?;
            }
            Ok(())
        };
        self.read_words(ReadMethod::Mapping, spans.offset, spans.len, copy_log_again)?
    }

    /// Copies these bytes to the same place in `out`. A damaged header can claim gigabytes, so holes
    /// are skipped.
    pub(crate) fn copy_data(&self, range: Range<u64>, out: &File) -> Result<(), Cause> {
        let mut written = Ok(());
        sparse::read_data(&self.file, range, |offset, bytes| {
            if written.is_ok() {
                written = out.write_all_at(bytes, offset);
            }
        })
        .map_err(Cause::from_read)?;
        Ok(written?)
    }

    /// Returns whether the file requires this feature of its readers.
    pub(crate) fn requires(&self, feature: u64) -> bool {
        self.format.extension.as_ref().is_some_and(|extension| extension.requires(feature))
    }

    /// Passes the `len` bytes at `offset` to `read`. The mapping is guarded meanwhile, so `read`
    /// may also access the ring's claimed slots.
    pub(crate) fn read_words<T>(
        &self,
        method: ReadMethod,
        offset: u64,
        len: u64,
        read: impl FnOnce(&[AtomicU64]) -> T,
    ) -> Result<T, Cause> {
        if method == ReadMethod::Mapping {
            return self.memory.run(|all| read(all.words_at(offset, len).unwrap_or_default()));
        }
        let copy = Mapping::copy_of(&self.file, offset, len).map_err(Cause::from_read)?;
        self.memory.run(|_| read(copy.words()))
    }

    pub(crate) fn error(&self, cause: impl Into<Cause>) -> Error {
        Error::new(&self.path, cause)
    }
}

/// Opens a regular file, or also a pipe if `allow_pipe`. It never blocks, and never opens a device.
pub(crate) fn open_file(path: &Path, access: OFlags, allow_pipe: bool) -> Result<File, Cause> {
    let check = |kind: FileType| {
        if kind.is_file() || (kind.is_fifo() && allow_pipe) {
            Ok(())
        } else {
            Err(Cause::NotAFile(describe_file_type(kind)))
        }
    };
    check(path.metadata()?.file_type())?;
    let flags = access | OFlags::NONBLOCK | OFlags::NOCTTY | OFlags::CLOEXEC;
    let file = File::from(rustix::fs::open(path, flags, Mode::empty()).map_err(io::Error::from)?);
    check(file.metadata()?.file_type())?;
    rustix::fs::fcntl_setfl(&file, OFlags::empty()).map_err(io::Error::from)?;
    Ok(file)
}

/// Returns the words for something that is not a regular file.
pub(crate) fn describe_file_type(kind: FileType) -> &'static str {
    match kind {
        _ if kind.is_dir() => "a directory",
        _ if kind.is_fifo() => "a FIFO",
        _ if kind.is_socket() => "a socket",
        _ if kind.is_symlink() => "a link",
        _ => "a device",
    }
}
