//! Whether a ring's writer lives, and what removing its file would lose.

use std::fmt;
use std::fs::File;
use std::io;
use std::mem::offset_of;

use ringtap_model::Mode;
use ringtap_model::time::unix_ns;

use crate::control::{Control, unmask_before};
use crate::ending::Ending;
use crate::evictions::Evictions;
use crate::extension::{BadExtension, Extension, Section, read_at};
use crate::file_id;
use crate::header::{HEADER_LEN, Header};
use crate::lock::Lock;
use crate::{Layout, TELEMETRY_VERSION, spans, sparse};

/// What became of a ring's writer.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum WriterState {
    /// It holds its lock. It may be stopped, or hung.
    Alive,
    /// It closed the ring, or its process exited with any exit code.
    Exited,
    /// It lost its lock without ending cleanly.
    Crashed,
    /// The file is NIXL's, or a copy of a ring that had not ended.
    Unknown,
}

impl WriterState {
    /// Judges the writer of one of our rings.
    pub fn of(file: &File, extension: &Extension) -> io::Result<Self> {
        let word = |offset| extension.read_control_word(file, offset);
        // The lock comes first: a writer marks its end before it lets go. A closed ring's lock can
        // linger in a child that was spawned while the ring was made, until that calls `exec`.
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

/// Reads the extension of a whole ring of ours, and returns `None` for any other file.
///
/// Nothing in this module maps the file, so one that is cut meanwhile can't raise SIGBUS in the
/// workload.
pub fn recognize(file: &File) -> io::Result<Option<Extension>> {
    let metadata = file.metadata()?;
    if !metadata.is_file() || metadata.len() < HEADER_LEN {
        return Ok(None);
    }
    let header: Header = read_at(file, 0)?;
    if header.version != TELEMETRY_VERSION || header.validate().is_err() {
        return Ok(None);
    }
    match Extension::read(file, metadata.len(), header.capacity) {
        Err(BadExtension::Io(error)) => Err(error),
        result => Ok(result.ok().flatten()),
    }
}

/// Frees the pages that a ring never used. Its writer must have stopped writing for good.
///
/// The file keeps its length, its bytes and its modification time. Every slot and span that was
/// claimed keeps its page, so that a reader may load those through a mapping.
pub fn free_unused_pages(file: &File, extension: &Extension) -> io::Result<()> {
    let modified = file.metadata()?.modified()?;
    let claim = extension.read_control_word(file, offset_of!(Control, claim))?;
    let slots_end = Layout::V2.slot_offset(claim.min(extension.capacity()));
    let end = extension.file_len();
    let log = match extension.section(Section::SPANS) {
        Some(section) => spans::claimed_log(file, section)?,
        None => end..end,
    };
    let mut has_freed = sparse::free_zero_pages(file, slots_end..log.start)?;
    has_freed |= sparse::free_zero_pages(file, log.end..end)?;
    // `clean --older-than` goes by this time.
    if has_freed { file.set_modified(modified) } else { Ok(()) }
}

/// What removing a ring with no live writer would lose.
#[derive(Debug, Clone)]
pub struct Remains {
    /// Its writer.
    pub writer: WriterState,
    /// When its run ended or, if the file does not say, when it began.
    pub unix_ns: u64,
    /// What its removal adds to the eviction record.
    pub loss: Evictions,
}

impl Remains {
    /// Inspects a ring whose writer is in the state `writer`.
    pub fn of(file: &File, extension: &Extension, writer: WriterState) -> io::Result<Self> {
        let word = |offset| extension.read_control_word(file, offset);
        let claim = word(offset_of!(Control, claim))?;
        let mask = extension.capacity() - 1;
        let mut consumed = word(offset_of!(Control, consumed))?;
        if extension.identity.mode == Mode::Drop {
            // NIXL's reader moves only `read_pos`.
            let Header { read_pos, .. } = read_at(file, 0)?;
            consumed = consumed.max(unmask_before(read_pos, claim, mask));
        }
        let unconsumed = claim.saturating_sub(consumed);
        let overwritten = unconsumed.saturating_sub(mask);
        let dropped = word(offset_of!(Control, dropped))?
            .saturating_sub(word(offset_of!(Control, drops_reported))?);
        let ending = Ending::read(file, extension, writer)?;
        let mut spans = 0;
        if let Some(section) = extension.section(Section::SPANS) {
            spans = spans::count_unforwarded(file, section)?;
            if ending.left_open > 0 {
                spans = spans.saturating_add(spans::count_open(file, section)?);
            }
        }
        let is_evidence =
            writer != WriterState::Exited || ending.is_failure() || ending.left_open > 0;
        let loss = Evictions {
            rings: 1,
            failures: is_evidence.into(),
            rows: unconsumed - overwritten,
            dropped_rows: dropped.saturating_add(overwritten),
            spans,
            rows_left_to_consumer: 0,
        };
        let unix_ns = ending.ended_at.map_or(extension.identity.started_unix_ns, unix_ns);
        Ok(Self { writer, unix_ns, loss })
    }

    /// Whether its run crashed, failed, or left spans or executions open.
    pub fn is_evidence(&self) -> bool {
        self.loss.failures > 0
    }

    /// Whether its run succeeded and every row was read.
    pub fn is_spent(&self) -> bool {
        !self.is_evidence() && self.loss.rows == 0
    }
}
