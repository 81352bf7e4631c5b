//! Inspecting and shrinking a ring whose writer is gone.
//!
//! Nothing here maps the file, so a file that is truncated meanwhile can't raise SIGBUS in the
//! workload.

use std::fs::File;
use std::io;
use std::mem::offset_of;
use std::ops::Range;

use ringtap_model::Mode;
use ringtap_model::time::unix_ns;

use crate::control::{Control, unmask_before};
use crate::ending::Ending;
use crate::evictions::Evictions;
use crate::extension::{BadExtension, Extension, Section, read_at};
use crate::header::{HEADER_LEN, Header};
use crate::heap::{self, Heap};
use crate::lanes::Log;
use crate::liveness::WriterState;
use crate::{Layout, TELEMETRY_VERSION, spans, sparse};

/// Returns the extension of a complete ringtap ring, or `None` for any other file.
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
/// The file keeps its length, its bytes and its modification time. Every row and span that was
/// claimed keeps its page, so that a reader may load those through a mapping.
pub fn free_unused_pages(file: &File, extension: &Extension) -> io::Result<()> {
    let modified = file.metadata()?.modified()?;
    let claim = extension.read_control_word(file, offset_of!(Control, claim))?;
    let slots_end = Layout::V2.slot_offset(claim.min(extension.capacity()));
    let end = extension.file_len();
    let mut kept = read_from_heap(file, extension, written_logs)?;
    let heap_offset = extension.section(Section::HEAP).map_or(0, |section| section.offset);
    for log in &mut kept {
        *log = heap_offset + log.start..heap_offset + log.end;
    }
    if let Some(section) = extension.section(Section::SPANS) {
        // The header can run into a page of zeroes, where a consumer stores its cursor.
        kept.extend([spans::header_range(section), spans::claimed_log(file, section)?]);
    }
    kept.push(end..end);
    kept.sort_unstable_by_key(|range| range.start);
    let mut has_freed = false;
    let mut start = slots_end;
    for range in kept.into_iter().filter(|range| !range.is_empty() || range.start == end) {
        has_freed |= sparse::free_zero_pages(file, start..range.start)?;
        start = start.max(range.end);
    }
    // The modification time is restored, because `clean --older-than` uses it.
    if has_freed { file.set_modified(modified) } else { Ok(()) }
}

/// Returns the offsets in the heap of the rows and the finished spans that the lanes hold.
fn written_logs(heap: Heap) -> Result<Vec<Range<u64>>, BadExtension> {
    let mut written = Vec::new();
    for lane in heap.lanes()? {
        written.extend([lane.row_log()?, lane.span_log()?].iter().flatten().map(Log::written));
    }
    Ok(written)
}

/// Returns whether [`free_unused_pages`] has freed any of the pages that the writer reserved.
pub fn has_freed_pages(file: &File, extension: &Extension) -> io::Result<bool> {
    let reserved_end = match extension.section(Section::HEAP) {
        Some(section) => section.offset + heap::reserved_len(file, section)?,
        None => extension.file_len(),
    };
    Ok(rustix::fs::seek(file, rustix::fs::SeekFrom::Hole(0))? < reserved_end)
}

/// Reads something from a copy of the ring's heap. A ring with no heap gives the default. So does
/// one with a damaged heap, because that must not stop the ring from being described or removed.
pub(crate) fn read_from_heap<T: Default>(
    file: &File,
    extension: &Extension,
    read: impl FnOnce(Heap) -> Result<T, BadExtension>,
) -> io::Result<T> {
    let Some(section) = extension.section(Section::HEAP) else { return Ok(T::default()) };
    let copy = heap::copy_reserved(file, section)?;
    Ok(Heap::open(copy.words()).and_then(read).unwrap_or_default())
}

/// Returns the rows and the spans in the lanes that removing the ring would lose.
fn loss_in_lanes(heap: Heap) -> Result<Evictions, BadExtension> {
    let mut loss = Evictions { spans: heap.count_open_spans()?, ..Evictions::default() };
    for lane in heap.lanes()? {
        loss.spans = loss.spans.saturating_add(lane.count_unforwarded_spans());
        if let Some(log) = lane.row_log()? {
            let counts = lane.row_counts(&log);
            loss.rows += counts.unread;
            loss.dropped_rows = loss.dropped_rows.saturating_add(counts.unreported);
        }
    }
    Ok(loss)
}

/// Why a dead ring may help to explain a failure, and so is kept longer than others.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Failure {
    /// Its writer died without ending cleanly.
    Crashed,
    /// It is a copy that was taken before its writer ended, so the outcome is not known.
    Unknown,
    /// Its process exited with an error or an exception.
    Error,
    /// Its process left this many spans or executions open.
    LeftOpen(u64),
}

impl Failure {
    /// Returns the failure that a ring shows, or `None` if its run succeeded. The ring's writer
    /// must not be alive.
    pub fn of(writer: WriterState, ending: &Ending) -> Option<Self> {
        match writer {
            WriterState::Crashed => Some(Self::Crashed),
            WriterState::Alive | WriterState::Unknown => Some(Self::Unknown),
            WriterState::Exited if ending.is_failure() => Some(Self::Error),
            WriterState::Exited if ending.left_open > 0 => Some(Self::LeftOpen(ending.left_open)),
            WriterState::Exited => None,
        }
    }
}

/// What removing a ring with no live writer would lose.
#[derive(Debug, Clone)]
pub struct DeadRingSummary {
    /// The state of the ring's writer.
    pub writer: WriterState,
    /// When the ring's run ended or, if the file does not say, when it began.
    pub unix_ns: u64,
    /// What removing the ring adds to the eviction record.
    pub loss: Evictions,
}

impl DeadRingSummary {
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
        let in_lanes = read_from_heap(file, extension, loss_in_lanes)?;
        let loss = Evictions {
            rings: 1,
            failures: Failure::of(writer, &ending).is_some().into(),
            rows: unconsumed - overwritten + in_lanes.rows,
            dropped_rows: dropped.saturating_add(overwritten).saturating_add(in_lanes.dropped_rows),
            spans: spans.saturating_add(in_lanes.spans),
            rows_left_to_consumer: 0,
        };
        let unix_ns = ending.ended_at.map_or(extension.identity.started_unix_ns, unix_ns);
        Ok(Self { writer, unix_ns, loss })
    }

    /// Returns whether the ring's run crashed, failed, or left spans or executions open.
    pub fn shows_failure(&self) -> bool {
        self.loss.failures > 0
    }

    /// Returns whether the ring's run succeeded and every row was read.
    pub fn is_fully_read_success(&self) -> bool {
        !self.shows_failure() && self.loss.rows == 0
    }
}
