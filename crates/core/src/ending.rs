//! How a ring's process ended, and what a witness or a snapshot saw of it.
//!
//! The numbers are words of the [`Control`] section. The text of an exception has a section of its
//! own, which holds a u64 length and then that many bytes of UTF-8.

use std::fs::File;
use std::io;
use std::mem::offset_of;
use std::os::unix::fs::FileExt;
use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use ringtap_model::text;

use crate::control::Control;
use crate::extension::{Extension, Section, read_at};
use crate::liveness::WriterState;
use crate::mapping::WORD;
use crate::{dead_ring, kernels, spans};

/// The length of the exception section. With a short identity it shares the control section's page.
pub const EXCEPTION_SECTION_LEN: u64 = 3072;
/// The most bytes in an exception's text.
pub const MAX_EXCEPTION_LEN: usize = (EXCEPTION_SECTION_LEN - WORD) as usize;

/// How the process that wrote a ring ended. A field is `None` if the file does not say.
#[derive(Debug, Clone, PartialEq, Eq, Default)]
#[non_exhaustive]
pub struct Ending {
    /// The process's exit code, from 0 to 255.
    pub exit_code: Option<i32>,
    /// The uncaught Python exception or the Rust panic that ended the process.
    pub exception: Option<String>,
    /// When the process exited or, if there is no exit code, when it closed the ring.
    pub ended_at: Option<SystemTime>,
    /// How many spans and executions the process began and never finished. It is 0 while the writer
    /// lives.
    pub left_open: u64,
    /// The signal that killed the process, if a witness could learn it. A *witness* is a reader that
    /// watches the writer, as `ringtap run` and `ringtap serve` do.
    pub signal: Option<i32>,
    /// When a witness last saw the writer alive.
    pub seen_alive_at: Option<SystemTime>,
    /// When a witness first saw that the writer was gone.
    pub seen_gone_at: Option<SystemTime>,
    /// When the process recorded its [`exception`](Self::exception).
    pub exception_at: Option<SystemTime>,
    /// When a witness or a snapshot last saw the process stopped, as by SIGSTOP or a debugger.
    pub seen_stopped_at: Option<SystemTime>,
}

impl Ending {
    /// Reads the ending of a ringtap ring whose writer is in the state `writer`.
    #[doc(hidden)]
    pub fn read(file: &File, extension: &Extension, writer: WriterState) -> io::Result<Self> {
        let ending = Self::read_without_count(file, extension, writer)?;
        if writer == WriterState::Alive {
            return Ok(ending);
        }
        let mut left_open = extension.read_control_word(file, offset_of!(Control, abandoned))?;
        if let Some(section) = extension.section(Section::KERNELS) {
            left_open =
                left_open.saturating_add(kernels::first_release::count_in_flight(file, section)?);
        }
        let in_heap = dead_ring::read_from_heap(file, extension, |heap| {
            Ok(heap.count_in_flight()?.saturating_add(heap.count_open_spans()?))
        })?;
        left_open = left_open.saturating_add(in_heap);
        if let Some(section) = extension.section(Section::SPANS) {
            left_open = left_open.saturating_add(spans::count_open(file, section)?);
        }
        Ok(Self { left_open, ..ending })
    }

