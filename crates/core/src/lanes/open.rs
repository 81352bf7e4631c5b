//! The executions that a lane's threads have started and not ended.
//!
//! ```text
//! segment    2 words       a link to the previous segment, and the number of slots
//!            each slot     a Head, or 0 if the slot is free; then the boot time of the start
//!            2 words       SEGMENT_END, so that the slot after the last one never looks free
//! ```
//!
//! Only the lane's thread fills a slot. The execution's guard frees it, on whichever thread it ends.

use std::ops::Range;

use super::overlaps::extent;
use super::timeline::{Head, RecordKind};
use super::{Lane, LaneWord, READ_ATTEMPTS};
use crate::atomic::Ordering::Relaxed;
use crate::atomic::{AtomicU64, acquire};
use crate::extension::BadExtension;
use crate::heap::{Image, damaged, follow};

/// The words in a slot. A segment's start and its end have the same length.
pub const SLOT_WORDS: usize = 2;
/// The most segments in a lane. Each is twice as long as the one before.
pub const MAX_SEGMENTS: usize = 12;
/// The word after a segment's last slot.
pub const SEGMENT_END: u64 = 1;

/// Returns the words in a lane's segment with this number, counted from 0.
pub const fn segment_words(number: usize) -> usize {
    if cfg!(ringtap_loom) { 8 << number } else { 64 << number }
}

/// Returns the slots in a lane's segment with this number.
pub const fn segment_slots(number: usize) -> usize {
    segment_words(number) / SLOT_WORDS - 2
}

/// An execution that had not ended when its slot was read.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub struct OpenExecution {
    /// The kernel's name and the thread.
    pub head: Head,
    /// The boot time of the start.
    pub start_ns: u64,
}

struct Segment<'a> {
    block: u64,
    previous: u64,
    slots: &'a [[AtomicU64; SLOT_WORDS]],
}

/// Copies a slot. Returns `None` if it is free, or if each execution in it ends before it is copied.
fn read_slot([head, start]: &[AtomicU64; SLOT_WORDS]) -> Option<OpenExecution> {
    for _ in 0..READ_ATTEMPTS {
        // Acquire: pairs with the release of the start. The head below is then no older than the
        // zero that freed the slot for that start.
        let start_ns = acquire(start);
        // Acquire: pairs with the release of a head, which shows its start, and with the release
        // of the zero, which shows the ended execution's totals and record.
        let head = Head(acquire(head));
        if head.kind() != Some(RecordKind::Execution) {
            return None;
        }
        if start.load(Relaxed) == start_ns {
            return Some(OpenExecution { head, start_ns });
        }
    }
    None
}

impl<'a> Lane<'a> {
    /// Returns the segments, newest first.
    fn segments(&self) -> Result<Vec<Segment<'a>>, BadExtension> {
        let mut segments = Vec::new();
        self.follow_segments(&mut segments)?;
        Ok(segments)
    }

    /// Appends the segments, newest first, up to the first one that is damaged. That one is appended
    /// with no slots if it starts within the heap.
    fn follow_segments(&self, segments: &mut Vec<Segment<'a>>) -> Result<(), BadExtension> {
        let mut block = follow(&self.header[LaneWord::OpenExecutions]);
        while block != 0 {
            let [previous, slots] = self.heap.checked(block, "open executions")?;
            let previous = previous.load(Relaxed);
            let slots = slots.load(Relaxed);
            let number = segments.len();
            segments.push(Segment { block, previous, slots: &[] });
            if number == MAX_SEGMENTS || slots > segment_slots(MAX_SEGMENTS - 1) as u64 {
                return Err(damaged(format!("has too many open executions at block {block}")));
            }
            let len = (slots + 2) * SLOT_WORDS as u64;
            let pairs = self.heap.checked_words(block, len, "open executions")?.as_chunks().0;
            segments[number].slots = &pairs[1..=slots as usize];
            block = previous;
        }
        Ok(())
    }

    /// Returns the indexes in the heap of each segment's words, as far as the chain can be followed.
    pub(super) fn segment_extents(&self) -> Vec<Range<usize>> {
        let mut segments = Vec::new();
        // Reading the open executions reports the damage.
        let _ = self.follow_segments(&mut segments);
        let of = |segment: &Segment| extent(segment.block, (segment.slots.len() + 2) * SLOT_WORDS);
        segments.iter().map(of).collect()
    }

    /// Returns the executions that are open.
    pub fn open_executions(&self) -> Result<Vec<OpenExecution>, BadExtension> {
        let segments = self.segments()?;
        Ok(segments.iter().flat_map(|segment| segment.slots).filter_map(read_slot).collect())
    }

    pub(super) fn copy_open_executions_into(&self, image: &mut Image) -> Result<(), BadExtension> {
        let segments = self.segments()?;
        for segment in &segments {
            let mut words = vec![segment.previous, segment.slots.len() as u64];
            for slot in segment.slots {
                words.extend(read_slot(slot).map_or([0, 0], |open| [open.head.0, open.start_ns]));
            }
            words.extend([SEGMENT_END, 0]);
            image.put_block(segment.block, &words);
        }
        let newest = segments.first().map_or(0, |segment| segment.block);
        image.put(self.place_of(LaneWord::OpenExecutions), &[newest]);
        Ok(())
    }
}
