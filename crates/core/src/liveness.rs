//! Whether a ring's writer is alive.

use std::fmt;
use std::fs::File;
use std::io;
use std::mem::offset_of;

use crate::control::Control;
use crate::extension::Extension;
use crate::file_id;
use crate::lock::Lock;

/// What became of a ring's writer.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum WriterState {
    /// The writer holds its lock. It may still be stopped or hung.
    Alive,
    /// The writer closed the ring, or its process exited with any exit code.
    Exited,
    /// The writer lost its lock without ending cleanly.
    Crashed,
    /// The file is NIXL's, or a copy of a ring that had not ended.
    Unknown,
}

impl WriterState {
    /// Returns the state of the writer of a ringtap ring.
    pub fn of(file: &File, extension: &Extension) -> io::Result<Self> {
        let word = |offset| extension.read_control_word(file, offset);
        // The lock is checked first, because a writer marks its end before it releases the lock. A
        // closed ring can still be locked: a child that was spawned while the ring was being made
        // shares the lock until it calls `exec`.
        let is_locked = Lock::Writer.is_held(file)?;
        Ok(if is_locked && word(offset_of!(Control, closed))? != Control::CLOSED {
            Self::Alive
        } else if word(offset_of!(Control, ended))? != 0 {
            Self::Exited
        } else if extension.identity.file.is_same_file(&file_id(&file.metadata()?)) {
            Self::Crashed
        } else {
            Self::Unknown
        })
    }

    /// Returns whether it is certain that nothing more will be written.
    pub fn is_gone(self) -> bool {
        matches!(self, Self::Exited | Self::Crashed)
    }

    /// Returns the word that `info` prints for this state.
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