    /// Does what [`read`](Self::read) does, but leaves `left_open` at 0, since counting copies the heap.
    #[doc(hidden)]
    pub fn read_without_count(
        file: &File,
        extension: &Extension,
        writer: WriterState,
    ) -> io::Result<Self> {
        let exception = read_exception(file, extension)?;
        let word = |offset| extension.read_control_word(file, offset);
        let seen_alive_at = decode_time(word(offset_of!(Control, seen_alive_at))?);
        let seen_stopped_at = decode_time(word(offset_of!(Control, seen_stopped_at))?);
        let exception_at = decode_time(word(offset_of!(Control, exception_at))?);
        if writer == WriterState::Alive {
            // A process can hang after its exception, as when it waits for a thread.
            let exception_at = exception_at.filter(|_| exception.is_some());
            let ending = Self::default();
            return Ok(Self { exception, exception_at, seen_alive_at, seen_stopped_at, ..ending });
        }
        let status_word = word(offset_of!(Control, wait_status))?;
        let witnessed = (status_word & Control::HAS_WAIT_STATUS != 0)
            .then(|| ExitStatus::from_raw((status_word as u16).into()));
        let exit_word = word(offset_of!(Control, exit_code))?;
        let exit_code = (exit_word & Control::HAS_EXIT_CODE != 0).then_some(exit_word as u8 as i32);
        // A process can still be killed after it has recorded its exit code.
        let exit_code = witnessed.map_or(exit_code, |status| status.code());
        // A process that went on to exit with 0, as an interactive one does, survived the exception.
        let exception = exception.filter(|_| exit_code != Some(0));
        Ok(Self {
            exit_code,
            exception_at: exception_at.filter(|_| exception.is_some()),
            exception,
            seen_stopped_at,
            ended_at: decode_time(word(offset_of!(Control, ended_at))?),
            left_open: 0,
            signal: witnessed.and_then(|status| status.signal()),
            seen_alive_at,
            seen_gone_at: decode_time(word(offset_of!(Control, seen_gone_at))?),
        })
    }

    /// Returns whether the process exited with an error, or ended because of an exception or a signal.
    pub fn is_failure(&self) -> bool {
        self.exception.is_some()
            || self.signal.is_some()
            || self.exit_code.is_some_and(|code| code != 0)
    }
}

fn read_exception(file: &File, extension: &Extension) -> io::Result<Option<String>> {
    let Some(section) = extension.section(Section::EXCEPTION).filter(|section| section.len >= WORD)
    else {
        return Ok(None);
    };
    let len = read_at::<u64>(file, section.offset)?.min(section.len - WORD);
    let mut bytes = vec![0; MAX_EXCEPTION_LEN.min(len as usize)];
    file.read_exact_at(&mut bytes, section.offset + WORD)?;
    Ok((len > 0).then(|| text::decode(&bytes).into_owned()))
}

/// What the `snapshot` command recorded in a copy of a ring.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub struct SnapshotInfo {
    /// When the copy was made.
    pub taken_at: SystemTime,
    /// The state of the ring's writer at that time.
    pub writer: WriterState,
}

#[doc(hidden)]
impl SnapshotInfo {
    /// The states, indexed by the number that a file stores for each.
    const STATES: [WriterState; 4] =
        [WriterState::Unknown, WriterState::Alive, WriterState::Exited, WriterState::Crashed];

    /// Describes a copy that is being made now.
    pub fn now(writer: WriterState) -> Self {
        Self { taken_at: SystemTime::now(), writer }
    }

    /// Reads what the file records about its snapshot. Returns `None` if the file is not a
    /// snapshot.
    pub fn read(file: &File, extension: &Extension) -> io::Result<Option<Self>> {
        let word = |offset| extension.read_control_word(file, offset);
        let state = word(offset_of!(Control, snapshot_writer))?;
        let writer = Self::STATES.get(state as usize).copied().unwrap_or(WriterState::Unknown);
        let taken_at = decode_time(word(offset_of!(Control, snapshot_at))?);
        Ok(taken_at.map(|taken_at| Self { taken_at, writer }))
    }

    /// Returns the number that stands for `writer` in [`Control::snapshot_writer`].
    pub fn number_of(writer: WriterState) -> u64 {
        Self::STATES.iter().position(|state| *state == writer).unwrap_or(0) as u64
    }
}

/// Converts a time from a file. Returns `None` for 0, which stands for no time.
fn decode_time(unix_ns: u64) -> Option<SystemTime> {
    (unix_ns != 0).then(|| UNIX_EPOCH + Duration::from_nanos(unix_ns))
}
