//! Whether a ring's writer lives, and what removing its file would lose.

use std::fmt;
use std::fs::File;
use std::io;
use std::mem::offset_of;

use crate::control::{Control, unmask_before};
use crate::extension::{BadExtension, Extension, read_at};
use crate::header::{HEADER_LEN, Header};
use crate::identity::FileId;
use crate::lock::Lock;
use crate::{Mode, TELEMETRY_VERSION};

/// What became of a ring's writer.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum WriterState {
    /// It holds its lock. It may be stopped, or hung.
    Alive,
    /// It closed the ring, or its process exited normally.
    Exited,
    /// It lost its lock without ending cleanly.
    Crashed,
    /// The file is NIXL's, or a copy of a ring that had not ended.
    Unknown,
}

impl WriterState {
    /// Judges the writer of one of our rings.
    pub fn of(file: &File, extension: &Extension) -> io::Result<Self> {
        // The lock comes first: a writer marks its end before it lets go.
        Ok(if Lock::Writer.is_held(file)? {
            Self::Alive
        } else if control_word(file, extension, offset_of!(Control, ended))? != 0 {
            Self::Exited
        } else if extension.identity.file.is_same_file(&FileId::of(&file.metadata()?)) {
            Self::Crashed
        } else {
            Self::Unknown
        })
    }

    /// Whether it is certain that nothing more will be written.
    pub fn is_gone(self) -> bool {
        matches!(self, Self::Exited | Self::Crashed)
    }

    /// The word that `info` prints.
    pub fn name(self) -> &'static str {
        match self {
            Self::Alive => "alive",
            Self::Exited => "exited",
            Self::Crashed => "crashed",
            Self::Unknown => "unknown",
        }
    }
}

impl fmt::Display for WriterState {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}

/// What a writer needs to know of another's ring. It is read without a mapping, so that a file
/// cut meanwhile can't raise SIGBUS in the workload.
#[derive(Debug, Clone)]
pub struct Remains {
    /// Its writer.
    pub writer: WriterState,
    /// Whether any position has not been consumed.
    pub has_unread: bool,
    /// How many runs in a row crashed under its name just before it.
    pub crashes_before: u32,
}

impl Remains {
    /// Inspects `file`, or gives nothing if it is not a whole ring of ours.
    pub fn of(file: &File) -> io::Result<Option<Self>> {
        let metadata = file.metadata()?;
        if !metadata.is_file() || metadata.len() < HEADER_LEN {
            return Ok(None);
        }
        let header: Header = read_at(file, 0)?;
        if header.version != TELEMETRY_VERSION || header.validate().is_err() {
            return Ok(None);
        }
        let extension = match Extension::read(file, metadata.len(), header.capacity) {
            Ok(Some(extension)) => extension,
            Err(BadExtension::Io(error)) => return Err(error),
            Ok(None) | Err(_) => return Ok(None),
        };
        let writer = WriterState::of(file, &extension)?;
        let claim = control_word(file, &extension, offset_of!(Control, claim))?;
        let mut consumed = control_word(file, &extension, offset_of!(Control, consumed))?;
        if extension.identity.mode == Mode::Drop {
            // NIXL's reader moves only `read_pos`.
            let Header { read_pos, .. } = read_at(file, 0)?;
            consumed = consumed.max(unmask_before(read_pos, claim, header.mask));
        }
        let crashes_before = extension.identity.crashes_before;
        Ok(Some(Self { writer, has_unread: consumed < claim, crashes_before }))
    }

    /// Whether it exited and was read to the end, so that removing it loses nothing.
    pub fn is_spent(&self) -> bool {
        self.writer == WriterState::Exited && !self.has_unread
    }
}

fn control_word(file: &File, extension: &Extension, offset: usize) -> io::Result<u64> {
    read_at(file, extension.control_offset() + offset as u64)
}
